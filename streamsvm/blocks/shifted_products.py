"""A pass multiplies shifted rows u − m at the cost of the sparse rows u.

Since (u − m)·w + b = u·w + (b − m·w), the shift goes into the intercept before the pass. And since
Σ r·(u − m) = Σ r·u − (Σ r)·m, it comes out of a sum after the pass.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streamsvm.blocks.operator import StoredOperator
from streamsvm.blocks.shifted import ShiftedRows, Unshifted, add_excess_squares
from streamsvm.system.arrays import Array, Vector


@dataclass(frozen=True, eq=False)
class ShiftedOperator:
    """This is the `Operator` whose features are a block's sparse rows less `shifts`."""

    shifts: Vector

    sweep_cost = 1

    @property
    def dimension(self) -> int:
        return len(self.shifts)

    @cached_property
    def _plain(self) -> StoredOperator:
        return StoredOperator(self.dimension)

    @cached_property
    def _sqnorm(self) -> float:
        return float(np.square(self.shifts).sum())

    def explicit(self, rows: Unshifted, picks: Array | None = None) -> Any:
        return ShiftedRows(rows, self.shifts, self._sqnorm)

    def prepare(self, w: Vector) -> Array:
        return np.append(w[:-1], w[-1] - self.shifts @ w[:-1])

    def dot(self, rows: Unshifted, prepared: Array) -> Vector:
        return self._plain.dot(rows, prepared)

    def new_sum(self) -> Array:
        return self._plain.new_sum()

    def add_rows(self, rows: Unshifted, scales: Vector, total: Array) -> None:
        self._plain.add_rows(rows, scales, total)

    def add_squares(self, rows: Unshifted, scales: Vector, total: Array) -> None:
        add_excess_squares(rows, self.shifts, scales[:, None], total[:, None])
        total[-1] += scales.sum()

    def finish(self, total: Array) -> Vector:
        total[:-1] -= total[-1] * self.shifts
        return total

    def finish_squares(self, total: Array) -> Vector:
        total[:-1] += total[-1] * self.shifts**2
        return total

    def add_gram(self, rows: Unshifted, scales: Vector, total: Array) -> None:
        self.explicit(rows).add_gram(scales, total)


@dataclass(frozen=True)
class ShiftedStacks:
    """These are the same products for stacks, in the shapes of `StoredStacks`."""

    operator: ShiftedOperator

    def prepare(self, stack: Array) -> Array:
        prepared = np.array(stack.T, order="C")
        prepared[-1] -= self.operator.shifts @ prepared[:-1]
        return prepared

    def dot(self, rows: Unshifted, prepared: Array) -> Array:
        scores: Array = rows.dot_stack(prepared)
        return scores

    def new_sum(self, vectors: int) -> Array:
        return np.zeros((self.operator.dimension + 1, vectors))

    def add_rows(self, rows: Unshifted, scales: Array, total: Array) -> None:
        rows.add_stack(scales, False, total)

    def add_squares(self, rows: Unshifted, scales: Array, total: Array) -> None:
        scales = np.ascontiguousarray(scales, np.float64)
        add_excess_squares(rows, self.operator.shifts, scales, total)
        total[-1] += scales.sum(axis=0)

    def finish(self, total: Array) -> Array:
        for own in total.T:
            self.operator.finish(own)
        return total.T

    def finish_squares(self, total: Array) -> Array:
        for own in total.T:
            self.operator.finish_squares(own)
        return total.T
