"""A sample of the rows stays in the working set, and stands in for all rows between passes.

Let h be the rows' curvatures, and H = Xᵀ·diag(h)·X for the sample. It serves twice.

**An estimate of the Hessian.** A pass gives the exact `Moments` of all rows. They fix the part M of
the Hessian that comes from the columns' means, and the diagonal D of what centring leaves. The
sample adds only the correlations, from its own centred matrix C:

    B = I + M + S·(C + λI)·S,    where S² = D / (diag(C) + λ).

So B has the exact diagonal. The shrinkage λ fades out the correlations of columns that few sampled
rows have, since those are mostly noise.

**A lower bound.** The dual point α = −cost·loss′(m) leaves a gap of ½‖g‖², for the gradient g. That
is the true excess times the Hessian's eigenvalues, which grow with the rows, so it is useless on
large data. But the sample's α can absorb most of g while all other α stay fixed. Moving them by
−h·y·(x·δ), where (I + H)·δ = −g − r, leaves a gap of about −½g·δ + ½‖r‖². The bound itself is
computed from the moved α, so it is true however far that estimate is off.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Reduce, Scope, Steps, Totals
from streamsvm.options import Intercept
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import DualSums, add_dual, combined, dual_parts, lower_bound
from streamsvm.problem.losses import Loss
from streamsvm.solvers.margins import Margins, derivatives
from streamsvm.system.arrays import Vector

_ALPHA, _CURVATURE = "sample alpha", "sample curvature"  # These last only through one step.
BYTES_PER_ROW = 16

# A row's curvature is lowered so that its α stays feasible while its margin moves by this much.
_SAFE_MOVE = 0.3
# λ is at least what this many entries add to a column's diagonal. It also leaves so few columns
# above it that the sample has this many rows for each.
_SHRINKAGE, _ROWS_PER_COLUMN = 10, 20
_REDUCTION, _MOST_PRODUCTS = 0.1, 30  # of a solve with B
_MOST_BOUND_PRODUCTS = 60
_HOPELESS = 2  # No bound is tried if a first estimate of its gap is this many times too large.
_AIM = 0.9  # The gap that a bound aims at is this share of the one allowed.
_NEGLIGIBLE = 1e-12  # as a sum of curvatures


@dataclass(frozen=True)
class Moments:
    """These are some rows' Σ h·x and Σ h·x², entry by entry. The last entry of both is Σ h."""

    sums: Vector
    squares: Vector

    @staticmethod
    def add(block: Block, h: Vector) -> None:
        block.add_rows("sums", h)
        block.add_squares("squares", h)

    def plus(self, totals: Totals) -> "Moments":
        return Moments(self.sums + totals.pop("sums", 0), self.squares + totals.pop("squares", 0))

    @property
    def total(self) -> float:
        """Σ h, or 1 if there is no curvature, since a free intercept would have no step then."""
        return float(self.sums[-1]) if self.sums[-1] > _NEGLIGIBLE else 1.0

    def spread(self) -> Vector:
        """Return D, the diagonal of the centred Hessian. It is 0 for the intercept."""
        spread: Vector = np.maximum(self.squares - self.sums**2 / self.total, 0)
        spread[-1] = 0
        return spread

    def mean_part(self, vector: Vector) -> Vector:
        """Multiply a vector by M, the part of the Hessian that centring takes away."""
        means = np.append(self.sums[:-1] / self.total, 1.0)
        part: Vector = means * (self.total * float(means @ vector))
        return part

    def inverse(self, intercept: Intercept) -> Callable[[Vector], Vector]:
        """Return a function that solves with I + M + D, by Sherman and Morrison's formula."""
        means, scales = self.sums[:-1] / self.total, 1 / (1 + self.spread()[:-1])
        scaled = means * scales
        pivot = 1 / self.total + float(scaled @ means)

        def solve(rhs: Vector) -> Vector:
            shift, b = float(scaled @ rhs[:-1]), 0.0
            if intercept != "none":
                b = (rhs[-1] * pivot - shift) / (1 + pivot * (intercept == "penalized"))
            return np.append(scales * rhs[:-1] - scaled * ((shift + b) / pivot), b)

        return solve


