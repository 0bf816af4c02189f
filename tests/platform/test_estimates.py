"""`spanbert plan --estimate`, against arithmetic and the TPU compiler's recorded figures."""

import pytest

from tests.harness import flags, printed, refusal, run_here

GIB = 2**30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "fsdp", "compiled_gib", "tolerance"),
    [("base", 1, 4.3, 0.1), ("large", -1, 1.3, 0.3)],
)
def test_memory_is_near_what_the_compiler_reported(capsys, config, fsdp, compiled_gib, tolerance):
    """The compiler's figures are those in docs/benchmarks/pretraining.md."""
    words = [f"--config={config}", "--config.train.microbatch_size=8", f"--config.mesh.fsdp={fsdp}"]
    plan = printed(capsys, "plan", *words, "--topology=v5e:4x4", "--estimate", "--json")
    assert (plan["method"], plan["fits"], plan["microbatches"]) == ("estimated", True, 2)
    assert plan["peak_bytes_per_chip"] / GIB == pytest.approx(compiled_gib, rel=tolerance)
    speed = plan["flops_per_step"] / plan["estimated_seconds"]
    assert speed == pytest.approx(0.35 * 16 * 197e12)


def test_a_model_that_is_too_large_gets_advice_and_the_output_says_that_it_is_an_estimate(capsys):
    huge = {"model.hidden_size": 16384, "mesh.slices": 2, "train.microbatch_size": 1}
    assert run_here("plan", *flags(huge), "--topology=v5e:2x2", "--estimate") == 0
    output = capsys.readouterr().out
    assert output.startswith("v5e:2x2: 8 chips; estimated not to fit\n")
    assert "Try --config.mesh.fsdp=-1" in output and "These are estimates" in output


@pytest.mark.parametrize(
    ("topology", "message"),
    [
        ("v9:2x2", "Unknown topology"),
        ("v5e:3x5", "Unknown topology"),
        ("v5e:4x4", "multiple of 16"),
    ],
)
def test_a_slice_that_cannot_be_used_is_explained(capsys, topology, message):
    assert message in refusal(capsys, "plan", *flags(), f"--topology={topology}", "--estimate")
