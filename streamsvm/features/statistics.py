"""This module finds the statistics of a feature map's columns on the training data.

Sums of x and x² would cancel in a column such as a timestamp, whose mean dwarfs its spread. So each
column sums the differences from its first non-zero, and its zeros are added by formula.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.dense import DenseRows
from streamsvm.compiled import inline, jit
from streamsvm.engine.view import ViewSpec, open_view
from streamsvm.features.columns import StoredColumns
from streamsvm.features.decimals import decimals_of
from streamsvm.features.feature_map import FeatureMap, Request
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array, Vector
from streamsvm.system.threads import ordered_map

_COUNT, _PIVOT, _SUM, _SQUARES, _LARGEST = range(5)
_BYTES_PER_COLUMN = 14 * 8  # for these five, and the vectors that are computed from them


class Statistics(NamedTuple):
    """Each vector has an entry for each column. Every row counts once, whatever its weight."""

    nonzeros: Array
    largest: Vector  # magnitude
    means: Vector
    variances: Vector
    passes: float = 0.0  # that finding them took


class Totals:
    """These add up the non-zeros of some columns, in the order in which they are given."""

    def __init__(self, columns: int) -> None:
        self._totals = np.zeros((columns, 5))  # A column's totals share a cache line.

    def add(self, rows: Any) -> None:
        """Add the dense or sparse rows of a whole block."""
        if isinstance(rows, DenseRows):
            _add_cells(rows.values, self._totals)
        else:
            ones = np.ones(len(rows.indices), np.float32) if rows.values is None else None
            self.add_entries(rows.indices, rows.values if ones is None else ones)

    def add_entries(self, columns: Array, values: Array) -> None:
        _add_entries(columns, values, self._totals)

    def of_nonzeros(self) -> tuple[Vector, Vector]:
        """Return the mean and the variance of each column's non-zeros alone."""
        counts, pivots, sums, squares, _ = self._totals.T
        excess = sums / np.maximum(counts, 1)
        return pivots + excess, np.maximum(squares / np.maximum(counts, 1) - excess**2, 0)

    def statistics(self, rows: int) -> Statistics:
        (means, variances), counts = self.of_nonzeros(), self._totals[:, _COUNT].copy()
        shares = counts / rows
        variances += (rows - counts) / rows * means**2
        return Statistics(
            counts, self._totals[:, _LARGEST].copy(), shares * means, shares * variances
        )


def is_stored(feature_map: FeatureMap) -> bool:
    """Tell whether a map's features are the very columns that a store's totals describe."""
    return type(feature_map) is StoredColumns


def stored_largest(store: Store) -> Vector:
    """Return the largest magnitude that was written in each column of a store."""
    largest = store.column("max_abs")
    return decimals_of(largest.astype(np.float32)) if store.manifest.is_rounded else largest


def statistics_of(feature_map: FeatureMap, request: Request) -> Statistics:
    """Return a map's statistics. They take a pass, unless the store has only zeros and ones.

    Threads load and map the blocks. The sums run in the store's order, so they do not depend on
    the threads, and there is only one set of them.
    """
    store, resources = request.store, request.resources
    job = f"find the statistics of the columns of {request.name}"
    fixed = _BYTES_PER_COLUMN * feature_map.dimension
    if is_stored(feature_map) and store.layout.name == "binary-csr":
        resources.share(fixed, 0, job)
        counts = store.column("nonzeros")
        means = counts / store.rows
        return Statistics(counts, store.column("max_abs"), means, means * (1 - means))
    with open_view(store, ViewSpec(feature_map), resources.scratch) as view:
        per_thread = view.loading_bytes + view.thread_bytes
        threads, _ = resources.share(fixed + view.held_bytes + per_thread, per_thread, job)
        totals, blocks = Totals(view.dimension), range(len(view.source.blocks))
        with ThreadPoolExecutor(threads) as pool:
            for rows in ordered_map(view.source.block_rows, blocks, pool, threads + 1):
                totals.add(rows)
                del rows
    return totals.statistics(store.rows)._replace(passes=1.0)


@inline
def _add(own: Vector, value: float) -> None:
    if value != 0:
        own[_PIVOT] = own[_PIVOT] if own[_COUNT] else value
        difference = value - own[_PIVOT]
        own[_COUNT] += 1
        own[_SUM] += difference
        own[_SQUARES] += difference * difference
        own[_LARGEST] = max(own[_LARGEST], abs(value))


@jit
def _add_entries(columns: Array, values: Array, totals: Array) -> None:
    for k in range(np.uint64(len(columns))):
        _add(totals[columns[k]], np.float64(values[k]))


@jit
def _add_cells(cells: Array, totals: Array) -> None:
    for i in range(len(cells)):
        for j in range(len(totals)):
            _add(totals[j], np.float64(cells[i, j]))
