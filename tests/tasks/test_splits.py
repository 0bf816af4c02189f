"""Validation never scores an example that the model is trained on."""

from spanbert_jax.config.schema import DataConfig
from spanbert_jax.document import Document
from spanbert_jax.tasks.splits import split_data

WITH_FILE = DataConfig(valid=("dev",))


def documents(name, numbers):
    return [Document(id=str(n), location=f"{name}, line {n}", text=f"text {n}") for n in numbers]


def texts(found):
    return {document.text for document in found}


def test_validation_examples_that_occur_in_training_are_left_out_and_counted(capsys):
    train, valid = documents("train", range(50)), documents("dev", range(47, 60))
    splits = split_data(train, {"dev": valid}, WITH_FILE)
    assert splits == (train, {"dev": valid[3:]})
    warning = capsys.readouterr().err
    assert "Left out 3 of 13 validation examples" in warning
    assert "dev, line 47, which is the same as train, line 47" in warning


def test_validating_on_the_training_file_holds_out_a_tenth_instead():
    train = documents("train", range(50))
    remaining, valid_by_file = split_data(train, {"train": train}, WITH_FILE)
    assert len(remaining) == 45
    assert texts(valid_by_file["held out"]) == texts(train) - texts(remaining)


def test_overlap_can_be_kept_with_a_warning(capsys):
    train = documents("train", range(5))
    config = DataConfig(valid=("train",), valid_overlap="keep")
    assert split_data(train, {"train": train}, config) == (train, {"train": train})
    assert "5 of 5 validation examples also occur" in capsys.readouterr().err
