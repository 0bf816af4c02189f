"""Imports a BERT from a Hugging Face folder, the hub, or a single file of weights."""

import hashlib
from typing import Any

import numpy as np
from flax import nnx

from spanbert_jax import config_keys, storage
from spanbert_jax.config import Config
from spanbert_jax.console import log
from spanbert_jax.data.tokenizer import Tokenizer
from spanbert_jax.data.tokenizer_files import find_tokenizer, load_tokenizer
from spanbert_jax.errors import UserError
from spanbert_jax.interop import tensor_files
from spanbert_jax.interop.pretrained import Pretrained
from spanbert_jax.interop.tensor_names import from_transformers, standard_name
from spanbert_jax.model.blueprint import Blueprint, Weights
from spanbert_jax.model.encoder import Encoder
from spanbert_jax.model.heads import MaskedLanguageHead, SpanBoundaryHead
from spanbert_jax.model_folder import ModelFolder
from spanbert_jax.training.job import Head

# An export of ours keeps what transformers has no place for under this key of config.json.
EXTRAS_KEY, EXTRAS_VERSION = "spanbert_jax", 1

_REQUIRED = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "position_embedding_type": "absolute",
    "is_decoder": False,
}
_EMBEDDINGS = "encoder.tokens.embedding"
_TIED = {
    "cls.predictions.decoder.weight": _EMBEDDINGS,
    "cls.predictions.decoder.bias": "mlm.bias",
    "cls.pair_target_predictions.decoder.weight": _EMBEDDINGS,
}
_CASED_BERT, _CASED_BERT_PIECES = "google-bert/bert-base-cased", 28_996
_USUAL_HEAD_SIZE = 64
_TACRED_LABELS = 42


def import_bert(
    folder: ModelFolder, file: storage.Path | None, tokenizer: Tokenizer | None
) -> Pretrained:
    name = str(file or folder.name)
    settings = _read_settings(folder, required=file is None)
    tensors = tensor_files.read_file(file) if file else tensor_files.read_folder(folder)
    tensors = {standard_name(key): value for key, value in tensors.items()}
    weights, unused = from_transformers(tensors, name)
    for key in _TIED.keys() & unused:
        if not np.array_equal(tensors[key], weights.get(_TIED[key], tensors[key])):
            raise UserError(f"{name}: {key} is not tied to the input side, as BERT's is.")
        unused.remove(key)
    if not _classifies_sequences(weights, settings) or _is_authors_tacred(weights, settings, name):
        unused += [key for key in weights if key.startswith("classifier.")]
    if EXTRAS_KEY not in settings:
        unused += [key for key in weights if key.startswith("coref.")]
    weights = {key: value for key, value in weights.items() if key not in unused}

    tokenizer = _choose_tokenizer(folder, tokenizer, len(weights[_EMBEDDINGS]))
    _fit_vocabulary(weights, len(tokenizer.pieces), name)
    config, head = _describe(weights, settings, name)
    _check_shapes(weights, config, name)
    return Pretrained(
        name=name,
        config=config,
        tokenizer=tokenizer,
        head=head,
        weights=weights,
        unused=tuple(unused),
    )


def _read_settings(folder: ModelFolder, required: bool) -> dict[str, Any]:
    path = folder.find("config.json") or folder.find("bert_config.json")
    if path is None and required and not folder.find(tensor_files.AUTHORS_FILE):
        raise folder.lacks("a config.json")
    settings = storage.read_json(path) if path else {}
    for key, value in _REQUIRED.items():
        if settings.get(key, value) not in (value, None):
            raise UserError(
                f"{folder.name} is not the BERT architecture: its {key} is {settings[key]!r}, not "
                f"{value!r}. Use a BERT or SpanBERT model."
            )
    if path and EXTRAS_KEY in settings:
        storage.check_version(settings[EXTRAS_KEY], EXTRAS_VERSION, path)
    return settings


def _classifies_sequences(weights: Weights, settings: dict[str, Any]) -> bool:
    """Token classification and multiple choice also call their last layer `classifier`."""
    architectures = settings.get("architectures") or ["ForSequenceClassification"]
    is_multi_label = settings.get("problem_type") == "multi_label_classification"
    fits = architectures[0].endswith("ForSequenceClassification") and not is_multi_label
    return fits and "pooler.kernel" in weights


def _is_authors_tacred(weights: Weights, settings: dict[str, Any], name: str) -> bool:
    shape = len(weights[_EMBEDDINGS]), len(weights.get("classifier.bias", ()))
    if shape != (_CASED_BERT_PIECES, _TACRED_LABELS) or {"architectures", "id2label"} & {*settings}:
        return False
    log.warning(
        f"{name} looks like the SpanBERT authors' TACRED model. It records neither the order of "
        "its labels nor the ids of its entity placeholders, so only its encoder is used. "
        "Fine-tune that with finetune/relation."
    )
    return True


