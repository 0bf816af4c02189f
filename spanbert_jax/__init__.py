"""SpanBERT in JAX. The names below are the public interface; everything else is internal."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spanbert_jax.api import load as load
    from spanbert_jax.config.files import load_config as load_config
    from spanbert_jax.config.pretraining import MaskingConfig as MaskingConfig
    from spanbert_jax.config.schema import ModelConfig as ModelConfig
    from spanbert_jax.masking.masker import MaskingVocabulary as MaskingVocabulary
    from spanbert_jax.masking.masker import mask_spans as mask_spans
    from spanbert_jax.masking.schemes import masking_scheme as masking_scheme
    from spanbert_jax.models.bert.model import Encoder as Encoder
    from spanbert_jax.models.frozen import Frozen as Frozen
    from spanbert_jax.models.user_architecture import architecture as architecture
    from spanbert_jax.pretraining.loss import LogOnly as LogOnly
    from spanbert_jax.pretraining.loss import pretraining_loss as pretraining_loss
    from spanbert_jax.pretraining.loss import vectors_at as vectors_at
    from spanbert_jax.pretraining.sbo import SpanBoundaryHead as SpanBoundaryHead
    from spanbert_jax.runs import train as train
    from spanbert_jax.runtime.errors import RunError as RunError
    from spanbert_jax.runtime.errors import UserError as UserError
    from spanbert_jax.tasks.task import Task as Task
    from spanbert_jax.tasks.task import task as task
    from spanbert_jax.training.optimizers import decay_mask as decay_mask
    from spanbert_jax.training.optimizers import optimizer as optimizer
    from spanbert_jax.training.optimizers import schedule as schedule

__version__ = "0.4.0"

# Each name is imported on first use, so that `spanbert --help` does not wait for JAX.
_MODULE_OF = {
    "Encoder": "models.bert.model",
    "Frozen": "models.frozen",
    "LogOnly": "pretraining.loss",
    "MaskingConfig": "config.pretraining",
    "MaskingVocabulary": "masking.masker",
    "ModelConfig": "config.schema",
    "RunError": "runtime.errors",
    "SpanBoundaryHead": "pretraining.sbo",
    "Task": "tasks.task",
    "UserError": "runtime.errors",
    "architecture": "models.user_architecture",
    "decay_mask": "training.optimizers",
    "load": "api",
    "load_config": "config.files",
    "mask_spans": "masking.masker",
    "masking_scheme": "masking.schemes",
    "optimizer": "training.optimizers",
    "pretraining_loss": "pretraining.loss",
    "schedule": "training.optimizers",
    "task": "tasks.task",
    "train": "runs",
    "vectors_at": "pretraining.loss",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    """Import one of the package's public names when it is first used."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    """List the package's public names."""
    return __all__
