"""A map that changes the values of rows, but not which cells they store, has this view."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from streamsvm.blocks.layout import Layout
from streamsvm.blocks.operator import column_squares
from streamsvm.blocks.rows import Rows
from streamsvm.engine.source import block_bytes
from streamsvm.engine.view import View
from streamsvm.system.arrays import Vector

Change = Callable[[Any], Rows]  # It takes the rows of a whole block, and leaves them as they are.


def with_changed_values(
    raw: View, change: Change, squares: Vector | None, own_bytes: int, keeps_ones: bool = False
) -> View:
    """Return a view whose blocks are changed as they are loaded.

    The new values are doubles, since rounding them would make the bound one of other data.
    `squares` has their sum of squares in each column, if that is known. With `keeps_ones`, the
    change gives no values to rows that have none.
    """
    source = _ChangedSource(raw, change, squares, keeps_ones)
    return replace(
        raw,
        source=source,
        squares=squares,
        # A view of stored columns holds only their squares, which these replace.
        held_bytes=own_bytes + raw.held_bytes - (0 if raw.squares is None else raw.squares.nbytes),
        thread_bytes=raw.loading_bytes,
        loading_bytes=raw.loading_bytes + max(block_bytes(source)),
    )


class _ChangedSource:
    def __init__(self, raw: View, change: Change, squares: Vector | None, keeps_ones: bool) -> None:
        self._source = source = raw.source
        self._change, self._squares, self._dimension = change, squares, raw.dimension
        layout = source.layout
        assert isinstance(layout, Layout)
        has_values = layout.value_dtype or not keeps_ones
        self.layout = replace(layout, value_dtype="float64" if has_values else None)
        self.blocks, self.weighted = source.blocks, source.weighted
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
            squares = column_squares(self.block_rows(0), np.ones(rows), self._dimension)
        return float(squares.sum()) / rows, float(squares.max(initial=0) / (squares.sum() or 1))
