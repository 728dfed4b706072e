"""A store whose columns are each divided by their largest magnitude, as blocks are loaded."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.dense import DenseRows
from streamsvm.blocks.layout import Layout
from streamsvm.blocks.rows import Rows
from streamsvm.compiled import kernel
from streamsvm.engine.decimal_source import decimals_of
from streamsvm.engine.source import BlockSource
from streamsvm.store.reading import Store

_LEAST_DIVISOR = 1e-100  # A smaller column's square, or its weight, would be out of range.


def divisors_of(store: Store) -> Vector:
    largest = store.column("max_abs")
    if store.manifest.is_rounded:
        largest = decimals_of(largest.astype(np.float32))
    return np.where(largest >= _LEAST_DIVISOR, largest, 1.0)


class ScaledSource:
    """Its values are doubles. Rounding them would make the bound one of other data."""

    def __init__(self, store: Store, source: BlockSource) -> None:
        assert isinstance(store.layout, Layout)
        self._source, self._divisors = source, divisors_of(store)
        self.layout = replace(store.layout, value_dtype=store.layout.value_dtype and "float64")
        self.blocks, self.weighted = store.blocks, store.weighted
        self.block_labels, self.block_weights = store.block_labels, store.block_weights
        self.held_bytes = 2 * self._divisors.nbytes
        self.squares = squares = store.column("sum_squares") / self._divisors**2
        self.mean_sqnorm = float(squares.sum()) / store.rows
        self.largest_column_share = float(squares.max(initial=0) / (squares.sum() or 1))

    def block_rows(self, index: int) -> Rows:
        rows: Any = self._source.block_rows(index)
        if isinstance(rows, DenseRows):
            return DenseRows(rows.values / self._divisors)
        if rows.values is not None:  # Otherwise all are 1, and stay so.
            values = np.empty(len(rows.values))
            _divide(rows.indices, rows.values, self._divisors, values)
            rows = rows._replace(values=values)
        scaled: Rows = rows
        return scaled


@kernel
def _divide(indices: Array, values: Array, divisors: Vector, out: Vector) -> None:
    for k in range(np.uint64(len(out))):
        out[k] = values[k] / divisors[indices[k]]
