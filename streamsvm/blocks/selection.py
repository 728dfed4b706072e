"""A selection cuts stored rows down to a few of their columns."""

from typing import cast

import numpy as np

from streamsvm.blocks.rows import Rows, StoredRows
from streamsvm.system.arrays import Array


class Selection:
    """This has the columns at some ascending places, of which there are fewer than 2¹⁶."""

    def __init__(self, places: Array, dimension: int) -> None:
        self.places = places
        self._numbers = np.zeros(dimension, np.uint16)  # from 1, and 0 for the other columns
        self._numbers[places] = np.arange(1, len(places) + 1)

    def of(self, rows: Rows) -> StoredRows:
        """Return a copy of the rows in the same layout, with only these columns."""
        return cast(StoredRows, rows).select(self.places, self._numbers)

    def cells(self, rows: Rows) -> Array:
        """Return these columns as a dense matrix, with each row extended by a 1."""
        matrix = self.of(rows).matrix(len(self.places))
        cells = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        return np.column_stack([cells, np.ones(rows.size())])
