"""RoBERTa and XLM-R."""

import dataclasses

from spanbert_jax.config.registry import ARCHITECTURES
from spanbert_jax.config.schema import LARGEST_SIZE, key


@dataclasses.dataclass(frozen=True, kw_only=True)
class RobertaConfig:
    first_position: int = key(2, least=0, most=LARGEST_SIZE, fixed_by="encoder")
    multilingual: bool = key(False, fixed_by="encoder")  # Only names the export's classes.


ARCHITECTURES.add("roberta", f"{__name__}.model:Roberta", sections={"roberta": RobertaConfig})
