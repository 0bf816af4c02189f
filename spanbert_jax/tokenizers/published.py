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

Json = dict[str, Any]

# The kind of tokenizer, by the lower-case name of its class or else by the model's type. Except for
# "generic" ones, transformers takes only the vocabulary from the tokenizer's file, and takes the
# other steps from tokenizer_config.json.
_KINDS = {
    **dict.fromkeys(("bert", "distilbert", "electra", "mobilebert", "convbert"), "wordpiece"),
    "roberta": "bytes",
    "xlmroberta": "unigram",
    **dict.fromkeys(("", "pretrained", "tokenizersbackend", "modernbert"), "generic"),
}
# Our name for each special token's role, and the one in transformers' keys, such as `unk_token`.
_ROLES = {"pad": "pad", "unknown": "unk", "cls": "cls", "sep": "sep", "mask": "mask"}
_TOKEN_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_BRACKETED = re.compile(r"\[.+\]|<.+>")


def published_tokenizer(folder: ModelFolder, path: storage.Path, has_head: bool) -> Tokenizer:
    """Build a published model's tokenizer, so that it gives the same ids as in transformers.

    Args:
        folder: The model, whose other files hold the tokenizer's settings.
        path: The file with the vocabulary.
        has_head: Whether the model was fine-tuned, and so expects even a mistaken setting.
    """
    settings = _read_optional_json(folder, "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= _read_optional_json(folder, "special_tokens_map.json")
    kind = _detect_kind(settings, _read_optional_json(folder, "config.json"), path)
    if path.suffix == ".model" and kind != "unigram":
        with storage.explain_failures("read", path):
            return SentencePieceTokenizer(path.read_bytes(), str(path))
    backend = _open_vocabulary(folder, path, settings)
    original = backend.to_str()
    if kind == "wordpiece" and isinstance(backend.model, models.WordPiece):
        _configure_wordpiece(backend, settings, has_head, path)
    elif kind == "bytes" and isinstance(backend.model, models.BPE):
        backend.normalizer, backend.decoder = None, decoders.ByteLevel()
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(bool(settings.get("add_prefix_space")))
    elif kind == "unigram" and isinstance(backend.model, models.Unigram):
        _configure_unigram(backend, settings)
    elif kind != "generic":
        raise UserError(
            f"{path} is not the kind of tokenizer that the model's tokenizer class reads, so "
            "transformers would give other ids. Correct tokenizer_class in tokenizer_config.json."
        )
    _add_tokens(backend, settings, _read_optional_json(folder, "added_tokens.json"), path)

    if kind == "wordpiece":
        framing = Framing(separators=1, token_types=True)
    elif kind == "generic":
        framing = _template_framing(backend)
    else:
        framing = Framing(separators=2, token_types=False)
    # A file that needs no change keeps its digest, so the corpora prepared with it stay valid.
    is_unchanged = path.name == "tokenizer.json" and backend.to_str() == original
    serialized = text_files.read_text(path) if is_unchanged else backend.to_str()
    special = _special_ids(backend, settings, _template_roles(backend) if kind == "generic" else {})
    names = [backend.id_to_token(index) for index in special]
    has_usual_names = names == [spellings[0] for spellings in SPECIAL_NAMES.values()]
    if not (
        has_usual_names and framing == (1, True) and isinstance(backend.model, models.WordPiece)
    ):
        declare_roles(backend, special, framing)
        serialized = backend.to_str()
    return HuggingFaceTokenizer(serialized.encode(), str(path))


def _special_ids(
    backend: tokenizers.Tokenizer, settings: Json, known: dict[str, int]
) -> SpecialIds:
    """Return the ids of the pad, unknown, cls, sep and mask tokens, adding any that are missing.

    `known` has the ids that are already decided. Each other token is looked up by its spelling in
    `settings`, the content of tokenizer_config.json, and then by its usual spellings.
    """
    for role, key in _ROLES.items():
        names = list(
            filter(None, [_token_text(settings.get(f"{key}_token")), *SPECIAL_NAMES[role]])
        )
        name = next((name for name in names if backend.token_to_id(name) is not None), None)
        if role not in known and name is None:
            backend.add_special_tokens([names[0]])
        if (index := backend.token_to_id(name or names[0])) is not None:
            known.setdefault(role, index)
    return SpecialIds(**known)


def _detect_kind(settings: Json, config: Json, path: storage.Path) -> str:
    """Return which kind of tokenizer a model has: "wordpiece", "bytes", "unigram" or "generic".

    `settings` is its tokenizer_config.json, `config` its config.json, and `path` its vocabulary
    file. "generic" means a tokenizer.json that is used as it is. An unsupported tokenizer class
    raises a `UserError`.
    """
    class_name = settings.get("tokenizer_class") or config.get("tokenizer_class")
    name = re.sub(
        r"tokenizer(fast)?$|-", "", str(class_name or config.get("model_type") or "").lower()
    )
    if name not in _KINDS or "auto_map" in settings:
        raise UserError(
            f"{path.parent} needs the tokenizer class {class_name or name}, which is not "
            "supported. Use a model with a WordPiece, byte-level or XLM-R tokenizer, or with "
            "a complete tokenizer.json."
        )
    if path.name == "vocab.json":
        return "bytes"
    return "wordpiece" if path.suffix == ".txt" else _KINDS[name]


def _open_vocabulary(
    folder: ModelFolder, path: storage.Path, settings: Json
) -> tokenizers.Tokenizer:
    """Open a vocab.txt, a vocab.json with its merges, an XLM-R .model or a tokenizer.json."""
    if text_files.uncompressed_suffix(path) == ".txt":
        return _from_vocab_txt(path, _token_text(settings.get("unk_token")) or "[UNK]")
    if path.suffix == ".model":
        return _from_fairseq(SentencePieceTokenizer(path.read_bytes(), str(path)))
    merges = folder.find("merges.txt") if path.name == "vocab.json" else None
    if path.name == "vocab.json" and merges is None:
        raise folder.missing_file_error("the merges.txt of its vocab.json")
    text = text_files.read_text(path)
    try:
        if merges is None:
            return tokenizers.Tokenizer.from_str(text)
        lines = text_files.read_text(merges).split("\n")
        pairs = [
            line.partition(" ")[::2] for line in lines if line and not line.startswith("#version")
        ]
        return tokenizers.Tokenizer(models.BPE(json.loads(text), pairs))
    except Exception as error:  # The library raises plain `Exception`.
        raise UserError(
            f"{path} is not a tokenizer ({error}). Copy or download the file again."
        ) from error


def _from_vocab_txt(path: storage.Path, unknown: str) -> tokenizers.Tokenizer:
    """Build a WordPiece tokenizer from a file with one token on each line.

    A token's id is the number of its line, counted from 0. Of two equal lines the later one counts.
    """
    tokens = [line.strip(" \t") for line in text_files.read_text(path).rstrip("\n \t").split("\n")]
    is_sentencepiece = sum(token.startswith(SPACE_MARK) for token in tokens) > len(tokens) / 10
    if unknown not in tokens or is_sentencepiece:
        raise UserError(
            f"{path} is not a WordPiece vocabulary (one token a line, with {unknown} and "
            "## marks), so word starts cannot be found. For SentencePiece, give the .model file."
        )
    ids = {token: index for index, token in enumerate(tokens) if token}
    # A blank or repeated line gets a placeholder with a space in it, which no text can match.
    ids |= {f"[line {index + 1}]": index for index in set(range(len(tokens))) - set(ids.values())}
    return tokenizers.Tokenizer(models.WordPiece(ids, unk_token=unknown))


def _from_fairseq(model: SentencePieceTokenizer) -> tokenizers.Tokenizer:
    """Build XLM-R's tokenizer from its SentencePiece model.

    Four special tokens replace SentencePiece's three, so every other id is one higher.
    """
    proto = parse_model(model.serialized)
    scored = [(name, 0.0) for name in ("<s>", "<pad>", "</s>", "<unk>")]
    scored += [*((entry.piece, entry.score) for entry in proto.pieces[3:]), ("<mask>", 0.0)]
    backend = tokenizers.Tokenizer(models.Unigram(scored, 3, False))
    if charsmap := proto.normalizer_spec.precompiled_charsmap:
        backend.normalizer = normalizers.Precompiled(charsmap)
    return backend


def _configure_wordpiece(
    backend: tokenizers.Tokenizer, settings: Json, has_head: bool, path: storage.Path
) -> None:
    """Give a WordPiece tokenizer BERT's normaliser and pre-tokenizer, as its settings ask.

    `settings` is the content of tokenizer_config.json, and `has_head` says whether the model was
    fine-tuned.

    Many cased models ask for lowercasing by mistake, or by leaving the default. So a cased
    vocabulary is lowercased only if the model has evidently been trained that way.
    """
    lowercase = settings.get("do_lower_case", True)
    tokens = [token for token in backend.get_vocab() if not _BRACKETED.fullmatch(token)]
    capitalised = sum(bool(re.search("[A-Z]", token)) for token in tokens)
    # An uncased vocabulary may have had a few capitalised words added.
    if lowercase and capitalised > backend.get_vocab_size() / 100:
        was_trained_lowercased = has_head and "do_lower_case" in settings
        lowercase = was_trained_lowercased or bool(getattr(backend.normalizer, "lowercase", False))
        log.warning(
            f"The vocabulary {path} is cased, but text is lowercased because its model asks for it."
            if lowercase
            else f"The vocabulary {path} is cased, so text keeps its case. transformers would "
            "lowercase it."
        )
    backend.normalizer = normalizers.BertNormalizer(
        lowercase=bool(lowercase),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
    )
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = backend.decoder or decoders.WordPiece()


def _configure_unigram(backend: tokenizers.Tokenizer, settings: Json) -> None:
    """Give a unigram tokenizer the normaliser and pre-tokenizer that XLM-R's class gives it."""
    normalizer: Any = backend.normalizer
    steps: Any = normalizer if isinstance(normalizer, normalizers.Sequence) else [normalizer]
    precompiled = (step for step in steps if isinstance(step, normalizers.Precompiled))
    backend.normalizer = next(precompiled, None)
    scheme = "always" if settings.get("add_prefix_space", True) else "never"
    spaces = pre_tokenizers.Metaspace(SPACE_MARK, prepend_scheme=scheme)
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), spaces])
    backend.decoder = decoders.Metaspace(SPACE_MARK, prepend_scheme=scheme)


