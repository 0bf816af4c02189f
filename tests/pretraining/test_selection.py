"""The queries of span selection, and its loss."""

import functools
import re

import jax
import numpy as np
import pytest
import tokenizers
from flax import nnx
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
from tests.examples import enlivened, masked_batch, summed_measures
from tests.harness import micro_config

LENGTH = 64
VOCAB_SIZE = 2000  # Every lexicon is padded to this size, so that all share one compiled program.
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def rows_of(texts, tokenizer, count=200):
    encoded = tokenizer.encode(texts)
    ids, starts = np.concatenate(encoded), np.cumsum([0, *map(len, encoded)])[:-1].tolist()
    blocks = pack(tokenizer.word_starts(ids), starts, LENGTH)
    tokens = lay_out(ids, blocks, LENGTH, tokenizer.special).astype(np.int32)
    tokens = tokens[np.arange(count) * max(len(tokens) // count, 1) % len(tokens)]
    return {"tokens": tokens, "word_starts": tokenizer.word_starts(tokens)}


@functools.partial(jax.jit, static_argnames="template")
def add_queries(rows, tables, template):
    keys = jax.random.split(jax.random.key(0), len(rows["tokens"]))
    add = functools.partial(add_query, lexicon=Lexicon(**tables), template=template)
    return jax.vmap(add)(keys, rows["tokens"], rows["word_starts"])


def questions_about(texts, tokenizer, separators=1, question_words=True):
    """Return each sequence that gets a query, with the query, the passage and the answer."""
    rows, lexicon = rows_of(texts, tokenizer), Lexicon.of_texts(texts, tokenizer, question_words)
    tables = {
        name: np.resize(table, (VOCAB_SIZE, *table.shape[1:]))
        if len(table) == len(tokenizer.vocabulary)
        else table
        for name, table in vars(lexicon).items()
    }
    asked = jax.device_get(add_queries(rows, tables, Template(tokenizer.special, separators)))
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
    """Return a lower-casing WordPiece tokenizer with a token for each word and punctuation mark."""
    words = re.findall(r"\w+|\S", " ".join(texts).lower() + " what which when who where how ?")
    words += ["year", "many", "much"]
    ids = {token: index for index, token in enumerate(dict.fromkeys([*SPECIAL, *words]))}
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
    backend.normalizer = tokenizers.normalizers.Lowercase()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    return HuggingFaceTokenizer(backend.to_str().encode(), "made up")


def trained_tokenizer(texts, style, vocab_size=1000):
    """Return a BPE tokenizer that keeps the space before a word inside the word's first token."""
    steps = tokenizers.pre_tokenizers
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = steps.ByteLevel(add_prefix_space=False)
    if style == "sentencepiece":
        backend.pre_tokenizer = steps.Sequence([steps.Metaspace(), steps.Punctuation()])
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=vocab_size, special_tokens=SPECIAL, show_progress=False
    )
    backend.train_from_iterator(texts, trainer)
    return HuggingFaceTokenizer(backend.to_str().encode(), "made up")


@pytest.fixture(scope="module")
def reference():
    return sample_texts(find_sources(["builtin:pydoc"], DataConfig(), "data.train"))[:3000]


@pytest.mark.parametrize("separators", [1, 2])
def test_the_passage_is_the_original_text_and_the_answer_is_whole_words_of_it(
    separators, reference, tokenizer
):
    found = questions_about(reference, tokenizer, separators, question_words=False)
    assert len(found) > 120
    for row, query, passage, (first, last) in found:
        text = [token for token in row.tolist() if token not in tokenizer.special]
        assert "".join(tokenizer.decode(passage).split()) in "".join(tokenizer.decode(text).split())
        assert query and {tokenizer.decode([token]) for token in query} <= {
            "",
            *(tokenizer.decode([token]) for token in text),
        }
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
        assert tokenizer.vocabulary[query[-1]] == "?"
        if first == last:
            assert passage[first] not in query
            kind = re.sub(r"\d+$", "", answer) or "year"
            openings.setdefault(kind, []).append(tokenizer.vocabulary[query[0]])
    usual = {kind: max(words, key=words.count) for kind, words in openings.items()}
    assert (usual["year"], usual["person"], usual["place"]) == ("when", "who", "where")
    assert not {"the", "of", "was", "."} & usual.keys()


@pytest.mark.parametrize("style", ["bytelevel", "sentencepiece"])
def test_words_that_had_no_space_before_them_are_not_glued_to_their_new_neighbours(style):
    clubs = ["Chelsea", "Arsenal", "Everton", "Fulham", "Burnley", "Watford", "Leeds"]
    texts = [
        f'{clubs[n % 7]} played "{clubs[n % 5]}" at the ground\nin a well-known (cup) match'
        for n in range(300)
    ]
    tokenizer = trained_tokenizer(texts, style)
    found = questions_about(texts, tokenizer, question_words=False)
    assert len(found) > 120
    decoded = [
        tokenizer.decode(part) for _, query, passage, _ in found for part in (query, passage)
    ]
    assert set(re.findall(r"\w+", " ".join(decoded))) == set(re.findall(r"\w+", " ".join(texts)))


def test_a_script_without_spaces_gets_none_in_its_queries():
    rng = np.random.default_rng(0)
    characters = [chr(code) for code in range(0x4E00, 0x4E00 + 400)]
    texts = ["".join(rng.choice(characters, 12)) + "。 a" for _ in range(300)]
    tokenizer = trained_tokenizer(texts, "bytelevel", vocab_size=100)
    queries = [tokenizer.decode(query) for _, query, *_ in questions_about(texts, tokenizer)]
    assert len(queries) > 120
    assert not any(re.search(" [\u4e00-\u9fff]", query) for query in queries)


def test_queries_about_another_language_get_no_english_words():
    texts = [f"Il mulino{n} fu costruito{n} da Persona{n} nel {1500 + n} ." for n in range(300)]
    found = questions_about(texts, word_tokenizer(texts))
    assert len(found) > 120
    assert all(set(query) <= set(row) for row, query, *_ in found)


def test_a_sequence_with_nothing_to_ask_about_stays_as_it_is():
    texts = [". , ; ."] * 50
    assert not questions_about(texts, word_tokenizer(texts))


def test_the_loss_matches_a_plain_reference_and_the_query_and_answer_are_never_masked(
    reference, tokenizer
):
    config, ids = micro_config({"objective.selection_weight": 2}), tokenizer.special
    counts = np.ones(len(tokenizer.vocabulary))
    masking = MaskingVocabulary.from_counts(
        counts, pad_id=ids.pad, cls_id=ids.cls, sep_id=ids.sep, mask_id=ids.mask
    )
    objective = SpanObjective(
        config, masking, Lexicon.of_texts(reference, tokenizer, True), Template(ids)
    )
    model = enlivened(functools.partial(objective.build_model, Execution()))
    batch = jax.device_get(masked_batch(objective, rows_of(reference, tokenizer, 16)))
    encoded = np.asarray(nnx.jit(type(model).encode)(model, batch))
    scores = encoded @ np.asarray(model.qa.kernel[...]) + np.asarray(model.qa.bias[...])
    question, expected = batch.question, []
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
    metrics = summed_measures(objective, model, batch).metrics()
    assert metrics["selection_loss"] == pytest.approx(np.mean(expected), abs=1e-4)
    parts = metrics["mlm_loss"] + metrics["sbo_loss"] + 2 * metrics["selection_loss"]
    assert metrics["loss"] == pytest.approx(parts)
