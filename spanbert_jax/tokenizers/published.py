"""Builds a published model's tokenizer as transformers does, from all the files that it reads."""

import json
import re
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import ModelFolder
from spanbert_jax.tokenizers.base import SPECIAL_NAMES, Framing, SpecialIds, Tokenizer
from spanbert_jax.tokenizers.hugging_face import HuggingFaceTokenizer, declare_roles
from spanbert_jax.tokenizers.sentence_piece import SentencePieceTokenizer, parse_model
from spanbert_jax.tokenizers.words import SPACE_MARK

Description = dict[str, Any]

# By the tokenizer's class in lower case, or else the model's type. transformers takes only the
# vocabulary from these classes' files, and the other steps from tokenizer_config.json.
_KINDS = {
    **dict.fromkeys(("bert", "distilbert", "electra", "mobilebert", "convbert"), "wordpiece"),
    "roberta": "bytes",
    "xlmroberta": "unigram",
    **dict.fromkeys(("", "pretrained", "tokenizersbackend", "modernbert"), "as it is"),
}
_ROLES = {"pad": "pad", "unknown": "unk", "cls": "cls", "sep": "sep", "mask": "mask"}
_TOKEN_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_BRACKETED = re.compile(r"\[.+\]|<.+>")


def published_tokenizer(folder: ModelFolder, path: storage.Path, has_head: bool) -> Tokenizer:
    """`path` is the file with the vocabulary."""
    settings = _json(folder, "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= _json(folder, "special_tokens_map.json")
    kind = _kind(settings, _json(folder, "config.json"), path)
    if path.suffix == ".model" and kind != "unigram":
        with storage.failures("read", path):
            return SentencePieceTokenizer(path.read_bytes(), str(path))
    backend = _open(folder, path, settings)
    original = backend.to_str()
    if kind == "wordpiece" and isinstance(backend.model, models.WordPiece):
        _as_wordpiece(backend, settings, has_head, path)
    elif kind == "bytes" and isinstance(backend.model, models.BPE):
        backend.normalizer, backend.decoder = None, decoders.ByteLevel()
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(bool(settings.get("add_prefix_space")))
    elif kind == "unigram" and isinstance(backend.model, models.Unigram):
        _as_unigram(backend, settings)
    elif kind != "as it is":
        raise UserError(
            f"{path} is not of the kind that its model's tokenizer class reads, so transformers "
            "would give other ids. Correct tokenizer_class in tokenizer_config.json."
        )
    _add_tokens(backend, settings, _json(folder, "added_tokens.json"), path)

    framing = {"wordpiece": Framing(1, True), "as it is": _framing_of(backend)}.get(
        kind, Framing(2, False)
    )
    # Untouched, the file keeps its digest, and so its prepared corpora.
    is_same = path.name == "tokenizer.json" and backend.to_str() == original
    serialized = text_files.read_text(path) if is_same else backend.to_str()
    special = _special_ids(backend, settings, _edges_of(backend) if kind == "as it is" else {})
    names = [backend.id_to_token(index) for index in special]
    is_usual = names == [spellings[0] for spellings in SPECIAL_NAMES.values()]
    if not (is_usual and framing == (1, True) and isinstance(backend.model, models.WordPiece)):
        declare_roles(backend, special, framing)
        serialized = backend.to_str()
    return HuggingFaceTokenizer(serialized.encode(), str(path))


def _special_ids(
    backend: tokenizers.Tokenizer, settings: Description, known: dict[str, int]
) -> SpecialIds:
    """By the names that the settings give, or else the usual ones. One that is lacking is added."""
    for role, key in _ROLES.items():
        names = [x for x in (_content(settings.get(f"{key}_token")), *SPECIAL_NAMES[role]) if x]
        name = next((x for x in names if backend.token_to_id(x) is not None), None)
        if role not in known and name is None:
            backend.add_special_tokens([name := names[0]])
        if (index := backend.token_to_id(name or names[0])) is not None:
            known.setdefault(role, index)
    return SpecialIds(**known)


def _kind(settings: Description, config: Description, path: storage.Path) -> str:
    named = settings.get("tokenizer_class") or config.get("tokenizer_class")
    name = re.sub(r"tokenizer(fast)?$|-", "", str(named or config.get("model_type") or "").lower())
    if name not in _KINDS or "auto_map" in settings:
        raise UserError(
            f"{path.parent} needs the tokenizer class {named or name}, whose pieces cannot be "
            "reproduced here. Use a model with a WordPiece, byte-level or XLM-R tokenizer, or with "
            "a whole tokenizer.json."
        )
    return {"vocab.json": "bytes"}.get(
        path.name, "wordpiece" if path.suffix == ".txt" else _KINDS[name]
    )


def _open(folder: ModelFolder, path: storage.Path, settings: Description) -> tokenizers.Tokenizer:
    if text_files.plain_suffix(path) == ".txt":
        return _from_vocabulary(path, _content(settings.get("unk_token")) or "[UNK]")
    if path.suffix == ".model":
        return _from_fairseq(SentencePieceTokenizer(path.read_bytes(), str(path)))
    merges = folder.find("merges.txt") if path.name == "vocab.json" else None
    if path.name == "vocab.json" and merges is None:
        raise folder.lacks("the merges.txt of its vocab.json")
    text = text_files.read_text(path)
    try:
        if merges is None:
            return tokenizers.Tokenizer.from_str(text)
        lines = text_files.read_text(merges).split("\n")
        pairs = [x.partition(" ")[::2] for x in lines if x and not x.startswith("#version")]
        return tokenizers.Tokenizer(models.BPE(json.loads(text), pairs))
    except Exception as error:  # The library raises the bare base class.
        raise UserError(f"{path} is not a tokenizer ({error}). Copy it again.") from error


def _from_vocabulary(path: storage.Path, unknown: str) -> tokenizers.Tokenizer:
    """A piece's id is its line's number, and of two equal lines the later one counts."""
    pieces = [line.strip(" \t") for line in text_files.read_text(path).rstrip("\n \t").split("\n")]
    if unknown not in pieces or sum(p.startswith(SPACE_MARK) for p in pieces) > len(pieces) / 10:
        raise UserError(
            f"{path} is not a WordPiece vocabulary (one piece a line, with {unknown} and "
            "## marks), so word starts cannot be found. For SentencePiece, give the .model file."
        )
    ids = {piece: index for index, piece in enumerate(pieces) if piece}
    # With a space in it, no text can match the stand-in for a blank or repeated line.
    ids |= {f"[line {index + 1}]": index for index in set(range(len(pieces))) - set(ids.values())}
    return tokenizers.Tokenizer(models.WordPiece(ids, unk_token=unknown))


def _from_fairseq(own: SentencePieceTokenizer) -> tokenizers.Tokenizer:
    """XLM-R's ids are SentencePiece's plus one, after four special tokens of its own."""
    proto = parse_model(own.serialized)
    scored = [(name, 0.0) for name in ("<s>", "<pad>", "</s>", "<unk>")]
    scored += [*((x.piece, x.score) for x in proto.pieces[3:]), ("<mask>", 0.0)]
    backend = tokenizers.Tokenizer(models.Unigram(scored, 3, False))
    if charsmap := proto.normalizer_spec.precompiled_charsmap:
        backend.normalizer = normalizers.Precompiled(charsmap)
    return backend


def _as_wordpiece(
    backend: tokenizers.Tokenizer, settings: Description, has_head: bool, path: storage.Path
) -> None:
    """Many a cased model says by mistake, or by saying nothing, that it lowercases."""
    lowercase = asked = settings.get("do_lower_case", True)
    pieces = [piece for piece in backend.get_vocab() if not _BRACKETED.fullmatch(piece)]
    # An uncased vocabulary may have had a few capitalised words added.
    if asked and sum(bool(re.search("[A-Z]", x)) for x in pieces) > backend.get_vocab_size() / 100:
        was_trained_so = has_head and "do_lower_case" in settings
        lowercase = was_trained_so or bool(getattr(backend.normalizer, "lowercase", False))
        log.warning(
            f"{path} is cased, and its model lowercases text."
            if lowercase
            else f"{path} is cased, so text keeps its case. transformers would lowercase it."
        )
    backend.normalizer = normalizers.BertNormalizer(
        lowercase=bool(lowercase),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
    )
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = backend.decoder or decoders.WordPiece()


def _as_unigram(backend: tokenizers.Tokenizer, settings: Description) -> None:
    found: Any = backend.normalizer
    steps: Any = found if isinstance(found, normalizers.Sequence) else [found]
    backend.normalizer = next((x for x in steps if isinstance(x, normalizers.Precompiled)), None)
    scheme = "always" if settings.get("add_prefix_space", True) else "never"
    spaces = pre_tokenizers.Metaspace(SPACE_MARK, prepend_scheme=scheme)
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), spaces])
    backend.decoder = decoders.Metaspace(SPACE_MARK, prepend_scheme=scheme)


