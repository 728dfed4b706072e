"""Compressed sparse rows (CSR) store their non-zeros, or only the indices if all values are 1."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from streamsvm.blocks.rows import STORED_ROW_METHODS
from streamsvm.compiled import inline, jit, methods, move, prefetch, specialised
from streamsvm.compiled.lanes import add_scaled, load_lanes, store_lanes
from streamsvm.system.arrays import Array, Vector

_ONE, _TWO, _FOUR = map(np.uint64, (1, 2, 4))  # A plain 1 would make an index signed.
_ENTRIES_PER_LINE = np.uint64(16)  # in a cache line, for the 4-byte entries that most rows have
_READ_AHEAD = np.uint64(512)  # in entries. The processor itself reads ahead only within a page.
_PREFETCHED_ENTRIES = np.uint64(256)  # The processor prefetches the rest of a longer row itself.


@methods(*STORED_ROW_METHODS)
class SparseRows(NamedTuple):
    """Row i has the entries from indptr[i] up to indptr[i + 1], with ascending indices.

    `StoredRows` describes the methods.
    """

    indptr: Array
    indices: Array
    values: Any  # an array, or None when every value is 1

    def row_dot(self, i: Any, w: Vector) -> float:
        return _dot(self, i, w, False)

    def row_dot_sequential(self, i: Any, w: Vector) -> float:
        return _dot(self, i, w, True)

    def row_add(self, i: Any, scale: float, w: Vector) -> None:
        for k in range(self.indptr[i], self.indptr[i + _ONE]):
            w[self.indices[k]] += scale * _value(self.values, k)

    def row_entry(self, i: Any, j: Any) -> float:
        low, high = self.indptr[i], self.indptr[i + _ONE]
        stop = high
        while low < high:
            middle = (low + high) >> _ONE
            low, high = (middle + _ONE, high) if self.indices[middle] < j else (low, middle)
        return _value(self.values, low) if low < stop and self.indices[low] == j else 0.0

    def row_dot_magnitudes(self, i: Any, w: Vector) -> float:
        total = 0.0
        for k in range(self.indptr[i], self.indptr[i + _ONE]):
            total += abs(_term(self, k, w))
        return total

    def row_dot_lanes(self, i: Any, weights: Array, total: Any) -> Any:
        for k in range(self.indptr[i], self.indptr[i + _ONE]):
            total = add_scaled(total, _value(self.values, k), load_lanes(weights, self.indices[k]))
        return total

    def row_add_lanes(self, i: Any, scales: Any, weights: Array) -> None:
        for k in range(self.indptr[i], self.indptr[i + _ONE]):
            j, value = self.indices[k], _value(self.values, k)
            store_lanes(weights, j, add_scaled(load_lanes(weights, j), value, scales))

    def row_add_squares(self, i: Any, scale: float, w: Vector) -> None:
        for k in range(self.indptr[i], self.indptr[i + _ONE]):
            w[self.indices[k]] += scale * _value(self.values, k) ** 2

    def row_sqnorm(self, i: Any) -> float:
        total = 0.0
        for k in range(self.indptr[i], self.indptr[i + _ONE]):
            total += _value(self.values, k) ** 2
        return total

    def row_add_shares(self, i: Any, scale: float, shares: Array, w: Vector) -> None:
        for k in range(self.indptr[i], self.indptr[i + _ONE]):
            j = self.indices[k]
            w[j] += scale * shares[j] * _value(self.values, k)

    def row_sqnorm_shares(self, i: Any, shares: Array) -> float:
        total = 0.0
        for k in range(self.indptr[i], self.indptr[i + _ONE]):
            total += shares[self.indices[k]] * _value(self.values, k) ** 2
        return total

    def row_locate(self, i: Any) -> None:
        prefetch(self.indptr, i)

    def row_prefetch(self, i: Any) -> None:
        start = self.indptr[i]
        stop = min(self.indptr[i + _ONE], start + _PREFETCHED_ENTRIES)
        for k in range(start, stop + _ENTRIES_PER_LINE - _ONE, _ENTRIES_PER_LINE):
            prefetch(self.indices, k)
            _prefetch_value(self.values, k)

    def row_prefetch_weights(self, i: Any, w: Array) -> None:
        for k in range(self.indptr[i], self.indptr[i + _ONE]):
            prefetch(w, self.indices[k])

    def row_copy(self, i: Any, target: "SparseRows", j: Any) -> None:
        start, stop, to = self.indptr[i], self.indptr[i + _ONE], target.indptr[j]
        move(self.indices, start, target.indices, to, stop - start)
        _copy_values(self.values, start, target.values, to, stop - start)
        target.indptr[j + _ONE] = to + stop - start

    def size(self) -> int:
        return len(self.indptr) - 1

    def entries(self) -> int:
        return int(self.indptr[-1] - self.indptr[0])

    def lengths(self) -> Array:
        return np.diff(self.indptr.view(np.int64))

    def slice(self, start: int, stop: int) -> "SparseRows":
        return self._replace(indptr=self.indptr[start : stop + 1])

    def begin_at(self, row: int, entry: int) -> None:
        self.indptr[row] = entry

    def select(self, places: Array, numbers: Array) -> "SparseRows":
        span = slice(self.indptr[0], self.indptr[-1])
        renumbered = numbers.take(self.indices[span])
        kept = np.flatnonzero(renumbered != 0)
        return SparseRows(
            np.searchsorted(kept, (self.indptr - self.indptr[0]).astype(np.intp)).astype(np.uint64),
            (renumbered[kept] - 1).astype(self.indices.dtype),
            None if self.values is None else self.values[span][kept],
        )

    def matrix(self, features: int) -> Any:
        from scipy import sparse  # It is slow to import, and many runs never need it.

        indptr = self.indptr.astype(np.int64)
        span = slice(indptr[0], indptr[-1])
        values = np.ones(self.entries(), np.float32) if self.values is None else self.values[span]
        parts = values, self.indices[span].astype(np.int32), (indptr - indptr[0]).astype(np.int32)
        return sparse.csr_array(parts, (self.size(), features))

    def add_gram(self, scales: Vector, out: Array) -> None:
        _add_gram(self, scales, out)

    def dot_stack(self, weights: Array) -> Array:
        scores = np.empty((self.size(), weights.shape[1]))
        _dot_stack(self, weights, scores)
        return scores

    def add_stack(self, scales: Array, is_squared: bool, out: Array) -> None:
        _add_stack(self, np.ascontiguousarray(scales, np.float64), is_squared, out)


@inline
def _dot(rows: SparseRows, i: Any, w: Vector, reads_ahead: bool) -> float:
    """Return xᵢ·w. Two separate sums hide the latency of the additions."""
    k, stop = rows.indptr[i], rows.indptr[i + _ONE]
    first = second = 0.0
    while k + _FOUR <= stop:
        if reads_ahead:
            prefetch(rows.indices, k + _READ_AHEAD)
            _prefetch_value(rows.values, k + _READ_AHEAD)
        first += _term(rows, k, w) + _term(rows, k + _ONE, w)
        second += _term(rows, k + _TWO, w) + _term(rows, k + _TWO + _ONE, w)
        k += _FOUR
    while k < stop:
        first += _term(rows, k, w)
        k += _ONE
    return first + second


@inline
def _term(rows: SparseRows, k: Any, w: Vector) -> float:
    return _value(rows.values, k) * float(w[rows.indices[k]])


@jit
def _add_gram(rows: SparseRows, scales: Vector, out: Array) -> None:
    """Add Σ scaleᵢ·xᵢxᵢᵀ to the upper triangle of `out`, with each row extended by a 1.

    The inner loop is short, so it updates two rows of the triangle at a time.
    """
    indptr, indices, values = rows
    last, total = np.uint64(len(out) - 1), 0.0
    for i in range(np.uint64(len(scales))):
        if scales[i] == 0:
            continue
        total += scales[i]
        k, stop = indptr[i], indptr[i + _ONE]
        while k < stop:
            first, first_scale = out[indices[k]], scales[i] * _value(values, k)
            first[indices[k]] += first_scale * _value(values, k)
            first[last] += first_scale
            k += _ONE
            if k < stop:
                second, second_scale = out[indices[k]], scales[i] * _value(values, k)
                for other in range(k, stop):
                    j, value = indices[other], _value(values, other)
                    first[j] += first_scale * value
                    second[j] += second_scale * value
                second[last] += second_scale
                k += _ONE
    out[last, last] += total


@jit
def _dot_stack(rows: SparseRows, weights: Array, scores: Array) -> None:
    indptr, indices, values = rows
    for i in range(np.uint64(len(scores))):
        own = scores[i]
        for c in range(len(own)):
            own[c] = weights[-1, c]
        for k in range(indptr[i], indptr[i + _ONE]):
            value, feature = _value(values, k), weights[indices[k]]
            for c in range(len(own)):
                own[c] += value * feature[c]


@jit
def _add_stack(rows: SparseRows, scales: Array, is_squared: bool, out: Array) -> None:
    indptr, indices, values = rows
    for i in range(np.uint64(len(scales))):
        own = scales[i]
        for c in range(len(own)):
            out[-1, c] += own[c]
        for k in range(indptr[i], indptr[i + _ONE]):
            value, feature = _value(values, k), out[indices[k]]
            value *= value if is_squared else 1.0
            for c in range(len(own)):
                feature[c] += value * own[c]


# `values` is an array or None. Each function below is compiled separately for the two cases.


def _value(values: Any, k: Any) -> float:
    return 1.0 if values is None else float(values[k])


@specialised(_value)
def _value_by_type(values: Any, k: Any) -> Any:
    if values == types.none:
        return lambda values, k: 1.0
    return lambda values, k: np.float64(values[k])


def _prefetch_value(values: Any, k: Any) -> None:
    """Do nothing in Python, since only compiled code can prefetch."""


@specialised(_prefetch_value)
def _prefetch_value_by_type(values: Any, k: Any) -> Any:
    if values == types.none:
        return lambda values, k: None
    return lambda values, k: prefetch(values, k)


def _copy_values(values: Any, start: Any, target: Any, to: Any, count: Any) -> None:
    move(values, start, target, to, count)


@specialised(_copy_values)
def _copy_values_by_type(values: Any, start: Any, target: Any, to: Any, count: Any) -> Any:
    if values == types.none:
        return lambda values, start, target, to, count: None
    return _copy_values
