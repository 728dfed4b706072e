"""Shifted rows are sparse rows u less one dense vector m, such as the means of their columns.

The differences u − m are never stored. A pass accounts for m once, in `shifted_products.py`. A loop
that changes w row by row would need time for every feature in each step, so it runs on the rows
that `deferring` gives.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from streamsvm.compiled import inline, jit, methods
from streamsvm.system.arrays import Array, Vector

Unshifted = Any  # `SparseRows` with values. Solvers import this module, and must know no layout.

_ONE = np.uint64(1)
_OF_BOTH = "row_dot", "row_add", "row_sqnorm", "row_locate", "row_prefetch", "row_prefetch_weights"


@methods(*_OF_BOTH, "row_entry", "row_dot_magnitudes", "row_copy")
class ShiftedRows(NamedTuple):
    """`StoredRows` describes the methods. `row_dot` and `row_add` visit every feature."""

    sparse: Unshifted  # u
    shifts: Vector  # m
    sqnorm: float  # ‖m‖²

    def row_dot(self, i: Any, w: Vector) -> Any:
        total = self.sparse.row_dot(i, w)
        for j in range(len(self.shifts)):
            total -= self.shifts[j] * w[j]
        return total

    def row_add(self, i: Any, scale: float, w: Vector) -> None:
        self.sparse.row_add(i, scale, w)
        for j in range(len(self.shifts)):
            w[j] -= scale * self.shifts[j]

    def row_sqnorm(self, i: Any) -> float:
        cross = self.sparse.row_dot(i, self.shifts)
        return max(self.sparse.row_sqnorm(i) - 2 * cross + self.sqnorm, 0.0)

    def row_entry(self, i: Any, j: Any) -> float:
        return float(self.sparse.row_entry(i, j) - self.shifts[j])

    def row_dot_magnitudes(self, i: Any, w: Vector) -> Any:
        """Leave out the shifts, whose rounding a view declares among its `means`."""
        return self.sparse.row_dot_magnitudes(i, w)

    def row_locate(self, i: Any) -> None:
        self.sparse.row_locate(i)

    def row_prefetch(self, i: Any) -> None:
        self.sparse.row_prefetch(i)

    def row_prefetch_weights(self, i: Any, w: Array) -> None:
        self.sparse.row_prefetch_weights(i, w)

    def row_copy(self, i: Any, target: Unshifted, j: Any) -> None:
        """Copy only u. The operator shifts the copy again when it is used."""
        self.sparse.row_copy(i, target, j)

    def size(self) -> Any:
        return self.sparse.size()

    def entries(self) -> Any:
        return self.sparse.entries()

    def lengths(self) -> Any:
        return self.sparse.lengths()

    def slice(self, start: int, stop: int) -> "ShiftedRows":
        return self._replace(sparse=self.sparse.slice(start, stop))

    def select(self, places: Array, numbers: Array) -> "ShiftedRows":
        shifts = self.shifts[places]
        return ShiftedRows(self.sparse.select(places, numbers), shifts, float(shifts @ shifts))

    def matrix(self, features: int) -> Array:
        """Return the differences as a dense matrix, which suits only a selection of columns."""
        cells: Array = self.sparse.matrix(features).toarray() - self.shifts
        return cells

    def add_gram(self, scales: Vector, out: Array) -> None:
        before, out[:, -1] = out[:, -1].copy(), 0
        self.sparse.add_gram(scales, out)
        _shift_gram(self.shifts, out[:, -1].copy(), out)  # That column now has Σ scale·u.
        out[:, -1] += before

    def column_squares(self, scales: Vector, length: int) -> Vector:
        """Return the diagonal of Xᵀ·diag(scales)·X, leaving out the intercept's entry."""
        total = np.zeros(length)
        add_excess_squares(self.sparse, self.shifts, scales[:, None], total[:, None])
        total[: len(self.shifts)] += scales.sum() * self.shifts**2
        return total


