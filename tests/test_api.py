import json
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow
import pytest
from flax import nnx

import spanbert_jax
from spanbert_jax import UserError
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.masking.masker import MaskedSpans
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.execution import Execution
from spanbert_jax.pretraining.inference.fill import best_candidates
from spanbert_jax.pretraining.loss import MaskedBatch
from spanbert_jax.pretraining.model import PretrainingModel
from tests.harness import printed, refusal, run_apart
from tests.stored.test_stored import V2

TEXT = " Zoë's  class\n在北京 🙂 ends."


@pytest.fixture(scope="module")
def model(pretrained):
    return spanbert_jax.load(pretrained)


def test_offsets_point_at_the_text(model):
    encoded = model.encode(TEXT)
    assert encoded.vectors.shape == (len(encoded.tokens), 32)
    assert encoded.offsets[0] == encoded.offsets[-1] == (0, 0)
    covered = {place for start, end in encoded.offsets for place in range(start, end)}
    assert covered == {place for place, character in enumerate(TEXT) if not character.isspace()}
    for token, (start, end) in list(zip(encoded.tokens, encoded.offsets, strict=True))[1:-1]:
        assert token.startswith("<0x") or token.lstrip("▁") in ("", TEXT[start:end])


def test_a_text_has_the_same_vectors_in_a_batch_as_alone(model):
    texts = [TEXT, "", "the " * 300, "of"]
    for text, encoded in zip(texts, model.encode(texts), strict=True):
        np.testing.assert_allclose(encoded.vectors, model.encode(text).vectors, atol=1e-5)
    assert model.encode([]) == []


def test_new_lengths_seldom_recompile(pretrained, caplog):
    model = spanbert_jax.load(pretrained)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        for words in range(1, 120):
            model.encode("the " * words)
    assert 1 <= sum(message.startswith("Compiling") for message in caplog.messages) <= 10


def test_fill_agrees_with_the_training_model(model, pretrained):
    text = "the [MASK] [MASK], of a[MASK]"
    first, second = model.fill(text, top_k=4)
    assert (text[first.start : first.end], second.end) == ("[MASK] [MASK]", len(text))

    source = read_pretrained(pretrained)
    pieces = source.tokenizer.vocabulary
    shown = ["[CLS]", "▁the", "[MASK]", "[MASK]", ",", "▁of", "▁a", "[MASK]", "[SEP]"]
    ids, two = jnp.array([[pieces.index(piece) for piece in shown]]), jnp.ones((1, 2), int)
    spans = MaskedSpans(ids, jnp.array([[2, 3]]), two, 2 * two, 4 * two, two > 0)
    abstract_model = AbstractModel(
        lambda rngs: PretrainingModel(source.config, 600, Execution(), rngs)
    )
    whole = abstract_model.bind(jax.device_put(abstract_model.select_params(source.weights)))
    logits = nnx.jit(PretrainingModel.__call__)(whole, MaskedBatch(spans, jnp.ones_like(ids)))
    chances = np.asarray(jax.nn.softmax(logits))[0, :, :, 5:]
    for (left, right), candidates in zip(chances, (first.mlm, first.sbo), strict=True):
        best = np.sort(np.outer(left, right).ravel())[::-1][:4]
        np.testing.assert_allclose([x.probability for x in candidates], best, rtol=1e-4)
        assert candidates[0].text == source.tokenizer.decode(
            [left.argmax() + 5, right.argmax() + 5]
        )


def test_wrong_inputs_are_refused_with_a_reason(model):
    with pytest.raises(UserError, match="Text 1 has 602 tokens, and the model's limit is 512"):
        model.encode(["the", "the " * 600])
    with pytest.raises(UserError, match=r"no \[MASK\]"):
        model.fill("the")
    with pytest.raises(UserError, match="no head for answer"):
        model.answer("Who?", "Ann")
    assert model.fill("[MASK]" * 33)[0].sbo is None


def test_the_predict_and_evaluate_commands_agree_with_fill_and_with_training(
    model, pretrained, tmp_path, capsys
):
    (tmp_path / "in.txt").write_text("the [MASK] of\n\n[MASK]\n")
    files = [
        f"--model={pretrained}",
        f"--input={tmp_path}/in.txt",
        "--lines",
        f"--output={tmp_path}/out.jsonl",
    ]
    printed(capsys, "predict", *files)
    first, _ = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert first["blanks"][0]["sbo"][0]["text"] == model.fill("the [MASK] of")[0].sbo[0].text
    (tmp_path / "in.txt").write_text("[MASK]\nno blank\n")
    assert "in.txt, line 2" in refusal(capsys, "predict", *files)

    metrics = printed(capsys, "evaluate", f"--model={pretrained}", "--data=builtin:pydoc")
    results = json.loads((pretrained / "results.json").read_text())
    lengths = metrics["by_span_length"].values()
    assert sum(row["targets"] for row in lengths) == metrics["targets"]
    for name in ("mlm_loss", "sbo_loss"):
        assert metrics[name] == pytest.approx(results[name], abs=0.05)
    pooled = sum(row["sbo_accuracy"] * row["targets"] for row in lengths) / metrics["targets"]
    assert 0 < metrics["sbo_accuracy"] == pytest.approx(pooled)


def test_the_beam_finds_exactly_the_best_candidates(tokenizer):
    scores = np.log(np.random.default_rng(0).dirichlet(np.ones(40), 3))
    every = np.add.outer(np.add.outer(*scores[:2, 5:]), scores[2, 5:]).ravel()
    found = [x.probability for x in best_candidates(scores, tokenizer, 500)]
    np.testing.assert_allclose(found, np.exp(np.sort(every)[::-1][:500]))


def test_a_table_is_not_taken_for_its_column_names(model):
    table = pyarrow.table({"text": [TEXT]})
    for method in (model.encode, model.embed, model.fill):
        with pytest.raises(UserError, match="whole table"):
            method(table)


WORKERS = """
import multiprocessing, sys, spanbert_jax
model = spanbert_jax.load(sys.argv[1])
expected = model.embed("the name")
with multiprocessing.get_context("spawn").Pool(1) as pool:
    assert (pool.apply(model.embed, ["the name"]) == expected).all()
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(model.embed, ["the name"])
"""


@pytest.mark.slow
def test_a_model_works_in_a_spawned_process_and_is_refused_in_a_forked_one(pretrained):
    assert "get_context('spawn')" in run_apart([pretrained], 1, program=("-c", WORKERS))


def test_after_warming_up_no_text_waits_for_a_compilation(caplog):
    model = spanbert_jax.load(V2 / "entities/export")
    model.warm_up()
    with jax.log_compiles():
        for words, texts in [(1, 70), (9, 70), (30, 70), (70, 70), (2000, 3)]:
            model.tag("class " * words)
            model.tag(["class " * words] * texts)
        assert "Compiling" not in caplog.text
        model.encode("class")
        assert "Compiling" in caplog.text


@pytest.mark.parametrize("sample", ["roberta", "modernbert"])
def test_bfloat16_predicts_nearly_the_same(sample):
    exact, rounded = (
        spanbert_jax.load(V2 / sample / "export", precision=x).embed("Names refer to objects.")
        for x in ("float32", "bfloat16")
    )
    assert 1e-5 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.02
    with pytest.raises(spanbert_jax.UserError, match="float32 or bfloat16"):
        spanbert_jax.load(V2 / sample / "export", precision="int8")
