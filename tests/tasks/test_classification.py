import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from spanbert_jax import UserError
from spanbert_jax.config.files import read_config
from spanbert_jax.config.keys import to_config
from spanbert_jax.document import Document
from spanbert_jax.formats.labels.glue import official_names
from spanbert_jax.runtime import storage
from spanbert_jax.tasks.classification.decoding import to_classification
from spanbert_jax.tasks.classification.features import split_into_windows
from spanbert_jax.tasks.classification.metrics import METRICS
from spanbert_jax.tasks.creation import compute_metrics, create_task, files_of
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.train import fit_to_data, training_inputs
from tests.parts import documents_in, encoded, learn, metrics_of

AUTO = {"glue.name": "auto"}
ROWS = [(('He said "no", twice',), "bad"), (("Zoë; yes",), "good")]


def classifier(settings=None):
    task = "glue" if "glue.name" in (settings or {}) else "classification"
    return create_task(to_config({"task": task} | (settings or {})))


def read(path, settings=None, key="--data", labelled=True):
    return documents_in(classifier(settings), path, key, labelled)


def test_metrics_match_scikit_learn_and_scipy():
    gold, predicted = np.random.default_rng(0).integers(0, 4, (2, 200))
    predicted[:80] = gold[:80]
    a, b = gold % 2, predicted % 2
    expected = {
        "accuracy": (a, b, metrics.accuracy_score(a, b)),
        "f1": (a, b, metrics.f1_score(a, b)),
        "matthews": (a, b, metrics.matthews_corrcoef(a, b)),
        "macro_f1": (gold, predicted, metrics.f1_score(gold, predicted, average="macro")),
    }
    for name, (x, y, value) in expected.items():
        assert METRICS[name](x.astype(str), y.astype(str)) == pytest.approx(100 * value)
    assert METRICS["pearson"](gold, predicted) == pytest.approx(
        100 * stats.pearsonr(gold, predicted)[0]
    )
    assert METRICS["spearman"](gold, predicted) == pytest.approx(
        100 * stats.spearmanr(gold, predicted)[0]
    )
    assert METRICS["matthews"](a.astype(str), np.full(200, "1")) == 0


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"He said ""no"", twice",bad\n  \nZoë; yes,good\n',
        '\ufeff TEXT ;Label\r\n"He said ""no"", twice";bad\r\n;\r\n"Zoë; yes";good',
        'sep=|\ntext|label\nHe said "no", twice|bad\n\nZoë; yes|good\n',
        'text\tlabel\nHe said "no", twice\tbad\nZoë; yes\tgood\n',
        'text\tlabel\n"He said ""no"", twice"\tbad\nZoë; yes\tgood\n',
        ',review,label\n0,"He said ""no"", twice",bad\n1,Zoë; yes,good\n',
        '{"text": "He said \\"no\\", twice", "label": "bad"}\n{"label":"good","text":"Zoë; yes"}',
    ],
)
def test_a_table_is_read_alike_however_it_was_saved(tmp_path, content):
    (tmp_path / "a.csv").write_text(content, newline="")
    assert [(x.texts, x.label) for x in read(tmp_path / "a.csv")] == ROWS


