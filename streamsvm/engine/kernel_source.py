"""Rows as their kernel values with some centres, computed as blocks are loaded."""

from typing import Any, NamedTuple

from streamsvm.arrays import Array
from streamsvm.blocks.centers import Centers, renumbered
from streamsvm.blocks.dense import DenseRows
from streamsvm.blocks.layout import Layout
from streamsvm.blocks.whitened import TILE_ROWS, KernelValues
from streamsvm.engine.cut_source import CutSource, Piece
from streamsvm.engine.source import BlockSource

_BLOCK_CELLS = 2**20


class Expansion(NamedTuple):
    centers: Centers
    columns: Array | None = None  # the centres' column, or −1, for each of a store that differs
    whitening: Array | None = None


class KernelSource:
    largest_column_share = 0.0  # Whitening spreads a row over all columns.

    def __init__(self, source: BlockSource, features: int, expansion: Expansion) -> None:
        centers, count = expansion.centers, expansion.centers.count
        self._expansion, self._features = expansion, features
        self.cut = cut = CutSource(source, max(_BLOCK_CELLS // count, 1))
        self.layout, self.weighted = Layout(count, None, "float64"), source.weighted
        self.blocks = [Piece(*it[:-1], entries=it.rows * count) for it in cut.blocks]
        self.block_labels, self.block_weights = cut.block_labels, cut.block_weights
        self.mean_sqnorm = float(centers.diagonal.mean())
        beside = sum(it.nbytes for it in expansion if it is not None)
        self.held_bytes = cut.held_bytes + beside
        # Beside a block's values: those that count in a sum of squares, and their features.
        copies = 0 if expansion.whitening is None else 2
        values = 8 * (max(it.entries for it in self.blocks) + TILE_ROWS * count)
        self.thread_bytes = cut.thread_bytes + centers.working_bytes + copies * values

    def block_rows(self, index: int) -> Any:
        centers, columns, whitening = self._expansion
        stored: Any = self.cut.block_rows(index)
        X = stored.matrix(self._features)
        values = centers.values(X if columns is None else renumbered(X, columns, centers.features))
        return DenseRows(values) if whitening is None else KernelValues(values)
