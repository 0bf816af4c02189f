import inspect
import sys

import pytest

import spanbert_jax
from spanbert_jax import UserError, load_config
from spanbert_jax.config.files import code_behind
from spanbert_jax.config.keys import describe_differences, to_config
from spanbert_jax.config.registry import TASKS, task_names
from tests.harness import ROOT


def test_base_and_large_have_the_papers_settings():
    base, large = load_config("base"), load_config(ROOT / "configs/large.py")
    for config, sizes in [(base, (12, 768, 12, 3072)), (large, (24, 1024, 16, 4096))]:
        model, train = config.model, config.train
        assert (model.num_layers, model.hidden_size, model.num_heads, model.mlp_size) == sizes
        assert (train.batch_size, config.data.max_length, train.steps) == (256, 512, 2_400_000)
        assert (train.learning_rate, train.warmup_steps, train.weight_decay) == (1e-4, 10_000, 0.1)


def test_text_from_the_command_line_is_converted():
    config = to_config(
        {
            "train.steps": "1e4",
            "train.remat": "True",
            "data.valid": "",
            "train.profile_steps": "2,3",
        }
    )
    assert (config.train.steps, config.train.remat) == (10_000, True)
    assert (config.data.valid, config.train.profile_steps) == ((), (2, 3))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.learning_rat": 1}, "nearest one is train.learning_rate"),
        ({"batch_size": 1}, "nearest one is train.batch_size"),
        ({"trian.steps": 1}, "nearest one is train.steps"),
        ({"train.momentum": 1}, "The keys of train are auto, batch_size, "),
        ({"task": "squad"}, "task must be one of .*qa"),
        ({"model.num_heads": 7}, r"hidden_size \(768\) does not divide by model.num_heads \(7\)"),
        ({"data.max_length": 1024}, "model.max_positions"),
        ({"train.steps": "many"}, "train.steps must be a whole number"),
        ({"train.steps": 1.5}, "train.steps must be a whole number"),
        ({"train.learning_rate": "nan"}, "must be a number"),
        ({"train.batch_size": 0}, "at least 1"),
        ({"data.document_break": "page"}, "one of auto, file"),
        ({"masking.mask_probability": 0.95}, "more than 1"),
    ],
)
def test_a_wrong_key_or_value_is_named_in_the_error(settings, message):
    with pytest.raises(UserError, match=message):
        to_config(settings)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "no get_config"),
        ("def get_config():\n    return 1 / 0", "line 2: ZeroDivisionError"),
        ("def get_config():\n    return 1", "must return an ml_collections.ConfigDict"),
        ("def get_config(:", "SyntaxError.*line 1"),
    ],
)
def test_a_broken_config_file_is_explained(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "mine.py")


def test_only_keys_that_change_the_results_make_two_configs_differ():
    other = to_config({"seed": 1, "train.log_every": 7, "mesh.fsdp": 2, "train.remat": True})
    assert describe_differences(to_config({}), other) == ["seed (was 0, now 1)"]


def test_a_section_that_a_run_does_not_use_makes_no_difference():
    changes = {"coref.rounds": 1, "masking.rate": 0.3, "qa.stride": 5}
    for task, expected in [("pretrain", ["masking.rate"]), ("qa", ["qa.stride"]), ("relation", [])]:
        found = describe_differences(to_config({"task": task}), to_config({"task": task} | changes))
        assert [line.split()[0] for line in found] == expected


def test_every_public_name_exists_and_is_documented():
    manual = (ROOT / "docs/reference/python.md").read_text()
    for name in spanbert_jax.__all__:
        public = getattr(spanbert_jax, name)
        assert public.__name__ == name
        assert f"`{name}" in manual
        assert f"::: {public.__module__}.{name}\n" in manual


def test_public_functions_document_their_arguments(pretrained):
    model = spanbert_jax.load(pretrained)
    public = [getattr(spanbert_jax, name) for name in spanbert_jax.__all__]
    public += [model.encode, spanbert_jax.MaskingVocabulary.from_counts]
    public += [
        getattr(model, x) for name in task_names() for x in TASKS[name].user_interface.methods
    ]
    public += [model.fill, model.embed, model.predict]
    public += [x for name, x in vars(spanbert_jax.Task).items() if name[0] != "_"]
    for function in filter(inspect.isroutine, public):
        for name in inspect.signature(function).parameters.keys() - {"self"}:
            assert f"\n  {name}: " in inspect.getdoc(function), (function, name)


def test_a_config_can_import_the_modules_beside_it(tmp_path):
    (tmp_path / "sizes_beside_a_config.py").write_text("STEPS = 77\n")
    (tmp_path / "mine.py").write_text(
        "from ml_collections import ConfigDict\n"
        "from sizes_beside_a_config import STEPS\n"
        "get_config = lambda: ConfigDict({'train': {'steps': STEPS}})\n"
    )
    config = spanbert_jax.load_config(tmp_path / "mine.py")
    assert config.train.steps == 77
    digested = {path.name for path in code_behind(config).digests}
    assert digested == {"mine.py", "sizes_beside_a_config.py"}
    assert str(tmp_path) not in sys.path
