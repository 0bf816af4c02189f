"""SpanBERT-base, with the paper's recipe. Name a corpus with --config.data.train=PATH.

docs/reference/config.md lists every key.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    """Return the paper's config for the base model."""
    config = ConfigDict()
    config.task = "pretrain"
    config.seed = 0

    config.model = model = ConfigDict()
    model.num_layers = 12
    model.hidden_size = 768
    model.num_heads = 12
    model.mlp_size = 3072
    model.dropout = model.attention_dropout = None  # The paper's 0.1, or that of init_from.

    config.masking = masking = ConfigDict()
    masking.rate = 0.15
    masking.geometric_p = 0.2
    masking.max_span_words = 10

    config.data = data = ConfigDict(type_safe=False)
    data.train = ""
    data.vocab_size = 28_996
    data.max_length = 512

    config.train = train = ConfigDict()
    train.batch_size = 256
    train.steps = 2_400_000
    train.learning_rate = 1e-4
    train.warmup_steps = 10_000
    train.weight_decay = 0.1
    train.microbatch_size = None  # Take as many sequences at a time as fit in memory.
    return config