def _add_tokens(
    backend: tokenizers.Tokenizer, settings: Description, legacy: Description, path: storage.Path
) -> None:
    specials = [settings.get(f"{name}_token") for name in (*_ROLES.values(), "bos", "eos")]
    roles = set(map(_content, specials[: len(_ROLES)]))  # The tokenizer adds these when it opens.
    for key in ("additional_special_tokens", "extra_special_tokens"):
        specials += settings[key] if isinstance(settings.get(key), list) else []
    names = set(map(_content, specials))
    listed = {backend.token_to_id(name): name for name in names if name}
    tokens: dict[int, Description] = {
        index: {"content": name, "special": True}
        for index, name in listed.items()
        if index is not None
    }
    tokens |= {int(x): {"content": name, "special": name in names} for name, x in legacy.items()}
    tokens |= {int(x): token for x, token in settings.get("added_tokens_decoder", {}).items()}
    known = backend.get_added_tokens_decoder()
    for index, token in sorted(tokens.items()):
        is_plain_role = token["content"] in roles and not (
            token.get("lstrip") or token.get("rstrip")
        )
        if index not in known and not (
            is_plain_role and backend.id_to_token(index) == token["content"]
        ):
            options = {"normalized": not token.get("special")} | {
                x: token[x] for x in _TOKEN_OPTIONS if x in token
            }
            backend.add_tokens([tokenizers.AddedToken(token["content"], **options)])
        if (found := backend.token_to_id(token["content"])) != index:
            raise UserError(
                f"{path.parent} gives the added token {token['content']!r} the id {index}, but "
                f"after its vocabulary it would be {found}. Copy the tokenizer's files again."
            )


def _edges_of(backend: tokenizers.Tokenizer) -> dict[str, int]:
    """The tokens that the file's own template puts around a text."""
    ids = _probe(backend).encode("").ids
    return {"cls": ids[0], "sep": ids[1]} if len(ids) == 2 else {}


def _framing_of(backend: tokenizers.Tokenizer) -> Framing:
    pair = _probe(backend).encode("a", "a")
    return Framing(max(len(pair.ids) - 4, 1), bool(pair.type_ids[-1]))


def _probe(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """Has only the template, and one piece."""
    probe = tokenizers.Tokenizer(models.WordLevel({"a": 0}, unk_token="a"))
    probe.post_processor = backend.post_processor
    return probe


def _content(token: str | Description | None) -> str | None:
    return token.get("content") if isinstance(token, dict) else token


def _json(folder: ModelFolder, name: str) -> Description:
    path = folder.find(name)
    return storage.read_json(path) if path else {}
