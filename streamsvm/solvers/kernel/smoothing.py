"""The smooth objective that the kernel methods descend, and its minimum along a line.

The hinge is minimised as a Huber loss whose width shrinks, and is certified as itself.

Departure from the paper: its parabola is centred on the margin, where α is half the cost, so the
width must come near 0, and the problem is then far from quadratic. Here each narrowing also shifts
a row's parabola, until it has the row's present α at the margin. That is the method of multipliers,
which converges at any width. It serves the lp loss too.
"""

import math
from dataclasses import dataclass

import numpy as np

from streamsvm.engine.operations import Needs, Steps
from streamsvm.problem.kernel import Terms
from streamsvm.problem.kernel_matrix import KernelMatrix
from streamsvm.problem.losses import PowerHinge
from streamsvm.solvers.alm.lagrangian import estimates
from streamsvm.solvers.line_search import minimise_smooth
from streamsvm.solvers.margins import Margins, derivatives
from streamsvm.system.arrays import Array, Vector

_FIRST_WIDTH = 0.5  # of the parabola, from end to end
_FIRST_GIVE = 0.05  # times a row's squared length. With a large C, that is the wider one.
_LEAST_GIVE = 1e-13  # likewise


def vector_needs(rows: int) -> Needs:
    """Those of either method, without any part of the kernel matrix."""
    return Needs(48 * 8 * (rows + 1))


@dataclass(frozen=True)
class Smoothing:
    """A row's parabola spans margins of `give` times its cost. A smooth loss has no multipliers."""

    give: float = 0.0
    multipliers: Vector | None = None

    @classmethod
    def first(cls, terms: Terms, w: Vector) -> "Smoothing":
        loss = terms.binary.loss
        if not (isinstance(loss, PowerHinge) and loss.p < 2):
            return cls()
        cost, sqnorm = terms.costs[terms.costs > 0].mean(), np.mean(terms.lengths**2)
        give = max(_FIRST_WIDTH / cost, _FIRST_GIVE * sqnorm)
        return cls(float(give), terms.feasible(terms.signs * w[:-1]))

    def derivatives(self, terms: Terms, margins: Vector) -> tuple[Vector, Vector]:
        """Each row's α, which is minus the slope of its term, and its curvature."""
        if self.multipliers is None:
            return derivatives(terms.binary.loss, margins, terms.costs)
        rows = Margins(terms.binary, margins, terms.signs, terms.costs)
        return estimates(rows, self.multipliers, 1 / self.give)

    def shift(self, alpha: Vector) -> float:
        """What the dual would gain at least, if these became the multipliers."""
        if self.multipliers is None:
            return -math.inf
        return 0.5 * self.give * float(np.sum((alpha - self.multipliers) ** 2))

    def narrowed(self, terms: Terms, alpha: Vector, share: float) -> "Smoothing":
        least = _LEAST_GIVE * float(np.mean(terms.lengths**2))
        return Smoothing(max(share * self.give, least), alpha)


@dataclass(frozen=True)
class Point:
    """Weights, or a direction, with their image."""

    w: Vector
    image: Vector

    @classmethod
    def of(cls, matrix: KernelMatrix, w: Vector, wanted: Array) -> Steps["Point"]:
        """Only the rows that a mask names keep their weights."""
        w = w * np.append(wanted, True)
        (image,) = yield from matrix.images([w], wanted)
        return cls(w, image)

    def moved(self, length: float, direction: "Point") -> "Point":
        return Point(self.w + length * direction.w, self.image + length * direction.image)


def search(
    terms: Terms, smoothing: Smoothing, start: Point, direction: Point
) -> Steps[tuple[float, float]]:
    """The best length of a step, and the slope at its start. Section 2.5.3: a trial is O(n)."""
    margins, changes = terms.margins(start.image), terms.margins(direction.image)
    slope, bend = (terms.inner(direction.w, it.image) for it in (start, direction))
    bend += 2 * terms.rounding(direction.w)  # Otherwise a step that changes nothing has no end.

    def along(length: float) -> Steps[tuple[float, float]]:
        yield from ()
        alpha, h = smoothing.derivatives(terms, margins + length * changes)
        return slope + length * bend - float(alpha @ changes), bend + float(h @ changes**2)

    slope_at_0, _ = yield from along(0.0)
    return (yield from minimise_smooth(along, slope_at_0)), slope_at_0
