"""The kernel matrix of all rows, of which only the columns that a product needs are computed.

A pass computes them a tile at a time, as the rows stream by. While they fit in `room` they are
kept, since the next step has mostly the same support vectors. What is kept changes no result.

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
    def __init__(self, centers: Centers, room: int = 0) -> None:
        self._centers, self._room = centers, room  # in columns
        self._forget()

    def images(self, vectors: Sequence[Vector], wanted: Array) -> Steps[Array]:
        """Kβ and then b, for some weight vectors. Rows that the mask leaves out get 0."""
        images = np.array(vectors)
        support = np.flatnonzero(images[:, :-1].any(axis=0))
        coef, images[:, :-1] = np.ascontiguousarray(images[:, support]), 0
        if not len(support):
            return images
        if (slots := (yield from self._kept(support))) is None:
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
        """Among the rows that a mask names."""
        support = np.flatnonzero(wanted)
        slots, matrix = (yield from self._kept(support)), np.zeros((len(support),) * 2)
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

    def _forget(self) -> None:
        self._columns = np.zeros((0, self._centers.count))
        self._owners = np.full(self._room, _NONE)

    def _kept(self, support: Array) -> Steps[Array | None]:
        """The slots of these columns, unless they are too many. The memory is then free."""
        if len(support) > self._room:
            self._forget()
            return None
        if not len(self._columns):  # It takes up memory only as it is filled.
            self._columns = np.empty((self._room, self._centers.count))
        if len(missing := np.setdiff1d(support, self._owners)):
            idle = np.flatnonzero(~np.isin(self._owners, support))
            slots = idle[np.argsort(self._owners[idle] != _NONE, kind="stable")][: len(missing)]
            self._owners[slots] = _NONE
            yield from self._filling(missing, slots)
            self._owners[slots] = missing
        order = np.argsort(self._owners)
        return order[np.searchsorted(self._owners, support, sorter=order)]

    def _filling(self, numbers: Array, slots: Array) -> Reduce:
        # BLAS rounds by the shape of a tile, so all are whole.
        padding = 0, -len(numbers) % self._centers.tile_step
        columns = self._centers.take(np.pad(numbers, padding, "edge"))

        def fill(rows: Array, X: Matrix) -> None:
            for some, others, tile in columns.tiles(X, len(numbers)):
                first = rows[some.start]
                self._columns[slots[others], first : first + len(tile)] = tile.T

        return self._pass(np.ones(self._centers.count, bool), fill, "kernel columns")

    def _pass(self, wanted: Array, use: Callable[[Array, Matrix], None], name: str) -> Reduce:
        def visit(block: Block) -> None:
            if len(picks := np.flatnonzero(wanted[block.numbers])):
                rows: Any = block.rows
                use(block.numbers[picks], rows.matrix(self._centers.features)[picks])

        return Reduce(visit, name=name)


@jit
def _combine(columns: Array, slots: Array, coef: Array, start: int, stop: int, out: Array) -> None:
    for j in range(len(slots)):
        part = columns[slots[j], start:stop]
        for k in range(len(coef)):
            sums, scale = out[k, start:stop], coef[k, j]
            for i in range(len(part)):
                sums[i] += scale * part[i]


@jit
def _copy(columns: Array, slots: Array, support: Array, start: int, stop: int, out: Array) -> None:
    for i in range(start, stop):
        column, line = columns[slots[i]], out[i, : i + 1]
        for j in range(len(line)):
            line[j] = column[np.uint64(support[j])]
