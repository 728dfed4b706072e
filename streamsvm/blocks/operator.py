"""An operator computes the products that a pass needs from a block of rows.

The operator, not the store, knows the dimension. It may prepare a weight vector once before a pass
and finish a sum once after it. Features that exist only implicitly do their work in these two
steps.

Every row is extended by a constant 1, so a vector has `dimension + 1` entries and the intercept
comes last.
"""

from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from streamsvm.blocks.rows import Rows, StoredRows, picked
from streamsvm.blocks.shifted import ShiftedRows
from streamsvm.compiled import jit
from streamsvm.system.arrays import Array, Vector

DEAR_SWEEP = 100  # Above this `sweep_cost`, rows are better visited only in passes.

SomeRows = TypeVar("SomeRows", contravariant=True)


class Operator(Protocol[SomeRows]):
    """An operator treats a block's rows as a matrix X of features."""

    @property
    def dimension(self) -> int: ...

    @property
    def sweep_cost(self) -> int:
        """Roughly how many times longer a row takes when visited alone than it does in a pass."""

    def explicit(self, rows: SomeRows, picks: Array | None = None) -> Rows:
        """Return loaded rows in the form that sweeps and the working set take.

        With `picks`, only the picked rows of the result need to be valid.
        """

    def prepare(self, w: Vector) -> Array:
        """Return w in the form that `dot` takes."""

    def dot(self, rows: SomeRows, prepared: Array) -> Vector:
        """Return X·w."""

    def new_sum(self) -> Array:
        """Return an accumulator for `add_rows` or `add_squares`. Accumulators can be added up."""

    def add_rows(self, rows: SomeRows, scales: Vector, total: Array) -> None:
        """Accumulate Xᵀ·scales."""

    def add_squares(self, rows: SomeRows, scales: Vector, total: Array) -> None:
        """Accumulate the diagonal of Xᵀ·diag(scales)·X. It only preconditions, so may be rough."""

    def finish(self, total: Array) -> Vector:
        """Return the vector that an accumulator of `add_rows` stands for. This may overwrite it."""

    def finish_squares(self, total: Array) -> Vector:
        """Do the same for an accumulator of `add_squares`."""

    def add_gram(self, rows: SomeRows, scales: Vector, total: Array) -> None:
        """Add at least the upper triangle of Xᵀ·diag(scales)·X to a square matrix."""


@dataclass(frozen=True)
class StoredOperator:
    """This operator takes the columns of the data, as they are stored, for its features."""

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
        _add_rows(rows, _nonzero_rows(scales), scales, total)
        total[-1] += scales.sum()

    def add_squares(self, rows: StoredRows, scales: Vector, total: Array) -> None:
        _add_squares(rows, _nonzero_rows(scales), scales, total)
        total[-1] += scales.sum()

    def finish(self, total: Array) -> Vector:
        return total

    finish_squares = finish

    def add_gram(self, rows: StoredRows, scales: Vector, total: Array) -> None:
        rows.add_gram(scales, total)


def column_squares(rows: Rows | ShiftedRows, scales: Vector, length: int) -> Vector:
    """Return the diagonal of Xᵀ·diag(scales)·X, leaving out the intercept's entry."""
    if isinstance(rows, ShiftedRows):
        return rows.column_squares(scales, length)
    total = np.zeros(length)
    _add_squares(rows, _nonzero_rows(scales), scales, total)
    return total


@jit
def _dot(rows: Rows, w: Vector, out: Vector) -> None:
    for i in range(np.uint64(len(out))):
        out[i] = rows.row_dot_sequential(i, w) + w[-1]


def _nonzero_rows(scales: Vector) -> Array:
    return np.flatnonzero(scales != 0)


@jit
def _add_rows(rows: Rows, picks: Array, scales: Vector, total: Vector) -> None:
    """Add the picked rows, and prefetch them only if they are fewer than half of all rows."""
    for k in range(len(picks)):
        i = picked(rows, picks, k) if 2 * len(picks) < len(scales) else np.uint64(picks[k])
        rows.row_add(i, scales[i], total)


@jit
def _add_squares(rows: Rows, picks: Array, scales: Vector, total: Vector) -> None:
    for k in range(len(picks)):
        i = picked(rows, picks, k) if 2 * len(picks) < len(scales) else np.uint64(picks[k])
        rows.row_add_squares(i, scales[i], total)
