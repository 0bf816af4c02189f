"""Times the real pre-training step, input pipeline included, beside transformers' BERTs.

    python -m benchmarks.pretraining_step [--corpus=PATH] [--shapes small base] [--flax=PYTHON]

The implementations run one after another, each in a separate process so that its peak memory can be
measured. A shared machine's speed drifts, so this is repeated --rounds times and medians are shown.

All use dropout 0.1, AdamW with clipping, a vocabulary of 28,996 tokens and sequences of 512.
PyTorch uses bfloat16 through autocast. The Flax model needs transformers 4, so --flax names the
Python of another environment. The shapes `modern` and `long` are ModernBERT-base as published,
without dropout, on sequences of 512 and of 4,096 tokens.
"""

import argparse
import functools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from benchmarks.processes import measure_apart, peak_memory

_BERT = {"vocab": 28_996, "length": 512, "is_modern": False}
_MODERN = {"vocab": 50_368, "layers": 22, "hidden": 768, "heads": 12, "is_modern": True}
SHAPES = {
    "small": _BERT | {"layers": 4, "hidden": 256, "heads": 4, "batch": 8, "steps": 5},
    "base": _BERT | {"layers": 12, "hidden": 768, "heads": 12, "batch": 2, "steps": 3},
    "modern": _MODERN | {"length": 512, "batch": 2, "steps": 3},
    "long": _MODERN | {"length": 4096, "batch": 1, "steps": 1},
}
MODERNBERT = {
    "model.architecture": "modernbert",
    "model.mlp_size": 1152,
    "model.max_positions": 8192,
    "model.dropout": 0,
    "model.attention_dropout": 0,
}
WARM_UP_STEPS = 1


def time_ours(shape: dict[str, Any], corpus_name: str) -> dict[str, Any]:
    """Time our training step with MLM and SBO, including its input pipeline."""
    # Libraries are imported here, so that they do not count towards another contender's memory.
    import jax
    import numpy as np

    from spanbert_jax.config import keys
    from spanbert_jax.pretraining.inputs.corpus import open_corpus
    from spanbert_jax.pretraining.objective import SpanObjective
    from spanbert_jax.runtime import storage
    from spanbert_jax.training.mesh import build_mesh
    from spanbert_jax.training.sharded_step import Trainer

    config = keys.to_config(
        {
            "model.num_layers": shape["layers"],
            "model.hidden_size": shape["hidden"],
            "model.num_heads": shape["heads"],
            "model.mlp_size": 4 * shape["hidden"],
            "train.batch_size": shape["batch"],
            "train.precision": shape["precision"],
            "data.train": corpus_name,
            "data.max_length": shape["length"],
        }
        | (MODERNBERT if shape["is_modern"] else {})
    )
    with tempfile.TemporaryDirectory() as cache:
        corpus = open_corpus(config, storage.as_path(cache))
        mesh = build_mesh(config.mesh, jax.devices()[:1])
        # The model has the full vocabulary, even if a small corpus uses only part of it.
        trainer = Trainer(SpanObjective.without_data(config, shape["vocab"]), config, mesh)
        state = trainer.initial_state(0)
        batches = corpus.batches(config, range(99), mesh)
        waits, fills = [], []

        def step(done: int) -> None:
            nonlocal state
            asked = time.perf_counter()
            batch, dropout_keys = jax.block_until_ready(trainer.augment(0, done, next(batches)))
            waits.append(time.perf_counter() - asked)
            state, _ = jax.block_until_ready(trainer.update(state, batch, dropout_keys))
            fills.append(np.mean(np.asarray(batch.segment_ids) > 0))

        seconds = _time_steps(step, shape["steps"])
        batches.close()
    return {
        "seconds": seconds,
        "input_wait": statistics.mean(waits[WARM_UP_STEPS:]) / seconds,
        "compilations": trainer.update._cache_size(),
        "real_positions": float(np.mean(fills)),
        "flops": trainer.objective.flops_per_sequence() * shape["batch"],
        "device": mesh.devices.flat[0].device_kind,
    }


def time_pytorch(shape: dict[str, Any], _: str) -> dict[str, Any]:
    """Time transformers' PyTorch model with MLM only, on one ready-made batch."""
    import torch
    from transformers import AutoModelForMaskedLM

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForMaskedLM.from_config(_peer_config(shape)).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0.1, fused=True)
    tokens = torch.randint(shape["vocab"], (shape["batch"], shape["length"]))
    labels = torch.where(torch.rand(tokens.shape) < 0.15, tokens, -100)

    def step(_: int) -> None:
        with torch.autocast(device, torch.bfloat16, enabled=shape["precision"] == "bfloat16"):
            loss = model(input_ids=tokens.to(device), labels=labels.to(device)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    return {"seconds": _time_steps(step, shape["steps"]), "device": device}


def time_flax(shape: dict[str, Any], _: str) -> dict[str, Any]:
    """Time transformers' Flax model with MLM only, in one jitted step that donates its state."""
    import jax
    import optax
    from transformers import FlaxBertForMaskedLM

    model = FlaxBertForMaskedLM(_peer_config(shape), dtype=shape["precision"])
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-4, weight_decay=0.1))
    tokens = jax.random.randint(
        jax.random.key(0), (shape["batch"], shape["length"]), 0, shape["vocab"]
    )
    is_target = jax.random.bernoulli(jax.random.key(1), 0.15, tokens.shape)

    def loss(params: Any, tokens: Any, key: Any) -> Any:
        logits = model(tokens, params=params, dropout_rng=key, train=True).logits
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens).mean(where=is_target)

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state: Any, tokens: Any, key: Any) -> Any:
        params, moments = state
        updates, moments = optimizer.update(jax.grad(loss)(params, tokens, key), moments, params)
        return optax.apply_updates(params, updates), moments

    state = model.params, optimizer.init(model.params)

    def step(done: int) -> None:
        nonlocal state
        state = jax.block_until_ready(update(state, tokens, jax.random.key(done)))

    return {"seconds": _time_steps(step, shape["steps"]), "device": jax.devices()[0].device_kind}


