"""This reads a saved matrix by rows in bounded memory, with its labels and row weights.

Nothing in the file is trusted: shapes, offsets and indices are all checked.
"""

import math
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.blocks.halves import from_halves, is_half
from streamsvm.blocks.label_sets import LabelSets
from streamsvm.readers.batch import BYTES_PER_THREAD, Batch, beyond, largest_value
from streamsvm.readers.columns import Columns
from streamsvm.readers.companions import WEIGHT_RANGE, are_bad_weights
from streamsvm.readers.matrix_rows import (
    ENTRIES_PER_BATCH,
    ROWS_PER_BATCH,
    MatrixConverter,
    first_columns,
    require_columns,
)
from streamsvm.readers.reader import FAULTS_SHOWN, BinaryReader, Footprint, Reading
from streamsvm.readers.tables.cell_parser import CellParser
from streamsvm.readers.tables.cells import MISSING_REMEDY, DictionaryColumn, coded_labels
from streamsvm.readers.tables.frames import dictionary_encoded
from streamsvm.reporting.errors import BudgetError, InputError
from streamsvm.system.arrays import Array

_BYTES_PER_ENTRY = 96  # while entries are regrouped by rows
_MOST_BINS, _MOST_GROUPED = 2**18, 2**24
# Empty rows may take no room, so a small file can declare a huge matrix. It may declare the first
# number of rows, plus the second for each of its values.
_FREE_ROWS, _ROWS_PER_VALUE = 2**22, 100

_Entries = tuple[Array, Array, Array]  # rows, columns and values

# Labels or row weights come from a function that reads a range of rows, or from the matrix's column
# at some place, which is then not a feature.
SideColumn = Callable[[slice], DictionaryColumn] | int | None


