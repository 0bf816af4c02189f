"""Pre-training, and what a pre-trained model can do without fine-tuning."""

from spanbert_jax.config.registry import TASKS

LONGEST_ANSWER = 10  # Of span selection, in pieces.


TASKS.add(
    "pretrain",
    f"{__name__}.task:Pretraining",
    sections=["masking", "objective"],
    is_default=True,
)
