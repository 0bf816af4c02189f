"""Opens a tokenizer from a `.model`, `vocab.txt` or `tokenizer.json`, a folder or a hub name."""

from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.model_folder import ModelFolder
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.hugging_face import HuggingFaceTokenizer
from spanbert_jax.tokenizers.published import published_tokenizer
from spanbert_jax.tokenizers.sentence_piece import SentencePieceTokenizer

# In order of preference.
_FILE_NAMES = (
    "tokenizer.model",
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "spiece.model",
    "sentencepiece.bpe.model",
)


def load_tokenizer(name: storage.PathLike) -> Tokenizer:
    """Open the tokenizer in a file, in a model's folder, or of a model on the Hugging Face hub."""
    path = storage.source_path(name)
    with storage.explain_failures("open", path):
        is_file = path.is_file()
    if is_file and text_files.uncompressed_suffix(path) == ".txt":
        return published_tokenizer(ModelFolder(path.parent), path, has_head=False)
    if is_file:
        return _read_file(path)
    folder = ModelFolder(name)
    if (tokenizer := find_tokenizer(folder)) is None:
        raise folder.missing_file_error(f"a tokenizer ({', '.join(_FILE_NAMES)})")
    return tokenizer


def find_tokenizer(folder: ModelFolder, has_head: bool = False) -> Tokenizer | None:
    """Open the tokenizer in a model's folder, or return None if there is none.

    Args:
        folder: The model.
        has_head: Whether the model was fine-tuned. It then expects its tokenizer's settings as
            they are, even ones that look mistaken.
    """
    config_path = folder.find("config.json")
    config = storage.read_json(config_path) if config_path else {}
    is_ours = "spanbert_jax" in config or "data_digest" in config
    is_published = not is_ours and bool(config or folder.find("tokenizer_config.json"))
    # transformers prefers its own formats to SentencePiece's, so a published model does too.
    names = [*_FILE_NAMES[1:], _FILE_NAMES[0]] if is_published else _FILE_NAMES
    if (path := next(filter(None, map(folder.find, names)), None)) is None:
        return None
    if is_published or path.name.startswith("vocab."):
        return published_tokenizer(folder, path, has_head)
    return _read_file(path)


def _read_file(path: storage.Path) -> Tokenizer:
    """Open a tokenizer.json or a SentencePiece model as it is, ignoring any files beside it."""
    if text_files.uncompressed_suffix(path) == ".json":
        return HuggingFaceTokenizer(text_files.read_text(path).encode(), str(path))
    with storage.explain_failures("read", path):
        return SentencePieceTokenizer(path.read_bytes(), str(path))
