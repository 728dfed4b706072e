"""This converts a numpy or scipy matrix into batches of rows, in the known columns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamsvm.blocks.halves import from_halves, is_half
from streamsvm.blocks.layout import rows_from_cells
from streamsvm.blocks.sparse import SparseRows
from streamsvm.readers.batch import MAX_INDEX, Batch, largest_value
from streamsvm.readers.columns import NUMBER, Columns, Design, Table
from streamsvm.readers.feature_hashing import hashed, keys_of_texts
from streamsvm.readers.matching import match, needs_table, require_same_means
from streamsvm.readers.reader import FAULTS_SHOWN, Reading
from streamsvm.readers.tables.coding import side_by_side
from streamsvm.readers.tables.roles import NGRAMS, TEXT_BITS, require_width
from streamsvm.readers.vocabulary import Vocabulary
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.system.arrays import Array

ENTRIES_PER_BATCH = 2**18
ROWS_PER_BATCH = ENTRIES_PER_BATCH // 4

Fault = tuple[int, int, float]  # the row in the part, the column and the value


class Part(NamedTuple):
    span: slice  # the range of the matrix's rows
    batch: Batch  # with no labels yet, and with zeros for bad values
    is_bad: Array
    faults: list[Fault]  # the first few faults


def as_matrix(X: Any, is_hashed: bool = False) -> Any:
    """Return a CSR matrix or an array, which keeps its mask if it has one."""
    matrix = X.tocsr() if sparse.issparse(X) else X if np.ma.isMaskedArray(X) else np.asarray(X)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"X must be a matrix of real numbers, not {matrix.ndim}-dimensional {matrix.dtype}."
        )
    require_columns(matrix.shape[1], "X", is_hashed)
    return matrix


def masked_as_nan(X: Any) -> Any:
    """Return X with NaN in each masked cell, which counts as empty whatever it holds."""
    if not np.ma.isMaskedArray(X):
        return X
    return np.ma.filled(X.astype(np.result_type(X.dtype, np.float32)), np.nan)


def require_unmasked(array: Any, name: str) -> None:
    if np.ma.isMaskedArray(array) and np.ma.is_masked(array):
        raise InputError(f"Some items of {name} are masked. Fill them in, or leave their rows out.")


def require_columns(count: int, source: str, is_hashed: bool) -> None:
    if count > MAX_INDEX and not is_hashed:
        raise InputError(
            f"{source} has {count:,} columns, above the limit of {MAX_INDEX:,}. "
            "Convert and train with --hash-bits 24 to hash them."
        )


def first_columns(found: Columns, source: str, reading: Reading) -> Columns:
    """Return the columns of an input that starts with this matrix. Means need a design."""
    if reading.missing != "mean":
        return found
    if reading.hash_bits:
        raise UsageError(f"--missing mean and --hash-bits cannot both apply to {source}. Pass one.")
    require_width(width := found.width or 0, source)
    table = found.table or Table("")
    table = replace(table, roles=table.roles or NUMBER * width, missing="mean")
    return replace(found, table=table, design=Design(NUMBER * width, TEXT_BITS, NGRAMS))


class MatrixConverter:
    """This turns matrices that have the `found` columns into rows of the `known` ones."""

    def __init__(
        self, known: Columns, found: Columns, source: str, reading: Reading, vocabulary: Vocabulary
    ) -> None:
        if known.has_categories:
            raise needs_table(source)
        require_same_means(known, reading)
        vocabulary.open(known)
        self._vocabulary = vocabulary
        own = Columns(found.names, count=found.width, options=reading.options)
        matched = match(known, own, source, is_part=reading.is_part)
        matched.report(source)
        is_moved = matched.places is not None and found.names != known.names
        self._places = np.array(matched.places) if is_moved else None
        self._keys = keys_of_texts(known.names) if known.names and known.hash_bits else None
        self._reading, self._first_key, self._width = reading, known.first_key, known.width or 0

    def parts(self, X: Any) -> Iterator[Part]:
        for start, stop in _slices(X):
            yield self._part(slice(start, stop), X[start:stop])

    def _part(self, span: slice, X: Any) -> Part:
        dtype, has_halves = self._reading.dtype, is_half(X.dtype)
        X = masked_as_nan(X)
        X = self._reordered(X if sparse.issparse(X) else from_halves(X))
        rows = _entries(X)
        values = rows.values.astype(np.float32 if X.dtype == np.float32 else np.float64, copy=False)
        largest = min(largest_value(dtype), float(np.finfo(values.dtype).max))
        is_bad, faults = np.zeros(rows.size(), bool), list[Fault]()
        indicators = None
        if len(odd := np.flatnonzero(~(np.abs(values) <= largest))):
            is_empty = np.isnan(values[odd])
            if self._reading.missing == "mean" and len(empty := odd[is_empty]):
                cells = _owners(rows, empty), rows.indices[empty].astype(np.intp)
                indicators = self._vocabulary.indicators(*cells, rows.size())
            bad = odd if self._reading.missing == "fail" else odd[~is_empty]
            is_bad, faults = self._faults(rows, bad)
            values = values.copy()
            values[odd] = 0
            rows = _entries(sparse.csr_array((values, rows.indices, rows.indptr), X.shape))
            values = rows.values
        labels = np.zeros(rows.size(), np.uint16)
        if bits := self._reading.hash_bits:
            keyed = SparseRows(rows.indptr, self._keys_of(rows.indices), values)
            return Part(span, hashed(keyed, labels, bits, dtype), is_bad, faults)
        indices = rows.indices.astype(np.uint32, copy=False)
        rows = SparseRows(rows.indptr, indices, values)
        batch = Batch(rows, labels, 0, max(X.shape[1], self._width) - 1, is_half=has_halves)
        batch = batch.narrowed(dtype)
        if indicators:
            parts = [(0, 0, batch.rows), (0, 0, indicators)]
            batch = replace(batch, rows=side_by_side(parts, rows.size()))
        return Part(span, batch, is_bad, faults)

    def _faults(self, rows: SparseRows, entries: Array) -> tuple[Array, list[Fault]]:
        """Return a mask of the rows that hold these bad entries, and the first few faults."""
        owners = _owners(rows, entries)
        firsts = np.unique(owners, return_index=True)[1][:FAULTS_SHOWN]
        columns, values = rows.indices[entries[firsts]], rows.values[entries[firsts]]
        columns = columns if self._places is None else self._places[columns]
        found = zip(owners[firsts].tolist(), columns.tolist(), values.tolist(), strict=True)
        return np.bincount(owners, minlength=rows.size()) > 0, list(found)

    def _reordered(self, X: Any) -> Any:
        if self._places is None:
            return X
        # An absent column has the place -1, which is that of one more column, of zeros.
        if sparse.issparse(X):
            X = sparse.csr_array((X.data, X.indices, X.indptr), (X.shape[0], X.shape[1] + 1))
            return X[:, self._places]
        return np.pad(X, ((0, 0), (0, 1)))[:, self._places]

    def _keys_of(self, indices: Array) -> Array:
        if self._keys is None:
            return indices.astype(np.uint64) + np.uint64(self._first_key)
        return self._keys[indices]


def _owners(rows: SparseRows, entries: Array) -> Array:
    """Return the row of each of some entries."""
    return np.searchsorted(rows.indptr, entries.astype(np.uint64), "right") - 1


def _entries(X: Any) -> SparseRows:
    if not sparse.issparse(X):
        return rows_from_cells(X)
    X = X.astype(np.result_type(X.dtype, np.float32), copy=False)
    if not X.has_canonical_format or (X.data == 0).any():
        X = X.copy()  # The caller's matrix must not change.
        X.sum_duplicates()
        X.eliminate_zeros()
    return SparseRows(X.indptr.astype(np.uint64), X.indices, X.data)


def _slices(X: Any) -> Iterator[tuple[int, int]]:
    """Yield the start and the stop of each range of rows that makes a batch."""
    start, rows = 0, X.shape[0]
    while start < rows:
        if sparse.issparse(X):
            stop = int(np.searchsorted(X.indptr, int(X.indptr[start]) + ENTRIES_PER_BATCH))
        else:
            stop = start + ENTRIES_PER_BATCH // max(X.shape[1], 1)
        stop = min(max(stop, start + 1), start + ROWS_PER_BATCH, rows)
        yield start, stop
        start = stop
