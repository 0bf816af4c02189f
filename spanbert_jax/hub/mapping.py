"""Combines the tensor names of an architecture and of a task into those of a whole export."""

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

# Under this key of config.json, our exports keep whatever transformers has no key for.
EXTRAS_KEY = "spanbert_jax"
ONNX_KEY = "onnx"  # Under that one, this key holds the manifest of an ONNX export.


def mapping_of(task: str) -> HubMapping:
    """Return how a task's head and labels are stored in a Hugging Face transformers model.

    `task` is the name of a fine-tuning task, or that of pre-training.
    """
    return PretrainingMapping() if task == PRETRAIN else TASKS[task].hub_mapping


def state_of(model: Pretrained) -> Any:
    """Return what a fine-tuned model's task stored beside its weights, such as its labels.

    The result is an object of the task's own type. It is None for a model that is only pre-trained.
    """
    return None if model.config.is_pretraining else task_of(model).context.state


def tasks_with(head: str | None) -> dict[str, HubMapping]:
    """Return the tasks that can use a given transformers head, each with its `HubMapping`.

    `head` is transformers' name for a task head, such as "QuestionAnswering". None gives an empty
    dict. A `HubMapping` says how a task's head and labels are stored in transformers.
    """
    if not head:
        return {}
    mappings = {name: mapping_of(name) for name in TASKS.entries}
    return {
        task: mapping for task, mapping in mappings.items() if mapping.transformers_head == head
    }


def tensor_names(architecture: "type[Architecture]", head: str | None) -> TensorNames:
    """Map each of our weight names to the names of its tensors in a transformers checkpoint.

    This covers the encoder and the pre-training heads. `head` is transformers' name for a task
    head, such as "QuestionAnswering", to be covered as well, or None.
    """
    head_names = architecture.head_tensors.get(str(head), {})
    task_names = {}
    for mapping in tasks_with(head).values():
        task_names = {
            re.sub("^output", str(mapping.output_module), weight): tensors
            for weight, tensors in head_names.items()
        }
    mlm_head = str(PretrainingMapping.transformers_head)
    mlm_names = architecture.head_tensors[mlm_head]
    # If the two heads give one name to a layer, as in ModernBERT, it belongs to the task's head.
    if head != mlm_head and set(mlm_names.values()) & set(head_names.values()):
        mlm_names = {}
    return architecture.tensors | mlm_names | HEAD_TENSORS | task_names


def head_digest(weights: Weights, mapping: HubMapping) -> str:
    """Return a digest of a head's last layer, which shows later whether it was trained further."""
    names = sorted(name for name in weights if module_of(name) == mapping.output_module)
    return hashlib.sha256(b"".join(weights[name].tobytes() for name in names)).hexdigest()
