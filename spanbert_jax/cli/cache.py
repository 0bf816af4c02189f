"""The command `cache`."""

import argparse

from spanbert_jax.runtime import cache as cache_folders
from spanbert_jax.runtime import ledger, storage
from spanbert_jax.runtime.console import escape_control_characters
from spanbert_jax.runtime.errors import UserError


def cache(arguments: argparse.Namespace) -> None:
    """Run `spanbert cache`: print the size of each cache folder, and empty it if asked to."""
    if other_keys := sorted(arguments.overrides.keys() - {"cache_dir"}):
        raise UserError(
            f"`spanbert cache` takes only --config.cache_dir. Leave out --config.{other_keys[0]}."
        )
    cache_dir = arguments.overrides.get("cache_dir")
    folder = storage.as_path(cache_dir) if cache_dir else storage.local_cache()
    if arguments.clear:
        usages = cache_folders.clear(folder)
        ledger.forget_deleted_files()
    else:
        usages = cache_folders.usage(folder)
    for usage in usages:
        print(
            escape_control_characters(
                f"{usage.bytes / 1e6:12,.1f} MB  {usage.path}  {usage.description}"
            )
        )
    total = sum(usage.bytes for usage in usages) / 1e6
    print(
        escape_control_characters(
            f"{total:12,.1f} MB  {'freed' if arguments.clear else 'in all,'} in {folder}"
        )
    )
