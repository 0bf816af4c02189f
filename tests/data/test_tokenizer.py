"""Every kind of tokenizer opens, and finds the words that BERT's does."""

import io
import itertools
import json
import re

import numpy as np
import pytest
import sentencepiece
import tokenizers

from spanbert_jax import UserError
from spanbert_jax.config.keys import to_config
from spanbert_jax.config.schema import DataConfig
from spanbert_jax.data.sources import find_sources
from spanbert_jax.data.tokenizer_training import train_sentencepiece
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.tasks.train import training_inputs
from spanbert_jax.tokenizers.files import load_tokenizer
from spanbert_jax.tokenizers.sentence_piece import SentencePieceTokenizer
from spanbert_jax.tokenizers.spacing import spaces_before, tokenize_words
from tests import parts

TEXT = "“Zoë's well-known naïveté,” (he said)—北京大学在海淀。 It costs $5.50… 🙂 ok"
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[", "]", "MASK", "The", "cat", "##s"]


def berts_words(text):
    spaced = tokenizers.normalizers.BertNormalizer(lowercase=False).normalize_str(text)
    return [
        word for word, _ in tokenizers.pre_tokenizers.BertPreTokenizer().pre_tokenize_str(spaced)
    ]


def our_words(tokenizer, text):
    (ids,) = tokenizer.encode([text])
    words = []
    for index, starts in zip(ids, tokenizer.word_starts(ids), strict=True):
        token = tokenizer.vocabulary[index]
        words += [b""] * int(starts)
        is_byte = token.startswith("<0x")
        words[-1] += bytes.fromhex(token[3:5]) if is_byte else token.removeprefix("##").encode()
    return [word.decode().lstrip("▁") for word in words]


def trained_on(path, vocab_size):
    sources = find_sources([str(path)], DataConfig(), "data.train")
    return SentencePieceTokenizer(train_sentencepiece(sources, vocab_size), "trained")


def foreign_sentencepiece(path, **options):
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT, "a [MASK] of the cat of the dog"] * 20),
        model_writer=written,
        vocab_size=200,
        hard_vocab_limit=False,
        minloglevel=2,
        normalization_rule_name="identity",
        **options,
    )
    path.write_bytes(written.getvalue())
    return path


def test_words_are_berts_even_when_spelled_in_bytes(tokenizer):
    assert "北" not in tokenizer.vocabulary
    assert our_words(tokenizer, TEXT) == berts_words(TEXT)


@pytest.mark.parametrize("file", ["zh/wikipedia_zh.txt", "books/valid/2814_dubliners.txt"])
def test_words_are_berts_on_real_text(real_data, file):
    path = real_data / "text" / file
    text = path.read_text()[:20_000]
    assert our_words(trained_on(path, 2000), text) == berts_words(text)


def test_a_small_corpus_gets_a_small_cased_vocabulary(tmp_path):
    (tmp_path / "a.txt").write_text("The the")
    small = trained_on(tmp_path, 28_996)
    assert len(small.vocabulary) < 300
    assert [small.vocabulary[index] for index in small.encode(["The\n the"])[0]] == ["▁The", "▁the"]
    assert small.serialized == trained_on(tmp_path, 28_996).serialized


def test_a_foreign_sentencepiece_model_gains_special_tokens(tmp_path):
    loaded = load_tokenizer(foreign_sentencepiece(tmp_path / "a.model", model_type="char"))
    assert len(set(loaded.special)) == 5
    assert loaded.vocabulary[loaded.special.mask] == "[MASK]"
    assert our_words(loaded, TEXT) == berts_words(TEXT)


def test_special_tokens_are_read_but_spelled_out_in_a_corpus(tmp_path, tokenizer):
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY))
    backend = tokenizers.Tokenizer.from_buffer(load_tokenizer(tmp_path / "vocab.txt").serialized)
    backend.add_special_tokens(VOCABULARY[:5])
    backend.enable_truncation(2)
    backend.save(str(tmp_path / "tokenizer.json"))
    foreign_sentencepiece(tmp_path / "a.model", user_defined_symbols=["[MASK]"])
    loaded = [
        load_tokenizer(tmp_path / name) for name in ("vocab.txt", "tokenizer.json", "a.model")
    ]
    for candidate in [tokenizer, *loaded]:
        assert candidate.special.mask in candidate.encode(["cat [MASK]"])[0]
        (ids,) = candidate.with_special_tokens("spell").encode(["cat [MASK]"])
        assert not np.isin(ids, [candidate.special.mask, candidate.special.cls]).any()
    for candidate in [tokenizer, *loaded[:2]]:
        assert our_words(candidate.with_special_tokens("spell"), "cats [MASK]") == [
            "cats",
            "[",
            "MASK",
            "]",
        ]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_a_vocabulary_keeps_its_case(tmp_path, encoding, newline):
    (tmp_path / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n\n", encoding, newline=newline)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": True}))
    assert load_tokenizer(tmp_path).encode(["The cats"])[0].tolist() == [8, 9, 10]
    (tmp_path / "vocab.txt").write_text("\n".join([*VOCABULARY[:5], "the"]))
    assert load_tokenizer(tmp_path).encode(["Thé"])[0].tolist() == [5]


