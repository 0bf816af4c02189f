"""`configs/adapt.py`, from a corpus to a model that answers."""

import json
import shlex
import shutil

import numpy as np
import pytest

import spanbert_jax
from spanbert_jax import runs
from spanbert_jax.config import keys
from spanbert_jax.config.files import read_config
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.pretraining.adapting import choose_from_corpus
from spanbert_jax.pretraining.inputs.corpus import open_corpus
from spanbert_jax.runtime import storage
from tests.harness import (
    assert_trees_close,
    logged,
    printed,
    refusal,
    run_here,
    saved_state,
    train_command,
)

TEXT = "The mill was built by Anna in 1843."
SQUAD = {
    "data": [
        {
            "paragraphs": [
                {
                    "context": TEXT,
                    "qas": [
                        {
                            "id": n,
                            "question": "Who?",
                            "answers": [{"text": "Anna", "answer_start": 22}],
                        }
                        for n in "ab"
                    ],
                }
            ]
        }
    ]
}
WORDS = [*TEXT[:-1].split(), "."]
TAGS = ["B-PER" if word == "Anna" else "O" for word in WORDS]
LABELLED = {
    "squad.json": json.dumps(SQUAD),
    "questions.jsonl": json.dumps(
        {"question": "Who?", "context": TEXT, "answers": {"text": ["Anna"], "answer_start": [22]}}
    ),
    "tagged.txt": "".join(f"{word} {tag}\n" for word, tag in zip(WORDS, TAGS, strict=True)),
    "tagged.tsv": "".join(f"{word}\t{tag}\r\n" for word, tag in zip(WORDS, TAGS, strict=True)),
    "words.jsonl": json.dumps({"tokens": WORDS, "ner_tags": TAGS}),
    "dygie.json": json.dumps(
        {"doc_key": "a", "sentences": [WORDS], "ner": [[[5, 5, "PER"]]], "clusters": [[[5, 5]]]}
    ),
    "classes.csv": f"sentence,label\n{TEXT},history\n",
    "classes.jsonl": json.dumps({"text": TEXT, "label": "history"}),
    "semeval.txt": '1\t"The <e1>mill</e1> was built by <e2>Anna</e2> in 1843."\nProduct(e1,e2)\n',
}


def command(start, corpus, changes=None, name="train"):
    settings = {"init_from": start, "data.train": corpus} | (changes or {})
    return [name, "--config=adapt", *(f"--config.{key}={x}" for key, x in settings.items())]


def corpus_text(path, tokenizer):
    """Return the training sequences that adapting reads from a path, decoded."""
    config = keys.with_defaults(
        read_config("adapt", {"data.train": str(path), "data.max_length": 64})
    )
    (train,) = open_corpus(config, storage.local_cache(), tokenizer).train
    sequences = train.take(np.arange(len(train)))["tokens"]
    return [tokenizer.decode(ids[ids != tokenizer.special.pad]) for ids in sequences]


SHORT = {"train.steps": 12, "checkpoint.every": 4, "checkpoint.keep": 9, "train.valid_every": 6}
SHORT |= {"data.max_length": 32, "train.encoder_delay": 0.33, "seed": 1}


@pytest.fixture(scope="module")
def adapted(pretrained, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("adapted")
    assert run_here(*command(pretrained, "builtin:pydoc", SHORT), f"--workdir={workdir}") == 0
    return workdir


def test_new_heads_are_trained_alone_at_first(adapted, pretrained):
    start = read_pretrained(pretrained).weights
    early, late = (read_pretrained(adapted / f"checkpoints/{step}").weights for step in (4, 12))
    layers = "encoder.layers.mlp_input.kernel"
    for name in (layers, "mlm.dense.kernel"):
        np.testing.assert_array_equal(early[name], start[name])
        assert np.abs(late[name] - start[name]).max() > 1e-4
    assert early["qa.bias"].any()  # It began at zero.


def test_an_adapted_model_answers_at_once_and_after_an_export(adapted, tmp_path, capsys):
    answer = spanbert_jax.load(adapted).answer("Who built the mill?", TEXT)
    assert answer.text and answer.text == TEXT[answer.start : answer.end]
    printed(capsys, "export", f"--model={adapted}", f"--output={tmp_path}/export")
    assert spanbert_jax.load(tmp_path / "export").answer("Who built the mill?", TEXT) == answer
    for name in ("squad.json", "questions.jsonl"):
        (file := tmp_path / name).write_text(LABELLED[name])
        assert "f1" in printed(capsys, "evaluate", f"--model={adapted}", f"--data={file}")
    printed(
        capsys, "predict", f"--model={adapted}", f"--input={file}", f"--output={tmp_path}/p.json"
    )
    expected = spanbert_jax.load(adapted).answer("Who?", TEXT).text
    assert json.loads((tmp_path / "p.json").read_text()) == {"0": expected}


def test_question_answering_starts_from_the_adapted_head_and_needs_no_extra_steps(
    adapted, tmp_path
):
    (tmp_path / "squad.json").write_text(LABELLED["squad.json"])
    config = spanbert_jax.load_config("finetune/qa")
    config.init_from = str(adapted)
    config.data.train = config.data.valid = str(tmp_path / "squad.json")
    config.data.valid_overlap = "keep"
    config.train.update(batch_size=4, learning_rate=0.0, head_learning_rate=0.0)
    spanbert_jax.train(config, tmp_path / "qa")
    before, after = (read_pretrained(x).weights["qa.kernel"] for x in (adapted, tmp_path / "qa"))
    np.testing.assert_array_equal(after, before)
    train = json.loads((tmp_path / "qa/config.json").read_text())["train"]
    assert (train["steps"], train["trained_heads"]) == (6 * 2 / 4, ["qa"])


def test_neither_a_new_head_nor_the_papers_settings_count_as_trained(adapted, pretrained):
    for name, start in [("finetune/qa", pretrained), ("finetune/qa:paper", adapted)]:
        config = runs.with_architecture(read_config(name, {}), read_pretrained(start))
        assert not config.train.trained_heads


def test_a_small_encoder_and_a_small_corpus_get_the_highest_rate_and_the_most_epochs_allowed(
    pretrained,
):
    config = runs.with_architecture(read_config("adapt", {}), read_pretrained(pretrained))
    steps = choose_from_corpus(config, config.unset, epoch_size=100)["train.steps"]
    assert (config.train.learning_rate, steps * config.train.batch_size) == (3e-4, 8 * 100)


def test_the_adapted_model_gets_back_the_dropout_of_its_starting_model(adapted):
    assert json.loads((adapted / "config.json").read_text())["model"]["dropout"] == 0
    assert read_pretrained(adapted).config.model.dropout == 0.1


def test_adapting_resumes_exactly(adapted, pretrained, tmp_path):
    shutil.copytree(adapted, run := tmp_path / "run")
    for step in (6, 8, 12):
        shutil.rmtree(run / f"checkpoints/{step}")
    (run / "results.json").unlink()
    assert run_here(*command(pretrained, "builtin:pydoc", SHORT), f"--workdir={run}") == 0
    assert_trees_close(saved_state(run, 12), saved_state(adapted, 12))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["roberta", "modernbert"])
