"""Ways to look into, and to break, the real workers of `tools.loopback`."""

import itertools
import os
import signal
from importlib import import_module

PLAIN = "--no-nanny", "--no-dashboard", "--memory-limit", "2GB"


def actors_on(cluster):
    def count():
        return len(import_module("streamsvm.engine.cluster.actors").actors)

    return sum(cluster.client.run(count).values())


def kill_during(cluster, owner, method, call):
    """Have a worker SIGKILL itself inside a call of an engine's method, and return its address."""

    def trap():
        module, name = owner.rsplit(".", 1)
        kind = getattr(import_module(f"streamsvm.engine.{module}"), name)
        original, calls = getattr(kind, method), itertools.count(1)

        def trapped(*arguments):
            if next(calls) == call:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*arguments)

        setattr(kind, method, trapped)

    victim = max(cluster.workers())
    cluster.client.run(trap, workers=[victim])
    return victim
