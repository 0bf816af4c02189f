"""The examples of span selection, and its loss."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from spanbert_jax.config.schema import DataConfig
from spanbert_jax.data.packing import lay_out, pack
from spanbert_jax.data.sources import find_sources
from spanbert_jax.masking.masker import MaskingVocabulary
from spanbert_jax.models.execution import Execution
from spanbert_jax.pretraining.inputs.lexicon import Lexicon, sample_texts
from spanbert_jax.pretraining.inputs.queries import add_query
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.tokenizers.hugging_face import HuggingFaceTokenizer
from spanbert_jax.tokenizers.template import Template
from tests.examples import enlivened, lively_model, masked_batch, random_rows, vocabulary
from tests.harness import micro_config

LENGTH = 64


def rows_of(texts, tokenizer, count=200):
    encoded = tokenizer.encode(texts)
    ids, starts = np.concatenate(encoded), np.cumsum([0, *map(len, encoded)])[:-1].tolist()
    blocks = pack(tokenizer.word_starts(ids), starts, LENGTH)
    tokens = lay_out(ids, blocks, LENGTH, tokenizer.special).astype(np.int32)
    tokens = tokens[np.arange(count) * max(len(tokens) // count, 1) % len(tokens)]
    return {"tokens": tokens, "word_starts": tokenizer.word_starts(tokens)}


def questions_about(texts, tokenizer, separators=1, question_words=True):
    """Each row as it was, with its query, its passage and its answer's place in that passage."""
    rows, lexicon = rows_of(texts, tokenizer), Lexicon.of_texts(texts, tokenizer, question_words)
    one = functools.partial(
        add_query, lexicon=lexicon, template=Template(tokenizer.special, separators)
    )
    keys = jax.random.split(jax.random.key(0), len(rows["tokens"]))
    asked = jax.device_get(jax.jit(jax.vmap(one))(keys, rows["tokens"], rows["word_starts"]))
    special, found = tokenizer.special, []
    for row, tokens, _, is_asked, start, answer in zip(rows["tokens"], *asked, strict=True):
        if not is_asked:
            np.testing.assert_array_equal(tokens, row)
            continue
        tokens = tokens[tokens != special.pad].tolist()
        assert tokens[0] == special.cls and tokens[-1] == special.sep
        assert tokens[start - separators : start] == [special.sep] * separators
        query, passage = tokens[1 : start - separators], tokens[start:-1]
        assert not {special.cls, special.sep} & {*query, *passage}
        found.append((row, query, passage, answer - start))
    return found


def word_tokenizer(texts):
    """It has a piece for each word and each mark, in lower case."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

    words = re.findall(r"\w+|\S", " ".join(texts).lower() + " what which when who where how ?")
    words += ["year", "many", "much"]
    pieces = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])
    made = Tokenizer(models.WordPiece({x: n for n, x in enumerate(pieces)}, unk_token="[UNK]"))
    made.normalizer, made.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.BertPreTokenizer()
    return HuggingFaceTokenizer(made.to_str().encode(), "made up")


@pytest.fixture(scope="module")
def reference():
    return sample_texts(find_sources(["builtin:pydoc"], DataConfig(), "data.train"))


@pytest.mark.parametrize("separators", [1, 2])
def test_the_passage_is_the_rows_text_and_the_answer_is_whole_words_of_it(
    separators, reference, tokenizer
):
    found = questions_about(reference, tokenizer, separators, question_words=False)
    assert len(found) > 120
    for row, query, passage, (first, last) in found:
        text = [x for x in row.tolist() if x not in tokenizer.special]
        assert f" {' '.join(map(str, passage))} " in f" {' '.join(map(str, text))} "
        assert query and set(query) <= set(text)
        assert 0 <= first <= last < len(passage)
        starts = [*tokenizer.word_starts(np.array(passage)), True]
        assert starts[first] and starts[last + 1]


def test_a_query_lacks_its_answer_and_opens_with_a_word_that_suits_it():
    texts = [
        f"The mill{n} of the town{n} was built{n} by Person{n} in {1500 + n} and is in Place{n} ."
        for n in range(300)
    ]
    tokenizer, openings = word_tokenizer(texts), {}
    for _, query, passage, (first, last) in questions_about(texts, tokenizer):
        answer = tokenizer.decode(passage[first : last + 1])
        assert tokenizer.pieces[query[-1]] == "?"
        if first == last:
            assert passage[first] not in query
            kind = re.sub(r"\d+$", "", answer) or "year"
            openings.setdefault(kind, []).append(tokenizer.pieces[query[0]])
    usual = {kind: max(words, key=words.count) for kind, words in openings.items()}
    assert (usual["year"], usual["person"], usual["place"]) == ("when", "who", "where")
    assert not {"the", "of", "was", "."} & usual.keys()


def test_another_language_gets_no_english():
    texts = [f"Il mulino{n} fu costruito{n} da Persona{n} nel {1500 + n} ." for n in range(300)]
    found = questions_about(texts, word_tokenizer(texts))
    assert len(found) > 120
    assert all(set(query) <= set(row) for row, query, *_ in found)


def test_a_row_with_nothing_to_ask_about_stays_as_it_is():
    texts = [". , ; ."] * 50
    assert not questions_about(texts, word_tokenizer(texts))


def test_the_loss_matches_a_plain_reference_and_masks_spare_the_question(reference, tokenizer):
    config, ids = micro_config({"objective.selection_weight": 2}), tokenizer.special
    counts = np.ones(len(tokenizer.pieces))
    masking = MaskingVocabulary.from_counts(
        counts, pad_id=ids.pad, cls_id=ids.cls, sep_id=ids.sep, mask_id=ids.mask
    )
    task = SpanObjective(
        config, masking, Lexicon.of_texts(reference, tokenizer, True), Template(ids)
    )
    model = enlivened(functools.partial(task.build_model, Execution()))
    batch = masked_batch(task, rows_of(reference, tokenizer, 16))
    scores, expected = np.asarray(model.qa(model.encode(batch))), []
    question = jax.device_get(batch.question)
    for row in np.flatnonzero(question.is_asked):
        (first, last), start = question.answer[row], question.passage_start[row]
        size = (question.tokens[row] != ids.pad).sum()
        log_probs = log_softmax(scores[row, :size], axis=0)
        expected.append(-(log_probs[first, 0] + log_probs[last, 1]) / 2)
        targets = np.asarray(batch.spans.positions[row])[np.asarray(batch.spans.valid[row])]
        assert len(targets) and all(x >= start and not first <= x <= last for x in targets)
        changed = np.flatnonzero(batch.spans.inputs[row] != question.tokens[row])
        assert set(changed) <= set(targets)
        assert batch.token_types[row, :size].tolist() == [0] * start + [1] * (size - start)
    metrics = jax.tree.map(jnp.sum, task.measure(model, batch, None)).metrics()
    assert metrics["selection_loss"] == pytest.approx(np.mean(expected), abs=1e-4)
    parts = metrics["mlm_loss"] + metrics["sbo_loss"] + 2 * metrics["selection_loss"]
    assert metrics["loss"] == pytest.approx(parts)


def test_many_negatives_give_the_loss_of_the_whole_vocabulary():
    _, model = lively_model(micro_config())
    skewed, rows = vocabulary(np.arange(600) % 7 + 1.0), random_rows(6, 64)

    def losses(negatives):
        task = SpanObjective(micro_config({"objective.negatives": negatives}), skewed)
        return jax.tree.map(jnp.sum, task.measure(model, masked_batch(task, rows), None)).metrics()

    assert losses(8192) == pytest.approx(losses(None), abs=0.03)
