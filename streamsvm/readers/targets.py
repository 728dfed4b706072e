"""This reads the `y` of data from Python: a label for each row, or with --multilabel any number."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.options import Label
from streamsvm.readers.label_lists import LISTS, indicated_columns
from streamsvm.readers.labels import (
    LabelEncoder,
    list_labels,
    measurement,
    plain_measurements,
    plain_number,
)
from streamsvm.readers.matrix_rows import require_unmasked
from streamsvm.readers.reader import Reading
from streamsvm.readers.tables import frames
from streamsvm.readers.tables.cell_parser import CellParser
from streamsvm.readers.tables.cells import DictionaryColumn, coded_labels
from streamsvm.reporting.errors import InputError
from streamsvm.system.arrays import Array

_SOURCE = "the data"


def as_sliceable(y: Any) -> Any:
    """Return a CSR matrix, a data frame, or an array, whose items may be lists of labels."""
    if sparse.issparse(y):
        return y.tocsr()
    if frames.is_frame(y):
        return y
    if not (isinstance(y, list | tuple) and any(isinstance(item, LISTS) for item in y)):
        return np.asanyarray(y)
    return np.array(y) if _is_indicator(y) else np.fromiter(y, object, len(y))


def _is_indicator(lists: Any) -> bool:
    """Tell whether lists are the rows of an indicator matrix. As labels, theirs would repeat."""
    if not all(isinstance(row, list | tuple | np.ndarray) for row in lists):
        return False
    if len(widths := set(map(len, lists))) > 1:
        return False
    are_bits = all(np.isscalar(item) and item in (0, 1) for row in lists for item in row)
    return are_bits and any(len(set(row)) < max(widths) for row in lists)


def _column_labels(indicator: Any) -> Sequence[Label]:
    """Return the names of a frame's columns, or else the numbers of the columns from 0."""
    if not frames.is_frame(indicator):
        return range(indicator.shape[1])
    try:
        labels = list(map(_as_label, frames.names_of(indicator)))
    except (TypeError, ValueError, OverflowError):
        raise InputError("The columns of y must be named by numbers, or else by strings.") from None
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise InputError(f"y has several columns for {list_labels(repeated)}. Keep one for each.")
    return labels


def _as_matrix(indicator: Any) -> Any:
    """A frame of nullable columns, or of booleans beside integers, comes to numpy as objects."""
    matrix = indicator if sparse.issparse(indicator) else np.asarray(indicator)
    with suppress(TypeError, ValueError):
        return matrix.astype(np.float64) if matrix.dtype.hasobject else matrix
    return matrix


def _as_label(item: Any) -> Label:
    return item if isinstance(item, str) else plain_number(item)


class TargetReader:
    """This gives the labels of ranges of the `count` rows of X. `done` rows came before X."""

    def __init__(
        self, y: Any, count: int, done: int, reading: Reading, encoder: LabelEncoder
    ) -> None:
        require_unmasked(y, "y")
        self._y = y = None if y is None else as_sliceable(y)
        self._done, self._encoder, self._reading = done, encoder, reading
        if y is None:
            return
        if y.shape[:1] != (count,) or len(y.shape) > 1 + reading.has_label_sets:
            is_matrix = len(y.shape) == 2 and y.shape[0] == count and y.shape[1] > 1
            advice = " If it has a column for each label, pass --multilabel." * is_matrix
            raise InputError(f"X has {count} rows, but y has the shape {y.shape}.{advice}")
        if len(y.shape) == 2:
            self._of_columns = np.array(encoder.declare(_column_labels(y), "y"), np.uint16)

    def read(self, span: slice, is_good: Array) -> Array | LabelSets:
        """Return the codes, or the sets of codes, of those rows in a range that are good."""
        if self._y is None:
            return np.full(is_good.sum(), self._encoder.code(None, _SOURCE), np.uint16)
        y, first = frames.rows_of(self._y, span), self._done + span.start
        if not self._reading.has_label_sets:
            return self._codes(y[is_good], first + np.flatnonzero(is_good))
        if len(y.shape) == 2:
            lengths, columns = indicated_columns(_as_matrix(y), "y", first)
            return LabelSets.of(lengths, self._of_columns[columns]).take(is_good)
        cells = [frames.plain_cell(cell) for cell in y[is_good].tolist()]
        column = DictionaryColumn(np.arange(len(cells)), cells)
        sets, is_bad, describe = coded_labels(
            column, CellParser(), self._encoder, _SOURCE, self._reading
        )
        if len(bad := np.flatnonzero(is_bad)):
            row = first + np.flatnonzero(is_good)[bad[0]]
            raise InputError(f"y, row {row}: {describe(bad[0])}.")
        return sets

    def _codes(self, y: Array, rows: Array) -> Array:
        if y.dtype.hasobject and any(isinstance(item, LISTS) for item in y):
            raise InputError("y holds lists. Pass --multilabel if a row may have several labels.")
        if self._encoder.has_measurements:
            return _measurements(y, rows)
        try:
            found, places = np.unique(y, return_inverse=True)
            distinct = list(map(_as_label, found.tolist()))
        except (TypeError, ValueError, OverflowError):
            bad = rows[~np.isfinite(y)] if y.dtype.kind == "f" else rows[:0]
            where = f" Row {bad[0]} has neither." if len(bad) else ""
            raise InputError(f"y must hold finite numbers, or else strings.{where}") from None
        codes = []
        for label in distinct:
            with suppress(ValueError):  # Only a measurement is refused, and `rows` then say where.
                codes.append(self._encoder.code(label, _SOURCE))
            if self._encoder.has_measurements:
                return _measurements(y, rows)
        return np.array(codes, np.uint16)[places]


def _measurements(y: Array, rows: Array) -> Array:
    """Return the labels of some rows as numbers, or refuse the first that is none."""
    if (numbers := plain_measurements(y)) is not None:
        return numbers
    numbers = np.empty(len(y))
    for k, label in enumerate(y.tolist()):
        try:
            numbers[k] = measurement(label)
        except ValueError as error:
            raise InputError(f"y, row {rows[k]}: {error}.") from None
    return numbers
