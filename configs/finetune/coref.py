"""Coreference. Set data.train to one corpus or several. It trains on a laptop.

coref.py:fast is the default, and coref.py:accurate has a larger encoder. coref.py:base (also called
paper) and coref.py:large are the paper's recipes, and coref.py:small is its model on BERT-tiny.
"""

from ml_collections import ConfigDict

from spanbert_jax import UserError, load_config

# The paper's ranker: the tokens in a segment, and the learning rates of the encoder and the head.
RANKING = {"base": (384, 2e-5, 1e-4), "large": (512, 1e-5, 3e-4), "small": (256, 4e-4, 1.5e-3)}
# The linker: the encoder, the layers of it that are read, and the linker's width and dropout.
LINKING = {
    "fast": ("FacebookAI/roberta-base", (), 192, 0.2),
    "accurate": ("FacebookAI/roberta-large", (8, 12, 16, 20), 256, 0.3),
}


def get_config(size: str = "fast") -> ConfigDict:
    """Return the config for one of the recipes that are named above."""
    size = "base" if size == "paper" else size
    if size not in LINKING | RANKING:
        raise UserError(
            f"There is no recipe {size!r}. Choose one of {', '.join(LINKING | RANKING)}."
        )
    config = load_config("finetune/common:paper")
    config.task = "coref"
    train = config.train
    train.batch_size = 1
    train.microbatch_size = 1
    if size in LINKING:
        linking = config.linking
        config.init_from, linking.layers, linking.size, config.coref.dropout = LINKING[size]
        config.coref.method, config.coref.max_span_length = "linking", 24
        train.epochs, config.data.max_length = 5, 512
        train.freeze_encoder, train.learning_rate, train.warmup_share = True, 1.5e-3, 0.05
        train.weight_decay, train.adam_beta2, train.valid_every = 0.1, 0.98, 1000
        # Selecting a checkpoint on a few documents of one corpus would go by luck, and at the cost
        # of the other corpora.
        train.best_metric = "last"
        config.checkpoint.keep = 1
        return config
    config.data.max_length, train.learning_rate, train.head_learning_rate = RANKING[size]
    train.epochs = 20
    if size == "small":
        config.init_from = "google/bert_uncased_L-2_H-128_A-2"
        config.coref.ffnn_size = 128
        config.coref.spans_per_piece = 0.2
        config.coref.max_antecedents = 24
        config.coref.prediction_segments = 12
        config.coref.mention_loss = True
        train.valid_every = 400
    return config
