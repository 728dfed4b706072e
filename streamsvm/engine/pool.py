"""The threads of one process, and the division of a reduce among them."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Self

import dask.threaded

from streamsvm.blocks.operator import Operator
from streamsvm.engine.operations import Reduce, Totals
from streamsvm.engine.visits import Task, Visit, combine
from streamsvm.system.threads import blas_threads

Work = Callable[[], None]
Runner = Callable[[str, Sequence[Work]], None]  # It runs the named work in parallel, and waits.
Visits = Sequence[Callable[[Task], Visit]]


class Pool:
    def __init__(self, threads: int, closing: threading.Event | None = None) -> None:
        self.threads = threads
        self.closing = closing or threading.Event()  # Work under way ends at its next block.

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # BLAS's threads would nest under ours.
            stack.enter_context(blas_threads(1))
            self._executor = stack.enter_context(ThreadPoolExecutor(self.threads))
            stack.callback(self.closing.set)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def run(self, name: str, work: Sequence[Work]) -> None:
        if len(work) == 1:
            work[0]()
        else:
            graph = {(name, k): (part,) for k, part in enumerate(work)}
            dask.threaded.get(graph, list(graph), pool=self._executor)


class Reduction:
    """A reduce under way. Each thread has a fixed share of it, so that sums never vary."""

    def __init__(
        self, operation: Reduce, features: Operator[Any], visits: Visits, pool: Pool, threads: int
    ) -> None:
        self._operation, self._closing = operation, pool.closing
        prepared = {name: features.prepare(w) for name, w in operation.weights.items()}
        count = max(min(threads, len(visits)), 1)
        edges = [len(visits) * k // count for k in range(count + 1)]
        self._tasks = [Task(features, prepared) for _ in range(count)]
        self._shares = [deque(visits[edges[k] : edges[k + 1]]) for k in range(count)]

    @property
    def is_done(self) -> bool:
        return not any(self._shares)

    def advance(self, run: Runner, is_held_up: Callable[[], bool] = lambda: False) -> Self:
        """Visit the remaining blocks, or as many as come before a hold-up."""

        def work(task: Task, share: deque[Callable[[Task], Visit]]) -> None:
            while share and not (self._closing.is_set() or is_held_up()):
                self._operation.visit(share.popleft()(task))

        parts = zip(self._tasks, self._shares, strict=True)
        run(self._operation.name, [functools.partial(work, *part) for part in parts])
        return self

    def totals(self) -> Totals:
        assert self.is_done, "Sums over some of the blocks would make an untrue bound."
        return combine(self._tasks)
