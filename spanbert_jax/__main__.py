"""Runs the `spanbert` command as `python -m spanbert_jax`."""

from spanbert_jax.cli.main import main

main()