def _choose_tokenizer(folder: ModelFolder, given: Tokenizer | None, rows: int) -> Tokenizer:
    own = find_tokenizer(folder)
    if own and given and own.pieces != given.pieces:
        raise UserError(
            f"The given tokenizer's vocabulary does not match that of {folder.name}. Leave "
            "data.tokenizer unset, since the model brings its own."
        )
    if chosen := given or own:
        return chosen
    if rows != _CASED_BERT_PIECES:
        raise UserError(
            f"{folder.name} has no tokenizer. Put its vocab.txt beside the weights, or name one "
            "with data.tokenizer (in Python, load's tokenizer argument)."
        )
    log.info(f"{folder.name} has no tokenizer. Using {_CASED_BERT}'s, as SpanBERT does.")
    return load_tokenizer(_CASED_BERT)


def _fit_vocabulary(weights: Weights, pieces: int, name: str) -> None:
    rows = len(weights[_EMBEDDINGS])
    if rows == pieces:
        return
    if rows not in (-(-pieces // multiple) * multiple for multiple in (8, 64, 128)):
        raise UserError(
            f"The vocabulary does not match the weights of {name}: the tokenizer has {pieces:,} "
            f"pieces and the embeddings {rows:,} rows. Use the tokenizer that it was trained with."
        )
    log.info(f"Leaving out the {rows - pieces} rows that pad the embeddings to a round size.")
    for key in {_EMBEDDINGS, "mlm.bias", "sbo.bias"} & weights.keys():
        weights[key] = weights[key][:pieces]


def _describe(weights: Weights, settings: dict[str, Any], name: str) -> tuple[Config, Head]:
    """Sizes come from the tensors, since a config.json may be missing or wrong."""
    layers, hidden, mlp = weights["encoder.layers.mlp_input.kernel"].shape
    positions = len(weights["encoder.positions.embedding"])
    if "num_attention_heads" not in settings:
        log.info(
            f"{name} does not give its number of heads. Taking them as {_USUAL_HEAD_SIZE} wide."
        )
    keys = {
        "model.num_layers": layers,
        "model.hidden_size": hidden,
        "model.mlp_size": mlp,
        "model.num_heads": settings.get("num_attention_heads", hidden // _USUAL_HEAD_SIZE),
        "model.max_positions": positions,
    }
    if settings.get("num_hidden_layers", layers) != layers:
        raise UserError(
            f"{name} has weights for {layers} layers, but its config.json says "
            f"{settings['num_hidden_layers']}. Copy the model again."
        )
    if (table := weights.get("sbo.positions.embedding")) is not None:
        keys["model.sbo_positions"], keys["model.sbo_position_size"] = table.shape

    task, head = _task_of(weights, settings)
    extras, own = settings.get(EXTRAS_KEY), {"task": task, "data.max_length": min(positions, 512)}
    if extras and _still_holds(extras, weights, task, head):
        own, head = extras["settings"], extras["head"]
        if extras.get("head_digest", digest := head_digest(weights)) != digest:
            # It was trained further elsewhere, on data that we know nothing of.
            own = own | {"glue.name": "auto"}
            head = {key: head[key] for key in head.keys() & {"placeholders"}} | _task_of(
                weights, settings
            )[1]
    return config_keys.to_config(own | keys), head


def head_digest(weights: Weights) -> str:
    names = sorted(name for name in weights if name.startswith(("qa.", "classifier.")))
    return hashlib.sha256(b"".join(weights[name].tobytes() for name in names)).hexdigest()


def _task_of(weights: Weights, settings: dict[str, Any]) -> tuple[str, Head]:
    if "qa.bias" in weights:
        return "qa", {"null_threshold": 0.0}
    if "classifier.bias" in weights:
        count, names = len(weights["classifier.bias"]), settings.get("id2label", {})
        labels = [names.get(str(index), f"LABEL_{index}") for index in range(count)]
        return "glue", {"labels": labels if count > 1 else None}
    return "coref" if "coref.attention.bias" in weights else "pretrain", {}


def _still_holds(extras: dict[str, Any], weights: Weights, task: str, head: Head) -> bool:
    """transformers copies our key along when it gives the model another head, or other labels."""
    stored = extras["settings"]["task"].replace("relation", "glue")
    return stored == task and extras["head"].get("labels") == head.get("labels")


def _check_shapes(weights: Weights, config: Config, name: str) -> None:
    def build(rngs: nnx.Rngs) -> nnx.Module:
        kinds = {"encoder": Encoder, "mlm": MaskedLanguageHead, "sbo": SpanBoundaryHead}
        vocab_size = len(weights[_EMBEDDINGS])
        return nnx.Dict(
            {key: kind(config.model, vocab_size, rngs=rngs) for key, kind in kinds.items()}
        )

    for key, expected in Blueprint(build).shapes.items():
        if (found := weights.get(key, expected).shape) != expected.shape:
            raise UserError(
                f"{name} is not the BERT architecture: {key} has the shape {found}, not "
                f"{expected.shape}."
            )
