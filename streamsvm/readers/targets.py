"""This reads the `y` of data from Python: a label for each row, or with --multilabel any number."""

from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.options import Label
from streamsvm.readers.label_lists import LISTS, indicated_sets
from streamsvm.readers.labels import LabelEncoder, plain_number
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


class TargetReader:
    """This gives the labels of ranges of the `count` rows of X. `done` rows came before X."""

    def __init__(
        self, y: Any, count: int, done: int, reading: Reading, encoder: LabelEncoder
    ) -> None:
        require_unmasked(y, "y")
        self._y = y = None if y is None else as_sliceable(y)
        self._done, self._encoder, self._names = done, encoder, None
        self._reading = reading
        if y is None:
            return
        if y.shape[:1] != (count,) or len(y.shape) > 1 + reading.has_label_sets:
            is_matrix = len(y.shape) == 2 and y.shape[0] == count and y.shape[1] > 1
            advice = " If it has a column for each label, pass --multilabel." * is_matrix
            raise InputError(f"X has {count} rows, but y has the shape {y.shape}.{advice}")
        if frames.is_frame(y) and all(isinstance(name, str) for name in frames.names_of(y)):
            self._names = frames.names_of(y)

    def read(self, span: slice, is_good: Array) -> Array | LabelSets:
        """Return the codes, or the sets of codes, of those rows in a range that are good."""
        if self._y is None:
            return np.full(is_good.sum(), self._encoder.code(None, _SOURCE), np.uint16)
        y, first = frames.rows_of(self._y, span), self._done + span.start
        if not self._reading.has_label_sets:
            return self._codes(y[is_good])
        if len(y.shape) == 2:
            indicator = y if sparse.issparse(y) else np.asarray(y)
            return indicated_sets(indicator, self._encoder, "y", first, self._names).take(is_good)
        cells = [frames.plain_cell(cell) for cell in y[is_good].tolist()]
        column = DictionaryColumn(np.arange(len(cells)), cells)
        sets, is_bad, describe = coded_labels(
            column, CellParser(), self._encoder, _SOURCE, self._reading
        )
        if len(bad := np.flatnonzero(is_bad)):
            row = first + np.flatnonzero(is_good)[bad[0]]
            raise InputError(f"y, row {row}: {describe(bad[0])}.")
        return sets

    def _codes(self, y: Array) -> Array:
        if y.dtype.hasobject and any(isinstance(item, LISTS) for item in y):
            raise InputError("y holds lists. Pass --multilabel if a row may have several labels.")
        try:
            found, places = np.unique(y, return_inverse=True)
            distinct: list[Label] = [
                label if isinstance(label, str) else plain_number(label) for label in found.tolist()
            ]
        except (TypeError, ValueError, OverflowError):
            raise InputError("y must hold finite numbers, or else strings.") from None
        codes = [self._encoder.code(label, _SOURCE) for label in distinct]
        return np.array(codes, np.uint16)[places]
