import gzip
import json

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from spanbert_jax import UserError
from spanbert_jax.config.files import read_config
from spanbert_jax.config.keys import to_config
from spanbert_jax.data.sequences import pack_inputs, packed_arrays
from spanbert_jax.document import Document
from spanbert_jax.tasks.creation import compute_metrics, create_task
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.qa.decoding import Answer, Candidates, find_candidates, with_best_answer
from spanbert_jax.tasks.qa.features import answer_span
from spanbert_jax.tasks.qa.head import answer_losses
from spanbert_jax.tasks.qa.metrics import best_threshold, match_scores
from spanbert_jax.tasks.thresholds import tune_threshold
from spanbert_jax.tasks.train import training_inputs
from tests.parts import documents_in, encoded, learn, metrics_of

CONFIG = to_config({"task": "qa", "data.max_length": 48, "qa.stride": 16})
TASK = create_task(CONFIG, {})
CONTEXT = "Zoë  left for 北京 🙂 in May, and came back in June. " * 4


def read(name, task=TASK, key="--data"):
    return documents_in(task, name, key)


def make_windows(questions, tokenizer, config):
    return [x.layout for x in encoded(create_task(config, {}), questions, tokenizer)]


def question(start, text, context=CONTEXT, key="a"):
    return Document(
        id=key,
        location="",
        question="Where?",
        text=context,
        answers=(text,),
        located_answers=((start, text),),
    )


@pytest.mark.parametrize(
    ("answer", "gold", "expected"),
    [
        ("The Denver  Broncos!", ["denver broncos"], (1, 1)),
        ("Broncos of Denver", ["Denver Broncos", "Panthers"], (0, 0.8)),
        ("cat cat", ["cat dog"], (0, 0.5)),
        ("well-known", ["well known"], (0, 0)),
        ("", [], (1, 1)),
        ("", ["Denver", "."], (0, 0)),
        ("Denver", [], (0, 0)),
    ],
)
def test_answers_are_scored_as_in_squads_official_script(answer, gold, expected):
    assert match_scores(answer, gold) == pytest.approx(expected)


def test_no_threshold_beats_the_tuned_one():
    rng = np.random.default_rng(0)
    for _ in range(30):
        scores, gains = rng.integers(-5, 5, 20), rng.uniform(-1, 1, 20)
        best = max(gains[scores <= threshold].sum() for threshold in range(-6, 6))
        assert gains[scores <= best_threshold(scores, gains)].sum() == pytest.approx(best)


def test_a_tuned_threshold_does_not_inflate_the_score():
    """The null scores are noise, so the true F1 is 50 at every threshold."""
    rng, task, reported = np.random.default_rng(0), create_task(CONFIG, {"null_threshold": 0.0}), []
    for _ in range(150):
        gold = [
            question(0, "Ann", f"Ann {n}").replace(answers=("Ann",) * rng.integers(2))
            for n in range(30)
        ]
        answers = [Answer("Ann", 0, 3, 1.0)], Answer("", 0, 0, 0.0)
        predictions = [
            with_best_answer(Prediction(x, details=Candidates(*answers, rng.normal(), [])), 0.0)
            for x in gold
        ]
        predictions, tuned = tune_threshold(task, gold, predictions)
        assert tuned.keys() == {"null_threshold"}
        reported.append(compute_metrics(task, gold, [x.document for x in predictions])["f1"])
    assert np.mean(reported) == pytest.approx(50, abs=2.5)


@pytest.mark.parametrize("recipe", ["qa", "qa:paper"])
def test_only_the_papers_config_cuts_long_questions_and_answers(recipe, tokenizer, capsys):
    answer = " ".join(["the"] * 40)
    example = question(3, answer, f"of {answer} of").replace(question="of " * 100)
    task = create_task(read_config(f"finetune/{recipe}", {}))
    learn(task, [example], tokenizer)
    ((inputs, windows, _),) = task.encode_documents([example], with_targets=True)
    scores = np.zeros((len(inputs[0].ids), 2), np.float32)
    scores[inputs[0].targets, (0, 1)] = 9
    found, warnings = task.decode(example, windows, [scores]).document, capsys.readouterr().err
    if recipe == "qa":
        assert (inputs[0].second_text, found.answers, warnings) == (102, (answer,), "")
    else:
        assert "Cut 1 question to 64 tokens" in warnings
        assert "answers of 1 question are longer than the 30 tokens" in warnings


