"""These calls to dask end with an error when a worker or the scheduler is lost.

Tasks are pinned to the worker that has their row state, and dask would let a task wait for ever for
a worker that has died. Every wait therefore also polls the scheduler for its list of workers.
"""

import asyncio
import logging
import math
import time
import uuid
from collections.abc import Callable, Collection, Mapping
from concurrent import futures
from typing import Any, NoReturn, TypeVar

import dask
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker
from distributed.comm import connect

from streamsvm.engine.cluster.actors import Lease, Reply, serve, task_key, unpack
from streamsvm.reporting.errors import ClusterError, StreamSVMError, WorkersLost
from streamsvm.system.arrays import Array

logger = logging.getLogger(__name__)

Key = TypeVar("Key")

_POLL_SECONDS = 0.5
_CONNECT_SECONDS = 5
_WARNING_SECONDS = 20
# A value of more bytes than this is sent only once, and the workers copy it from one another.
_LARGEST_INLINE = 2**22
_BROKEN = OSError, futures.CancelledError, asyncio.CancelledError, KilledWorker


class Connection:
    """This wraps a dask client. In its methods, `needs` has the workers that a call depends on."""

    def __init__(self, client: Client) -> None:
        self.client, self.address = client, str(client.scheduler.address)
        self._identity = client.scheduler.identity
        self._warnings: set[str] = set()
        # This has each worker's last heartbeat, and the time at which this process learnt of it.
        self._heartbeats: dict[str, tuple[float, float]] = {}
        # The scheduler may stay silent for as long as dask allows a worker to.
        ttl = dask.config.get("distributed.scheduler.worker-ttl")
        self._longest_silence = parse_timedelta(ttl) if ttl else math.inf
        # Data goes straight to the workers and back, or else through the scheduler.
        self.is_direct = client.direct_to_workers is not False

    @property
    def is_alive(self) -> bool:
        stream = self.client.scheduler_comm
        return self.client.status == "running" and stream is not None and not stream.comm.closed()

    def call(
        self,
        method: Callable[..., Any],
        *arguments: Any,
        needs: Collection[str] = (),
        **options: Any,
    ) -> Any:
        """Call a method of the client, and give up if a worker in `needs` is lost."""
        pending = self._start(method, *arguments, **options)
        try:
            self._wait([pending], needs)
            return pending.result()
        except _BROKEN as error:
            if not needs:
                raise self._no_scheduler() from error
            self.fail(needs, f"{type(error).__name__}: {error}")
        finally:
            pending.cancel()

    def workers(self) -> list[str]:
        """Return the addresses of the scheduler's workers."""
        return sorted(self.call(self.client.nthreads))

    def try_direct(self, address: str) -> None:
        """Try to reach a worker directly. If that fails, send all data through the scheduler."""

        async def is_reachable() -> bool:
            try:
                comm = await connect(address, _CONNECT_SECONDS, **self.client.connection_args)
            except OSError:
                return False
            await comm.close()
            return True

        if self.is_direct and not self.call(is_reachable, needs=[address]):
            logger.info("%s cannot be reached from here, so data goes via the scheduler.", address)
            self.is_direct = False

    def submit(self, name: str, address: str, *call: Any, **options: Any) -> Future:
        """Submit a task that only the worker at `address` may run."""
        self._require_scheduler()
        return self.client.submit(*call, key=task_key(name), workers=[address], **options)

    def share(self, value: Array | Reply, workers: Collection[str]) -> Any:
        """Return what to pass to some workers' tasks: a small value itself, or else a future."""
        packed = value.value if isinstance(value, Reply) else value
        if packed is None or packed.nbytes <= _LARGEST_INLINE:
            return value
        options = {"workers": [next(iter(workers))], "hash": False, "direct": self.is_direct}
        return self.call(self.client.scatter, [value], needs=workers, **options)[0]

    def first_done(self, tasks: Mapping[Key, Future], needs: Collection[str]) -> Key:
        """Wait for one of the tasks, and return its key. Its result stays on its worker."""
        if not (done := [key for key, task in tasks.items() if task.done()]):
            self._wait([_ending(task) for task in tasks.values()], needs)
            done = [key for key, task in tasks.items() if task.done()]
        if not done:  # A task did finish, but its result has been lost since.
            self.fail(needs, "a result has gone")
        return done[0]

    def fail(self, needs: Collection[str], cause: str) -> NoReturn:
        """Raise `WorkersLost`, naming the lost workers if the scheduler has dropped them."""
        self._require_workers(self.call(self._identity), needs)
        raise WorkersLost(f"Lost touch with a worker ({cause}).")

    def _start(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        async def run() -> Any:
            return await method(*arguments, **options)

        self._require_scheduler()
        return asyncio.run_coroutine_threadsafe(run(), self.client.loop.asyncio_loop)

    def _wait(self, pending: Collection[futures.Future[Any]], needs: Collection[str]) -> None:
        """Wait for one of `pending`, and meanwhile check on the scheduler and the workers."""
        # Silence is counted in waits, not read off the clock, since this process may be suspended.
        poll, silence = None, 0.0
        while not futures.wait(pending, _POLL_SECONDS, futures.FIRST_COMPLETED).done:
            if any(one.cancelled() for one in pending):  # `wait` does not count these.
                return
            self._require_scheduler()
            if poll and not poll.done():
                silence += _POLL_SECONDS
                if silence >= self._longest_silence:
                    raise ClusterError(f"The scheduler at {self.address} has stopped answering.")
                if silence >= _WARNING_SECONDS:
                    self._warn_once(f"Waiting for the scheduler at {self.address} to answer.")
                continue
            if poll and not (poll.cancelled() or poll.exception()):
                self._require_workers(poll.result(), needs)
            poll, silence = self._start(self._identity), 0.0

    def _require_scheduler(self) -> None:
        if not self.is_alive:
            raise self._no_scheduler()

    def _no_scheduler(self) -> ClusterError:
        return ClusterError(f"Lost the scheduler at {self.address}.")

    def _require_workers(self, identity: Mapping[str, Any], needs: Collection[str]) -> None:
        """Raise if a needed worker has gone, and warn of one that is silent or paused."""
        present = identity["workers"]
        if lost := [worker for worker in needs if worker not in present]:
            raise WorkersLost(f"Lost the worker{'s' * (len(lost) > 1)} {', '.join(lost)}.")
        for worker in needs:
            beat, now = present[worker]["last_seen"], time.monotonic()
            if self._heartbeats.get(worker, (None,))[0] != beat:
                self._heartbeats[worker] = beat, now
            if now - self._heartbeats[worker][1] >= _WARNING_SECONDS:
                self._warn_once(f"Waiting for {worker} to answer, or for dask to drop it.")
            if present[worker]["status"] == "paused":
                self._warn_once(f"Waiting for {worker}, which dask has paused for lack of memory.")

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            logger.warning(warning)


def _ending(task: Future) -> futures.Future[None]:
    """Return a standard future that completes when a dask task does."""
    ending = futures.Future[None]()
    task.add_done_callback(lambda _: ending.set_result(None))
    return ending


class ActorHandle:
    """A handle creates an actor on one worker, and sends it the coordinator's requests."""

    def __init__(self, connection: Connection, address: str) -> None:
        self.address, self.key = address, uuid.uuid4().hex
        self._connection, self._turn = connection, 0
        self.lease = connection.submit("lease", address, Lease, self.key, actor=True)
        self.report: Any = None

    def ask(self, name: str, request: Any, *earlier: Any) -> Future:
        """Submit a packed request, which is also given the values of any `earlier` replies.

        The actor's previous request must be answered before this one runs.
        """
        if self._turn == 0:
            self._connection.first_done({self: self.lease}, [self.address])
        self._turn += 1
        call = serve, self.key, self._turn - 1, request, *earlier
        return self._connection.submit(name, self.address, *call)

    def close(self) -> None:
        self.lease.release()


def answer(connection: Connection, task: Future, actors: Collection[ActorHandle]) -> Any:
    """Wait for the reply to a request, and return its value or raise its failure.

    The request went to one of `actors`, and losing the worker of any of them is an error.
    """
    by_key, needs = {actor.key: actor for actor in actors}, [actor.address for actor in actors]
    # Wait before calling `client.gather`, which logs a traceback if it is abandoned.
    connection.first_done({task: task}, needs)
    reply: Reply = connection.call(
        connection.client.gather, task, direct=connection.is_direct, needs=needs
    )
    task.release()
    if reply.failure:
        key, error = reply.failure
        kind = type(error) if isinstance(error, StreamSVMError) else ClusterError
        raise kind(f"On the worker {by_key[key].address}: {str(error) or 'out of memory'}")
    if reply.value is None:
        connection.fail(needs, "it no longer has its blocks")
    for key, report in reply.reports.items():
        by_key[key].report = report
    return unpack(reply.value)
