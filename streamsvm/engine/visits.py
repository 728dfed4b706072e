"""Blocks are visited on a pool of threads, each of which adds to accumulators of its own.

A `Reduction` divides the blocks among `Task`s, one for each thread of a `Pool`. A `Visit` is the
block that a solver's function sees, and it adds to the accumulators of its task.
"""

import copy
import functools
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Self, TypeVar

import dask.threaded
import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.operator import Operator
from streamsvm.blocks.rows import Rows
from streamsvm.blocks.stacks import stacks_of
from streamsvm.engine.operations import Reduce, Totals
from streamsvm.system.arrays import Array, Vector
from streamsvm.system.threads import blas_threads

Item = TypeVar("Item")
Work = Callable[[], None]
Runner = Callable[[str, Sequence[Work]], None]  # It runs the named work in parallel, and waits.
Visits = Sequence[Callable[["Task"], "Visit"]]


def _products(operator: Operator[Any], factor: Array) -> Any:
    """Return what multiplies the rows by this vector or stack, or by these scales."""
    return operator if factor.ndim == 1 else stacks_of(operator)


class Task:
    """A task is one thread's part of an operation. Its blocks share one accumulator per total."""

    def __init__(self, operator: Operator[Any], prepared: Mapping[str, tuple[Any, Array]]) -> None:
        self.operator = operator
        self.prepared = prepared  # each weight vector or stack, after the operator that takes it
        self.carried: dict[str, Any] = {}
        self.plain: dict[str, Any] = {}  # totals that need no finishing
        self.unfinished: dict[str, Array] = {}  # the operator's accumulators
        self.finishers: dict[str, Callable[[Array], Array]] = {}  # for each accumulator

    def add(self, name: str, rows: Any, scales: Array, is_squared: bool) -> None:
        """Add scaled rows, or their squares, to the named accumulator."""
        products = _products(self.operator, scales)
        if name not in self.unfinished:
            self.unfinished[name] = products.new_sum(*scales.shape[1:])
            self.finishers[name] = products.finish_squares if is_squared else products.finish
        add = products.add_squares if is_squared else products.add_rows
        add(rows, scales, self.unfinished[name])


def combine(tasks: Sequence[Task]) -> Totals:
    """Add up the tasks' totals in their order, and finish the operator's accumulators."""
    first = tasks[0]
    for task in tasks[1:]:
        for ours, theirs in ((first.plain, task.plain), (first.unfinished, task.unfinished)):
            add_up(ours, theirs)
        first.finishers |= task.finishers
    finished = {name: first.finishers[name](total) for name, total in first.unfinished.items()}
    return Totals(first.plain | finished)


def add_up(totals: dict[str, Any], more: Mapping[str, Any]) -> None:
    """Add `more` to `totals` by name. `totals` may take over its arrays, and later change them."""
    for name, value in more.items():
        if name in totals:
            totals[name] += value
        else:
            totals[name] = value


