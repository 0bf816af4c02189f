"""Joins what an architecture and a task declare into the layout of a Hugging Face folder."""

import hashlib
import re
from typing import TYPE_CHECKING, Any

from spanbert_jax.config.registry import PRETRAIN, TASKS
from spanbert_jax.models.tensor_names import TensorNames
from spanbert_jax.models.weights import Pretrained, Weights, module_of
from spanbert_jax.pretraining.hub_mapping import HEAD_TENSORS, PretrainingMapping
from spanbert_jax.tasks.hub_mapping import HubMapping
from spanbert_jax.tasks.loading import task_of

if TYPE_CHECKING:
    from spanbert_jax.models.architecture import Architecture

# An export of ours keeps what transformers has no place for under this key of config.json.
EXTRAS_KEY = "spanbert_jax"
ONNX_KEY = "onnx"  # Within it, for the manifest of an ONNX export.


def mapping_of(task: str) -> HubMapping:
    """Return how the head of a task, or of pre-training, corresponds to one in transformers."""
    return PretrainingMapping() if task == PRETRAIN else TASKS[task].hub_mapping


def state_of(model: Pretrained) -> Any:
    """Return the typed metadata of a model of one of our tasks, or None for a pre-trained model."""
    return None if model.config.is_pretraining else task_of(model).context.state


def tasks_with(head: str | None) -> dict[str, HubMapping]:
    """Those that use a head of transformers'."""
    tasks = {name: mapping_of(name) for name in TASKS.entries}
    return {name: task for name, task in tasks.items() if head and task.transformers_head == head}


def tensor_names(architecture: "type[Architecture]", head: str | None) -> TensorNames:
    """Of the encoder, the pre-training heads, and one further head."""
    pretraining, own = PretrainingMapping, {}
    for task in tasks_with(head).values():
        names = architecture.head_tensors[str(head)]
        own = {re.sub("^output", str(task.output_module), ours): x for ours, x in names.items()}
    masked = architecture.head_tensors[str(pretraining.transformers_head)]
    shared = set(masked.values()) & set(architecture.head_tensors.get(str(head), {}).values())
    if shared and head != pretraining.transformers_head:  # Then that layer is the other head's.
        masked = {}
    return architecture.tensors | masked | HEAD_TENSORS | own


def head_digest(weights: Weights, task: HubMapping) -> str:
    """Shows whether a head was trained further."""
    names = sorted(name for name in weights if module_of(name) == task.output_module)
    return hashlib.sha256(b"".join(weights[name].tobytes() for name in names)).hexdigest()