def test_a_metaspace_tokenizer_json_finds_berts_words(tmp_path):
    backend = tokenizers.SentencePieceBPETokenizer()
    backend.train_from_iterator([TEXT], min_frequency=9, show_progress=False)
    backend.save(str(tmp_path / "tokenizer.json"))
    assert our_words(load_tokenizer(tmp_path), TEXT[:-10]) == berts_words(TEXT[:-10])


@pytest.fixture
def byte_level(tmp_path):
    backend = tokenizers.ByteLevelBPETokenizer()
    backend.train_from_iterator([TEXT, "the café said \n“Hello"] * 2, 300, show_progress=False)
    backend.save(str(tmp_path / "tokenizer.json"))
    return load_tokenizer(tmp_path)


def test_byte_level_words_are_whole_characters_and_start_after_breaks_and_quotes(byte_level):
    text = 'the café said\n“Hello”  "x" 北京🙂 (naïve)\n\nend'
    ids, offsets = byte_level.encode_with_offsets([text])[0]
    edges = [*np.flatnonzero(byte_level.word_starts(ids)), len(ids)]
    words = [byte_level.decode(ids[a:b]) for a, b in itertools.pairwise(edges)]
    assert list(filter(None, words)) == berts_words(text)
    assert not any(text[start:end][:1].isspace() for start, end in offsets)


@pytest.mark.parametrize("kind", ["tokenizer", "byte_level"])
def test_a_list_of_words_gets_the_tokens_of_running_text(kind, request, tmp_path):
    tokenizer = request.getfixturevalue(kind)
    text = 'The name, said "Ann" (of it), is a well-known class: 5%.'
    words = re.findall(r"\w+|\S", text)
    expected = tokenizer.encode([text])[0].tolist()
    ids = list(itertools.chain(*tokenize_words(words, spaces_before(words), tokenizer)))
    assert tokenizer.decode(ids) == text
    assert ids == expected or kind == "byte_level"  # One of its tokens may cover two marks.

    # So does a relation example that comes as words, apart from the markers of its entities.
    task = create_task(to_config({"task": "relation"}))
    record = {"token": words, "subj_start": 1, "subj_end": 1, "obj_start": 5, "obj_end": 5}
    path = tmp_path / "relations.json"
    path.write_text(json.dumps([record | {"id": name, "relation": name} for name in "ab"]))
    examples = parts.documents_in(task, path)
    parts.learn(task, examples, tokenizer)
    ids = training_inputs(task, examples)[0].ids[1:-1]
    assert ids[~np.isin(ids, list(task.metadata["placeholders"].values()))].tolist() == expected


def test_tokenizers_without_word_starts_are_refused(tmp_path):
    tokenizers.CharBPETokenizer().save(str(tmp_path / "suffixes.json"))
    foreign_sentencepiece(tmp_path / "phrases.model", split_by_whitespace=False, model_type="bpe")
    foreign_sentencepiece(
        tmp_path / "trailing.model", treat_whitespace_as_suffix=True, model_type="bpe"
    )
    (tmp_path / "words.txt").write_text("the\ncat\n")
    for path in tmp_path.iterdir():
        with pytest.raises(UserError, match=r"(?i)word starts cannot be found"):
            load_tokenizer(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.model", "junk", "not a SentencePiece model"),
        ("a.model", "", "not a SentencePiece model"),
        ("a.json", "{", "not a tokenizer"),
        ("vocab.txt", None, "does not exist"),
    ],
)
def test_a_broken_tokenizer_file_gives_a_clear_error(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        load_tokenizer(tmp_path / name)


@pytest.mark.slow
def test_a_tokenizer_opens_by_its_hub_name():
    loaded = load_tokenizer("google-bert/bert-base-cased")
    assert (len(loaded.vocabulary), loaded.special) == (28_996, (0, 100, 101, 102, 103))
    text = "“Zoë's well-known naïveté,” he said in 北京."
    assert our_words(loaded, text) == berts_words(text)