def test_other_architectures_adapt_answer_and_export(architecture, tmp_path, capsys):
    start = {"model.architecture": architecture, "train.steps": 2}
    assert run_here(*train_command(tmp_path / "start", start)) == 0
    words = command(tmp_path / "start", "builtin:pydoc")
    assert run_here(*words, "--trial", f"--workdir={tmp_path}/run") == 0
    printed(capsys, "export", f"--model={tmp_path}/run", f"--output={tmp_path}/export")
    first, second = (
        spanbert_jax.load(tmp_path / x).answer("Who?", TEXT) for x in ("run", "export")
    )
    assert first == second and first.text


@pytest.mark.slow
def test_held_out_text_stops_a_run_that_overfits(tmp_path, capsys):
    start = {"model.max_positions": 256, "data.max_length": 256, "train.steps": 2}
    assert run_here(*train_command(tmp_path / "start", start)) == 0
    rng, file = np.random.default_rng(0), tmp_path / "noise.jsonl"
    words = ["name", "class", "value", "list", "module", "method", "object", "string", "type"]
    texts = (" ".join(rng.choice(words, 100)) for _ in range(10))
    file.write_text("\n".join(json.dumps({"text": text, "label": "a"}) for text in texts))
    changes = {"train.steps": 5000, "train.valid_every": 20, "objective.selection_weight": 0}
    changes |= {"train.learning_rate": 3e-3, "train.warmup_steps": 5, "train.encoder_delay": 0}
    capsys.readouterr()
    assert run_here(*command(tmp_path / "start", file, changes), f"--workdir={tmp_path}/run") == 0
    output = capsys.readouterr()
    losses = {x["step"]: x["loss"] for x in logged(tmp_path / "run", "valid")}
    assert json.loads(output.out)["step"] == min(losses, key=losses.get) < max(losses) < 5000
    assert read_pretrained(tmp_path / "run").config.data.max_length == 256

    advice = shlex.split(output.err.splitlines()[-1])
    assert advice[:4] == ["spanbert", "compare", f"{tmp_path}/start", f"{tmp_path}/run"]
    assert advice[4:] == ["--config=finetune/classification", f"--config.data.train={file}"]


@pytest.mark.parametrize("name", LABELLED)
def test_a_labelled_file_gives_its_text_alone(name, tokenizer, tmp_path):
    (tmp_path / name).write_bytes(LABELLED[name].encode())
    assert corpus_text(tmp_path / name, tokenizer) == [f"[CLS] {TEXT}[SEP]"]


def test_a_brat_folder_gives_each_text_once(tokenizer, tmp_path):
    (folder := tmp_path / "brat").mkdir()
    files = {"a.txt": TEXT, "a.ann": "T1\tPER 22 26\tAnna\n", "annotation.conf": "[entities]\nPER"}
    for name, content in files.items():
        (folder / name).write_text(content)
    assert corpus_text(folder, tokenizer) == [f"[CLS] {TEXT}[SEP]"]


def test_prose_that_looks_a_little_like_tags_stays_prose(tokenizer, tmp_path):
    (tmp_path / "a.txt").write_text("The B-52 flew\nover the sea\nand then it came home")
    (sequence,) = corpus_text(tmp_path / "a.txt", tokenizer)
    assert sequence.endswith("and then it came home[SEP]")


def test_inspect_shows_the_query_and_the_answer(pretrained, capsys):
    assert run_here(*command(pretrained, "builtin:pydoc", SHORT, "inspect"), "--count=24") == 0
    asked = [row for row in capsys.readouterr().out.splitlines() if "<<" in row]
    assert len(asked) > 3 and all("[SEP]" in row.partition("<<")[0] for row in asked)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"init_from": ""}, "needs an encoder to start from"),
        ({"objective.nsp": True}, "objective.nsp and span selection"),
        ({"data.max_length": 16}, "sequences of at least 32"),
        ({"masking.scheme": "named_entity"}, "without phrases"),
        ({"objective.losses": "selection"}, "Rename your class"),
        ({"train.best_metric": "f1"}, "must be one of loss"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, message, pretrained, tmp_path, capsys):
    words = command(pretrained, "builtin:pydoc", changes)
    assert message in refusal(capsys, *words, f"--workdir={tmp_path}")
