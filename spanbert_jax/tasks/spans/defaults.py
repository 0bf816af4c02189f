"""The default encoder of the tasks about spans, and how their heads are trained alone."""

from spanbert_jax.tasks.defaults import FrozenRules

DEFAULT_ENCODER = "FacebookAI/roberta-base"

# The top layers of an encoder specialise in its pre-training task, and say less about a word's
# role. One layer of a narrow encoder holds too little, so there the head reads three.
FROZEN_RULES = FrozenRules(depths=(2 / 3,), depths_if_narrow=(1 / 3, 2 / 3, 1))