@dataclass(frozen=True)
class Sample:
    """This is the working set with its curvature at some weights."""

    problem: BinaryProblem
    moments: Moments
    shrinkage: float

    @classmethod
    def at(cls, problem: BinaryProblem, w: Vector) -> Steps[Self]:
        def visit(block: Block) -> None:
            margins = Margins.of(problem, block)
            alpha, h = derivatives(problem.loss, margins.values, margins.costs)
            _limit_curvature(problem.loss, alpha, margins.costs, h)
            block.temporary(_ALPHA)[:], block.temporary(_CURVATURE)[:] = alpha, h
            Moments.add(block, h)
            block.add("sizes", np.array([np.count_nonzero(h), block.rows.lengths() @ (h > 0)]))

        totals = yield from Reduce(visit, {"w": w}, Scope.WORKING_SET, name="sample")
        moments, (rows, entries) = Moments(0 * w, 0 * w).plus(totals), totals["sizes"] + np.zeros(2)
        spread = moments.spread()
        shrinkage = _SHRINKAGE * spread.sum() / max(entries, 1) or 1.0
        if (supported := int(rows / _ROWS_PER_COLUMN) + 1) < len(spread):
            shrinkage = max(shrinkage, np.partition(spread, -supported)[-supported])
        return cls(problem, moments, float(shrinkage))

    def solve(self, exact: Moments, rhs: Vector) -> Steps[tuple[Vector, Vector]]:
        """Solve B·p = rhs roughly, for the moments of all rows. Return p and its residual."""
        penalty, own = self.problem.penalty, self.moments
        scales = np.sqrt(exact.spread() / (own.spread() + self.shrinkage))

        def times(vector: Vector) -> Steps[Vector]:
            scaled = scales * vector
            centred = (yield from self._times(scaled)) - own.mean_part(scaled)
            centred += self.shrinkage * scaled
            return scales * centred + exact.mean_part(vector) + penalty.gradient(vector)

        solve = _Solve(rhs, exact.inverse(penalty.intercept))
        target = _REDUCTION**2 * solve.norm
        while solve.norm > target and solve.products < _MOST_PRODUCTS:
            solve.advance((yield from times(solve.direction)))
        return solve.solution, penalty.project(solve.residual)

    def lower_bound(
        self, gradient: Vector, parts: list[DualSums], allowed_gap: float
    ) -> Steps[float]:
        """Return a bound that aims at this gap, from the dual sums of all rows at our weights.

        It is 0 if the gap is plainly out of reach, which saves the work of computing it.
        """
        problem = self.problem
        solve = _Solve(-gradient, self.moments.inverse(problem.intercept))
        if 0.5 * solve.norm > _HOPELESS * allowed_gap:
            return 0.0
        while solve.norm > 0 and solve.products < _MOST_BOUND_PRODUCTS:
            absorbed = -0.5 * float(gradient @ solve.solution)
            left = 0.5 * float(np.square(problem.penalty.project(solve.residual)).sum())
            if absorbed > allowed_gap:
                return 0.0
            if absorbed + left < _AIM * allowed_gap:
                break
            product = yield from self._times(solve.direction)
            solve.advance(product + problem.penalty.gradient(solve.direction))

        def visit(block: Block) -> None:
            changes = Margins.of(problem, block, "step")
            alpha, h, costs = block.temporary(_ALPHA), block.temporary(_CURVATURE), changes.costs
            moved = np.empty(len(alpha))
            _move(problem.loss, alpha, h, changes.values, costs, moved)
            add_dual(problem, block, moved, changes.signs, costs, before=alpha)

        weights = {"step": solve.solution}
        totals = yield from Reduce(visit, weights, Scope.WORKING_SET, name="sample")
        if changed := dual_parts(totals):
            parts = [combined(pair) for pair in zip(parts, changed, strict=True)]
        return lower_bound(problem, combined(parts), parts)

    def _times(self, vector: Vector) -> Steps[Vector]:
        """Multiply a vector by H."""

        def visit(block: Block) -> None:
            block.add_rows("product", block.temporary(_CURVATURE) * block.dot("vector"))

        totals = yield from Reduce(visit, {"vector": vector}, Scope.WORKING_SET, name="sample")
        product: Vector = totals["product"]
        return product


class _Solve:
    """These are conjugate gradients from 0, with any preconditioner."""

    def __init__(self, rhs: Vector, precondition: Callable[[Vector], Vector]) -> None:
        self.solution, self.residual, self._precondition = np.zeros(len(rhs)), rhs, precondition
        self.direction, self.products = precondition(rhs), 0
        self.norm = float(rhs @ self.direction)

    def advance(self, product: Vector) -> None:
        """Take a step, given the matrix times `direction`."""
        if not (curvature := float(self.direction @ product)) > 0:
            self.norm = 0.0  # The matrix is singular in this direction, so the solve ends.
            return
        length = self.norm / curvature
        self.solution += length * self.direction
        self.residual = self.residual - length * product
        preconditioned, before = self._precondition(self.residual), self.norm
        self.norm, self.products = float(self.residual @ preconditioned), self.products + 1
        self.direction = preconditioned + self.norm / before * self.direction


@jit
def _limit_curvature(loss: Loss, alpha: Vector, costs: Vector, h: Vector) -> None:
    largest_slope = loss.negative_slope(-math.inf)
    for i in range(len(h)):
        if h[i]:
            h[i] = min(h[i], min(alpha[i], costs[i] * largest_slope - alpha[i]) / _SAFE_MOVE)


@jit
def _move(
    loss: Loss, alpha: Vector, h: Vector, changes: Vector, costs: Vector, moved: Vector
) -> None:
    largest_slope = loss.negative_slope(-math.inf)
    for i in range(len(h)):
        moved[i] = alpha[i]
        if h[i]:
            moved[i] = min(max(alpha[i] - h[i] * changes[i], 0.0), costs[i] * largest_slope)