def _add_tokens(
    backend: tokenizers.Tokenizer, settings: Json, legacy: Json, path: storage.Path
) -> None:
    """Add the extra tokens that a model's files list, and check that they get the listed ids.

    Args:
        backend: The tokenizer, which is changed in place.
        settings: The content of tokenizer_config.json.
        legacy: The content of added_tokens.json, which older versions of transformers wrote.
        path: The file with the vocabulary, for messages.
    """
    specials = [settings.get(f"{name}_token") for name in (*_ROLES.values(), "bos", "eos")]
    # `HuggingFaceTokenizer` marks these itself when it is opened.
    roles = set(map(_token_text, specials[: len(_ROLES)]))
    for key in ("additional_special_tokens", "extra_special_tokens"):
        specials += settings[key] if isinstance(settings.get(key), list) else []
    names = set(map(_token_text, specials))
    listed = {backend.token_to_id(name): name for name in names if name}
    tokens: dict[int, Json] = {
        index: {"content": name, "special": True}
        for index, name in listed.items()
        if index is not None
    }
    tokens |= {
        int(index): {"content": name, "special": name in names} for name, index in legacy.items()
    }
    tokens |= {
        int(index): token for index, token in settings.get("added_tokens_decoder", {}).items()
    }
    known = backend.get_added_tokens_decoder()
    for index, token in sorted(tokens.items()):
        strips_spaces = token.get("lstrip") or token.get("rstrip")
        is_in_vocabulary = backend.id_to_token(index) == token["content"]
        is_marked_later = token["content"] in roles and is_in_vocabulary and not strips_spaces
        if index not in known and not is_marked_later:
            options = {"normalized": not token.get("special")}
            options |= {option: token[option] for option in _TOKEN_OPTIONS if option in token}
            backend.add_tokens([tokenizers.AddedToken(token["content"], **options)])
        if (found := backend.token_to_id(token["content"])) != index:
            raise UserError(
                f"{path.parent} gives the added token {token['content']!r} the id {index}, but "
                f"its vocabulary would give it the id {found}. Copy the tokenizer's files again."
            )


