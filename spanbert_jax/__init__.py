"""SpanBERT in JAX. The names below are the public interface; everything else is internal."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spanbert_jax.api import load as load
    from spanbert_jax.config import MaskingConfig as MaskingConfig
    from spanbert_jax.config import ModelConfig as ModelConfig
    from spanbert_jax.config_files import load_config as load_config
    from spanbert_jax.errors import RunError as RunError
    from spanbert_jax.errors import UserError as UserError
    from spanbert_jax.masking import MaskingVocabulary as MaskingVocabulary
    from spanbert_jax.masking import mask_spans as mask_spans
    from spanbert_jax.masking_schemes import masking_scheme as masking_scheme
    from spanbert_jax.model.encoder import Encoder as Encoder
    from spanbert_jax.model.heads import SpanBoundaryHead as SpanBoundaryHead
    from spanbert_jax.runs import train as train

__version__ = "0.1.0"

# Imported on first use, so that `spanbert --help` does not wait for JAX.
_HOMES = {
    "Encoder": "model.encoder",
    "MaskingConfig": "config",
    "MaskingVocabulary": "masking",
    "ModelConfig": "config",
    "RunError": "errors",
    "SpanBoundaryHead": "model.heads",
    "UserError": "errors",
    "load": "api",
    "load_config": "config_files",
    "mask_spans": "masking",
    "masking_scheme": "masking_schemes",
    "train": "runs",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
