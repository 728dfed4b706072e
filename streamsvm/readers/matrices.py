"""Rows from Python: (X, y) or (X, y, weights), or an iterator of them.

X is a numpy or scipy matrix, or DNA sequences as strings.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.arrays import Array
from streamsvm.blocks.layout import rows_from_cells
from streamsvm.blocks.sparse import SparseRows
from streamsvm.errors import InputError
from streamsvm.readers.batch import MAX_INDEX, Batch, Reading, largest_value, narrowed
from streamsvm.readers.companions import WEIGHT_RANGE
from streamsvm.readers.dna.strings import as_strings, packed
from streamsvm.readers.labels import LabelBook, plain_number
from streamsvm.settings import MAX_WEIGHT, Label

_ENTRIES_PER_BATCH = 2**18
_NO_LABELS = np.zeros(0, np.uint16)


class MatrixReader:
    name = "the data"
    indexed = False
    skipped = 0

    def __init__(self, data: Any, reading: Reading) -> None:
        if isinstance(data, tuple):
            data = [data]
        elif hasattr(data, "shape") or not isinstance(data, Iterable):
            raise InputError("Give the data as a path, as (X, y), or as an iterator of (X, y).")
        self._pairs, self._reading = data, reading
        self._bytes_read = 0
        self._length: int | None = None  # of sequences
        self.book = LabelBook()

    def position(self) -> tuple[int, int | None]:
        return self._bytes_read, None

    def batches(self, pool: Executor | None = None) -> Iterator[Batch]:
        first_row = 0
        for pair in self._pairs:
            if not (isinstance(pair, tuple | list) and len(pair) in (2, 3)):
                raise InputError("Each batch of the data must be (X, y) or (X, y, weights).")
            strings, y = as_strings(pair[0]), pair[1] if self._reading.labels else None
            X: Any = as_matrix(pair[0]) if strings is None else strings
            count = X.shape[0] if strings is None else len(X)
            y = None if y is None else np.asarray(y)
            if y is not None and y.shape != (count,):
                raise InputError(f"X has {count} rows, but y has the shape {y.shape}.")
            weights = None if len(pair) == 2 else _as_weights(pair[2], count, first_row)
            if first_row == 0 and strings is not None:
                self._length = len(strings[0])
            if count and (strings is None) != (self._length is None):
                raise InputError("The batches must be all matrices or all sequences.")
            parts = self._matrix_parts if strings is None else self._sequence_parts
            for span, batch in parts(X, first_row):
                labels = self._codes(None if y is None else y[span], batch.rows.size())
                self._bytes_read += 12 * batch.rows.entries()
                some = None if weights is None else weights[span].astype(np.float64)
                yield replace(batch, labels=labels, weights=some)
            first_row += count

    def _matrix_parts(self, X: Any, first_row: int) -> Iterator[tuple[slice, Batch]]:
        for start, stop in _slices(X):
            rows = self._rows(X[start:stop], first_row + start)
            yield slice(start, stop), Batch(rows, _NO_LABELS, 0, X.shape[1] - 1)

    def _sequence_parts(self, X: Any, first_row: int) -> Iterator[tuple[slice, Batch]]:
        length = self._length or 0
        height = _ENTRIES_PER_BATCH // (length // 4 + 8) + 1
        for start in range(0, len(X), height):
            rows = packed(X[start : start + height], length, first_row + start)
            yield slice(start, start + height), Batch(rows, _NO_LABELS, length=length)

    def _rows(self, X: Any, first_row: int) -> SparseRows:
        if sparse.issparse(X):
            X = X.astype(np.result_type(X.dtype, np.float32), copy=True)
            X.sum_duplicates()
            X.eliminate_zeros()
            rows = SparseRows(X.indptr.astype(np.uint64), X.indices.astype(np.uint32), X.data)
        else:
            rows = rows_from_cells(X)
        dtype = self._reading.dtype
        values = rows.values.astype(np.float64)
        if len(bad := np.flatnonzero(~(np.abs(values) <= largest_value(dtype)))):
            row = first_row + int(np.searchsorted(rows.indptr, np.uint64(bad[0]), "right")) - 1
            raise InputError(
                f"X[{row}, {rows.indices[bad[0]]}] is {values[bad[0]]}. "
                f"Values must be finite and within ±{largest_value(dtype):.2g}."
            )
        return rows._replace(values=narrowed(values, dtype, X.dtype == np.float32))

    def _codes(self, y: Array | None, count: int) -> Array:
        distinct: list[Label | None]
        if y is None:
            distinct, places = [None], np.zeros(count, np.intp)
        else:
            try:
                found, places = np.unique(y, return_inverse=True)
                distinct = [x if isinstance(x, str) else plain_number(x) for x in found.tolist()]
            except (TypeError, ValueError, OverflowError):
                raise InputError("y must hold finite numbers, or else strings.") from None
        codes = [self.book.code(label, self.name) for label in distinct]
        if len({(label is None, isinstance(label, str)) for label in self.book.labels}) > 1:
            raise InputError("The batches' labels must be all numbers, all strings or all None.")
        return np.array(codes, np.uint16)[places]


def as_matrix(X: Any) -> Any:
    matrix = X.tocsr() if sparse.issparse(X) else np.asarray(X)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"X must be a matrix of real numbers, not {matrix.ndim}-dimensional {matrix.dtype}."
        )
    if matrix.shape[1] > MAX_INDEX:
        raise InputError(f"X has {matrix.shape[1]:,} columns, above the limit of {MAX_INDEX:,}.")
    return matrix


def _as_weights(given: Any, rows: int, first_row: int) -> Array | None:
    if given is None:
        return None
    weights = np.asarray(given)
    if weights.shape != (rows,) or weights.dtype.kind not in "biuf":
        raise InputError(f"X has {rows} rows, so the weights must be {rows} numbers.")
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights <= np.float64(MAX_WEIGHT))))):
        raise InputError(
            f"The weight of row {first_row + bad[0]} is {weights[bad[0]]}, not {WEIGHT_RANGE}."
        )
    return weights


def _slices(X: Any) -> Iterator[tuple[int, int]]:
    start, rows = 0, X.shape[0]
    while start < rows:
        if sparse.issparse(X):
            stop = int(np.searchsorted(X.indptr, int(X.indptr[start]) + _ENTRIES_PER_BATCH))
        else:
            stop = start + _ENTRIES_PER_BATCH // max(X.shape[1], 1)
        stop = min(max(stop, start + 1), start + _ENTRIES_PER_BATCH // 4, rows)
        yield start, stop
        start = stop
