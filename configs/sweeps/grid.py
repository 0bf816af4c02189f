"""The paper's fine-tuning grid for one task, as in sweeps/grid:glue:mnli.

Set --config.variants.model=MODEL, --config.finetune.data.train and --config.finetune.data.valid.
"""

from ml_collections import ConfigDict

from spanbert_jax import load_config


def get_config(task: str = "qa") -> ConfigDict:
    """Return the sweep over the paper's learning rates and batch sizes for one task."""
    sweep = ConfigDict()
    sweep.seeds = [0]
    recipe = task if task.startswith(("coref:", "probe")) else f"{task}:paper"
    sweep.tasks = {task.replace(":", "-"): load_config(f"finetune/{recipe}")}
    sweep.grid = {
        "train": {"learning_rate": [5e-6, 1e-5, 2e-5, 3e-5, 5e-5], "batch_size": [16, 32]}
    }
    return sweep
