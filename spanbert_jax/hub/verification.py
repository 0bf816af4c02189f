"""Checks that transformers would compute from an export what the exported model computes.

The architectures of this package are compared with transformers by the tests, so they need no
check, and they can take transformers' place in checking any other. An export of another
architecture is read back as one of ours, and both models are run on the same inputs.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from spanbert_jax import models
from spanbert_jax.config import keys
from spanbert_jax.config.registry import ARCHITECTURES
from spanbert_jax.hub.mapping import tensor_names
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.architecture import Architecture, architecture_of
from spanbert_jax.models.compilation import safe_jit
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.tensor_names import from_tensors
from spanbert_jax.models.weights import EMBEDDINGS, Pretrained, Weights, module_of
from spanbert_jax.pretraining.mlm import MaskedLanguageLoss
from spanbert_jax.runtime.errors import UserError

_MAX_RELATIVE_ERROR = 1e-4
_SHORT_LENGTH = 12
_CHECKED_MODULES = ("encoder", "pooler", "mlm")  # An architecture decides what these compute.


def check_same_function(
    model: Pretrained, tensors: Weights, hf_config: dict[str, Any], head: str | None
) -> None:
    """Refuse an export unless the transformers class that it names computes what the model does.

    Args:
        model: The model that is being exported.
        tensors: The export's tensors.
        hf_config: The export's config.json.
        head: transformers' name for the exported head, such as "MaskedLM", if there is one.
    """
    architecture = architecture_of(model.config.model)
    if _is_built_in(type(architecture)):
        return
    if difference := _find_difference(model, tensors, hf_config, head):
        raise UserError(
            f"{model.name} cannot be exported as transformers' {hf_config['architectures'][0]}, "
            f"because its architecture {model.config.model.architecture!r} {difference}. Export it "
            "with --format=onnx instead, or load its work directory with spanbert_jax.load."
        )


def _find_difference(
    model: Pretrained, tensors: Weights, hf_config: dict[str, Any], head: str | None
) -> str | None:
    """Check that transformers would compute the same vectors from an export as the model does.

    `tensors` and `hf_config` are the export's weights and config.json, and `head` is transformers'
    name for a task head, such as "QuestionAnswering", if it has one. Returns a phrase for an error
    message that describes the difference, or None if there is none.
    """
    built_in = {
        model_type: name
        for name in ARCHITECTURES.entries
        if _is_built_in(ARCHITECTURES[name])
        for model_type in ARCHITECTURES[name].model_types
    }
    if (name := built_in.get(hf_config["model_type"])) is None:
        return "is not one whose counterpart in transformers can be checked here"

    reference_class = ARCHITECTURES[name]
    names = tensor_names(reference_class, head)
    weights, _ = from_tensors(reference_class.read_tensors(dict(tensors)), names, "The export")
    modules = set(_CHECKED_MODULES) & {"encoder", *map(module_of, weights)}
    if extra := {key for key in model.weights.keys() - weights.keys() if module_of(key) in modules}:
        return f"has the weight {min(extra)}, which that class would ignore"

    settings = {"model.architecture": name}
    settings |= reference_class.read_config(hf_config, weights, model.name)
    settings |= reference_class.read_shared_keys(hf_config, model.name)
    settings["data.max_length"] = settings["model.max_positions"]
    reference = architecture_of(keys.to_config(settings, stored=True).model)
    inputs = _sample_inputs(model)
    # A pooler that the exported head does not use is checked as part of the first head that does.
    pooled_heads = [
        candidate
        for candidate, head_names in reference_class.head_tensors.items()
        if "pooler" in map(module_of, head_names)
    ]
    pooled_head = str(head) if head in pooled_heads else pooled_heads[0]
    run = functools.partial(_run, modules=modules, head=pooled_head, inputs=inputs)
    expected = run(architecture_of(model.config.model), model.weights)
    for ours, exported in zip(expected, run(reference, weights), strict=True):
        if ours.shape != exported.shape:
            return "gives vectors of another size than that class would"
        error = np.abs(exported - ours).max() / np.abs(ours).max()
        if not error <= _MAX_RELATIVE_ERROR:
            return f"computes something else: that class's vectors would be up to {error:.2%} off"
    return None


def _is_built_in(architecture: type[Architecture]) -> bool:
    """Return whether an architecture is one of this package's, and not a subclass of a user's."""
    return architecture.__module__.startswith(f"{models.__name__}.")


def _sample_inputs(model: Pretrained) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the token ids and token types of a short and of a full-length random sequence.

    Each sequence begins with the special tokens, and has the token types of a pair of texts.
    """
    rng = np.random.default_rng(0)
    special = model.tokenizer.special
    longest = model.config.model.max_positions
    inputs = []
    for length in (min(_SHORT_LENGTH, longest), longest):
        tokens = rng.integers(len(model.weights[EMBEDDINGS]), size=length, dtype=np.int32)
        opening = [special.cls, special.mask, special.unknown, special.sep][:length]
        tokens[: len(opening)] = opening
        token_types = (np.arange(length) >= length // 2).astype(np.int32)
        inputs.append((tokens[None], token_types[None]))
    return inputs


def _run(
    architecture: Architecture,
    weights: Weights,
    modules: set[str],
    head: str,
    inputs: list[tuple[np.ndarray, np.ndarray]],
) -> list[np.ndarray]:
    """Run an encoder on each pair of token ids and token types, and return a flat list of outputs.

    For each input there are the encoder's vectors, followed by those of the pooler and of the MLM
    head if `modules` has "pooler" and "mlm". `head` is transformers' name for a task head, such as
    "QuestionAnswering", whose pooler is meant.
    """
    execution = Execution(attention="xla_by_head")
    vocab_size = len(weights[EMBEDDINGS])
    model = AbstractModel(
        functools.partial(_ExportedModules, architecture, vocab_size, modules, head, execution)
    )
    forward = safe_jit(lambda params, *arrays: model.bind(params)(*arrays))
    with execution.precision():
        outputs = [forward(model.select_params(weights), *arrays) for arrays in inputs]
    return [np.asarray(array) for arrays in outputs for array in arrays]


class _ExportedModules(nnx.Module):
    """An architecture's encoder, with its pooler and its MLM head if they are among `modules`."""

    def __init__(
        self,
        architecture: Architecture,
        vocab_size: int,
        modules: set[str],
        head: str,
        execution: Execution,
        rngs: nnx.Rngs,
    ) -> None:
        """Build an encoder, and also its pooler and MLM head if `modules` has "pooler" and "mlm".

        `head` is transformers' name for a task head, such as "QuestionAnswering", whose pooler is
        meant.
        """
        self.encoder = architecture.encoder(vocab_size, execution, rngs)
        self.pooler = architecture.pooler(head, execution, rngs) if "pooler" in modules else None
        self.mlm = (
            MaskedLanguageLoss(architecture.config, vocab_size, execution, rngs=rngs)
            if "mlm" in modules
            else None
        )

    def __call__(self, tokens: Array, token_types: Array) -> list[Array]:
        """Return the encoder's token vectors, followed by those of any pooler and MLM head."""
        segment_ids = jnp.ones_like(tokens)
        hidden = self.encoder(tokens, token_types=token_types)
        outputs = [hidden]
        if self.pooler is not None:
            outputs.append(self.pooler(hidden, segment_ids))
        if self.mlm is not None:
            outputs.append(self.mlm.transform(hidden))
        return outputs
