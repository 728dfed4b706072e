"""This module multiplies by the kernel matrix of all rows, without ever building all of it.

Only the columns that a product needs are computed, a tile at a time, as the rows stream by. They
are cached as long as they fit, since the next step has mostly the same support vectors. The cache
changes no result.

Visits write into this process's arrays, so they run on threads only.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Reduce, Steps
from streamsvm.features.kernel.centers import Centers, Matrix
from streamsvm.system.arrays import Array, Vector

_NONE = -1


class KernelMatrix:
    """This stands for the matrix K, and caches up to `capacity` of its columns."""

    def __init__(self, centers: Centers, capacity: int = 0) -> None:
        self._centers, self._capacity = centers, capacity
        self._clear_cache()

    def images(self, vectors: Sequence[Vector], wanted: Array) -> Steps[Array]:
        """Return the image (Kβ, b) of each weight vector (β, b), with 0 for unwanted rows."""
        images = np.array(vectors)
        support = np.flatnonzero(images[:, :-1].any(axis=0))
        coef, images[:, :-1] = np.ascontiguousarray(images[:, support]), 0
        if not len(support):
            return images
        if (slots := (yield from self._cached_slots(support))) is None:
            columns = self._centers.take(support)

            def multiply(numbers: Array, X: Matrix) -> None:
                images[:, numbers] = columns.products(X, coef).T

            yield from self._pass(wanted, multiply, "kernel product")
            return images

        def combine(block: Block) -> None:
            _combine(self._columns, slots, coef, block.numbers[0], block.numbers[-1] + 1, images)

        yield from Reduce(combine, name="kernel product", reads_features=False)
        images[:, :-1] *= wanted
        return images

    def lower_triangle(self, wanted: Array) -> Steps[Array]:
        """Return the lower triangle of K among the rows that the mask `wanted` selects."""
        support = np.flatnonzero(wanted)
        slots, matrix = (yield from self._cached_slots(support)), np.zeros((len(support),) * 2)
        if slots is None:
            columns = self._centers.take(support)

            def compute(numbers: Array, X: Matrix) -> None:
                stop = np.searchsorted(support, numbers[-1]) + 1
                columns.values(X, out=matrix[stop - len(numbers) : stop, :stop])

            yield from self._pass(wanted, compute, "kernel matrix")
            return matrix

        def copy(block: Block) -> None:
            start, stop = np.searchsorted(support, [block.numbers[0], block.numbers[-1] + 1])
            _copy(self._columns, slots, support, start, stop, matrix)

        yield from Reduce(copy, name="kernel matrix", reads_features=False)
        return matrix

    def _clear_cache(self) -> None:
        self._columns = np.zeros((0, self._centers.count))
        self._column_in_slot = np.full(self._capacity, _NONE)

    def _cached_slots(self, support: Array) -> Steps[Array | None]:
        """Bring these columns into the cache, and return their slots.

        If they are too many, free the cache's memory and return None.
        """
        if len(support) > self._capacity:
            self._clear_cache()
            return None
        if not len(self._columns):  # np.empty takes up memory only as it is filled.
            self._columns = np.empty((self._capacity, self._centers.count))
        if len(missing := np.setdiff1d(support, self._column_in_slot)):
            idle = np.flatnonzero(~np.isin(self._column_in_slot, support))
            slots = idle[np.argsort(self._column_in_slot[idle] != _NONE, kind="stable")][
                : len(missing)
            ]
            self._column_in_slot[slots] = _NONE
            yield from self._fill_cache(missing, slots)
            self._column_in_slot[slots] = missing
        order = np.argsort(self._column_in_slot)
        return order[np.searchsorted(self._column_in_slot, support, sorter=order)]

    def _fill_cache(self, numbers: Array, slots: Array) -> Reduce:
        """Return the pass that computes the columns with these numbers into these slots."""
        # BLAS's rounding depends on the shape of a tile, so the columns are padded to whole tiles.
        padding = 0, -len(numbers) % self._centers.tile_step
        columns = self._centers.take(np.pad(numbers, padding, "edge"))

        def fill(rows: Array, X: Matrix) -> None:
            for some, others, tile in columns.tiles(X, len(numbers)):
                first = rows[some.start]
                self._columns[slots[others], first : first + len(tile)] = tile.T

        return self._pass(np.ones(self._centers.count, bool), fill, "kernel columns")

    def _pass(self, wanted: Array, use: Callable[[Array, Matrix], None], name: str) -> Reduce:
        """Return a pass that calls `use` with the numbers and values of the wanted rows."""

        def visit(block: Block) -> None:
            if len(picks := np.flatnonzero(wanted[block.numbers])):
                rows: Any = block.rows
                use(block.numbers[picks], rows.matrix(self._centers.features)[picks])

        return Reduce(visit, name=name)


@jit
def _combine(columns: Array, slots: Array, coef: Array, start: int, stop: int, out: Array) -> None:
    """Add the cached columns times `coef` to `out`, for the rows from `start` to `stop`."""
    for j in range(len(slots)):
        part = columns[slots[j], start:stop]
        for k in range(len(coef)):
            sums, scale = out[k, start:stop], coef[k, j]
            for i in range(len(part)):
                sums[i] += scale * part[i]


@jit
def _copy(columns: Array, slots: Array, support: Array, start: int, stop: int, out: Array) -> None:
    """Copy the lower triangle's rows from `start` to `stop` out of the cached columns."""
    for i in range(start, stop):
        column, line = columns[slots[i]], out[i, : i + 1]
        for j in range(len(line)):
            line[j] = column[np.uint64(support[j])]
