"""Text classification and regression, on GLUE or on any labelled texts or pairs of texts."""

from spanbert_jax.config.registry import TASKS

TASKS.add(
    "classification",
    f"{__name__}.task:TextClassification",
    sections=["classification"],
)
TASKS.add("glue", f"{__name__}.task:Glue", sections=["glue"])
