"""This has a parallel map that keeps order in bounded memory, and a limit on BLAS's threads."""

import functools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], pool: Executor, ahead: int
) -> Iterator[Result]:
    """Map as `Executor.map` does, but with at most `ahead` items taken and not yet yielded."""
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            del item
            if len(running) >= ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


def blas_threads(count: int) -> AbstractContextManager[object]:
    """Return a context that limits the threads of BLAS, in the whole process."""
    limit: AbstractContextManager[object] = _native_pools(len(sys.modules)).limit(limits=count)
    return limit


@functools.lru_cache(1)
def _native_pools(modules: int) -> ThreadpoolController:
    """Find the thread pools of native libraries.

    That takes tens of milliseconds, so it is repeated only when the number of imported `modules`
    changes.
    """
    return ThreadpoolController()
