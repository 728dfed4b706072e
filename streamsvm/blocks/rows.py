"""These protocols say what every layout of rows can do. `take` copies rows and packs them."""

from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from streamsvm.compiled import inline, jit
from streamsvm.system.arrays import Array, Vector

_AHEAD = 4  # how many rows ahead a loop prefetches


class Rows(Protocol):
    """These are consecutive rows. Compiled loops call the `row_*` methods, and Python the others.

    An *entry* is a stored number: a non-zero of a sparse row, any cell of a dense one, or a word of
    a sequence.
    """

    def row_dot(self, i: Any, w: Vector) -> float:
        """Return xᵢ·w."""

    def row_dot_sequential(self, i: Any, w: Vector) -> float:
        """Return xᵢ·w, in a loop that reads the following rows next, which may be prefetched."""

    def row_add(self, i: Any, scale: float, w: Vector) -> None:
        """Add scale·xᵢ to w."""

    def row_sqnorm(self, i: Any) -> float:
        """Return ‖xᵢ‖²."""

    def row_add_squares(self, i: Any, scale: float, w: Vector) -> None:
        """Add scale·xᵢⱼ² to each wⱼ.

        Rows whose features are implicit leave out those that are never common. The next two methods
        take the shares of those features to be 1.
        """

    def row_add_shares(self, i: Any, scale: float, shares: Array, w: Vector) -> None:
        """Add scale·sharesⱼ·xᵢⱼ to each wⱼ."""

    def row_sqnorm_shares(self, i: Any, shares: Array) -> float:
        """Return Σⱼ sharesⱼ·xᵢⱼ²."""

    def row_locate(self, i: Any) -> None:
        """Start loading the offset of row i into the cache, some time before `row_prefetch`."""

    def row_prefetch(self, i: Any) -> None:
        """Start loading row i into the cache."""

    def row_prefetch_weights(self, i: Any, w: Array) -> None:
        """Start loading the entries of w that row i uses. The row should be in the cache by now."""

    def row_copy(self, i: Any, target: Self, j: Any) -> None:
        """Write row i as row j of `target`, directly after that one's row j − 1."""

    def size(self) -> int:
        """Return the number of rows."""

    def entries(self) -> int:
        """Return the number of entries in all rows."""

    def lengths(self) -> Array:
        """Return the number of entries in each row."""

    def slice(self, start: int, stop: int) -> Self:
        """Return a range of the rows, without copying them."""

    def begin_at(self, row: int, entry: int) -> None:
        """Set the entry at which a row will start, in rows that are not written yet."""


@runtime_checkable
class StoredRows(Rows, Protocol):
    """The entries of these rows are their features, so single columns can be read and scaled."""

    def row_entry(self, i: Any, j: Any) -> float:
        """Return xᵢⱼ."""

    def row_dot_magnitudes(self, i: Any, w: Vector) -> float:
        """Return Σⱼ |xᵢⱼ·wⱼ|."""

    def row_dot_lanes(self, i: Any, weights: Array, total: Any) -> Any:
        """Return the lanes total + xᵢ·weights. The weights have a row of lanes for each feature."""

    def row_add_lanes(self, i: Any, scales: Any, weights: Array) -> None:
        """Add xᵢⱼ times the lanes `scales` to each row j of such weights."""

    def add_gram(self, scales: Vector, out: Array) -> None:
        """Add Σ scaleᵢ·xᵢxᵢᵀ to at least the upper triangle of `out`, each row extended by a 1."""

    def dot_stack(self, weights: Array) -> Array:
        """Return X·weights, each row extended by a 1. The weights have a column for each vector."""

    def add_stack(self, scales: Array, is_squared: bool, out: Array) -> None:
        """Add Xᵀ·scales to `out`, each row extended by a 1, and with its entries squared or not."""

    def select(self, places: Array, numbers: Array) -> Self:
        """Copy the columns at `places`. `numbers` counts those from 1, and is 0 for the others."""

    def matrix(self, features: int) -> Any:
        """Return the rows as a numpy array or a scipy CSR array, which may share their memory."""


ROW_METHODS, STORED_ROW_METHODS = (
    [name for name in dir(kind) if name.startswith("row_")] for kind in (Rows, StoredRows)
)


@inline
def picked(rows: Rows, picks: Array, k: int) -> Any:
    """Return the row number picks[k] in a loop over k, and prefetch the rows that come next."""
    last = len(picks) - 1
    rows.row_locate(np.uint64(picks[min(k + 2 * _AHEAD, last)]))
    rows.row_prefetch(np.uint64(picks[min(k + _AHEAD, last)]))
    return np.uint64(picks[k])


@jit
def take(rows: Rows, picks: Array, target: Rows, first: int) -> None:
    """Copy the picked rows to `target`, from its row `first` on.

    If the picks ascend, `rows` may be `target` itself. The copy then closes the gaps between them.
    """
    for k in range(len(picks)):
        rows.row_copy(np.uint64(picks[k]), target, np.uint64(first + k))