def time_products(shape: dict[str, Any], _: str) -> dict[str, Any]:
    """Measure the FLOPs per second of large matrix products, which no training step can exceed."""
    import jax

    x = jax.random.normal(jax.random.key(0), (2048, 2048), shape["precision"])
    multiply = jax.jit(lambda x: jax.numpy.matmul(x, x, preferred_element_type="float32"))
    with jax.default_matmul_precision("highest"):
        seconds = _time_steps(lambda _: jax.block_until_ready(multiply(x)), 9)
    return {"rate": 2 * len(x) ** 3 / seconds}


CONTENDERS = {
    "ours": time_ours,
    "pytorch": time_pytorch,
    "flax": time_flax,
    "products": time_products,
}


def _peer_config(shape: dict[str, Any]) -> Any:
    """Return transformers' config for a model of this shape."""
    import transformers

    if shape["is_modern"]:
        return transformers.ModernBertConfig()  # The defaults are those of the base size.
    return transformers.BertConfig(
        vocab_size=shape["vocab"],
        num_hidden_layers=shape["layers"],
        hidden_size=shape["hidden"],
        num_attention_heads=shape["heads"],
        intermediate_size=4 * shape["hidden"],
    )


def _time_steps(step: Callable[[int], None], count: int) -> float:
    """Return the median seconds of `count` calls of `step`, after a warm-up."""
    seconds = []
    for done in range(WARM_UP_STEPS + count):
        started = time.perf_counter()
        step(done)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[WARM_UP_STEPS:])


def compare(shape: str, corpus: str, peers: dict[str, str], rounds: int, precision: str) -> None:
    """Time every contender at one shape and print the results. `peers` maps names to Pythons."""
    if SHAPES[shape]["is_modern"]:
        peers = {"pytorch": peers["pytorch"]}  # transformers has no ModernBERT in Flax.

    def measure(name: str) -> dict[str, Any]:
        arguments = [f"--only={name}", f"--corpus={corpus}", f"--shapes={shape}"]
        arguments.append(f"--precision={precision}")
        python = peers.get(name, sys.executable)
        return measure_apart("benchmarks.pretraining_step", *arguments, python=python)

    results = [
        {name: measure(name) for name in ("products", "ours", *peers)} for _ in range(rounds)
    ]

    def median(name: str, metric: str) -> float:
        return statistics.median(result[name][metric] for result in results)

    ours, limit = results[0]["ours"], median("products", "rate")
    seconds, memory = median("ours", "seconds"), median("ours", "memory")
    rate = ours["flops"] / seconds
    print(
        f"{shape}: ours {seconds:.2f} s a step on {ours['device']}, in {memory / 1e9:.2f} GB\n"
        f"  {rate / 1e9:.0f} model GFLOP/s, {rate / limit:.0%} of the {limit / 1e9:.0f} of matrix "
        f"products alone\n"
        f"  {ours['compilations']} compilation, input and masking "
        f"{median('ours', 'input_wait'):.2%} of the time, "
        f"{ours['real_positions']:.1%} real positions"
    )
    for name in peers:
        ratios = [result[name]["seconds"] / result["ours"]["seconds"] for result in results]
        print(
            f"  {name}: {median(name, 'seconds'):.2f} s on {results[0][name]['device']}, "
            f"{median(name, 'memory') / 1e9:.2f} GB; ours has {statistics.median(ratios):.2f}x its "
            f"step rate ({min(ratios):.2f} to {max(ratios):.2f}) in "
            f"{memory / median(name, 'memory'):.0%} of its memory",
            flush=True,
        )


def main() -> None:
    """Compare the contenders at each shape, or time just one of them in this process."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", default="builtin:pydoc")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["small", "base"])
    parser.add_argument("--flax", metavar="PYTHON")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        shape = SHAPES[options.shapes[0]] | {"precision": options.precision}
        result = CONTENDERS[options.only](shape, options.corpus)
        print(json.dumps({**result, "memory": peak_memory()}))
        return
    peers = {"pytorch": sys.executable} | ({"flax": options.flax} if options.flax else {})
    for shape in options.shapes:
        compare(shape, options.corpus, peers, options.rounds, options.precision)


if __name__ == "__main__":
    main()