def _template_roles(backend: tokenizers.Tokenizer) -> dict[str, int]:
    """Return the ids that a tokenizer adds before and after a text, keyed by "cls" and "sep".

    The result is empty unless it adds exactly two tokens.
    """
    ids = _copy_template(backend).encode("").ids
    return {"cls": ids[0], "sep": ids[1]} if len(ids) == 2 else {}


def _template_framing(backend: tokenizers.Tokenizer) -> Framing:
    """Return how many separators a tokenizer puts between two texts, and if it uses token types."""
    pair = _copy_template(backend).encode("a", "a")
    return Framing(max(len(pair.ids) - 4, 1), bool(pair.type_ids[-1]))


def _copy_template(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """Return a tokenizer with `backend`'s post-processor, and only the token "a" as its vocabulary.

    Encoding "a" with it shows which special tokens the post-processor adds.
    """
    probe = tokenizers.Tokenizer(models.WordLevel({"a": 0}, unk_token="a"))
    probe.post_processor = backend.post_processor
    return probe


def _token_text(token: str | Json | None) -> str | None:
    """Return a token's text. transformers' files give a token as a string or as a dict."""
    return token.get("content") if isinstance(token, dict) else token


def _read_optional_json(folder: ModelFolder, name: str) -> Json:
    """Return the content of one of a model's JSON files, or an empty dict if it is missing."""
    path = folder.find(name)
    return storage.read_json(path) if path else {}
