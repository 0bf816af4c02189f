"""`spanbert`, with time-outs of a second or so in place of a minute."""

from spanbert_jax import hosts
from spanbert_jax.cli.main import main
from spanbert_jax.training import lock

hosts.HEARTBEAT_SECONDS = 10
lock.HEARTBEAT_SECONDS = 1
main()
