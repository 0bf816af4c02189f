"""The checks of the TPU's training step that need no TPU compiler."""

import jax
import pytest

from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.training import hardware, memory, tpu_planning
from spanbert_jax.training.mesh import build_mesh
from spanbert_jax.training.sharded_step import Trainer
from tests.harness import micro_config

pytestmark = pytest.mark.slow

SIZES = {"model.hidden_size": 128, "model.attention_dropout": 0, "train.batch_size": 32}


@pytest.fixture(autouse=True)
def choose_settings_as_on_a_tpu(monkeypatch):
    monkeypatch.setattr(hardware, "_platform", lambda _: "tpu")


def trainer_for(changes, devices=4):
    config = micro_config(SIZES | changes)
    objective = SpanObjective.without_data(config, 600)
    return Trainer(objective, config, build_mesh(config.mesh, jax.devices()[:devices]))


@pytest.mark.parametrize(("architecture", "kernels"), [("bert", 2), ("modernbert", 5)])
def test_the_step_lowers_to_a_tpus_kernels(architecture, kernels):
    changes = {"model.architecture": architecture, "train.optimizer": "muon", "mesh.fsdp": -1}
    trainer = trainer_for(changes | {"data.max_length": 512, "train.precision": "bfloat16"})
    inputs = trainer.input_shapes(trainer.objective.sequence_shapes(), 32)
    traced = trainer.update.trace(trainer.abstract_state, *inputs)
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert text.count("@tpu_custom_call") == kernels
    assert "x640xf32>" in text  # The vocabulary's product is padded.


@pytest.mark.parametrize("remat", [False, True])
def test_the_chosen_microbatch_fits_according_to_the_cpu_compiler(remat):
    changes = {"model.num_layers": 6, "train.remat": remat, "train.batch_size": 1024}
    trainer = trainer_for(changes | {"model.attention_dropout": 0.1}, devices=1)
    row, limit = trainer.objective.sequence_shapes(), 2**28
    sizes = tpu_planning.compile_step(memory.with_microbatch_within(trainer, row, limit), row)
    sizes = sizes.memory_analysis()
    assert limit / 4 < sizes.temp_size_in_bytes + sizes.argument_size_in_bytes < limit
