"""Span masking and SBO on ModernBERT's architecture, with a recipe that learns quickly.

modern:tiny was tuned on LitBank's novels. docs/guides/pretraining.md says how the larger sizes
were derived from it.
"""

from ml_collections import ConfigDict

from spanbert_jax import UserError, load_config

# For each size: the number of layers, the hidden size, the number of attention heads, the MLP size,
# the vocabulary size, the batch size and the sequence length.
SIZES = {
    "tiny": (2, 128, 4, 512, 8_000, 32, 128),
    "small": (7, 256, 4, 384, 16_384, 128, 512),
    "base": (22, 768, 12, 1152, 32_768, 512, 1024),
    "large": (28, 1024, 16, 2624, 32_768, 512, 1024),
}
# For each size: the number of steps and the peak learning rate.
RUNS = {
    "tiny": (1_000, 0.02),
    "small": (30_000, 0.005),
    "base": (100_000, 0.002),
    "large": (200_000, 0.0015),
}


def get_config(size: str = "base") -> ConfigDict:
    """Return the modern recipe for the size tiny, small, base or large."""
    if size not in SIZES:
        raise UserError(f"There is no size {size!r}. Choose one of {', '.join(SIZES)}.")
    config = load_config("base")
    model, data, train = config.model, config.data, config.train
    model.architecture = "modernbert"
    model.num_layers, model.hidden_size, model.num_heads, model.mlp_size = SIZES[size][:4]
    data.vocab_size, train.batch_size, data.max_length = SIZES[size][4:]
    model.max_positions = 8192
    model.dropout = model.attention_dropout = 0.0

    config.masking.rate = 0.3
    config.objective.unigram_start = True

    train.optimizer, train.schedule = "muon", "wsd"
    train.steps, train.learning_rate = RUNS[size]
    train.warmup_share = 0.05
    train.weight_decay, train.adam_beta2, train.muon_adam_share = 0.0, 0.98, 0.4
    train.valid_every = train.steps // 10
    if size == "tiny":
        # A short run learns little of a distant word, so it gains by looking only nearby.
        options = config.modernbert
        options.window, options.local_theta, options.global_theta = 4, 30.0, 200.0
        # It also learns faster from spans of 1.7 words on average, where the paper's have 3.8.
        config.masking.geometric_p = 0.6
    return config
