"""The view through which a pass sees rows.

The view, not the store, knows the dimension. It may prepare a weight vector once before a pass
and finish a sum once after it, which is where features that exist only implicitly do their work.

Every row is extended by a constant 1, so a vector has `dimension + 1` entries and the intercept
comes last.
"""

from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from streamsvm.blocks.rows import Rows, StoredRows, picked
from streamsvm.compiled import jit
from streamsvm.system.arrays import Array, Vector

SomeRows = TypeVar("SomeRows", contravariant=True)


class Operator(Protocol[SomeRows]):
    @property
    def dimension(self) -> int: ...

    @property
    def sweep_cost(self) -> int:
        """About how many times as long a row takes on its own as it does in a pass."""

    def explicit(self, rows: SomeRows, picks: Array | None = None) -> Rows:
        """Loaded rows, or at least the picked ones, as sweeps and the working set take them."""

    def prepare(self, w: Vector) -> Array:
        """The form of w that `dot` takes."""

    def dot(self, rows: SomeRows, prepared: Array) -> Vector:
        """X·w"""

    def new_sum(self) -> Array:
        """An accumulator for `add_rows` or `add_squares`. Accumulators can be added."""

    def add_rows(self, rows: SomeRows, scales: Vector, total: Array) -> None:
        """Accumulate Xᵀ·scales."""

    def add_squares(self, rows: SomeRows, scales: Vector, total: Array) -> None:
        """Accumulate the diagonal of Xᵀ·diag(scales)·X."""

    def finish(self, total: Array) -> Vector:
        """The vector that an accumulator of `add_rows` stands for. It may take its place."""

    def finish_squares(self, total: Array) -> Vector:
        """The same for `add_squares`."""

    def add_gram(self, rows: SomeRows, scales: Vector, total: Array) -> None:
        """Add at least the upper triangle of Xᵀ·diag(scales)·X to a square matrix."""


@dataclass(frozen=True)
class StoredOperator:
    """The columns of the data, as they are."""

    dimension: int

    sweep_cost = 1

    def explicit(self, rows: Rows, picks: Array | None = None) -> Rows:
        return rows

    def prepare(self, w: Vector) -> Array:
        return w

    def dot(self, rows: Rows, prepared: Array) -> Vector:
        out = np.empty(rows.size())
        _dot(rows, prepared, out)
        return out

    def new_sum(self) -> Array:
        return np.zeros(self.dimension + 1)

    def add_rows(self, rows: Rows, scales: Vector, total: Array) -> None:
        _add_rows(rows, _picks(scales), scales, total)
        total[-1] += scales.sum()

    def add_squares(self, rows: StoredRows, scales: Vector, total: Array) -> None:
        _add_squares(rows, _picks(scales), scales, total)
        total[-1] += scales.sum()

    def finish(self, total: Array) -> Vector:
        return total

    finish_squares = finish

    def add_gram(self, rows: StoredRows, scales: Vector, total: Array) -> None:
        rows.add_gram(scales, total)


def column_squares(rows: StoredRows, scales: Vector, length: int) -> Vector:
    """The diagonal of Xᵀ·diag(scales)·X, without the intercept's entry."""
    total = np.zeros(length)
    _add_squares(rows, _picks(scales), scales, total)
    return total


@jit
def _dot(rows: Rows, w: Vector, out: Vector) -> None:
    for i in range(np.uint64(len(out))):
        out[i] = rows.row_dot_onward(i, w) + w[-1]


def _picks(scales: Vector) -> Array:
    return np.flatnonzero(scales != 0)


@jit
def _add_rows(rows: Rows, picks: Array, scales: Vector, total: Vector) -> None:
    for k in range(len(picks)):
        i = picked(rows, picks, k) if 2 * len(picks) < len(scales) else np.uint64(picks[k])
        rows.row_add(i, scales[i], total)


@jit
def _add_squares(rows: StoredRows, picks: Array, scales: Vector, total: Vector) -> None:
    for k in range(len(picks)):
        i = picked(rows, picks, k) if 2 * len(picks) < len(scales) else np.uint64(picks[k])
        rows.row_add_squares(i, scales[i], total)
