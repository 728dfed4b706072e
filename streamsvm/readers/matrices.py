"""This reads data from Python: (X, y), (X, y, weights), a data frame, or an iterator of them.

X is a matrix, a data frame, or DNA sequences as strings. dask's arrays and data frames, and arrays
on disk, are loaded in parts that fit in memory. They are recognised by their attributes, so that
nothing here imports their libraries.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.blocks.sequences import common_length
from streamsvm.options import flag
from streamsvm.readers.batch import Batch, largest_value
from streamsvm.readers.columns import Columns, list_columns
from streamsvm.readers.companions import WEIGHT_RANGE, are_bad_weights
from streamsvm.readers.dna.strings import as_strings, packed, require_dna, spans
from streamsvm.readers.matrix_rows import (
    ENTRIES_PER_BATCH,
    MatrixConverter,
    as_matrix,
    first_columns,
    require_unmasked,
)
from streamsvm.readers.reader import Reader, Reading
from streamsvm.readers.tables import frames
from streamsvm.readers.tables.cell_parser import CellParser
from streamsvm.readers.tables.cells import RowBuilder
from streamsvm.readers.tables.roles import NO_LABEL, assign
from streamsvm.readers.targets import TargetReader, as_sliceable
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.system.arrays import Array

# A part is a range of X's rows, a mask of the good ones, and the batch that those make.
_Part = tuple[slice, Array, Batch]
_FOR_FRAMES = "label", "weight", "drop", "decimal", "categorical", "text", "ngrams"

_LEAST_PART_BYTES = 2**23


class MatrixReader(Reader):
    """This reads each item of the data in turn, and matches its columns to those before it."""

    def __init__(self, data: Any, reading: Reading) -> None:
        super().__init__("the data", reading)
        if isinstance(data, tuple) or frames.is_frame(data):
            data = [data]
        elif hasattr(data, "shape") or not isinstance(data, Iterable):
            raise InputError(
                "Give the data as a path, as (X, y), as a data frame, or as an iterator of those."
            )
        self._items = data
        self._rows = self._bytes_read = 0
        self._is_dna = False
        self._converter: tuple[Columns, MatrixConverter] | None = None
        # the column names of the first frame, if frames are matched by position
        self._first_names: list[Any] | None = None
        self._builder: tuple[list[str], RowBuilder] | None = None

    def position(self) -> tuple[int, int | None]:
        return self._bytes_read, None

    def _batches(self, pool: Executor | None) -> Iterator[Batch]:
        for item in self._items:
            is_whole = frames.is_frame(item)
            if not (is_whole or (isinstance(item, tuple | list) and len(item) in (2, 3))):
                raise InputError(
                    "Each batch of the data must be (X, y), (X, y, weights) or a data frame."
                )
            for part in _in_memory((item, None) if is_whole else item, self._reading.spare_bytes):
                yield from self._read(part, is_whole)

    def _read(self, item: Sequence[Any], is_whole: bool) -> Iterator[Batch]:
        """Yield the batches of one item. `is_whole` says that X is a frame with a label column."""
        X, y, given = *item[:2], item[2] if len(item) == 3 else None
        is_whole |= y is None and self._reading.options.label is not None
        count, parts = self._parts(X, is_whole)
        y = y if self._reading.labels else None
        labels = TargetReader(y, count, self._rows, self._reading, self.encoder)
        weights = _as_weights(given, count, self._rows)
        for span, is_good, batch in parts:
            if not is_whole:
                batch = batch.labelled(labels.read(span, is_good))
            if weights is not None:
                batch = replace(batch, weights=weights[span][is_good].astype(np.float64))
            if self._reading.keep:
                from streamsvm.readers.kept import of_frame  # Only this needs pyarrow.

                batch = replace(batch, kept=of_frame(X, span, self._reading.keep))
            self._require_one_kind_of_label()
            self._bytes_read += 12 * batch.rows.entries()
            if batch.rows.size():
                yield batch
        self._rows += count

    def _parts(self, X: Any, is_whole: bool) -> tuple[int, Iterator[_Part]]:
        """Return the number of X's rows, and its parts, read in the way that suits its type."""
        reading, strings = self._reading, as_strings(X)
        if self._rows == 0 and strings is not None:
            self._is_dna = True
            if reading.features is None and reading.options.format != "dna":
                require_dna(strings)
        if frames.is_frame(X) and X.shape[0] and not self.columns.names:
            self._require_same_names(X)
        given = [name for name in reading.options.given if name in _FOR_FRAMES]
        is_table = is_whole or given or self.columns.has_categories or reading.missing == "mean"
        if frames.is_frame(X) and (is_table or not frames.is_numeric(X)):
            count, parts = X.shape[0], self._table_parts(X, is_whole)
        elif given or (strings is not None and reading.hash_bits):
            option = flag(given[0] if given else "hash_bits")
            raise UsageError(f"{option} does not apply to an X of this kind. Leave it out.")
        elif strings is not None:
            require_unmasked(X, "X")
            count, parts = len(strings), self._sequence_parts(strings)
        else:
            matrix = as_matrix(X, bool(reading.hash_bits))
            count, parts = matrix.shape[0], self._matrix_parts(matrix, self._names(X))
        if count and (strings is None) == self._is_dna:
            raise InputError("The batches must be all matrices or all sequences.")
        return count, parts

    def _require_same_names(self, frame: Any) -> None:
        """Require that frames agree in their names, since they are matched by position."""
        if self._is_only_numbered(frame):
            return
        names, has_columns = frames.names_of(frame), self._rows or self._reading.known
        if has_columns and set(names) == set(range(len(names))):
            raise InputError(
                "The data frame's columns are numbered out of order, and are matched by position "
                "with unnamed columns. Sort them, or pass frame.to_numpy() to keep their order."
            )
        self._first_names = self._first_names or names
        if names != self._first_names:
            raise InputError(
                "The data frames differ in their columns' names or order, and are matched by "
                "position with unnamed columns. Give all parts the same columns."
            )

    def _names(self, X: Any) -> tuple[str, ...] | None:
        """Return the names of a data frame's columns, if they can tell the columns apart."""
        if not frames.is_frame(X) or self._is_only_numbered(X):
            return None
        names = tuple(str(name).strip() for name in frames.names_of(X))
        repeated = [name for name, count in Counter(names).items() if count > 1]
        if repeated and self.columns.names:
            raise InputError(
                f"X has {list_columns(repeated)} more than once, and columns are matched by name. "
                "Rename them."
            )
        return None if repeated else names or None

    def _is_only_numbered(self, frame: Any) -> bool:
        """Tell whether a frame's column names are mere positions, as pandas gives to an array.

        Numbers may also be real names, such as those of dummy variables.
        """
        names, known = frames.names_of(frame), self.columns.names
        if any(isinstance(name, str) for name in names):
            return False
        if known:
            return not any(name.lstrip("-").replace(".", "").isdigit() for name in known)
        return names == list(range(len(names)))

    def _matrix_parts(self, X: Any, names: tuple[str, ...] | None) -> Iterator[_Part]:
        if not X.shape[0]:
            return
        reading = self._reading
        found = Columns(names, reading.hash_bits, count=X.shape[1])
        if self.columns.width is None and not reading.known:
            self.columns = first_columns(found, "X", reading)
        if self._converter is None or self._converter[0] != found:
            converter = MatrixConverter(self.columns, found, "X", reading, self.vocabulary)
            self._converter = found, converter
        largest = largest_value(self._reading.dtype)
        for span, batch, is_bad, faults in self._converter[1].parts(X):
            first = self._rows + span.start
            described = (_describe(first + i, j, value, largest) for i, j, value in faults)
            self._reject(described, is_bad.sum())
            yield span, ~is_bad, batch.select(~is_bad) if faults else batch

    def _table_parts(self, frame: Any, is_whole: bool) -> Iterator[_Part]:
        reading, heading = self._reading, frames.heading_of(frame, "the data frame")
        if self.columns.names and self._is_only_numbered(frame):
            heading = replace(heading, names=[""] * len(heading.names))
        if not is_whole:
            label = NO_LABEL if reading.options.label is None else reading.options.label
            reading = replace(reading, labels=False, options=replace(reading.options, label=label))
        if self._builder is None or self._builder[0] != heading.names:
            reading = replace(reading, features=reading.features or self.columns.width)
            roles, decimal = assign(heading, reading, self.columns), reading.options.decimal
            cell_parser = CellParser(decimal or "point", has_groups=bool(decimal))
            self._builder = (
                heading.names,
                RowBuilder(roles, cell_parser, reading, self.encoder, self.vocabulary),
            )
            self.columns = roles.columns
        start, builder = 0, self._builder[1]
        for cells in frames.parts_of(frame, builder):
            batch, is_bad, faults = builder.build(cells)
            first = self._rows + start
            self._reject(
                (f"Row {first + row} of the data: {fault}" for row, fault in faults), is_bad.sum()
            )
            yield slice(start, start + len(is_bad)), ~is_bad, batch
            start += len(is_bad)

    def _sequence_parts(self, X: Sequence[Any]) -> Iterator[_Part]:
        for span in spans(X, 4 * ENTRIES_PER_BATCH):
            rows = packed(X[span], self._rows + span.start)
            batch = Batch(rows, np.zeros(0, np.uint16), length=common_length(rows))
            yield span, np.ones(rows.size(), bool), batch


