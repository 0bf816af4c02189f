"""Run `spanbert` with time-outs of seconds instead of a minute, for tests of failures."""

import asyncio
import sys
import types

from spanbert_jax.cli.main import main
from spanbert_jax.runtime import hosts, lock

hosts.HEARTBEAT_SECONDS = 10
lock.HEARTBEAT_SECONDS = 1
if any("gs://" in word for word in sys.argv):
    import gcsfs.retry

    # gcsfs waits a fifth as long between its retries.
    faster_asyncio = vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 5)}
    gcsfs.retry.asyncio = types.SimpleNamespace(**faster_asyncio)
main()
