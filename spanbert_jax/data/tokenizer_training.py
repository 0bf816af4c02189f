"""Trains a cased SentencePiece tokenizer whose tokens never cross BERT's word boundaries."""

import collections
import io
import itertools
import math
import re
from collections.abc import Iterator

import sentencepiece

from spanbert_jax.data.sources import Source, fingerprint
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.cache import folder_for, read_checked, write_checked
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.sentence_piece import SentencePieceTokenizer, parse_model
from spanbert_jax.tokenizers.words import SPACE_MARK, is_word_by_itself

_SAMPLE_CHARACTERS = 50_000_000
_SAMPLE_SOURCES = 1000
_MAX_WORD_CHARACTERS = 64
# This is part of the cache key. Raise it whenever the same corpus would give another tokenizer.
_RECIPE_VERSION = 1


def load_or_train_tokenizer(
    sources: list[Source], vocab_size: int, cache: storage.Path
) -> SentencePieceTokenizer:
    """Return a SentencePiece tokenizer for a corpus, training it if it is not in the cache."""
    key = hosts.on_leader(lambda: fingerprint(sources, vocab_size, _RECIPE_VERSION))
    path = folder_for("tokenizers", cache) / key

    def train_if_missing() -> None:
        """Train the tokenizer and store it in the cache, unless an intact copy is there."""
        if not read_checked(path):
            write_checked(path, train_sentencepiece(sources, vocab_size))

    hosts.on_leader(train_if_missing)
    return SentencePieceTokenizer(read_checked(path) or b"", str(path))


def train_sentencepiece(sources: list[Source], vocab_size: int) -> bytes:
    """Train a BPE tokenizer of up to `vocab_size` tokens deterministically, and serialise it."""
    # A rare character is spelled in bytes, so that the alphabet leaves room for whole words.
    words = _count_words(sources, max_alphabet_size=(vocab_size - 256) // 2)
    log.info("Training a SentencePiece tokenizer on the corpus.")
    model_file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word}\t{count}" for word, count in sorted(words.items())),
        input_format="tsv",
        model_writer=model_file,
        model_type="bpe",
        vocab_size=vocab_size,
        hard_vocab_limit=False,
        byte_fallback=True,
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        pad_id=0,
        pad_piece="[PAD]",
        unk_id=1,
        unk_piece="[UNK]",
        bos_id=-1,
        eos_id=-1,
        control_symbols=["[CLS]", "[SEP]", "[MASK]"],
        num_threads=1,
        minloglevel=2,
    )
    # The counted words carried their own space marks; running text needs one at its start.
    model = parse_model(model_file.getvalue())
    model.normalizer_spec.add_dummy_prefix = True
    return model.SerializeToString()


def _count_words(sources: list[Source], max_alphabet_size: int) -> collections.Counter[str]:
    """Count the words in a sample of the corpus, split as BERT splits them.

    Only the `max_alphabet_size` most common characters count as parts of words.
    """
    runs: collections.Counter[str] = collections.Counter()
    for text in _sample_texts(sources):
        runs.update(text.split())
    if not runs:
        raise UserError("data.train is empty: its files hold no text. Name a corpus with text.")

    characters: collections.Counter[str] = collections.Counter()
    for run, count in runs.items():
        for character in run:
            characters[character] += count
    most_common = (character for character, _ in characters.most_common(max_alphabet_size))
    alphabet = [character for character in most_common if character not in "\0" + SPACE_MARK]
    # The hyphen and the letter keep the character classes from being empty.
    alone = re.escape("-" + "".join(filter(is_word_by_itself, alphabet)))
    joining = re.escape("a" + "".join(itertools.filterfalse(is_word_by_itself, alphabet)))
    word_pattern = re.compile(f"{SPACE_MARK}?(?:[{alone}]|[{joining}]{{1,{_MAX_WORD_CHARACTERS}}})")

    words = collections.Counter({SPACE_MARK + "a": 1})
    for run, count in runs.items():
        for word in word_pattern.findall(SPACE_MARK + run):
            words[word] += count
    return words


def _sample_texts(sources: list[Source]) -> Iterator[str]:
    """Yield a sample of a corpus for training a tokenizer: equal amounts from its files' starts.

    Of a corpus with very many files, an evenly spaced selection is read.
    """
    stride = math.ceil(len(sources) / _SAMPLE_SOURCES)
    chosen = sorted(sources[::stride], key=lambda source: source.size)
    remaining = _SAMPLE_CHARACTERS
    for number, source in enumerate(chosen):
        # The smallest come first, so that larger sources make up for what they cannot supply.
        stop_at = remaining - remaining // (len(chosen) - number)
        for passage in source.passages():
            yield passage.text
            remaining -= len(passage.text)
            if remaining <= stop_at:
                break
