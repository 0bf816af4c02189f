"""Callbacks, and the Weights & Biases example. test_phases.py also stops runs with callbacks."""

import json
import struct

import pytest

import spanbert_jax
from tests.harness import MICRO, ROOT, logged, run_apart

_BLOCK_BYTES, _HEADER_BYTES = 32_768, 7
_WHOLE_RECORD, _END_OF_RECORD = 1, 4


def wandb_records(path):
    """Yield the serialised records of an offline W&B run, which are stored as a LevelDB log."""
    data, position, record = path.read_bytes(), _HEADER_BYTES, b""
    while position + _HEADER_BYTES <= len(data):
        if (left_in_block := -position % _BLOCK_BYTES) in range(1, _HEADER_BYTES):
            position += left_in_block
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        position += _HEADER_BYTES + length
        record += data[position - length : position]
        if kind in (_WHOLE_RECORD, _END_OF_RECORD):
            yield record
            record = b""


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        (print, "list of functions"),
        (["wandb"], "list of functions"),
        ([print, lambda step, metrics: None], "too many positional arguments"),
    ],
)
def test_a_wrong_callback_is_refused_before_the_run_starts(callbacks, message, tmp_path):
    with pytest.raises(spanbert_jax.UserError, match=message):
        spanbert_jax.train("tiny", tmp_path / "run", callbacks=callbacks)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_weights_and_biases_example_records_what_the_run_logs(tmp_path):
    messages = pytest.importorskip("wandb.proto.wandb_internal_pb2")
    program = f"""
import runpy, spanbert_jax
from spanbert_jax.config import keys
config = spanbert_jax.load_config("tiny")
config.update(keys.unflatten({MICRO | {"train.steps": 3}}))
runpy.run_path("{ROOT}/examples/weights_and_biases.py")["train_with_wandb"](config, "run")
"""
    # conftest.py has set W&B's offline mode, and has turned off its error reports and its probes.
    folders = {f"WANDB_{name}_DIR": str(tmp_path) for name in ("CACHE", "CONFIG", "DATA")}
    environment = folders | {"PYTHONPATH": str(ROOT)}
    run_apart([], program=("-c", program), environment=environment, cwd=tmp_path)

    (path,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    rows = [
        {
            item.key or item.nested_key[0]: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in map(messages.Record.FromString, wandb_records(path))
    ]
    for split, steps in [("train", [1, 2, 3]), ("valid", [0, 3])]:
        name, expected = f"{split}/mlm_loss", logged(tmp_path / "run", split)
        assert [row["step"] for row in rows if name in row] == steps
        assert [row[name] for row in rows if name in row] == [x["mlm_loss"] for x in expected]