def test_glues_quotes_are_literal(tmp_path):
    (tmp_path / "a.tsv").write_text(
        'sentence\tlabel\n"an open one\t0\na closed one"\t1\n"both"\t1\n'
    )
    examples = read(tmp_path / "a.tsv", {"glue.name": "sst2"})
    assert [x.texts[0] for x in examples] == ['"an open one', 'a closed one"', '"both"']


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("text,label\na,b\nc\n", None, "line 3: 1 cells, but line 1 has 2"),
        ('text,label\n"a,b\nc,d\n', None, "line 2: bad quoting"),
        ("id,text,label\n1,a,b\n1,c,d\n", None, "line 3: duplicate id '1'"),
        ("a,b,label\n1,2,3\n", None, "among the columns a, b, label"),
        ("My reviews,\ntext,label\na,b\n", None, "line 1: a title, not the header"),
        ("text,label\na,\n", None, "line 2: no label"),
        ("text,label\na,b\n", "auto", "use finetune/classification"),
        ("sentence\tlabel\na\t2\n", "sst2", "line 2: the label '2' is not one of SST-2's"),
        ("index\tsentence1\tsentence2\tlabel\n0\ta\tb\t1\n", "rte", "looks like WNLI, not RTE"),
        ("gj04\t1\t\tA sentence.\n", "sst2", "looks like CoLA, not SST-2"),
    ],
)
def test_bad_files_are_explained(tmp_path, content, name, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a.csv", name and {"glue.name": name})


@pytest.mark.parametrize(
    ("sizes", "kept"), [((3, 90), (3, 10)), ((90, 3), (10, 3)), ((50, 90), (7, 6))]
)
def test_the_longer_text_is_cut_first(tmp_path, tokenizer, sizes, kept, capsys):
    (tmp_path / "a.csv").write_text(
        f"text,text_pair,label\n{'the ' * sizes[0]},{'of ' * sizes[1]},x"
    )
    task = classifier({"data.max_length": 16, "classification.long_texts": "cut"})
    (each,) = encoded(task, read(tmp_path / "a.csv"), tokenizer)[0].inputs
    assert (each.second_text - 2, len(each.ids) - each.second_text - 1) == kept
    assert "Cut 1 of 1 example" in capsys.readouterr().err


def test_windows_hold_every_token_and_fit():
    rng = np.random.default_rng(0)
    for _ in range(500):
        texts = [np.arange(size) for size in rng.integers(0, 90, rng.integers(1, 3))]
        room = rng.integers(2, 40)
        windows = split_into_windows(texts, room)
        assert all(sum(map(len, window)) <= room for window in windows)
        for text, parts in zip(texts, zip(*windows, strict=True), strict=True):
            is_repeated = all(np.array_equal(part, text) for part in parts)
            assert is_repeated or np.array_equal(np.concatenate(parts), text)


@pytest.mark.parametrize(
    ("words", "settings", "length"),
    [(20, {}, 128), (200, {}, 256), (900, {}, 512), (200, {"data.max_length": 32}, 32)],
)
def test_the_length_comes_from_the_texts_and_the_model(
    tmp_path, tokenizer, words, settings, length
):
    (tmp_path / "a.csv").write_text(f"text,label\n{'the ' * words},a\n{'of ' * words},b\n")
    config, examples = to_config({"task": "classification"} | settings), read(tmp_path / "a.csv")
    task = create_task(config, tokenizer=tokenizer)
    fit_to_data(task, examples, config)
    inputs = training_inputs(task, examples)
    assert task.context.config.data.max_length == length
    assert sum(len(each.ids) - 2 for each in inputs) == 2 * words


def test_labels_never_become_formulas(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\na,=1+1\nb,-2\nc,'=x\n")
    examples, path = read(tmp_path / "a.csv"), storage.as_path(tmp_path / "out.tsv")
    labels = [x.label for x in examples]
    files_of(classifier()).write(storage.as_path(path), examples)
    assert path.read_text() == "index\tprediction\n0\t'=1+1\n1\t-2\n2\t''=x\n"
    assert [x.label for x in files_of(classifier()).read_predictions(path, examples)] == labels
    with pytest.raises(UserError, match="no gold example for id 2"):
        files_of(classifier()).read_predictions(path, examples[:2])


def test_tfds_glue_is_downloaded_and_unpacked(tmp_path):
    from tests.tfds_example import glue_download

    labels = enumerate(["entailment", "neutral", "contradiction"])
    lines = ["sentence1\tsentence2\tgold_label\n", *(f"a\tb{n}\t{x}\n" for n, x in labels)]
    others = ["dev_matched", "dev_mismatched", "test_matched", "test_mismatched"]
    files = {"train.tsv": "".join(lines)} | {f"{name}.tsv": "".join(lines[:2]) for name in others}
    with glue_download("mnli", files):
        examples = read(
            "tfds:glue/mnli", {"data.tfds_dir": tmp_path, "glue.name": "auto"}, "data.train"
        )
    assert [x.label for x in examples] == ["entailment", "neutral", "contradiction"]
    assert (examples[2].id, examples[2].texts, examples[2].corpus.benchmark) == (
        "2",
        ("a", "b2"),
        "mnli",
    )
    assert len(read("tfds:glue/mnli", {"data.tfds_dir": tmp_path, "glue.name": "mnli"})) == 1


@pytest.mark.parametrize(
    ("folder", "train", "dev", "metric"),
    [
        ("CoLA", 8551, 1043, "matthews"),
        ("SST-2", 20_000, 872, "accuracy"),
        ("MRPC", 3668, 408, "f1"),
        ("STS-B", 5749, 1500, "pearson"),
        ("QQP", 256, 64, "f1"),
        ("MNLI", 480, 16, "accuracy"),
        ("QNLI", 2000, 500, "accuracy"),
        ("RTE", 2490, 277, "accuracy"),
        ("WNLI", 635, 71, "accuracy"),
    ],
)
def test_each_glue_task_is_read_scored_and_submitted(
    real_data, tokenizer, tmp_path, folder, train, dev, metric
):
    path, name = real_data / "glue" / folder, folder.lower().replace("-", "")
    examples, task = read(path, AUTO, key="data.train"), classifier(AUTO)
    learn(task, examples, tokenizer)
    assert (len(examples), task.context.state.benchmark, task.best_metric) == (train, name, metric)
    valid = read(path, {"glue.name": name})
    assert len(valid) == dev
    assert len(training_inputs(task, valid)) == dev
    assert compute_metrics(task, valid, valid)[metric] == pytest.approx(100)

    label = (task.context.state.labels or [None])[-1]
    logits = 5.5 + np.arange(len(task.context.state.labels or [None]))
    for test in path.glob("test*.tsv"):
        unlabelled = read(test, {"glue.name": name}, labelled=False)
        pairs = zip(unlabelled, encoded(task, unlabelled, tokenizer), strict=True)
        predictions = (
            task.decode(document, features.layout, [logits]) for document, features in pairs
        )
        files_of(task).write(
            storage.as_path(tmp_path / "out.tsv"), [x.document for x in predictions]
        )
        lines = (tmp_path / "out.tsv").read_text().splitlines()
        assert lines[:2] == ["index\tprediction", f"0\t{label or 5.0}"]
        assert len(lines) == test.read_text().count("\n")


@pytest.mark.parametrize(("recipe", "is_cut"), [("glue:rte", False), ("glue:rte:paper", True)])
def test_only_the_papers_config_cuts_long_glue_pairs(recipe, is_cut, tokenizer, tmp_path, capsys):
    rows = (f"{n}\t{'the ' * 10 * n}\tof\tentailment\n" for n in range(1, 21))
    (tmp_path / "a.tsv").write_text("index\tsentence1\tsentence2\tlabel\n" + "".join(rows))
    config, examples = read_config(f"finetune/{recipe}", {}), read(tmp_path / "a.tsv", AUTO)
    task = create_task(config, tokenizer=tokenizer)
    fit_to_data(task, examples, config)
    training_inputs(task, examples)
    assert ("Cut 8 of 20 examples to 128 tokens" in capsys.readouterr().err) == is_cut
    assert task.context.config.data.max_length == (128 if is_cut else 256)


def test_a_table_that_only_resembles_a_benchmark_keeps_both_texts(tmp_path):
    (tmp_path / "a.csv").write_text("question,sentence,label,idx\nWho?,Ann.,1,0\n")
    assert [(x.texts, x.corpus.benchmark) for x in read(tmp_path / "a.csv")] == [
        (("Who?", "Ann."), "custom")
    ]


def test_a_folders_splits_are_never_mixed(tmp_path):
    for name in ("train", "test", "devices"):
        (tmp_path / f"{name}.csv").write_text(f"text,label\n{name},a\n")
    assert [x.texts for x in read(tmp_path, key="data.train")] == [("train",)]
    with pytest.raises(UserError, match="no dev file"):
        read(tmp_path)
    (tmp_path / "emma.csv").touch()
    (tmp_path / "train.csv").rename(tmp_path / "night_train.csv")
    with pytest.raises(UserError, match="named like a split, but its neighbours are not"):
        read(tmp_path, key="data.train")


def test_an_empty_text_keeps_its_row_with_a_warning(tmp_path, capsys):
    (tmp_path / "a.csv").write_text('text\na\n""\n\nb\n')
    assert [x.texts for x in read(tmp_path / "a.csv", labelled=False)] == [("a",), ("",), ("b",)]
    assert "line 3: a row without text is used as it is (1 in all)" in capsys.readouterr().err


def test_scores_against_whole_numbers_are_a_regression(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\na,1\nb,5\n")
    assert metrics_of(classifier(), read(tmp_path / "a.csv"), "label", ["1.5", "4.2"])[
        "pearson"
    ] == pytest.approx(100)


def test_a_lone_column_says_that_its_first_line_is_the_header(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("I loved it\nI did not\n")
    assert len(read(tmp_path / "a.csv", labelled=False)) == 1
    assert "taking 'i loved it' as the header" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"cannot find the text \(review\)"):
        read(tmp_path / "a.csv", {"classification.text_column": "review"}, labelled=False)


def test_a_word_among_scores_is_pointed_out(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("text,label\na,1.5\nb,low\nc,4\n")
    task = classifier({"data.max_length": 64})
    learn(task, read(tmp_path / "a.csv"))
    assert task.context.state.labels == ["1.5", "4", "low"]
    assert "line 3: 'low' is not a number" in capsys.readouterr().err


def test_an_imported_heads_labels_are_matched_by_meaning():
    assert official_names("sst2", ("POSITIVE", "NEGATIVE")) == {"POSITIVE": "1", "NEGATIVE": "0"}
    assert (
        official_names("rte", ("non-entailment", "entailment"))["non-entailment"]
        == "not_entailment"
    )
    assert official_names("mnli", ("LABEL_0", "LABEL_1", "LABEL_2"))["LABEL_2"] == "contradiction"
    with pytest.raises(UserError, match="are not SST-2's"):
        official_names("sst2", ("cat", "dog"))


@pytest.mark.parametrize(
    ("splits", "others"),
    [
        (["train", "dev"], ["original/raw/in_domain_train.tsv", "original/raw/in_domain_dev.tsv"]),
        (["train", "dev"], ["msr_paraphrase_train.txt", "msr_paraphrase_test.txt", "dev_ids.tsv"]),
        (["train", "dev_matched", "dev_mismatched"], ["original/multinli_1.0_dev_matched.jsonl"]),
        (["Train", "Dev"], ["original/sts-train.tsv", "original/train.tsv", "original/dev.tsv"]),
    ],
)
def test_a_download_gives_its_splits_and_not_their_sources(tmp_path, splits, others):
    for name in [*(f"{split}.tsv" for split in splits), *others]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"text\tlabel\n{name}\ta\n")
    found = [x.texts[0] for key in ("data.train", "data.valid") for x in read(tmp_path, key=key)]
    assert found == [f"{split}.tsv" for split in splits]


def test_glue_refuses_the_keys_of_the_classification_section():
    with pytest.raises(UserError, match=r"classification\.multi_label does not apply to GLUE"):
        learn(classifier({"glue.name": "sst2", "classification.multi_label": True}), [])


def test_a_confident_label_keeps_its_digits():
    task = create_task(to_config({"task": "classification"}), {"labels": ["a", "b"]})
    prediction = Prediction(Document(id="", location="", text=""), details=np.float32([10, -9.3]))
    assert 0 < 1 - to_classification(prediction, task.context).score < 1e-8
