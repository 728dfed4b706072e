"""These helpers inspect and kill the real workers of `tools.loopback`."""

import itertools
import os
import signal
from importlib import import_module

PLAIN = "--no-nanny", "--no-dashboard", "--memory-limit", "2GB"


def actors_on(cluster):
    """Count the actors that are alive on all workers."""

    def count():
        return len(import_module("streamsvm.engine.cluster.actors").actors)

    return sum(cluster.client.run(count).values())


def kill_during(cluster, owner, method, call):
    """Make a worker SIGKILL itself at the given call of a method, and return its address.

    `owner` names the method's class within `streamsvm.engine`, and `call` counts from 1.
    """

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