class Visit(ABC):
    """This computes the products and sums of a `Block`. A subclass supplies rows and row state."""

    def __init__(self, task: Task, index: int) -> None:
        self.task, self.index = task, index
        self._explicit: Rows | None = None

    @property
    @abstractmethod
    def loaded(self) -> Any:
        """The rows in the form that their source has, which need not be explicit features."""

    @property
    def rows(self) -> Rows:
        if self._explicit is None:
            self._explicit = self.task.operator.explicit(self.loaded)
        return self._explicit

    @property
    @abstractmethod
    def labels(self) -> Array: ...

    @property
    @abstractmethod
    def label_sets(self) -> LabelSets | None: ...

    @property
    @abstractmethod
    def row_weights(self) -> Vector | None: ...

    @property
    @abstractmethod
    def folds(self) -> Array | None: ...

    @property
    @abstractmethod
    def numbers(self) -> Array: ...

    @abstractmethod
    def read(self, name: str) -> Vector: ...

    @abstractmethod
    def write(self, name: str) -> Vector: ...

    @abstractmethod
    def offer(self, scores: Vector, spares: int = 0) -> None: ...

    def carried(self, name: str, initial: Any) -> Any:
        if name not in self.task.carried:
            self.task.carried[name] = copy.deepcopy(initial)
        return self.task.carried[name]

    def temporary(self, name: str) -> Vector:
        raise TypeError("Only the working set has temporary vectors.")

    def dot(self, name: str, span: slice | None = None) -> Array:
        products, prepared = self.task.prepared[name]
        scores: Array = products.dot(self._loaded_in(span), prepared)
        return scores

    def add(self, name: str, value: Any) -> None:
        add_up(self.task.plain, {name: value.copy() if isinstance(value, np.ndarray) else value})

    def add_rows(self, name: str, scales: Array, span: slice | None = None) -> None:
        self.task.add(name, self._loaded_in(span), scales, is_squared=False)

    def add_squares(self, name: str, scales: Array, span: slice | None = None) -> None:
        self.task.add(name, self._loaded_in(span), scales, is_squared=True)

    def add_gram(self, name: str, scales: Array, span: slice | None = None) -> None:
        operator, totals, rows = self.task.operator, self.task.plain, self._loaded_in(span)
        if name not in totals:
            totals[name] = np.zeros(scales.shape[1:] + (operator.dimension + 1,) * 2)
        for k in np.ndindex(scales.shape[1:]):  # A vector of scales has one matrix, at k = ().
            operator.add_gram(rows, np.ascontiguousarray(scales.T[k]), totals[name][k])

    def _loaded_in(self, span: slice | None) -> Any:
        return self.loaded if span is None else self.loaded.slice(span.start, span.stop)


class Pool:
    """A pool has the threads of one process. While it is open, BLAS uses a single thread."""

    def __init__(self, threads: int, closing: threading.Event | None = None) -> None:
        self.threads = threads
        self.closing = closing or threading.Event()  # Once set, work stops at its next block.

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # Otherwise each of our threads would start BLAS threads of its own.
            stack.enter_context(blas_threads(1))
            self._executor = stack.enter_context(ThreadPoolExecutor(self.threads))
            stack.callback(self.closing.set)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def run(self, name: str, work: Sequence[Work]) -> None:
        """Run some functions in parallel, and wait for all of them."""
        if len(work) == 1:
            work[0]()
        else:
            graph = {(name, k): (part,) for k, part in enumerate(work)}
            dask.threaded.get(graph, list(graph), pool=self._executor)


def shares_of(items: Sequence[Item], threads: int) -> list[Sequence[Item]]:
    """Cut a sequence into a run for each thread, or into fewer if it is too short."""
    count = max(min(threads, len(items)), 1)
    return [items[len(items) * k // count : len(items) * (k + 1) // count] for k in range(count)]


class Reduction:
    """This is a reduce in progress. Each thread has a fixed share, so that sums never vary."""

    def __init__(
        self, operation: Reduce, operator: Operator[Any], visits: Visits, pool: Pool, threads: int
    ) -> None:
        self._operation, self._closing = operation, pool.closing
        prepared = {
            name: (products := _products(operator, w), products.prepare(w))
            for name, w in operation.weights.items()
        }
        self._shares = [deque(share) for share in shares_of(visits, threads)]
        self._tasks = [Task(operator, prepared) for _ in self._shares]

    @property
    def is_done(self) -> bool:
        return not any(self._shares)

    def advance(self, run: Runner, should_pause: Callable[[], bool] = lambda: False) -> Self:
        """Visit the remaining blocks, or stop between blocks once `should_pause` returns true."""

        def work(task: Task, share: deque[Callable[[Task], Visit]]) -> None:
            while share and not (self._closing.is_set() or should_pause()):
                self._operation.visit(share.popleft()(task))

        parts = zip(self._tasks, self._shares, strict=True)
        run(self._operation.name, [functools.partial(work, *part) for part in parts])
        return self

    def totals(self) -> Totals:
        assert self.is_done, "Sums over some of the blocks would make an untrue bound."
        return combine(self._tasks)
