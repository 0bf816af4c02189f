"""Opens a tokenizer from a `.model`, `vocab.txt` or `tokenizer.json`, a folder or a hub name."""

import re

import tokenizers

from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import ModelFolder
from spanbert_jax.tokenizers.backends import HuggingFaceTokenizer, SentencePieceTokenizer, Tokenizer
from spanbert_jax.tokenizers.words import SPACE_MARK

_FILE_NAMES = (
    "tokenizer.model",
    "tokenizer.json",
    "vocab.txt",
    "spiece.model",
    "sentencepiece.bpe.model",
)
_BRACKETED = re.compile(r"\[.+\]|<.+>")


def load_tokenizer(name: storage.PathLike) -> Tokenizer:
    path = storage.source_path(name)
    with storage.failures("open", path):
        is_file = path.is_file()
    if is_file:
        return _read(path, ModelFolder(path.parent))
    folder = ModelFolder(name)
    if (tokenizer := find_tokenizer(folder)) is None:
        raise folder.lacks(f"a tokenizer ({', '.join(_FILE_NAMES)})")
    return tokenizer


def find_tokenizer(folder: ModelFolder) -> Tokenizer | None:
    for file_name in _FILE_NAMES:
        if path := folder.find(file_name):
            return _read(path, folder)
    return None


def _read(path: storage.Path, folder: ModelFolder) -> Tokenizer:
    suffix = text_files.plain_suffix(path)
    if suffix == ".json":
        tokenizer = HuggingFaceTokenizer(text_files.read_text(path).encode(), str(path))
        upper, lower = tokenizer.encode(["The", "the"])
        if _is_cased(tokenizer.pieces) and upper.tolist() == lower.tolist():
            log.warning(f"{path} lowercases text, though its vocabulary is cased.")
        return tokenizer
    if suffix == ".txt":
        return _from_vocabulary(path, folder)
    with storage.failures("read", path):
        return SentencePieceTokenizer(path.read_bytes(), str(path))


def _from_vocabulary(path: storage.Path, folder: ModelFolder) -> Tokenizer:
    """BERT's own tokenizer, around a list of pieces whose ids are their line numbers."""
    pieces = [line.strip(" \t") for line in text_files.read_text(path).rstrip("\n \t").split("\n")]
    if "" in pieces:
        raise UserError(
            f"{path}, line {pieces.index('') + 1}: a blank line would shift the ids of all later "
            "pieces. Remove it, or put a placeholder such as [unused0] there."
        )
    if "[UNK]" not in pieces or sum(p.startswith(SPACE_MARK) for p in pieces) > len(pieces) / 10:
        raise UserError(
            f"{path} is not a WordPiece vocabulary (one piece a line, with [UNK] and ## marks), "
            "so word starts cannot be found. For SentencePiece, give the .model file."
        )
    settings_path = folder.find("tokenizer_config.json")
    settings = storage.read_json(settings_path) if settings_path else {}

    ids = {piece: index for index, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
    backend.normalizer = tokenizers.normalizers.BertNormalizer(
        lowercase=not _is_cased(pieces) and settings.get("do_lower_case", True),
        strip_accents=settings.get("strip_accents"),
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    backend.decoder = tokenizers.decoders.WordPiece()
    return HuggingFaceTokenizer(backend.to_str().encode(), str(path))


def _is_cased(pieces: list[str]) -> bool:
    """An uncased vocabulary may have had a few capitalised words added."""
    capitalised = sum(bool(re.search("[A-Z]", x)) for x in pieces if not _BRACKETED.fullmatch(x))
    return capitalised > len(pieces) / 100
