"""Damping lengthens the steps of dual coordinate descent, where many rows share some columns.

A step is inversely proportional to its row's ‖x‖². Common columns make up most of that, though
their weights hardly depend on any one row. So an epoch works on the problem with the added term

    ½·Σ (1/ρⱼ − 1)·(wⱼ − zⱼ)²,

where the *centre* z is the w that the last epoch left. In that problem's dual, a step moves wⱼ by
only the *share* ρⱼ of what it adds to α's image, and a row's squared length is Σ ρⱼxⱼ². This is the
proximal point method, with one epoch for each point, and it has the same optimum.

The weights then *lag* behind the image, which adds ½‖image − w‖² to the gap. Where that is most of
the gap and falls slowly, or where a solve fails to raise the dual, the damping is eased for good.
So at worst the method becomes the plain one.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.operator import column_squares
from streamsvm.blocks.rows import Rows
from streamsvm.blocks.shifted import deferring
from streamsvm.compiled import methods
from streamsvm.system.arrays import Array, Vector, best_of

# A column is damped if its Σ cost·x² is above a threshold, and its share is a power of their ratio.
# Easing multiplies the threshold.
FIRST_THRESHOLD, EASING = 30.0, 4.0
_POWER, _LEAST_SHARE = 0.7, 1e-3
_MOST_WEIGHTS, _FEW_COLUMNS = 2**16, 2**12  # A stack may damp this many columns in any case.
_SAMPLE_STRIDE = 8  # rows
_WORTHWHILE = 0.3  # Damping must save this share of ‖x‖², since a damped step costs a little more.
_FAST_DECAY = 0.7  # An epoch should leave at most this share of the lag.


@methods("row_dot", "row_add", "row_sqnorm", "row_locate", "row_prefetch", "row_prefetch_weights")
class DampedRows(NamedTuple):
    """These are rows as the steps of the damped problem see them."""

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

    def row_prefetch_weights(self, i: Any, w: Array) -> None:
        self.rows.row_prefetch_weights(i, w)
        self.rows.row_prefetch_weights(i, self.shares)


@contextmanager
def stepping(rows: Any, w: Array) -> Iterator[Any]:
    """Do as `deferring` does, for rows that may be damped."""
    is_damped = isinstance(rows, DampedRows)
    with deferring(rows.rows, w, rows.shares) if is_damped else deferring(rows, w) as own:
        yield rows._replace(rows=own) if is_damped else own


class Damping:
    """This holds the damped columns of one solve, and their part of α's image.

    The weights and the image may be stacks, with a row for each class.
    """

    def __init__(self, rows: Rows, common: "_Columns", threshold: float, image: Vector) -> None:
        self.rows = DampedRows(rows, np.ones(image.shape[-1], np.float32))
        self._common, self._image = common, image[..., common.places]
        self.threshold, self._lag, self.places = threshold, math.inf, common.places
        self._shares = self.rows.shares[common.places] = _shares(common.squares, threshold)

    @classmethod
    def of(
        cls,
        rows: Rows,
        costs: Vector,
        repeats: int,
        threshold: float,
        image: Vector,
        is_needed: bool,
        bias: float = 0.0,
    ) -> "Damping | None":
        """Choose the columns to damp from a sample of the rows. Return None if none would pay.

        With a `bias` of 1, the intercept is one of the columns.
        """
        sample = np.zeros(len(costs))
        sample[::_SAMPLE_STRIDE] = repeats * _SAMPLE_STRIDE * costs[::_SAMPLE_STRIDE]
        squares = column_squares(rows, sample, image.shape[-1])
        squares[-1] = bias * repeats * costs.sum()
        places = np.flatnonzero(squares > threshold)
        places = places[best_of(squares[places], _most_columns(image.size // len(squares)))]
        common = _Columns(places, squares[places], repeats * float(costs.sum()))
        saved = common.squares @ (1 - _shares(common.squares, threshold))
        pays = saved > _WORTHWHILE * squares.sum()
        return cls(rows, common, threshold, image) if pays or is_needed else None

    @property
    def intercept_share(self) -> float:
        """The share that the intercept would have, if it were a column of ones."""
        return float(_shares(np.array(self._common.of_intercept), self.threshold))

    def center(self, w: Vector, z: Vector, threads: int) -> None:
        """Make w the one that goes with α, in the problem that is centred on z.

        The next epoch averages the changes of so many threads, which divides the shares.
        """
        center, self._averaged = z[..., self.places], self._shares / np.float64(threads)
        self._before = w[..., self.places] = center + self._averaged * (self._image - center)

    def follow(self, w: Vector) -> float:
        """Update the image from an epoch's changes to w, and return the lag's part of the gap."""
        after = w[..., self.places]
        self._image += (after - self._before) / self._averaged
        return 0.5 * float(np.square(self._image - after).sum())

    def eases(self, lag: float, gap: float) -> bool:
        """Ease the damping if the lag outweighs the rows' gap and falls slowly. Tell if it did."""
        is_slow, self._lag = lag > max(gap, _FAST_DECAY * self._lag), lag
        if not is_slow or self._shares.min() == 1:
            return False
        self.threshold, self._lag = EASING * self.threshold, math.inf
        self._shares = _shares(self._common.squares, self.threshold)
        self.rows.shares[self.places] = self._shares
        return True


class _Columns(NamedTuple):
    places: Array
    squares: Vector  # Σ cost·x²
    of_intercept: float


def _shares(squares: Vector, threshold: float) -> Array:
    least = min(_LEAST_SHARE * threshold / FIRST_THRESHOLD, 1.0)
    return np.clip((threshold / squares) ** _POWER, least, 1.0).astype(np.float32)


def _most_columns(outputs: int) -> int:
    return max(_MOST_WEIGHTS // outputs, _FEW_COLUMNS)


def held_bytes(dimension: int, outputs: int = 1) -> int:
    """Return the damping's memory, apart from the shares, which take half a weight vector."""
    return 7 * 8 * outputs * min(dimension, _most_columns(outputs))
