"""This module treats a few picked rows as a small matrix, whatever their layout."""

from typing import NamedTuple

import numpy as np

from streamsvm.blocks.rows import Rows
from streamsvm.blocks.shifted import deferring
from streamsvm.compiled import jit
from streamsvm.system.arrays import Array, Vector


class FewRows(NamedTuple):
    """Row k of this matrix is scales[k] times the row picks[k], extended by a constant `bias`."""

    rows: Rows
    picks: Array
    scales: Vector
    bias: float

    def dot(self, w: Vector) -> Vector:
        """Return each row's product with w."""
        out = np.empty(len(self.picks))
        with deferring(self.rows, w) as rows:
            _dot(rows, self.picks, w, out)
        return self.scales * (out + self.bias * float(w[-1]))

    def added_to(self, w: Vector, amounts: Vector) -> Vector:
        """Return w + Σ amountₖ·rowₖ."""
        total, scaled = w.copy(), self.scales * amounts
        with deferring(self.rows, total) as rows:
            _add(rows, self.picks, scaled, total)
        total[-1] += self.bias * scaled.sum()
        return total

    def upper_gram(self, dimension: int) -> Array:
        """Return the upper triangle of the rows' products with one another."""
        out = np.zeros((len(self.picks),) * 2)
        with deferring(self.rows, zeros := np.zeros(dimension + 1)) as rows:
            _gram(rows, self.picks, self.scales, self.bias**2, zeros, out)
        return out


def sqnorms(rows: Rows) -> Vector:
    """Return each row's ‖x‖²."""
    out = np.empty(rows.size())
    _sqnorms(rows, out)
    return out


@jit
def _sqnorms(rows: Rows, out: Vector) -> None:
    for i in range(np.uint64(len(out))):
        out[i] = rows.row_sqnorm(i)


@jit
def _dot(rows: Rows, picks: Array, w: Vector, out: Vector) -> None:
    for k in range(len(picks)):
        out[k] = rows.row_dot(np.uint64(picks[k]), w)


@jit
def _add(rows: Rows, picks: Array, scales: Vector, w: Vector) -> None:
    for k in range(len(picks)):
        rows.row_add(np.uint64(picks[k]), scales[k], w)


@jit
def _gram(rows: Rows, picks: Array, scales: Vector, base: float, zeros: Vector, out: Array) -> None:
    for k in range(len(picks)):
        rows.row_add(np.uint64(picks[k]), 1.0, zeros)
        for other in range(k, len(picks)):
            product = rows.row_dot(np.uint64(picks[other]), zeros) + base
            out[k, other] = scales[k] * scales[other] * product
        rows.row_add(np.uint64(picks[k]), -1.0, zeros)
