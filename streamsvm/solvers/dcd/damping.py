"""Longer steps for dual coordinate descent, by damping the columns that many rows have.

A step is inversely proportional to its row's ‖x‖². Common columns make up most of that, though
their weights hardly depend on any one row. So an epoch works on the problem with an added
½·Σ (1/ρⱼ − 1)·(wⱼ − zⱼ)², where z is the w that the last epoch left. In that problem's dual, a step
moves wⱼ by only the *share* ρⱼ of what it adds to α's image, and a row's length is Σ ρⱼxⱼ². This is
the proximal point method, with one epoch for each point, and it has the same optimum.

w then lags behind the image, which adds ½‖image − w‖² to the gap. Where that is most of the gap
and falls slowly, the damping is eased for good, in the end to none.
"""

from typing import Any, NamedTuple

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.features import column_squares
from streamsvm.blocks.rows import Rows, StoredRows
from streamsvm.compiled import methods
from streamsvm.engine.working_set import best_of

COMMON = 30.0  # a column's Σ cost·x², above which it is damped at first
_POWER = 0.7
_LEAST_SHARE = 1e-3
_MOST_COLUMNS = 2**16
BYTES = 6 * 8 * _MOST_COLUMNS  # beside the shares, which take half a weight vector

_SAMPLE_STRIDE = 8  # rows
_WORTHWHILE = 0.7  # the share of ‖x‖² that is left, at most. A damped step costs a little more.
_BRISK, EASING = 0.7, 4.0  # the lag's fall in an epoch, and the rise of `common` if it is less


@methods("row_dot", "row_add", "row_sqnorm", "row_locate", "row_prefetch")
class DampedRows(NamedTuple):
    """Rows as the steps of the damped problem see them."""

    rows: Any
    shares: Array

    def row_dot(self, i: Any, w: Vector) -> Any:
        return self.rows.row_dot(i, w)

    def row_add(self, i: Any, scale: float, w: Vector) -> None:
        self.rows.row_add_shares(i, scale, self.shares, w)

    def row_sqnorm(self, i: Any) -> Any:
        return self.rows.row_sqnorm_shares(i, self.shares)

    def row_locate(self, i: Any) -> None:
        self.rows.row_locate(i)

    def row_prefetch(self, i: Any) -> None:
        self.rows.row_prefetch(i)


class Damping:
    """The damped columns of one solve, and their part of α's image."""

    def __init__(
        self, rows: Rows, columns: Array, squares: Vector, common: float, image: Vector, cost: float
    ) -> None:
        self._cost = cost
        self.rows = DampedRows(rows, np.ones(len(image), np.float32))
        self._columns, self._squares, self._image = columns, squares, image[columns]
        self._set(common)

    @classmethod
    def of(cls, rows: Rows, costs: Vector, common: float, image: Vector) -> "Damping | None":
        """None where it would not pay."""
        if not isinstance(rows, StoredRows):
            return None
        sample = np.zeros(len(costs))
        sample[::_SAMPLE_STRIDE] = _SAMPLE_STRIDE * costs[::_SAMPLE_STRIDE]
        squares = column_squares(rows, sample, len(image))
        columns = np.flatnonzero(squares > common)
        columns = columns[best_of(squares[columns], _MOST_COLUMNS)]
        own = squares[columns]
        if own @ (1 - _shares(own, common)) <= (1 - _WORTHWHILE) * squares.sum():
            return None
        return cls(rows, columns, own, common, image, float(costs.sum()))

    def center(self, w: Vector, z: Vector) -> None:
        """Make w the one that goes with α, in the problem that is centred on z."""
        center = z[self._columns]
        self._before = w[self._columns] = center + self._shares * (self._image - center)

    def follow(self, w: Vector) -> float:
        """Take note of an epoch's steps, and return the lag's part of the gap."""
        after = w[self._columns]
        self._image += (after - self._before) / self._shares
        return 0.5 * float(np.square(self._image - after).sum())

    def eases(self, lag: float, gap: float) -> bool:
        """Whether it changes the shares, after an epoch that left this lag and the rows' gap."""
        is_slow, self._lag = lag > max(gap, _BRISK * self._lag), lag
        if is_slow:
            self._set(EASING * self.common)
        return is_slow

    def _set(self, common: float) -> None:
        self._lag = np.inf
        self.common, self.share_of_ones = common, float(_shares(np.array(self._cost), common))
        self._shares = self.rows.shares[self._columns] = _shares(self._squares, common)


def _shares(squares: Vector, common: float) -> Array:
    least = min(_LEAST_SHARE * common / COMMON, 1.0)
    return np.clip((common / squares) ** _POWER, least, 1.0).astype(np.float32)
