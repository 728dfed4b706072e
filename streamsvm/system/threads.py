"""Threads: a parallel map that stays in order and in bounded memory, and those of BLAS."""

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
    """Like `Executor.map`, but with at most `ahead` items drawn and not yet yielded."""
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
    """For the whole process, while the context lasts."""
    limit: AbstractContextManager[object] = _native_pools(len(sys.modules)).limit(limits=count)
    return limit


@functools.lru_cache(1)
def _native_pools(modules: int) -> ThreadpoolController:
    """Finding them takes tens of milliseconds, so that is done again only after an import."""
    return ThreadpoolController()
