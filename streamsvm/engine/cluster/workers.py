"""The workers that can do a job: those that run this very code, and can read its store."""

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

_WORKER_BYTES = 50 * MB  # dask.distributed, its servers and their buffers
# There dask starts to spill. It pauses a worker at 0.8, and kills it at 0.95.
_SHARE_OF_LIMIT = 0.7


@dataclass(frozen=True)
class WorkerSettings:
    """What holds for every worker."""

    memory: int
    threads: int | None  # None leaves it to each worker, as does a scratch of None
    scratch: Path | None
    wait_seconds: float  # seconds to wait while there is no worker
    is_limited: bool  # dask enforces a limit of its own on their memory


@dataclass(frozen=True, eq=False)
class RemoteWorker:
    actor: ActorHandle  # whose actor has the view
    resources: Resources
    limit: int | None  # dask's on its memory, if that is what decides its budget

    @property
    def address(self) -> str:
        return self.actor.address


class WorkerGroup:
    def __init__(self, connection: Connection, view: View, settings: WorkerSettings) -> None:
        self.connection, self.view, self._settings = connection, view, settings
        self.workers: list[RemoteWorker] = []
        self._refused: set[str] = set()
        self._has_begun = False
        # What a worker must pass to join. Each raises to refuse it.
        self.checks: list[Callable[[RemoteWorker], object]] = []

    def refresh(self) -> list[RemoteWorker]:
        """Drop the lost, and take on the new. An unfit worker is an error only at the start."""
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
        # All are asked before any is awaited, since importing takes each of them a second.
        invited = []
        for address in sorted(set(present) - known):
            with self._screening(address):
                invited.append(self._invite(address))
        for worker, task in invited:
            with self._screening(worker.address):
                self._admit(worker, task)

    @contextmanager
    def _screening(self, address: str) -> Iterator[None]:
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
        answer(self.connection, task, [worker.actor])
        for check in self.checks:
            check(worker)
        self.workers.append(worker)


def _with_budget(
    actor: ActorHandle, settings: WorkerSettings, threads: int, limit: int, in_use: int
) -> RemoteWorker:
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
    """The limit that dask must give a worker, for it to have this budget."""
    return budget / _SHARE_OF_LIMIT


def require_build(who: str, found: str | Exception) -> None:
    if found != build():
        has = f"runs {found}" if isinstance(found, str) else f"lacks this streamsvm ({found})"
        raise ClusterError(f"{who} {has}, but this is {build()}. Install the same on both.")
