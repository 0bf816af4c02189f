"""Pre-trains a BERT in which a learned gate scales the output of each layer's MLP.

    spanbert train --config=examples/gated_layer.py --config.gated_layer.gate_size=32

After a colon, name another config to use the gate with, such as a fine-tuning task:

    spanbert train --config=examples/gated_layer.py:finetune/entities --config.init_from=MODEL ...
"""

from flax import nnx

import spanbert_jax


@spanbert_jax.architecture(base="bert", replaces="mlp")
class GatedLayer(nnx.Module):
    """Lets each token choose how much of each feature of the MLP's output to keep."""

    def __init__(self, config, *, rngs, gate_size: int = 16):
        self.down = nnx.Linear(config.hidden_size, gate_size, rngs=rngs)
        # With zeros here the gate starts at 1, so a published BERT at first computes what it did.
        zeros = nnx.initializers.zeros
        self.up = nnx.Linear(gate_size, config.hidden_size, kernel_init=zeros, rngs=rngs)

    def __call__(self, x, original):
        """Return the output of BERT's own MLP, `original`, times a gate between 0 and 2."""
        gate = 2 * nnx.sigmoid(self.up(nnx.silu(self.down(x))))
        return gate * original(x)


def get_config(name="tiny"):
    """Return one of the shipped configs, with the gated architecture."""
    config = spanbert_jax.load_config(name)
    config.model.architecture = "gated_layer"
    return config
