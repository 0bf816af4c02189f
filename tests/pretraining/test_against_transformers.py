import jax
import numpy as np
import pytest
from flax import nnx

from tests.examples import PAD, VOCAB_SIZE, lively_model, make_row, masked_batch, weights_of
from tests.harness import assert_trees_close, micro_config

pytestmark = pytest.mark.slow


def named_as_in_transformers(weights):
    """Rename the weights without the package's conversion, so that each checks the other."""
    encoder, named = weights["encoder"], {"cls.predictions.bias": weights["mlm"]["bias"]}

    def put(name, module):
        named[f"{name}.weight"] = module["kernel"].T if "kernel" in module else module["scale"]
        named[f"{name}.bias"] = module["bias"]

    for name, peer_name in [
        ("tokens", "word"),
        ("positions", "position"),
        ("token_types", "token_type"),
    ]:
        named[f"bert.embeddings.{peer_name}_embeddings.weight"] = encoder[name]["embedding"]
    put("bert.embeddings.LayerNorm", encoder["embedding_norm"])
    put("cls.predictions.transform.dense", weights["mlm"]["dense"])
    put("cls.predictions.transform.LayerNorm", weights["mlm"]["norm"])
    for index in range(2):
        layer = jax.tree.map(lambda x, index=index: x[index], encoder["layers"])
        prefix = f"bert.encoder.layer.{index}"
        for part, name in enumerate(["query", "key", "value"]):
            third = {k: np.split(x, 3, axis=-1)[part] for k, x in layer["query_key_value"].items()}
            put(f"{prefix}.attention.self.{name}", third)
        put(f"{prefix}.attention.output.dense", layer["attention_output"])
        put(f"{prefix}.attention.output.LayerNorm", layer["attention_norm"])
        put(f"{prefix}.intermediate.dense", layer["mlp_input"])
        put(f"{prefix}.output.dense", layer["mlp_output"])
        put(f"{prefix}.output.LayerNorm", layer["mlp_norm"])
    return named


def test_hidden_states_logits_and_gradients_match_transformers():
    import torch
    from transformers import BertConfig, BertForMaskedLM

    objective, model = lively_model(micro_config())
    rng = np.random.default_rng(0)
    rows = [make_row([[1] * words], 64, rng) for words in (62, 40, 9)]
    tokens, word_starts = map(np.stack, zip(*rows, strict=True))
    batch = masked_batch(objective, {"tokens": tokens, "word_starts": word_starts})
    spans = jax.device_get(batch.spans)
    targets = np.nonzero(spans.valid)[0], spans.positions[spans.valid]

    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    peer = BertForMaskedLM(BertConfig(vocab_size=VOCAB_SIZE, hidden_size=32, **sizes)).eval()
    named = named_as_in_transformers(weights_of(model))
    for name, parameter in peer.named_parameters():
        parameter.data = torch.tensor(named[name])
    labels = np.full(tokens.shape, -100)
    labels[targets] = tokens[targets]
    output = peer(
        input_ids=torch.tensor(spans.inputs).long(),
        attention_mask=torch.tensor(tokens != PAD),
        labels=torch.tensor(labels),
        output_hidden_states=True,
    )
    output.loss.backward()

    def mlm_loss(model):
        mean = objective.measure(model, batch, None).losses["mlm_loss"]
        return mean.total.sum() / mean.count.sum()

    loss, gradients = nnx.jit(nnx.value_and_grad(mlm_loss))(model)
    hidden, logits = jax.device_get(nnx.jit(lambda m: (m.encode(batch), m(batch)))(model))
    real = tokens != PAD
    assert_trees_close(hidden[real], output.hidden_states[-1].detach().numpy()[real], 1e-4)
    assert_trees_close(logits[:, 0][spans.valid], output.logits.detach().numpy()[targets], 1e-4)
    assert loss == pytest.approx(output.loss.item(), abs=1e-4)
    assert_trees_close(
        named_as_in_transformers(jax.device_get(nnx.to_pure_dict(gradients))),
        {name: parameter.grad.numpy() for name, parameter in peer.named_parameters()},
        1e-4,
    )
