"""This module has the smooth objective that the kernel methods descend, and its line search.

The hinge is minimised as a Huber loss whose width shrinks, but is certified as the hinge.

This departs from the paper, whose parabola is centred on the margin, where α is half the cost.
There the width must come near 0, and the problem is then far from quadratic. Here each narrowing
also shifts a row's parabola, until it has the row's present α at the margin. That is the method of
multipliers, which converges at any width. It serves the lp loss too.
"""

import math
from dataclasses import dataclass

import numpy as np

from streamsvm.engine.operations import Needs, Steps
from streamsvm.problem.kernel import KernelObjective
from streamsvm.problem.kernel_matrix import KernelMatrix
from streamsvm.problem.losses import PowerHinge
from streamsvm.solvers.line_search import minimise_smooth
from streamsvm.solvers.margins import Margins, derivatives, proximal_derivatives
from streamsvm.system.arrays import Array, Vector

_FIRST_WIDTH = 0.5  # of the parabola, from end to end
_FIRST_INVERSE_MU = 0.05  # times a row's squared length. With a large C, this is the wider start.
_LEAST_INVERSE_MU = 1e-13  # times a row's squared length


def vector_needs(rows: int) -> Needs:
    """Return the memory of either method, without any part of the kernel matrix."""
    return Needs(48 * 8 * (rows + 1))


@dataclass(frozen=True)
class Smoothing:
    """A smoothing has the multipliers and 1/μ. A loss that is already smooth needs neither.

    A row's parabola spans a range of margins of its cost divided by μ.
    """

    inverse_mu: float = 0.0
    multipliers: Vector | None = None

    @classmethod
    def first(cls, objective: KernelObjective, w: Vector) -> "Smoothing":
        loss = objective.binary.loss
        if not (isinstance(loss, PowerHinge) and loss.p < 2):
            return cls()
        cost, sqnorm = objective.costs[objective.costs > 0].mean(), np.mean(objective.lengths**2)
        inverse_mu = max(_FIRST_WIDTH / cost, _FIRST_INVERSE_MU * sqnorm)
        return cls(float(inverse_mu), objective.feasible(objective.signs * w[:-1]))

    def derivatives(self, objective: KernelObjective, margins: Vector) -> tuple[Vector, Vector]:
        """Return each row's α, which is minus the slope of its loss term, and its curvature."""
        if self.multipliers is None:
            return derivatives(objective.binary.loss, margins, objective.costs)
        rows = Margins(objective.binary, margins, objective.signs, objective.costs)
        return proximal_derivatives(rows, self.multipliers, 1 / self.inverse_mu)

    def dual_increase(self, alpha: Vector) -> float:
        """Return the least by which the dual would rise if this α became the multipliers."""
        if self.multipliers is None:
            return -math.inf
        return 0.5 * self.inverse_mu * float(np.sum((alpha - self.multipliers) ** 2))

    def narrowed(self, objective: KernelObjective, alpha: Vector, share: float) -> "Smoothing":
        """Make α the multipliers, and narrow the parabolas to this share of their width."""
        least = _LEAST_INVERSE_MU * float(np.mean(objective.lengths**2))
        return Smoothing(max(share * self.inverse_mu, least), alpha)


@dataclass(frozen=True)
class Point:
    """A point is a weight vector, or a direction, together with its image."""

    w: Vector
    image: Vector

    @classmethod
    def of(cls, matrix: KernelMatrix, w: Vector, wanted: Array) -> Steps["Point"]:
        """Compute the image of w, after zeroing the weights of the rows that are not wanted."""
        w = w * np.append(wanted, True)
        (image,) = yield from matrix.images([w], wanted)
        return cls(w, image)

    def moved(self, length: float, direction: "Point") -> "Point":
        return Point(self.w + length * direction.w, self.image + length * direction.image)


def search(
    objective: KernelObjective, smoothing: Smoothing, start: Point, direction: Point
) -> Steps[tuple[float, float]]:
    """Return the best length of a step, and the slope at its start.

    As in section 2.5.3, each trial costs O(n).
    """
    margins, changes = objective.margins(start.image), objective.margins(direction.image)
    slope, curvature = (objective.inner(direction.w, point.image) for point in (start, direction))
    # Without this, a direction that changes nothing would have no best length.
    curvature += 2 * objective.rounding_error(direction.w)

    def along(length: float) -> Steps[tuple[float, float]]:
        yield from ()
        alpha, h = smoothing.derivatives(objective, margins + length * changes)
        return slope + length * curvature - float(alpha @ changes), curvature + float(
            h @ changes**2
        )

    slope_at_0, _ = yield from along(0.0)
    return (yield from minimise_smooth(along, slope_at_0)), slope_at_0