@dataclass(frozen=True)
class SavedMatrix:
    """This is a matrix in a file, which yields consecutive slices of its rows in any layout."""

    source: str
    layout: str  # dense, csr, csc, coo, or dense-by-columns, whose data is flat
    shape: tuple[int, int]
    # The arrays have scipy's names, and a dense matrix has only "data". They are only ever sliced.
    arrays: Mapping[str, Any]

    def __post_init__(self) -> None:
        data, places = (
            self.arrays["data"],
            [self.arrays[name] for name in self.arrays if name != "data"],
        )
        if data.dtype.kind not in "biuf":
            raise InputError(f"{self.source} holds {data.dtype}. Save it as real numbers.")
        lengths = dict.fromkeys(self.arrays, len(data))
        lengths["indptr"] = self.shape[self.layout == "csc"] + 1
        is_sound = all(array.dtype.kind in "iu" for array in places) and all(
            array.shape == (lengths[name],) for name, array in self.arrays.items()
        )
        if min(self.shape) < 0 or not (is_sound or self.layout.startswith("dense")):
            raise self._damaged("its arrays do not fit its shape")
        if self.layout != "csr" and self.shape[0] > _FREE_ROWS + _ROWS_PER_VALUE * data.size:
            raise InputError(
                f"{self.source} declares {self.shape[0]:,} rows, but holds only {data.size:,} "
                "values. Check its shape. If nearly all its rows are empty, save it as CSR."
            )

    def slices(self, done: int, reading: Reading) -> Iterator[Any]:
        """Yield numpy or CSR matrices of the rows after the first `done`."""
        most = 2 * ENTRIES_PER_BATCH + reading.spare_bytes // _BYTES_PER_ENTRY
        if self.layout == "dense":
            return self._dense_slices(done, most)
        if self.layout == "csr":
            return self._csr_slices(done, most)
        return self._regrouped_slices(done, most, reading)

    def _dense_slices(self, done: int, most: int) -> Iterator[Array]:
        data = self.arrays["data"]
        self._require_room(data.shape[1], most)
        height = min(max(ENTRIES_PER_BATCH // max(data.shape[1], 1), 1), ROWS_PER_BATCH)
        for start in range(done, len(data), height):
            yield _widened(data[start : start + height])

    def _csr_slices(self, done: int, most: int) -> Iterator[Any]:
        for _, offsets in self._offsets(done):
            marks = np.arange(offsets[0], offsets[-1], ENTRIES_PER_BATCH)
            edges = np.unique([0, *np.searchsorted(offsets, marks), len(offsets) - 1])
            for start, stop in pairwise(edges.tolist()):
                self._require_room(offsets[stop] - offsets[start], most)
                span = slice(int(offsets[start]), int(offsets[stop]))
                columns = self._within(self.arrays["indices"][span], self.shape[1])
                parts = (
                    _widened(self.arrays["data"][span]),
                    columns,
                    offsets[start : stop + 1] - span.start,
                )
                yield sparse.csr_array(parts, (stop - start, self.shape[1]))

    def _offsets(self, done: int) -> Iterator[tuple[int, Array]]:
        """Yield windows on `indptr`, each with its place. Consecutive ones share an offset."""
        indptr, count = self.arrays["indptr"], len(self.arrays["data"])
        offsets = indptr[done : done + 1].astype(np.int64)
        for first in range(done, len(indptr) - 1, ROWS_PER_BATCH):
            later = indptr[first + 1 : first + 1 + ROWS_PER_BATCH].astype(np.int64)
            offsets = np.concatenate([offsets[-1:], later])
            if (np.diff(offsets, prepend=0, append=count) < 0).any() or (not first and offsets[0]):
                raise self._damaged("its offsets do not ascend")
            yield first, offsets
        if offsets[-1] != count:
            raise self._damaged("its offsets end before its values")

    def _entries(self) -> Iterator[_Entries]:
        """Yield the entries in the file's order, in pieces, since a column may exceed a batch."""
        if self.layout == "dense-by-columns":
            return self._fortran_entries()
        return self._coo_entries() if self.layout == "coo" else self._csc_entries()

    def _fortran_entries(self) -> Iterator[_Entries]:
        rows, columns = self.shape
        for start in range(0, rows * columns, ENTRIES_PER_BATCH):
            cells = self.arrays["data"][start : start + ENTRIES_PER_BATCH]
            places = np.flatnonzero(cells)
            yield (start + places) % rows, (start + places) // rows, cells[places]

    def _coo_entries(self) -> Iterator[_Entries]:
        rows, columns = self.shape
        for start in range(0, len(self.arrays["data"]), ENTRIES_PER_BATCH):
            span = slice(start, start + ENTRIES_PER_BATCH)
            row, column, values = (self.arrays[name][span] for name in ("row", "col", "data"))
            yield self._within(row, rows), self._within(column, columns), values

    def _csc_entries(self) -> Iterator[_Entries]:
        indices, data = self.arrays["indices"], self.arrays["data"]
        for first, offsets in self._offsets(0):
            for start in range(offsets[0], offsets[-1], ENTRIES_PER_BATCH):
                span = slice(start, min(start + ENTRIES_PER_BATCH, int(offsets[-1])))
                lengths = np.diff(offsets.clip(span.start, span.stop))
                column = first + np.repeat(np.arange(len(lengths)), lengths)
                yield self._within(indices[span], self.shape[0]), column, data[span]

    def _regrouped_slices(self, done: int, most: int, reading: Reading) -> Iterator[Any]:
        """Counting-sort the entries through a scratch file, into row ranges that fit in memory."""
        rows, columns = self.shape
        height, groups, starts = self._grouping(min(most // 2, _MOST_GROUPED))
        edges = (height * np.searchsorted(groups, np.arange(len(starts)))).clip(done, rows).tolist()
        self._require_room(np.diff(starts).max(), most)
        value = _widened(self.arrays["data"][:0]).dtype
        record = np.dtype([("row", np.int64), ("column", np.int64), ("value", value)])
        with tempfile.TemporaryFile(dir=reading.scratch) as file:
            cursors = starts.copy()
            for found in self._entries():
                group = groups[found[0] // height]
                order, sizes = np.argsort(group, kind="stable"), np.bincount(group)
                records = np.rec.fromarrays([part[order] for part in found], dtype=record)
                for k, some in enumerate(np.split(records, np.cumsum(sizes)[:-1])):
                    file.seek(cursors[k] * record.itemsize)
                    cursors[k] += file.write(some.tobytes()) // record.itemsize
            for k, (first, stop) in enumerate(pairwise(edges)):
                if stop > first:
                    file.seek(starts[k] * record.itemsize)
                    some = np.frombuffer(
                        file.read((starts[k + 1] - starts[k]) * record.itemsize), record
                    )
                    some = some[some["row"] >= first]
                    places = some["row"] - first, some["column"]
                    yield sparse.csr_array((some["value"], places), (stop - first, columns))

    def _grouping(self, size: int) -> tuple[int, Array, Array]:
        """Return the number of rows in a bin, the group of each bin, and where each group starts.

        A group's rows and entries add up to about `size`. Its start is counted in entries.
        """
        height = self.shape[0] // _MOST_BINS + 1
        counts = np.zeros(self.shape[0] // height + 1, np.int64)
        for row, _, _ in self._entries():
            counts += np.bincount(row // height, minlength=len(counts))
        _, groups = np.unique(np.cumsum(counts + height) // size, return_inverse=True)
        return height, groups, np.cumsum([0, *np.bincount(groups, counts)]).astype(np.int64)

    def _within(self, places: Array, limit: int) -> Array:
        if len(places) and not 0 <= int(places.min()) <= int(places.max()) < limit:
            raise self._damaged("an index is out of range")
        return places.astype(np.int64)

    def _require_room(self, entries: int, most: int) -> None:
        if entries > most:
            raise BudgetError(
                f"{self.source} has {entries:,} values in a few rows, which need more memory. "
                "Pass a larger --memory."
            )

    def _damaged(self, fault: str) -> InputError:
        return InputError(f"{self.source} is damaged: {fault}. Save it again.")


def _widened(values: Array) -> Array:
    """Return floats in this machine's byte order, which is all that scipy is sure to take."""
    values = from_halves(values)
    return values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)


@dataclass(frozen=True)
class Saved:
    """This is what an open file holds."""

    matrix: SavedMatrix
    label: SideColumn
    weight: SideColumn
    columns: Columns  # the file's own columns, before any matching
    kept: Callable[[slice], Any] | None = None  # It copies a range of rows for --keep.


class SavedReader(BinaryReader):
    """This is the base of the readers of saved matrices. A subclass only has to open a file."""

    @classmethod
    def footprint(cls, data: Sequence[Path]) -> Footprint:
        return Footprint(fixed_bytes=BYTES_PER_THREAD)

    @abstractmethod
    def _open(self, path: Path) -> AbstractContextManager[Saved]:
        """Open a file, and find its matrix, labels and row weights."""

    def bookmark(self) -> dict[str, Any]:
        """Add the first file's width, which the later files are matched with."""
        bookmark = super().bookmark()
        bookmark["columns"]["column_count"] = self.columns.count
        return bookmark

    def _read(self, path: Path, done: int, pool: Executor) -> Iterator[Batch]:
        reading = self._reading
        with self._open(path) as saved:
            rows, width = saved.matrix.shape
            require_columns(width, str(path), bool(reading.hash_bits))
            taken = [place for place in (saved.label, saved.weight) if isinstance(place, int)]
            found, names = replace(saved.columns, count=width - len(taken)), saved.columns.names
            if not (self._place["file"] or reading.known):
                self.columns = first_columns(found, str(path), reading)
            converter = MatrixConverter(self.columns, found, str(path), reading, self.vocabulary)
            for X in saved.matrix.slices(done, reading):
                features = X[:, np.delete(np.arange(width), taken)] if taken else X
                for span, batch, is_bad, values in converter.parts(features):
                    faults = [(row, self._describe(names, j, value)) for row, j, value in values]
                    label, weight = (
                        _cells(column, X, span, done) for column in (saved.label, saved.weight)
                    )
                    batch = self._with_side_columns(batch, label, weight, is_bad, faults)
                    batch = replace(batch, is_half=is_half(saved.matrix.arrays["data"].dtype))
                    if saved.kept:
                        own = slice(done + span.start, done + span.start + len(is_bad))
                        batch = replace(batch, kept=saved.kept(own))
                    self._advance(path, is_bad, sorted(dict(faults).items())[:FAULTS_SHOWN], rows)
                    yield batch.select(~is_bad) if faults else batch
                done += X.shape[0]

    def _with_side_columns(
        self,
        batch: Batch,
        label: DictionaryColumn | None,
        weight: DictionaryColumn | None,
        is_bad: Array,
        faults: list[tuple[int, str]],
    ) -> Batch:
        """Add the labels and row weights to a batch, and their faults to `is_bad` and `faults`."""

        def note(mask: Array, describe: Callable[[int], str]) -> None:
            is_bad[mask] = True
            faults.extend(
                (row, describe(row)) for row in np.flatnonzero(mask)[:FAULTS_SHOWN].tolist()
            )

        labels: Array | LabelSets = batch.labels
        weights = None
        if label is None and self._reading.labels:
            labels = batch.labels + self.encoder.code(None, self.name)
        if label is not None:
            labels, is_unlabelled, describe = coded_labels(
                label, CellParser(), self.encoder, self.name, self._reading
            )
            note(is_unlabelled, describe)
        self._require_one_kind_of_label()
        if weight is not None:
            weights = np.array(list(map(CellParser().number, weight.distinct)), float)[weight.codes]
            note(
                are_bad_weights(weights),
                lambda row: (
                    f"{weight.distinct[weight.codes[row]]!r} is not a weight. Write {WEIGHT_RANGE}"
                ),
            )
        return replace(batch.labelled(labels), weights=weights)

    def _describe(self, names: Sequence[str] | None, column: int, value: float) -> str:
        where = f"the value {value} of feature {repr(names[column]) if names else column + 1}"
        if math.isnan(value):
            return f"{where} is missing. {MISSING_REMEDY}"
        if math.isinf(value):
            return f"{where} is not finite. Replace it"
        return f"{where} {beyond(largest_value(self._reading.dtype))}"


def _cells(column: SideColumn, X: Any, span: slice, first: int) -> DictionaryColumn | None:
    if isinstance(column, int):
        cells = X[span][:, [column]]
        return dictionary_encoded((cells.toarray() if sparse.issparse(cells) else cells).ravel())
    return column and column(slice(first + span.start, first + span.stop))
