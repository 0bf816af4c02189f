"""Distils a trained model into the encoder during pre-training, as DistilBERT (Sanh et al., 2019).

    spanbert train --config=examples/distillation.py --config.distillation.teacher=MODEL \
        --config.data.tokenizer=MODEL

The student learns from MLM, from the teacher's softened predictions and from the direction of the
teacher's vectors. Unlike DistilBERT, it starts from random weights and not from the teacher's
layers, and its predictions are compared only at the masked tokens. A linear layer maps its vectors
to the teacher's width, so the two may differ in size. The three terms have equal weights.
"""

import jax
import optax
from flax import nnx

import spanbert_jax

TEACHER = "google/bert_uncased_L-2_H-128_A-2"  # It is small enough for a laptop.


@spanbert_jax.pretraining_loss
class Distillation(nnx.Module):
    """Pulls the student's predictions and vectors towards those of a frozen teacher."""

    def __init__(
        self,
        config,
        vocab_size,
        *,
        rngs,
        context,
        teacher: str = TEACHER,
        temperature: float = 2.0,
        cosine_weight: float = 1.0,
    ):
        self.temperature, self.cosine_weight = temperature, cosine_weight
        model = context.load(teacher)
        self.teacher = spanbert_jax.Frozen(model)
        self.project = nnx.Linear(config.hidden_size, model.config.hidden_size, rngs=rngs)

    def __call__(self, batch):
        """Return the KL divergence at the masked tokens, and the cosine distance at all tokens."""
        teacher, spans = self.teacher.module, batch.spans
        targets = teacher(spans.inputs, batch.segment_ids, token_types=batch.token_types)
        targets = targets.astype("float32")

        def softened(model, vectors):
            logits = model.mlm_logits(spanbert_jax.vectors_at(vectors, spans.positions))
            return jax.nn.log_softmax(logits / self.temperature)

        divergences = optax.losses.kl_divergence_with_log_targets(
            softened(batch, batch.vectors), softened(teacher, targets)
        )
        distances = optax.cosine_distance(self.project(batch.vectors), targets, epsilon=1e-12)
        return {
            # The factor keeps the size of the gradient the same at any temperature.
            "soft_loss": (self.temperature**2 * divergences, spans.valid),
            "cosine_loss": (self.cosine_weight * distances, batch.is_text),
        }


def get_config(base="tiny"):
    """Return a base config that adds distillation to its losses, with the teacher's tokenizer."""
    config = spanbert_jax.load_config(base)
    config.objective.losses = ["distillation"]
    config.data.tokenizer = TEACHER
    return config
