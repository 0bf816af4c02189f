"""The settings that every fine-tuning config starts from. It names no task, so do not run it.

With the recipe "auto", the run chooses its learning rate, batch size and length by the rules in
spanbert_jax/tasks/defaults.py. With "paper", they are fixed, and a task's config may change them.
"fast" is like "auto", but trains only the head, on a frozen encoder that reads each example once.
"""

from ml_collections import ConfigDict

from spanbert_jax import UserError


def get_config(recipe: str = "auto") -> ConfigDict:
    """Return the shared settings for the recipe "auto", "fast" or "paper"."""
    if recipe not in ("auto", "fast", "paper"):
        raise UserError(f"There is no recipe {recipe!r}. Choose auto, fast or paper.")
    config = ConfigDict()

    config.train = train = ConfigDict()
    train.auto = recipe != "paper"
    train.warmup_share = 0.1
    train.weight_decay = 0.01
    train.microbatch_size = 32
    train.valid_every = None  # Unless the run chooses an interval, it validates after each epoch.

    config.checkpoint = checkpoint = ConfigDict()
    checkpoint.every = 500
    checkpoint.keep = 2

    if recipe == "fast":
        train.encoder_layers = 0
        train.folds = 5
        checkpoint.every = 5000  # A step is so cheap that saving the encoder would take longer.
    if recipe == "paper":
        train.batch_size = 32
        train.learning_rate = 2e-5
        train.log_every = 50
    return config
