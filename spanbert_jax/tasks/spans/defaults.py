"""The default encoder of the tasks about spans, and how their heads are trained alone."""

from spanbert_jax.tasks.defaults import FrozenRules, HeadFirstRules, is_base_size_or_larger

DEFAULT_ENCODER = "FacebookAI/roberta-base"

# The top layers of an encoder specialise in its pre-training task, and say less about a word's
# role. One layer of a narrow encoder holds too little, so there the head reads three.
FROZEN_RULES = FrozenRules(depths=(2 / 3,), depths_if_narrow=(1 / 3, 2 / 3, 1))
# A head that has already fitted the few examples would leave the encoder nothing to learn from.
HEAD_FIRST_RULES = HeadFirstRules(
    suits=is_base_size_or_larger,
    head_steps=40,
    epochs=5,
    min_steps=130,
    rate_factor=1.7,
    head_learning_rate=1e-3,
)
