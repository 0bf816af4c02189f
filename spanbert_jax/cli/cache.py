"""`spanbert cache`."""

import argparse

from spanbert_jax.runtime import cache as caches
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import printable
from spanbert_jax.runtime.errors import UserError


def cache(arguments: argparse.Namespace) -> None:
    for key in arguments.overrides.keys() - {"cache_dir"}:
        raise UserError(f"`spanbert cache` takes only --config.cache_dir. Leave out {key}.")
    chosen = arguments.overrides.get("cache_dir")
    folder = storage.as_path(chosen) if chosen else storage.local_cache()
    found = caches.clear(folder) if arguments.clear else caches.usage(folder)
    for each in found:
        print(printable(f"{each.bytes / 1e6:12,.1f} MB  {each.path}  {each.holds}"))
    total = sum(each.bytes for each in found) / 1e6
    print(printable(f"{total:12,.1f} MB  {'freed' if arguments.clear else 'in all,'} in {folder}"))
