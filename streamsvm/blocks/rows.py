"""What every layout of rows can do, and the copy that keeps them packed."""

from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from streamsvm.compiled import inline, jit
from streamsvm.system.arrays import Array, Vector

_AHEAD = 4  # rows, by which one is prefetched


class Rows(Protocol):
    """Consecutive rows. Methods named `row_*` are for kernels, and the others for Python.

    An *entry* is a stored number: a non-zero of a sparse row, any cell of a dense one, or a word
    of a sequence.
    """

    def row_dot(self, i: Any, w: Vector) -> float:
        """xᵢ·w"""

    def row_dot_onward(self, i: Any, w: Vector) -> float:
        """The same, where the rows that follow will be read next."""

    def row_add(self, i: Any, scale: float, w: Vector) -> None:
        """w += scale·xᵢ"""

    def row_sqnorm(self, i: Any) -> float:
        """‖xᵢ‖²"""

    def row_locate(self, i: Any) -> None:
        """Start loading whatever says where row i is, some time before `row_prefetch`."""

    def row_prefetch(self, i: Any) -> None:
        """Start loading row i into the cache."""

    def row_prefetch_weights(self, i: Any, w: Array) -> None:
        """Start loading the entries of w that row i has, once the row itself is in the cache."""

    def row_copy(self, i: Any, target: Self, j: Any) -> None:
        """Write row i as row j of `target`, right behind its row j − 1."""

    def size(self) -> int:
        """The number of rows."""

    def entries(self) -> int:
        """The number of entries in all rows."""

    def lengths(self) -> Array:
        """The number of entries in each row."""

    def slice(self, start: int, stop: int) -> Self:
        """A view of some of the rows."""

    def begin_at(self, row: int, entry: int) -> None:
        """In unwritten rows, choose the entry at which a row will start."""


@runtime_checkable
class StoredRows(Rows, Protocol):
    """Rows whose entries are their features."""

    def row_entry(self, i: Any, j: Any) -> float:
        """xᵢⱼ"""

    def row_dot_magnitudes(self, i: Any, w: Vector) -> float:
        """Σⱼ |xᵢⱼ·wⱼ|"""

    def row_add_squares(self, i: Any, scale: float, w: Vector) -> None:
        """w += scale·xᵢ², entry by entry"""

    def row_add_shares(self, i: Any, scale: float, shares: Array, w: Vector) -> None:
        """w += scale·shares·xᵢ, entry by entry"""

    def row_sqnorm_shares(self, i: Any, shares: Array) -> float:
        """shares·xᵢ²"""

    def add_gram(self, scales: Vector, out: Array) -> None:
        """Add Σ scaleᵢ·xᵢxᵢᵀ to at least the upper triangle of `out`, each row extended by a 1."""

    def matrix(self, features: int) -> Any:
        """As a numpy array or a scipy CSR array, which may share their memory."""


ROW_METHODS, STORED_ROW_METHODS = (
    [name for name in dir(kind) if name.startswith("row_")] for kind in (Rows, StoredRows)
)


@inline
def picked(rows: Rows, picks: Array, k: int) -> Any:
    """The row picks[k], for a loop over k. It starts loading the rows that come next."""
    last = len(picks) - 1
    rows.row_locate(np.uint64(picks[min(k + 2 * _AHEAD, last)]))
    rows.row_prefetch(np.uint64(picks[min(k + _AHEAD, last)]))
    return np.uint64(picks[k])


@jit
def take(rows: Rows, picks: Array, target: Rows, first: int) -> None:
    """Copy the picked rows to `target`, from its row `first` on.

    Ascending picks may be taken from `target` itself, which closes the gaps between them.
    """
    for k in range(len(picks)):
        rows.row_copy(np.uint64(picks[k]), target, np.uint64(first + k))
