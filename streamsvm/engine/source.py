"""Where blocks come from."""

from collections.abc import Sequence
from typing import Protocol

from streamsvm.arrays import Array
from streamsvm.blocks.rows import Rows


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
