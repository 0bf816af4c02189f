"""The five masking schemes, on real text in which spaCy finds the phrases."""

import functools
import json
import sys

import jax
import numpy as np
import pytest

from spanbert_jax import MaskingConfig, UserError, mask_spans
from spanbert_jax.config.keys import to_config
from spanbert_jax.config.registry import SCHEMES
from spanbert_jax.data import phrases
from spanbert_jax.masking.masker import describe_sequence
from spanbert_jax.pretraining.inputs.corpus import masking_vocabulary, open_corpus
from spanbert_jax.runtime import storage

TEXT = "On Monday, Ann  Lee’s firm sold 3 boats to the United Nations."


def open_sequences(path, scheme, tokenizer):
    config = to_config({"data.train": path, "masking.scheme": scheme})
    return open_corpus(config, storage.local_cache(), tokenizer).train[0]


def stored_phrases(rows):
    tokens, lengths = (rows.take(np.arange(1))[name][0] for name in ("tokens", "phrase_lengths"))
    return [rows.tokenizer.decode(tokens[n : n + lengths[n]]) for n in np.flatnonzero(lengths)]


@pytest.mark.parametrize(
    "scheme",
    [
        "subword",
        "whole_word",
        "spans",
        pytest.param("named_entity", marks=pytest.mark.slow),
        pytest.param("noun_phrase", marks=pytest.mark.slow),
    ],
)
def test_each_scheme_masks_15_percent_in_units_of_its_kind(real_data, tokenizer, tmp_path, scheme):
    article = (real_data / "text/wikitext-2-raw/wiki.valid.raw").read_text()[20_000:80_000]
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": article}))
    train, config = (
        open_sequences(tmp_path / "a.jsonl", scheme, tokenizer),
        MaskingConfig(scheme=scheme),
    )
    rows, vocabulary = train.take(np.arange(len(train))), masking_vocabulary(train)
    tokens, is_start, lengths = rows["tokens"], rows["word_starts"], rows.get("phrase_lengths")

    @jax.jit
    @jax.vmap
    def draw_and_mask(key, tokens, is_start, lengths):
        sequence = describe_sequence(tokens, is_start, vocabulary, config, lengths)
        masked = mask_spans(key, tokens, is_start, vocabulary, config, lengths)
        return SCHEMES[scheme](key, sequence, config), masked

    keys = jax.random.split(jax.random.key(0), len(tokens))
    (starts, ends), masked = jax.device_get(draw_and_mask(keys, tokens, is_start, lengths))
    assert 0.147 < masked.valid.sum() / np.sum(tokens > 4) < 0.153

    at = functools.partial(np.take_along_axis, axis=1)
    edges = at(is_start, masked.span_starts) & at(is_start, masked.span_ends)
    assert edges[masked.valid].all() == (scheme != "subword")
    numbers = np.cumsum(is_start, axis=1)
    words = at(numbers, ends) - at(numbers, starts)
    if scheme == "subword":
        assert np.all(ends - starts == 1)
    elif scheme == "whole_word":
        assert np.all(words == 1) and np.any(ends - starts > 1)
    elif scheme == "spans":
        assert words.mean() == pytest.approx(3.8, abs=0.15)
    else:
        is_phrase = at(lengths, starts) == ends - starts
        assert np.all(is_phrase | (words == 1))
        assert 0.48 < is_phrase.mean() < 0.56  # A random word may be a phrase too.


@pytest.mark.slow
def test_spacy_finds_names_but_no_numbers(tmp_path, tokenizer):
    (tmp_path / "a.txt").write_text(TEXT.replace("  ", "\n"))
    entities, nouns = (
        stored_phrases(open_sequences(tmp_path / "a.txt", scheme, tokenizer))
        for scheme in ("named_entity", "noun_phrase")
    )
    assert [entity[:7] for entity in entities] == ["Ann Lee", "the Uni"]
    assert {"3 boats", "the United Nations"} <= set(nouns)


@pytest.fixture
def without_spacy(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    phrases._load_spacy.cache_clear()


def test_phrases_given_in_json_lines_need_no_spacy(tmp_path, tokenizer, without_spacy):
    path = tmp_path / "a.jsonl"
    path.write_text(json.dumps({"text": TEXT, "entities": [[11, 19], [49, 59]]}))
    assert stored_phrases(open_sequences(path, "named_entity", tokenizer)) == [
        "Ann Lee",
        "United Nations",
    ]
    with pytest.raises(UserError, match=r"pip install spacy.*'noun_phrases'"):
        open_sequences(path, "noun_phrase", tokenizer)
    path.write_text(json.dumps({"text": TEXT, "entities": [[11, 99]]}))
    with pytest.raises(UserError, match=r"line 1: 'entities' holds \[11, 99\]"):
        open_sequences(path, "named_entity", tokenizer)
    with pytest.raises(UserError, match="must be one of spans, subword"):
        open_sequences(path, "sentence", tokenizer)