@methods(*_OF_BOTH, "row_add_shares", "row_sqnorm_shares")
class _DeferredRows(NamedTuple):
    """These rows add only their non-zeros to w, and note what it is owed.

    The true weights are w − c·moves, where c is the sum of the scales that were added. Their
    product t with the shifts is kept up to date, so a step costs only the row's non-zeros.
    """

    sparse: Unshifted
    shifts: Vector
    moves: Vector  # the shifts, times the shares if steps have any
    sqnorm: float  # shifts·moves
    debts: Array  # c and t, for each vector of a stack
    address: int  # of the stack, by which a vector's place in it is found
    stride: int

    def row_dot(self, i: Any, w: Vector) -> float:
        debt, own = self.debts[_place_of(self, w)], self.sparse.row_dot(i, w)
        return float(own - debt[0] * self.sparse.row_dot(i, self.moves) - debt[1])

    def row_add(self, i: Any, scale: float, w: Vector) -> None:
        self.sparse.row_add(i, scale, w)
        _owe(self, i, scale, w)

    def row_add_shares(self, i: Any, scale: float, shares: Array, w: Vector) -> None:
        self.sparse.row_add_shares(i, scale, shares, w)
        _owe(self, i, scale, w)

    def row_sqnorm(self, i: Any) -> float:
        return _sqnorm(self, i, self.sparse.row_sqnorm(i))

    def row_sqnorm_shares(self, i: Any, shares: Array) -> float:
        return _sqnorm(self, i, self.sparse.row_sqnorm_shares(i, shares))

    def row_locate(self, i: Any) -> None:
        self.sparse.row_locate(i)

    def row_prefetch(self, i: Any) -> None:
        self.sparse.row_prefetch(i)

    def row_prefetch_weights(self, i: Any, w: Array) -> None:
        self.sparse.row_prefetch_weights(i, w)
        self.sparse.row_prefetch_weights(i, self.moves)


@contextmanager
def deferring(rows: Any, w: Array, shares: Array | None = None) -> Iterator[Any]:
    """Provide the rows for a compiled loop that reads and changes w, a vector or a stack.

    Within the context only those rows may touch w, apart from its intercepts. With `shares`, the
    loop must pass them in every step. Rows that are not shifted are provided as they are.
    """
    if not isinstance(rows, ShiftedRows):
        yield rows
        return
    shifts, stack = rows.shifts, np.atleast_2d(w)
    moves, slopes = shifts if shares is None else shifts * shares[:-1], stack[:, :-1]
    debts = np.array([(0.0, own @ shifts) for own in slopes])
    place = stack.ctypes.data, max(stack.strides[0], 1)
    yield _DeferredRows(rows.sparse, shifts, moves, float(shifts @ moves), debts, *place)
    for own, (owed, _) in zip(slopes, debts, strict=True):
        if owed:
            own -= owed * moves


@inline
def _place_of(rows: _DeferredRows, w: Vector) -> Any:
    """Return the number of a vector in the stack."""
    return (np.int64(w.ctypes.data) - rows.address) // rows.stride


@inline
def _owe(rows: _DeferredRows, i: Any, scale: float, w: Vector) -> None:
    debt = rows.debts[_place_of(rows, w)]
    debt[0] += scale
    debt[1] += scale * (rows.sparse.row_dot(i, rows.moves) - rows.sqnorm)


@inline
def _sqnorm(rows: _DeferredRows, i: Any, unshifted: float) -> float:
    return max(unshifted - 2 * rows.sparse.row_dot(i, rows.moves) + rows.sqnorm, 0.0)


@jit
def add_excess_squares(rows: Unshifted, shifts: Vector, scales: Array, out: Array) -> None:
    """Add Σ scale·((u − m)² − m²) to each feature's row of `out`, for each column of scales."""
    indptr, indices, values = rows
    for i in range(np.uint64(len(scales))):
        own = scales[i]
        if len(own) == 1 and own[0] == 0:
            continue
        for k in range(indptr[i], indptr[i + _ONE]):
            excess, feature = values[k] * (values[k] - 2 * shifts[indices[k]]), out[indices[k]]
            for c in range(len(own)):
                feature[c] += excess * own[c]


@jit
def _shift_gram(shifts: Vector, sums: Vector, gram: Array) -> None:
    """Turn what rows u added to the upper triangle into what u − m would, given their sums."""
    for j in range(len(shifts)):
        shifted_sum = sums[j] - sums[-1] * shifts[j]
        for k in range(j, len(shifts)):
            gram[j, k] -= shifts[j] * sums[k] + shifted_sum * shifts[k]
        gram[j, -1] -= sums[-1] * shifts[j]
