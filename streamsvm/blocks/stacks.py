"""A stack is several weight vectors that multiply the same rows at once.

A stack has a row for each vector, and so has the sum Xᵀ·R that comes back. Scores and scales have a
row for each row of data, and a column for each vector.

Stored columns take a whole stack in one visit of each row. They keep a feature's weights side by
side, so a stack in Fortran order needs no copy. Dense rows are widened to the stack's type a tile
at a time, so products with doubles lose no digits. Other features take one vector after another.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsvm.blocks.operator import Operator, StoredOperator
from streamsvm.blocks.rows import StoredRows
from streamsvm.blocks.shifted_products import ShiftedOperator, ShiftedStacks
from streamsvm.system.arrays import Array

_SPAN_CELLS = 2**17  # of scores, which then stay in the CPU's cache
_LEAST_SPAN = 64  # rows


def spans(rows: int, vectors: int) -> Iterator[slice]:
    """Cut a block's rows into spans whose scores take at most `span_bytes`."""
    height = max(_SPAN_CELLS // vectors, _LEAST_SPAN)
    return (slice(start, min(start + height, rows)) for start in range(0, rows, height))


def span_bytes(vectors: int) -> int:
    return 8 * max(_SPAN_CELLS, _LEAST_SPAN * vectors)


@dataclass(frozen=True)
class StoredStacks:
    """These are the products of an `Operator`, for stacks and stored columns."""

    dimension: int

    def prepare(self, stack: Array) -> Array:
        return np.ascontiguousarray(stack.T)

    def dot(self, rows: StoredRows, prepared: Array) -> Array:
        return rows.dot_stack(prepared)

    def new_sum(self, vectors: int) -> Array:
        return np.zeros((self.dimension + 1, vectors))

    def add_rows(self, rows: StoredRows, scales: Array, total: Array) -> None:
        rows.add_stack(scales, False, total)

    def add_squares(self, rows: StoredRows, scales: Array, total: Array) -> None:
        rows.add_stack(scales, True, total)

    def finish(self, total: Array) -> Array:
        return total.T

    finish_squares = finish


@dataclass(frozen=True)
class OneByOne:
    """These are the same products for any operator, which is given each vector in turn."""

    operator: Operator[Any]

    def prepare(self, stack: Array) -> Array:
        return np.stack([self.operator.prepare(np.array(w, np.float64)) for w in stack])

    def dot(self, rows: Any, prepared: Array) -> Array:
        return np.stack([self.operator.dot(rows, own) for own in prepared], axis=1)

    def new_sum(self, vectors: int) -> Array:
        return np.zeros((vectors, *self.operator.new_sum().shape))

    def add_rows(self, rows: Any, scales: Array, total: Array) -> None:
        for column, own in zip(scales.T, total, strict=True):
            self.operator.add_rows(rows, np.array(column, np.float64), own)

    def add_squares(self, rows: Any, scales: Array, total: Array) -> None:
        for column, own in zip(scales.T, total, strict=True):
            self.operator.add_squares(rows, np.array(column, np.float64), own)

    def finish(self, total: Array) -> Array:
        return np.stack([self.operator.finish(own) for own in total])

    def finish_squares(self, total: Array) -> Array:
        return np.stack([self.operator.finish_squares(own) for own in total])


def stacks_of(operator: Operator[Any]) -> StoredStacks | ShiftedStacks | OneByOne:
    """Return the fastest way to multiply an operator's rows by stacks."""
    if isinstance(operator, ShiftedOperator):
        return ShiftedStacks(operator)
    is_stored = isinstance(operator, StoredOperator)
    return StoredStacks(operator.dimension) if is_stored else OneByOne(operator)
