"""A team of threads shares an epoch, each stepping on its own rows with its own copy of w.

The epoch is cut into *legs*. After each, the copies' changes are merged in a fixed order, so the
result does not depend on timing. This is CoCoA (Ma et al., 2015), which either averages the changes
or adds them. Here the column decides:

- In a common column every thread corrects the same error, and the sum would overshoot. So those
  changes are averaged. To the damping, that only makes the column's share smaller.
- In the other columns the threads rarely meet within a leg, so their changes are added.

The team then needs about as many epochs as one thread. No proof says so, and a solve whose gap
rises therefore goes on alone.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import numpy as np

from streamsvm.compiled import jit
from streamsvm.system.arrays import Array, Vector

Result = TypeVar("Result")

_MOST_THREADS = 4  # Averaging more copies slows the common columns by as much as the threads gain.
_LEAST_LEGS, _MOST_LEGS = 3, 12
# Work is counted in visits to a typical row. A leg has a constant number, and some for each weight,
# so that it takes several times as long as its merge.
_LEG_VISITS, _WEIGHTS_PER_VISIT = 8000, 8
_CHUNK = 1024  # weights that are merged at a time, within the fastest cache


class Team:
    """A team has the threads of one solve, and their copies of w."""

    def __init__(self, threads: int = 1, weights: int = 0, row_cost: float = 1.0) -> None:
        """`row_cost` is the work of a step, in visits to a typical row."""
        self._threads = min(threads, _MOST_THREADS)
        self._leg_rows = (_LEG_VISITS + weights / _WEIGHTS_PER_VISIT) / row_cost
        self._copies = np.empty(
            (self._threads, weights)
        )  # They take no memory until they are used.
        self._others = ThreadPoolExecutor(self._threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._others.shutdown()

    def threads_for(self, rows: int) -> int:
        """Return how many threads should share so many rows."""
        return self._threads if rows >= _LEAST_LEGS * self._leg_rows else 1

    def map(self, work: Callable[[Array], Result], picks: Array) -> list[Result]:
        """Give each thread a part of the picked rows, and return the results in order."""
        return self._each(work, np.array_split(picks, self.threads_for(len(picks))))

    def add(self, work: Callable[[Array, Vector], None], picks: Array, w: Vector) -> None:
        """Have `work` add to w for each of the picked rows, whatever w holds."""
        if self.threads_for(len(picks)) == 1:
            work(picks, w)
        else:
            self._run_legs(work, [picks], w, np.arange(0))

    def descend(
        self, work: Callable[[Array, Vector], Result], picks: Array, w: Vector, common: Array
    ) -> list[Result]:
        """Have all threads step on the picked rows by `work`. Return its results, in order."""
        legs = min(max(int(len(picks) / self._leg_rows), 1), _MOST_LEGS)
        return self._run_legs(work, np.array_split(picks, legs), w, common)

    def _run_legs(
        self, work: Callable[[Array, Vector], Result], legs: list[Array], w: Vector, common: Array
    ) -> list[Result]:
        copies, threads, results = self._copies, self._threads, []
        bounds = np.linspace(0, len(w), threads + 1, dtype=np.int64)
        self._each(np.copyto, copies, [w] * threads)
        for leg in legs:
            results += self._each(work, np.array_split(leg, threads), copies)
            _shorten(w, copies, common)
            self._each(_merge, [w] * threads, [copies] * threads, bounds[:-1], bounds[1:])
        return results

    def _each(self, work: Callable[..., Result], *arguments: Sequence[Any] | Array) -> list[Result]:
        """Do as `map` does, with the first call on this thread and the others beside it."""
        first, *others = zip(*arguments, strict=True)
        started = [self._others.submit(work, *own) for own in others]
        return [work(*first), *(future.result() for future in started)]


@jit
def _shorten(w: Vector, copies: Array, common: Array) -> None:
    """Divide the copies' changes in the common columns, so that their sum is their average."""
    for copy in copies:
        for j in common:
            copy[j] = w[j] + (copy[j] - w[j]) / len(copies)


@jit
def _merge(w: Vector, copies: Array, start: int, stop: int) -> None:
    """Add the copies' changes to a range of w, and bring the copies up to date."""
    for first in range(start, stop, _CHUNK):
        chunk = range(np.uint64(first), np.uint64(min(first + _CHUNK, stop)))
        for k in range(1, len(copies)):
            for j in chunk:
                copies[0, j] += copies[k, j] - w[j]
        for j in chunk:
            w[j] = copies[0, j]
        for k in range(1, len(copies)):
            for j in chunk:
                copies[k, j] = w[j]
