"""The coordinator's threads act as a dask worker, so that a dashboard can work without a cluster.

A task carries only the key of some work in this process. Nothing is copied, and the engine and its
sums are the same as in a run without a dashboard. Work that no task claims in time runs anyway, so
a busy or dead dashboard cannot hold up training.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager, suppress

import dask
from distributed import Client, Worker, fire_and_forget

from streamsvm.engine.cluster.actors import task_key
from streamsvm.engine.cluster.local import DASK_CONFIG, LOOPBACK

_GRACE_SECONDS = 0.5

_unclaimed: dict[str, Callable[[], None]] = {}


def _claim(key: str) -> None:
    if work := _unclaimed.pop(key, None):
        work()


def _run_into(end: futures.Future[None], work: Callable[[], None]) -> None:
    """Run `work`, and report its end or its exception through a future."""
    try:
        work()
    except BaseException as error:
        end.set_exception(error)
    else:
        end.set_result(None)


@contextmanager
def threads_as_worker(
    client: Client, threads: int, memory: int, folder: str
) -> Iterator[Callable[[str, Sequence[Callable[[], None]]], None]]:
    """Start a dask worker in this process, and yield a `Runner` that runs work as its tasks."""

    async def start() -> Worker:
        with dask.config.set(DASK_CONFIG):
            worker: Worker = await Worker(
                client.scheduler.address,
                security=client.security,
                nthreads=threads,
                memory_limit=memory,
                local_directory=folder,
                name="streamsvm",
                **LOOPBACK,
            )
        return worker

    def run(name: str, work: Sequence[Callable[[], None]]) -> None:
        ends = {task_key(name): futures.Future[None]() for _ in work}
        is_shown = client.status == "running"
        try:
            for (key, end), part in zip(ends.items(), work, strict=True):
                _unclaimed[key] = functools.partial(_run_into, end, part)
                if is_shown:
                    fire_and_forget(client.submit(_claim, key, key=key))
            futures.wait(ends.values(), _GRACE_SECONDS * is_shown)
            for key in ends.keys() & _unclaimed.keys():
                reserve.submit(_claim, key)
            for end in ends.values():
                end.result()
        finally:
            for key in ends:
                _unclaimed.pop(key, None)

    worker = client.sync(start)
    try:
        with futures.ThreadPoolExecutor(threads) as reserve:
            yield run
    finally:
        with suppress(OSError):
            client.sync(worker.close, executor_wait=False, callback_timeout=5)