def test_windows_cover_the_passage_and_target_the_whole_answer(tokenizer):
    start = CONTEXT.index("北京", 60)
    (windows,) = make_windows([question(start, "北京")], tokenizer, CONFIG)
    pieces = tokenizer.encode([CONTEXT])[0]
    assert all(len(window.input.ids) <= 48 for window in windows)
    found = 0
    for number, window in enumerate(windows):
        inside = window.input.ids[window.tokens]
        np.testing.assert_array_equal(inside, pieces[16 * number :][: len(inside)])
        if window.input.targets != (0, 0):
            first, last = window.input.targets
            found += 1
            assert tokenizer.decode(window.input.ids[first : last + 1]) == "北京"
    assert 16 * number + len(inside) == len(pieces)
    assert 0 < found < len(windows)


def test_decoding_and_loss_match_plain_loops(tokenizer):
    (windows,) = make_windows([question(14, "北京")], tokenizer, CONFIG)
    inputs = [window.input for window in windows]
    arrangement = pack_inputs(inputs, 100)
    rows = packed_arrays(inputs, arrangement, len(arrangement), 100)
    scores = np.random.default_rng(0).normal(size=(len(arrangement), 100, 2)).astype(np.float32)
    order = np.argsort([index for row in arrangement for index in row])
    parts = [
        scores[r][rows["segment_ids"][r] == s + 1]
        for r, row in enumerate(arrangement)
        for s in range(len(row))
    ]
    outputs = [parts[index] for index in order]

    spans = [
        (x[i, 0] + x[j, 1], w.offsets[i - w.tokens.start, 0], w.offsets[j - w.tokens.start, 1])
        for w, x in zip(windows, outputs, strict=True)
        for i in range(w.tokens.start, len(x) - 1)
        for j in range(i, min(i + 3, len(x) - 1))
    ]
    score, start, end = max(spans)
    result = find_candidates(CONTEXT, windows, outputs, max_length=3)
    assert (result.spans[0].text, result.spans[0].start) == (CONTEXT[start:end], start)
    assert result.null_score == pytest.approx(min(x[0].sum() for x in outputs) - score)

    expected = [
        -(log_softmax(x[:, 0])[each.targets[0]] + log_softmax(x[:, 1])[each.targets[1]]) / 2
        for x, each in zip(outputs, inputs, strict=True)
    ]
    packed = answer_losses(*map(jnp.asarray, (scores, rows["targets"], rows["segment_ids"])))
    np.testing.assert_allclose(np.asarray(packed)[rows["is_first"]][order], expected, rtol=1e-5)


def test_misplaced_answers_are_realigned_or_reported(tokenizer, capsys):
    examples = [
        question(22, "May", key="slipped"),
        question(999, "Ann", "Here is Ann.", key="unique"),
        question(0, "June", key="ambiguous"),
        question(0, "", "", key="empty"),
    ]
    assert [answer_span(x) for x in examples] == [(22, 25), (8, 11), None, None]
    examples[0] = question(24, "May", key="slipped")
    assert training_inputs(create_task(CONFIG, tokenizer=tokenizer), examples)
    realigned, lost, empty = capsys.readouterr().err.splitlines()
    assert realigned.endswith("ids slipped, unique.")
    assert lost.endswith("id ambiguous.") and empty.endswith("id empty.")


