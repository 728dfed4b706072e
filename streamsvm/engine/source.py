"""Where blocks come from."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Protocol

from streamsvm.blocks.rows import Rows
from streamsvm.system.arrays import Array


class BlockSize(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def entries(self) -> int: ...


class RowLayout(Protocol):
    def bytes_for(self, rows: int, entries: int) -> int: ...

    def allocate(self, rows: int, entries: int) -> Rows:
        """Unwritten rows. They take up memory only as they are filled."""


class BlockSource(Protocol):
    """A store, or anything else that can hand out numbered blocks from any thread."""

    @property
    def layout(self) -> RowLayout: ...

    @property
    def blocks(self) -> Sequence[BlockSize]: ...

    @property
    def weighted(self) -> bool: ...

    @property
    def mean_sqnorm(self) -> float:
        """Of a row."""

    @property
    def largest_column_share(self) -> float:
        """Of all squares."""

    def block_rows(self, index: int) -> Rows: ...

    def block_labels(self, index: int) -> Array: ...

    def block_weights(self, index: int) -> Array | None: ...


class SameRows:
    """The base of a source that has the rows of another."""

    def __init__(self, source: BlockSource) -> None:
        self._source, self.layout, self.weighted = source, source.layout, source.weighted

    @property
    def mean_sqnorm(self) -> float:
        return self._source.mean_sqnorm

    @property
    def largest_column_share(self) -> float:
        return self._source.largest_column_share


def block_starts(source: BlockSource) -> list[int]:
    """The number of each block's first row, and then that of all rows."""
    return list(accumulate((block.rows for block in source.blocks), initial=0))


def block_bytes(source: BlockSource) -> list[int]:
    return [source.layout.bytes_for(block.rows, block.entries) for block in source.blocks]
