"""These helpers start, inspect and kill the real workers of `tools.loopback`."""

import itertools
import os
import signal
from importlib import import_module

import dask
import psutil
from distributed.cli import dask_scheduler, dask_worker

from tests.support.commands import fork
from tools.loopback import Loopback

PLAIN = "--no-nanny", "--no-dashboard", "--memory-limit", "2GB"


# Without this, a node that has no work still wakes a hundred times a second to watch itself.
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
}


class ForkedLoopback(Loopback):
    """This runs dask's commands in forked processes, which have no libraries left to import."""

    def launch(self, words, log, environment):
        if environment:  # A forked process would not heed it.
            return super().launch(words, log, environment)
        return psutil.Process(fork(_run_node, words, log).pid)


def _run_node(words, log):
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for descriptor in (1, 2):
        os.dup2(output, descriptor)
    os.chdir(log.parent)
    dask.config.set(_QUIET, temporary_directory=str(log.parent))
    {"scheduler": dask_scheduler, "worker": dask_worker}[words[0]].main(words[1:])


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
