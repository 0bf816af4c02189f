"""Pre-trains with another optimiser and another schedule.

spanbert train --config=examples/own_optimizer.py --config.smooth_lion.smoothing=0.5
"""

import optax

import spanbert_jax


@spanbert_jax.optimizer
def smooth_lion(rate, config, *, smoothing: float = 0.3):
    """Lion, with a moving average over its updates. Both keep a state, and both resume."""
    lion = optax.lion(rate, weight_decay=config.weight_decay, mask=spanbert_jax.decay_mask)
    return optax.chain(lion, optax.ema(smoothing))


@spanbert_jax.schedule
def one_cycle(config, *, rising_share: float = 0.3):
    return optax.cosine_onecycle_schedule(config.steps, config.learning_rate, rising_share)


def get_config():
    config = spanbert_jax.load_config("tiny")
    config.train.optimizer = "smooth_lion"
    config.train.schedule = "one_cycle"
    config.train.learning_rate = 5e-4  # Lion wants less than AdamW.
    return config
