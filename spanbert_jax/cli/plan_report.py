"""Formats the result of `spanbert plan` for a person to read."""

from spanbert_jax.training.hardware import GIB
from spanbert_jax.training.tpu_planning import Plan


def format_plan(plan: Plan, topology: str, attention: str, steps: int | None) -> str:
    """Return the lines that `spanbert plan` prints.

    Args:
      plan: The memory and time of one step.
      topology: The slice, as the user named it.
      attention: A description of the attention kernel.
      steps: The length of the run, if it is known.
    """
    is_estimate = plan.method == "estimated"
    if is_estimate:
        verdict = "estimated to fit" if plan.fits else "estimated not to fit"
    else:
        verdict = "fits" if plan.fits else "does not fit"
    peak = f"{plan.peak_bytes_per_chip / GIB:.1f}" if plan.peak_bytes_per_chip else "too much"
    memory = f"{peak} of {plan.memory_bytes_per_chip / GIB:.0f} GiB"
    rows = {
        "Memory per chip": f"about {memory}" if is_estimate else memory,
        "Sequences per chip": f"{plan.microbatches} x {plan.rows_per_chip // plan.microbatches}",
        "FLOPs per step": f"{plan.flops_per_step:.3g}",
        "Attention": attention,
    }
    if (seconds := plan.estimated_seconds) and (fraction := plan.estimated_utilisation):
        if is_estimate:
            rows["Step"] = f"about {seconds:.2g} s, assuming {fraction:.0%} utilisation"
        else:
            rows["Best-case step"] = f"{seconds:.3g} s, which is {fraction:.0%} utilisation"
        if steps:
            rows["At that speed"] = f"{seconds * steps / 3600:,.1f} hours for {steps:,} steps"
    lines = [f"{topology}: {plan.chips} chips; {verdict}"]
    lines += [f"{title + ':':20}{value}" for title, value in rows.items()]
    lines += [f"Try {suggestion}" for suggestion in plan.advice]
    if is_estimate:
        lines += [
            "These are estimates from the sizes of the arrays. Nothing was compiled or timed.",
            "For the TPU compiler's figures, install 'jax[tpu]' and run this without --estimate.",
        ]
    return "\n".join(lines)
