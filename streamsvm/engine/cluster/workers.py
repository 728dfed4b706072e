"""A worker can do a job if it runs exactly this code, can read the store and has enough memory."""

import functools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from distributed import Future

from streamsvm.engine.cluster.actors import build, describe_worker, pack
from streamsvm.engine.cluster.connection import ActorHandle, Connection, answer
from streamsvm.engine.cluster.shard_server import open_store
from streamsvm.engine.view import View
from streamsvm.reporting.errors import ClusterError, StreamSVMError, WorkersLost
from streamsvm.system.resources import MB, RUNTIME_BYTES, Resources

logger = logging.getLogger(__name__)

_WORKER_BYTES = 50 * MB  # for dask.distributed, its servers and their buffers
# dask starts to spill at this share of its limit. It pauses a worker at 0.8, and kills it at 0.95.
_SHARE_OF_LIMIT = 0.7


@dataclass(frozen=True)
class WorkerSettings:
    """These settings apply to every worker."""

    memory: int
    threads: int | None  # None leaves the choice to each worker.
    scratch: Path | None  # None means each worker's own local directory.
    wait_seconds: float  # how long to wait while there is no worker
    is_limited: bool  # whether dask enforces a memory limit of its own


@dataclass(frozen=True, eq=False)
class RemoteWorker:
    """This is the coordinator's record of a worker that has opened a view."""

    actor: ActorHandle  # This actor holds the open view.
    resources: Resources
    limit: int | None  # dask's memory limit, if that is what decides the worker's budget

    @property
    def address(self) -> str:
        return self.actor.address


class WorkerGroup:
    """This keeps track of the workers that have one view open."""

    def __init__(self, connection: Connection, view: View, settings: WorkerSettings) -> None:
        self.connection, self.view, self._settings = connection, view, settings
        self.workers: list[RemoteWorker] = []
        self._refused: set[str] = set()
        self._has_begun = False
        # A worker must pass these checks to join. Each raises an error to refuse it.
        self.checks: list[Callable[[RemoteWorker], object]] = []

    def refresh(self) -> list[RemoteWorker]:
        """Drop lost workers, admit new ones, and return all of them. Wait a while if none is left.

        An unfit worker is an error at the start. One that joins later is left out with a warning.
        """
        deadline, has_said = time.monotonic() + self._settings.wait_seconds, False
        while True:
            self._update()
            if self.workers:
                self._has_begun = True
                return self.workers
            if time.monotonic() >= deadline:
                idle = f"The scheduler at {self.connection.address} has no worker."
                raise ClusterError("No worker is left." if self._has_begun else idle)
            if not has_said:
                logger.info("Waiting up to %g seconds for a worker.", self._settings.wait_seconds)
            has_said = True
            time.sleep(0.1)

    def close(self) -> None:
        for worker in self.workers:
            worker.actor.close()

    def _update(self) -> None:
        present = self.connection.workers()
        # dask fails the lease of a lost worker, even if another has its address by now.
        self.workers = [
            worker
            for worker in self.workers
            if worker.address in present and worker.actor.lease.status == "finished"
        ]
        known = self._refused | {worker.address for worker in self.workers}
        # Ask all new workers before waiting for any, since each takes a second for its imports.
        invited = []
        for address in sorted(set(present) - known):
            with self._screening(address):
                invited.append(self._invite(address))
        for worker, task in invited:
            with self._screening(worker.address):
                self._admit(worker, task)

    @contextmanager
    def _screening(self, address: str) -> Iterator[None]:
        """Skip a worker that is lost while it joins, or that joins late and is unfit."""
        try:
            yield
        except WorkersLost:
            pass
        except StreamSVMError as error:
            if not self._has_begun or not self.connection.is_alive:
                raise
            self._refused.add(address)
            logger.warning("A new worker is left out. %s", error)

    def _invite(self, address: str) -> tuple[RemoteWorker, Future]:
        """Check a worker's build, and ask it to open the view. Return it with the pending task."""
        connection, settings, store = self.connection, self._settings, self.view.store
        found = connection.call(
            connection.client.run,
            describe_worker,
            workers=[address],
            on_error="return",
            needs=[address],
        )[address]
        if isinstance(found, OSError):
            connection.fail([address], str(found))
        require_build(f"The worker {address}", found if isinstance(found, Exception) else found[0])
        connection.try_direct(address)
        actor = ActorHandle(connection, address)
        where = store.path.absolute(), store.manifest.fingerprint
        request = functools.partial(open_store, *where, self.view.spec, settings.scratch)
        return _with_budget(actor, settings, *found[1:]), actor.ask("open store", pack(request))

    def _admit(self, worker: RemoteWorker, task: Future) -> None:
        """Wait until a worker has opened the view, and add it if it passes the checks."""
        answer(self.connection, task, [worker.actor])
        for check in self.checks:
            check(worker)
        self.workers.append(worker)


def _with_budget(
    actor: ActorHandle, settings: WorkerSettings, threads: int, limit: int, in_use: int
) -> RemoteWorker:
    """Make a worker's record, with a smaller budget if dask's memory limit requires that."""
    resources = Resources(
        settings.memory, min(threads, settings.threads or threads), Path(), _WORKER_BYTES
    )
    allowed = int(_SHARE_OF_LIMIT * limit)
    if not (settings.is_limited and 0 < allowed < settings.memory):
        return RemoteWorker(actor, resources, None)
    # What a worker holds for other work counts against dask's limit, though not against ours.
    reserved = max(_WORKER_BYTES, in_use - RUNTIME_BYTES)
    return RemoteWorker(actor, replace(resources, memory=allowed, reserved=reserved), limit)


def limit_for(budget: int) -> float:
    """Return the memory limit that dask must give a worker for it to have this budget."""
    return budget / _SHARE_OF_LIMIT


def require_build(who: str, found: str | Exception) -> None:
    """Refuse a process that has another build, or whose build could not be asked for."""
    if found != build():
        has = f"runs {found}" if isinstance(found, str) else f"lacks this streamsvm ({found})"
        raise ClusterError(f"{who} {has}, but this is {build()}. Install the same on both.")