def test_every_format_gives_the_same_question(tmp_path):
    from tests.tfds_example import prepare_questions

    asked = {"question": "Who?", "id": "1"}
    squad = {
        "paragraphs": [
            {
                "context": "Ann or Ann",
                "qas": [asked | {"answers": [{"text": "Ann", "answer_start": 0.0}]}],
            }
        ]
    }
    flat = asked | {"context": "Ann or Ann", "answers": {"text": ["Ann"], "answer_start": [0]}}
    detected = [{"text": "ann", "char_spans": [[7, 9], [0, 2]]}]
    mrqa = {
        "context": "Ann or Ann",
        "qas": [{"qid": "1", "question": "Who?", "answers": ["Ann"], "detected_answers": detected}],
    }
    (tmp_path / "a.json").write_text(json.dumps({"data": [squad]}, indent=2), "utf-16")
    (tmp_path / "b.jsonl").write_text(f"\n{json.dumps(flat)}\n\n", "utf-8-sig", newline="\r\n")
    (tmp_path / "c.jsonl.gz").write_bytes(
        gzip.compress(f'{{"header": {{}}}}\n{json.dumps(mrqa)}'.encode())
    )
    prepare_questions(tmp_path / "tfds", flat)
    task = create_task(to_config({"task": "qa", "data.tfds_dir": tmp_path / "tfds"}), {})
    for name in [*tmp_path.glob("*.json*"), "tfds:example_questions"]:
        (x,) = read(name, task)
        assert (x.id, x.question, x.text, x.answers, answer_span(x)) == (
            "1",
            "Who?",
            "Ann or Ann",
            ("Ann",),
            (0, 3),
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            '{"id": "a", "question": "", "context": "", "answers": []}\n' * 2,
            "line 2: duplicate id 'a'",
        ),
        ('{"question": "", "context": ""}', "line 1: no label or answer"),
        ('{"question": 1, "context": ""}', "line 1: 'question' holds 1"),
        ('{"data": [{"paragraphs": [{"qas": [{"id": "a"}]}]}]}', "id a: no field 'question'"),
        ('{"data": [\n{', "line 2, column 2: bad JSON"),
        ("sentence\tlabel\n", "begins with 'sentence.*it reads are .*SQuAD JSON"),
        ('// dev set\n{"data": []}', "begins with '// dev set.*it reads are .*SQuAD JSON"),
        ('[{"subj_start": 1}]', "looks like TACRED"),
        (" ", "is empty"),
    ],
)
def test_bad_files_are_explained(tmp_path, content, message):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("name", "count", "unanswerable"),
    [
        ("squad1/dev.json", 1238, 0),
        ("squad2/dev.json", 1009, 509),
        ("xquad/xquad.zh.dev.json", 158, 0),
        ("mrqa/SQuAD.dev.jsonl.gz", 1236, 0),
    ],
)
def test_real_answers_survive_tokenisation(real_data, tokenizer, name, count, unanswerable):
    examples = read(real_data / "qa" / name)
    assert (len(examples), sum(not x.answers for x in examples)) == (count, unanswerable)
    recovered = []
    for example, windows in zip(
        examples, make_windows(examples, tokenizer, to_config({"task": "qa"})), strict=True
    ):
        inside = [w for w in windows if w.input.targets != (0, 0)][:1]
        spans = [w.offsets[np.array(w.input.targets) - w.tokens.start, (0, 1)] for w in inside]
        recovered.append("".join(example.text[start:end] for start, end in spans))
    assert metrics_of(TASK, examples, "answers", zip(recovered))["exact_match"] > 98


def test_mrqa_halves_are_disjoint_and_whole(real_data):
    path = real_data / "qa/mrqa/SQuAD.dev.jsonl.gz"
    dev, test, whole = ({x.id for x in read(f"{path}{half}")} for half in ("@dev", "@test", ""))
    assert (len(dev), len(test), dev | test) == (618, 618, whole)


@pytest.mark.parametrize(
    ("answer", "gold", "scores"),
    [
        ("北京市海淀区。", "北京市海淀区", (1, 1)),
        ("于北京市海淀区", "北京市海淀区", (0, 12 / 13)),
        ("2008 年", "2008年8月", (0, 2 / 3)),
        ("東京です", "東京", (0, 2 / 3)),
    ],
)
def test_text_without_spaces_is_scored_by_its_characters_as_in_mlqa(answer, gold, scores):
    assert match_scores(answer, [gold]) == pytest.approx(scores)