def _describe(row: int, column: int, value: float, largest: float) -> str:
    allowed = f"Values must be finite and within ±{largest:.2g}"
    if math.isnan(value):
        remedy = "or empty with missing='zero' or 'mean'"
        return f"X[{row}, {column}] is nan or masked. {allowed}, {remedy}"
    return f"X[{row}, {column}] is {value}. {allowed}"


def _as_weights(given: Any, rows: int, first_row: int) -> Array | None:
    if given is None:
        return None
    require_unmasked(given, "the weights")
    weights = np.asarray(given)
    if weights.shape != (rows,) or weights.dtype.kind not in "biuf":
        raise InputError(f"X has {rows} rows, so the weights must be {rows} numbers.")
    if len(bad := np.flatnonzero(are_bad_weights(weights))):
        raise InputError(
            f"The weight of row {first_row + bad[0]} is {weights[bad[0]]}, not {WEIGHT_RANGE}."
        )
    return weights


def _in_memory(item: Sequence[Any], spare_bytes: int) -> Iterator[Sequence[Any]]:
    """Load (X, y) or (X, y, weights) in parts. An item that is in memory is a single part."""
    X, *columns = item
    if frames.is_frame(X) and _is_dask(X):
        yield from _partitions(item)
    elif _is_lazy_array(X) and X.ndim == 2:
        X, *columns = (_sliceable(array) for array in item)
        for array in columns:
            if array is not None and array.shape[:1] != X.shape[:1]:
                raise InputError(
                    f"X has {X.shape[0]} rows, but y or the weights have {array.shape}."
                )
        for span in _spans(X, max(spare_bytes // 4, _LEAST_PART_BYTES)):
            yield [_rows_of(array, span) for array in (X, *columns)]
    else:
        yield item


def _is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def _is_lazy_array(data: Any) -> bool:
    return not frames.is_frame(data) and all(
        hasattr(data, name) for name in ("chunks", "ndim", "dtype")
    )


def _computed(data: Any) -> Any:
    return data.compute() if _is_dask(data) else data


def _rows_of(data: Any, span: slice) -> Any:
    return None if data is None else _computed(frames.rows_of(data, span))


def _partitions(item: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Yield the partitions of a dask data frame, each with its labels and row weights.

    Those two are loaded whole, since their partitions need not be those of X.
    """
    X, start = item[0], 0
    columns = [_sliceable(_computed(part)) for part in item[1:]]
    for k in range(X.npartitions):
        frame = X.partitions[k].compute()
        # The last part takes all the remaining labels, so that a surplus is noticed.
        stop = start + len(frame) if k + 1 < X.npartitions else None
        yield [frame, *(_rows_of(column, slice(start, stop)) for column in columns)]
        start += len(frame)


def _sliceable(array: Any) -> Any:
    if array is None or not _is_lazy_array(array):
        return None if array is None else as_sliceable(array)
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def _spans(X: Any, most_bytes: int) -> Iterator[slice]:
    """Yield ranges of rows to load. Each is a whole chunk of dask's if that fits in memory.

    dask computes a whole chunk for any slice of it, so smaller ranges would repeat its work.
    """
    is_sparse = sparse.issparse(getattr(X, "_meta", None))
    height = X.shape[0] if is_sparse else most_bytes // max(X.shape[1] * X.dtype.itemsize, 1)
    heights = X.chunks[0] if _is_dask(X) and X.chunks else X.shape[:1]
    for start, stop in pairwise(accumulate(heights, initial=0)):
        for first in range(start, stop, max(height, 1)):
            yield slice(first, min(first + max(height, 1), stop))
