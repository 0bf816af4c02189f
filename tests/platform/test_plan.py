"""The training step, compiled by the TPU compiler for hardware that need not be present."""

import json
import re

import jax
import pytest
from jax.sharding import SingleDeviceSharding

from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.tasks.coref.ranking.segments import Shape, window_arrays
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.tasks.objective import TaskObjective
from spanbert_jax.training import tpu_planning
from spanbert_jax.training.hardware import CHIPS
from spanbert_jax.training.mesh import batch_sharding, build_mesh
from spanbert_jax.training.sharded_step import Trainer
from spanbert_jax.training.tpu_cycles import estimated_cycles
from tests.harness import flags, micro_config, run_here

pytestmark = pytest.mark.tpu

COLLECTIVE = r" (all-reduce|all-gather|all-to-all|collective-permute)[-a-z]*\("
SMALL = {
    "model.hidden_size": 128,
    "model.mlp_size": 256,
    "data.max_length": 128,
    "train.batch_size": 32,
}


@pytest.mark.parametrize("splash", [False, True])
def test_the_step_compiles_for_v5e_and_communicates_only_by_all_reduce(splash):
    changes = {"model.attention_dropout": 0 if splash else 0.1, "train.microbatch_size": 4}
    config = micro_config(SMALL | changes)
    objective = SpanObjective.without_data(config, 600)
    trainer = Trainer(
        objective, config, build_mesh(config.mesh, tpu_planning.topology_devices("v5e:2x2", 1))
    )
    text = tpu_planning.compile_step(trainer, objective.sequence_shapes()).as_text()
    assert trainer.execution.dtype == "bfloat16"
    # One kernel forward and one backward; a third would be recomputation.
    assert text.count('custom_call_target="tpu_custom_call"') == 2 * splash
    assert set(re.findall(COLLECTIVE, text)) == {"all-reduce"}
    assert not re.search(r"\[\d+,128,6[04]0\]", text)


@pytest.mark.parametrize("architecture", ["modernbert", "roberta", "distilbert"])
def test_every_architecture_compiles_for_v5e(architecture):
    changes = {
        "model.architecture": architecture,
        "model.attention_dropout": 0,
        "data.max_length": 512,
    }
    config = micro_config(SMALL | changes)
    objective = SpanObjective.without_data(config, 600)
    mesh = build_mesh(config.mesh, tpu_planning.topology_devices("v5e:2x2", 1))
    text = tpu_planning.compile_step(
        Trainer(objective, config, mesh), objective.sequence_shapes()
    ).as_text()
    # A local layer has a kernel forward and two backward.
    assert text.count('custom_call_target="tpu_custom_call"') == 2 + 3 * (
        architecture == "modernbert"
    )
    assert set(re.findall(COLLECTIVE, text)) == {"all-reduce"}


def test_masking_compiles_for_v5e_without_any_communication():
    config = micro_config(SMALL)
    objective = SpanObjective.without_data(config, 600)
    mesh = build_mesh(config.mesh, tpu_planning.topology_devices("v5e:2x2", 1))
    rows = {
        name: jax.ShapeDtypeStruct((32, *x.shape), x.dtype, sharding=batch_sharding(mesh))
        for name, x in objective.sequence_shapes().items()
    }
    text = Trainer(objective, config, mesh).augment.lower(0, 0, rows).compile().as_text()
    assert not re.findall(COLLECTIVE, text)


def test_the_coreference_step_compiles_for_v5e(tokenizer):
    ranker = {"task": "coref", "coref.method": "ranking", "coref.ffnn_size": 128}
    config = micro_config(SMALL | ranker | {"train.batch_size": 4})
    objective = TaskObjective(create_task(config, {"singletons": True}, tokenizer))
    mesh = build_mesh(config.mesh, tpu_planning.topology_devices("v5e:2x2", 1))
    row = window_arrays(None, Shape(2, 128), config.coref)
    text = tpu_planning.compile_step(Trainer(objective, config, mesh), row).as_text()
    assert set(re.findall(COLLECTIVE, text)) == {"all-reduce"}


def test_plan_reports_memory_and_utilisation_for_two_slices_with_fsdp(capsys):
    mesh = {"mesh.slices": 2, "mesh.fsdp": -1}
    assert run_here("plan", *flags(SMALL | mesh), "--topology=v5e:2x2", "--json") == 0
    plan = json.loads(capsys.readouterr().out)
    assert (plan["fits"], plan["chips"], plan["rows_per_chip"]) == (True, 8, 4)
    assert 2**20 < plan["peak_bytes_per_chip"] < 2**30
    assert 0.001 < plan["estimated_utilisation"] < 1


def test_the_estimate_of_large_products_is_near_the_chips_peak():
    device = tpu_planning.topology_devices("v5e:2x2", 1)[0]
    x = jax.ShapeDtypeStruct((4096, 4096), "bfloat16", sharding=SingleDeviceSharding(device))
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, 7, lambda _, y: y @ x, x))
    chip = CHIPS[device.device_kind]
    seconds = estimated_cycles(loop.lower(x).compile().as_text()) / chip.cycles_per_second
    assert 0.7 < 7 * 2 * 4096**3 / seconds / chip.peak_flops <= 1


def test_microbatches_are_as_large_as_fit_in_memory(capsys):
    large = {"model.num_layers": 200, "train.batch_size": 2048, "train.microbatch_size": "none"}
    assert run_here("plan", *flags(SMALL | large), "--topology=v5e:2x2", "--json") == 0
    plan = json.loads(capsys.readouterr().out)
    assert plan["fits"] and plan["microbatches"] > 1
    assert plan["peak_bytes_per_chip"] > 5 * 2**30


def test_a_step_that_does_not_fit_gets_advice(capsys):
    huge = {"model.num_layers": 2000, "train.batch_size": 1024, "train.microbatch_size": 256}
    assert run_here("plan", *flags(SMALL | huge), "--topology=v5e:2x2", "--json") == 0
    plan = json.loads(capsys.readouterr().out)
    assert not plan["fits"]
    assert plan["peak_bytes_per_chip"] > 16 * 2**30
    assert "--config.train.microbatch_size=128" in plan["advice"]


@pytest.mark.parametrize("topology", ["v9:2x2", "v5e:3x5"])
def test_an_unknown_topology_is_explained(capsys, topology):
    assert run_here("plan", *flags(), f"--topology={topology}") == 2
    assert "Unknown topology" in capsys.readouterr().err
