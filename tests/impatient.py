"""`spanbert`, with time-outs of seconds in place of a minute."""

import asyncio
import sys
import types

from spanbert_jax.cli.main import main
from spanbert_jax.runtime import hosts, lock

hosts.HEARTBEAT_SECONDS = 10
lock.HEARTBEAT_SECONDS = 1
if any("gs://" in word for word in sys.argv):
    import gcsfs.retry

    quicker = vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 5)}
    gcsfs.retry.asyncio = types.SimpleNamespace(**quicker)
main()
