"""Pre-trains the tiny model, and sends its metrics to Weights & Biases.

pip install wandb
python examples/weights_and_biases.py
"""

import wandb

import spanbert_jax


def train_with_wandb(config, workdir):
    """Train or resume a run, and log its metrics under names such as train/loss."""
    with wandb.init(project="spanbert", group=str(workdir), config=config.to_dict()) as run:
        # W&B's own step counter cannot go back, but a run that was killed repeats a few steps.
        run.define_metric("*", step_metric="step")

        def log(step, split, metrics):
            run.log({"step": step} | {f"{split}/{name}": value for name, value in metrics.items()})

        return spanbert_jax.train(config, workdir, callbacks=[log])


if __name__ == "__main__":
    train_with_wandb(spanbert_jax.load_config("tiny"), "runs/wandb")
