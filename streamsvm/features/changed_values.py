"""A map that changes the values of rows as their blocks are loaded gets its source or view here."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from streamsvm.blocks.layout import Layout
from streamsvm.blocks.operator import column_squares
from streamsvm.blocks.rows import Rows
from streamsvm.engine.source import BlockSize, BlockSource, block_bytes
from streamsvm.engine.view import View
from streamsvm.system.arrays import Vector

Change = Callable[[Any], Rows]  # It takes the rows of a whole block, and leaves them as they are.


def with_changed_values(
    raw: View, change: Change, squares: Vector | None, own_bytes: int, keeps_ones: bool = False
) -> View:
    """Return a view whose rows have other values in the cells that they store.

    With `keeps_ones`, the change gives no values to rows that have none.
    """
    layout = raw.source.layout
    assert isinstance(layout, Layout)
    if layout.value_dtype or not keeps_ones:
        layout = replace(layout, value_dtype="float64")
    source = ChangedSource(raw.source, change, layout, raw.source.blocks, squares)
    return replace(
        raw,
        source=source,
        squares=squares,
        # A view of stored columns holds only their squares, which these replace.
        held_bytes=own_bytes + raw.held_bytes - (0 if raw.squares is None else raw.squares.nbytes),
        thread_bytes=raw.loading_bytes,
        loading_bytes=raw.loading_bytes + max(block_bytes(source)),
    )


class ChangedSource:
    """This changes a source's blocks as they are loaded, into ones of this layout and these sizes.

    The new values are doubles, since rounding them would make the bound one of other data.
    `squares` has their sum of squares in each column, if that is known.
    """

    def __init__(
        self,
        source: BlockSource,
        change: Change,
        layout: Layout,
        blocks: Sequence[BlockSize],
        squares: Vector | None,
    ) -> None:
        self._source, self._change, self._squares = source, change, squares
        self.layout, self.blocks, self.weighted = layout, blocks, source.weighted
        self.block_labels, self.block_weights = source.block_labels, source.block_weights

    def block_rows(self, index: int) -> Rows:
        return self._change(self._source.block_rows(index))

    @property
    def mean_sqnorm(self) -> float:
        return self._sizes[0]

    @property
    def largest_column_share(self) -> float:
        return self._sizes[1]

    @cached_property
    def _sizes(self) -> tuple[float, float]:
        """Both figures only steer the solvers, so the first block can stand in for the totals."""
        squares, rows = self._squares, sum(block.rows for block in self.blocks)
        if squares is None:
            rows = self.blocks[0].rows
            squares = column_squares(self.block_rows(0), np.ones(rows), self.layout.features)
        return float(squares.sum()) / rows, float(squares.max(initial=0) / (squares.sum() or 1))
