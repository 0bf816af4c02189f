"""Measures the tokens per second of pre-training on one GPU or TPU chip, and of transformers.

    python -m benchmarks.accelerator [--config=modern:base] [--rows=96]

"ours" is the real training step with MLM and SBO, fed by the real input pipeline from the built-in
corpus. "peer" is transformers' model of the same architecture, with MLM alone, in bfloat16 with
`torch.compile` and fused AdamW. It trains on a ready-made batch, predicts only the masked tokens,
and runs only where PyTorch has a GPU. Each runs in a separate process, which is stopped after
--limit seconds. Nothing is downloaded. --rows is the batch size.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from benchmarks.processes import measure_apart
from spanbert_jax.config.files import read_config
from spanbert_jax.config.schema import Config

_WARM_UP_STEPS, _SECONDS = 3, 10


def measure_ours(config: Config) -> dict[str, Any]:
    """Time our training step, and return its throughput and its utilisation of the chip."""
    import jax

    from spanbert_jax.pretraining.inputs.corpus import open_corpus
    from spanbert_jax.pretraining.objective import SpanObjective
    from spanbert_jax.runtime import storage
    from spanbert_jax.training import hardware
    from spanbert_jax.training.memory import with_largest_microbatch
    from spanbert_jax.training.mesh import build_mesh
    from spanbert_jax.training.sharded_step import Trainer, count_microbatches

    mesh = build_mesh(config.mesh, jax.devices()[:1])
    # The model has the full vocabulary, although so small a corpus uses only part of it.
    objective = SpanObjective.without_data(config, config.data.vocab_size)
    corpus, rows = open_corpus(config, storage.local_cache()), config.train.batch_size
    trainer = with_largest_microbatch(Trainer(objective, config, mesh), objective.sequence_shapes())
    state = trainer.initial_state(0)
    batches = enumerate(corpus.batches(config, range(2**31), mesh))

    def step() -> None:
        nonlocal state
        # Waiting for the step before leaves the device one to work on, as the training loop does.
        before = state.step + 0
        state, _ = trainer.update(state, *trainer.augment(0, *next(batches)))
        before.block_until_ready()

    seconds, chip = (
        _seconds_per_step(step, lambda: jax.block_until_ready(state)),
        hardware.chip_of(mesh),
    )
    return {
        "device": mesh.devices.flat[0].device_kind,
        "attention": hardware.choose_attention(config, mesh)[1],
        "unrolled": not trainer.execution.scan_layers,
        "rows_per_pass": rows // count_microbatches(rows, trainer.config, mesh),
        "tokens_per_second": rows * config.data.max_length / seconds,
        "utilisation": chip and objective.flops_per_sequence() * rows / seconds / chip.peak_flops,
    }


def build_peer(config: Config, attention: str) -> tuple[Any, Callable[[Any, Any], Any]]:
    """Return transformers' compiled model on the GPU, and a function that computes its MLM loss."""
    import torch
    import transformers

    model_config = config.model
    settings = {
        "vocab_size": config.data.vocab_size,
        "num_hidden_layers": model_config.num_layers,
        "hidden_size": model_config.hidden_size,
        "num_attention_heads": model_config.num_heads,
        "intermediate_size": model_config.mlp_size,
        "attn_implementation": attention,
    }
    if model_config.architecture == "modernbert":
        special = ("pad", "bos", "eos", "cls", "sep")
        settings |= {f"{name}_token_id": index for index, name in enumerate(special)}
        model = transformers.ModernBertForMaskedLM(transformers.ModernBertConfig(**settings))
        head = torch.nn.Sequential(model.head, model.decoder)
    else:
        settings["attention_probs_dropout_prob"] = model_config.attention_dropout
        model = transformers.BertForMaskedLM(transformers.BertConfig(**settings))
        head = model.cls
    model.cuda().train().base_model.compile()

    @torch.compile(dynamic=True)
    def head_loss(vectors: Any, labels: Any) -> Any:
        return torch.nn.functional.cross_entropy(head(vectors), labels)

    def loss(ids: Any, labels: Any) -> Any:
        is_target = labels >= 0
        return head_loss(model.base_model(ids)[0][is_target], labels[is_target])

    return model, loss


def measure_peer(config: Config, attention: str | None) -> dict[str, Any]:
    """Time transformers' training step on a GPU, or return why it could not be run."""
    if missing := [name for name in ("torch", "transformers") if not find_spec(name)]:
        return {"not_run": f"{missing[0]} is not installed"}
    import torch

    if not torch.cuda.is_available():
        return {"not_run": "PyTorch has no GPU"}
    attention = attention or ("sdpa" if config.model.attention_dropout else "flex_attention")
    model, compute_loss = build_peer(config, attention)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    rows = config.train.batch_size
    tokens = torch.randint(5, config.data.vocab_size, (rows, config.data.max_length)).cuda()
    labels = torch.where(torch.rand(tokens.shape).cuda() < config.masking.rate, tokens, -100)

    def step() -> None:
        for ids, targets in zip(tokens.split(rows), labels.split(rows), strict=True):
            with torch.autocast("cuda", torch.bfloat16):
                loss = compute_loss(ids, targets)
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    while True:  # The peer's microbatches are also as large as the memory allows.
        try:
            seconds = _seconds_per_step(step, torch.cuda.synchronize)
        except torch.OutOfMemoryError:
            rows //= 2
        else:
            return {"rows_per_pass": rows, "tokens_per_second": tokens.numel() / seconds}


def _seconds_per_step(step: Callable[[], None], finish: Callable[[], Any]) -> float:
    """Return the mean time of `step` after a warm-up. `finish` waits for the device to be idle."""
    for _ in range(_WARM_UP_STEPS):
        step()
    finish()
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < _SECONDS:
        step()
        count += 1
    finish()
    return (time.perf_counter() - started) / count


def main() -> None:
    """Measure both implementations, and print their rates."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="modern:base")
    parser.add_argument("--rows", type=int, default=96)
    parser.add_argument("--limit", type=int, default=300)
    parser.add_argument(
        "--peer-attention", help="by default, flex_attention or, with dropout, sdpa"
    )
    parser.add_argument("--only", choices=["ours", "peer"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        flags = {"data.train": "builtin:pydoc", "train.batch_size": options.rows}
        config = read_config(options.config, flags)
        is_ours = options.only == "ours"
        result = measure_ours(config) if is_ours else measure_peer(config, options.peer_attention)
        print(json.dumps(result))
        return
    rates = []
    for name in ("ours", "peer"):
        flags = *sys.argv[1:], f"--only={name}"
        try:
            result = measure_apart("benchmarks.accelerator", *flags, seconds=options.limit)
        except subprocess.TimeoutExpired:
            result = {"not_run": f"it took more than {options.limit} s"}
        print(f"{name}: {json.dumps(result)}", flush=True)
        rates.append(result.get("tokens_per_second"))
    if all(rates):
        print(f"Ours has {rates[0] / rates[1]:.2f} times the peer's rate.")


if __name__ == "__main__":
    main()
