"""A sample of the rows stays in the working set, and stands in for all rows between passes.

Let h be the rows' curvatures, and H = Xᵀ·diag(h)·X for the sample. It serves twice.

**An estimate of the Hessian**, for a binary problem. A pass gives M and D of `estimates` exactly.
The sample adds only the correlations, from its own centred matrix C:

    B = I + M + S·(C + λI)·S,    where S² = D / (diag(C) + λ).

So B has the exact diagonal. The shrinkage λ fades out the correlations of columns that few sampled
rows have, since those are mostly noise.

**A lower bound.** The dual point α = −cost·loss′(m) leaves a gap of ½‖g‖², for the gradient g. That
is the true excess times the Hessian's eigenvalues, which grow with the rows, so it is useless on
large data. But the sample's α can absorb most of g while all other α stay fixed. Moving them by
−h·y·(x·δ), where (I + H)·δ = −g − r, leaves a gap of about −½g·δ + ½‖r‖². The bound itself is
computed from the moved α, so it is true however far that estimate is off. For softmax, a row's
probabilities take the place of α, and h is a matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamsvm.engine.operations import Block, Reduce, Scope, Steps, Totals
from streamsvm.problem.certificate import DualSums, combined
from streamsvm.solvers.lbfgs.estimates import Estimate, Moments
from streamsvm.solvers.lbfgs.terms import Terms
from streamsvm.system.arrays import Vector

# λ is at least what this many entries add to a column's diagonal. It also leaves so few columns
# above it that the sample has this many rows for each.
_SHRINKAGE, _ROWS_PER_COLUMN = 10, 20
_REDUCTION, _MOST_PRODUCTS = 0.1, 30  # of a solve with B
_MOST_BOUND_PRODUCTS = 60
_HOPELESS = 2  # No bound is tried if a first estimate of its gap is this many times too large.
_AIM = 0.9  # The gap that a bound aims at is this share of the one allowed.


def inverse_of(terms: Terms, estimate: Estimate, moments: Moments) -> Callable[[Vector], Vector]:
    """Return a function that solves with an estimate of the Hessian."""
    solve = estimate.inverse(moments, terms.problem.intercept)
    return lambda rhs: terms.centred(solve(terms.shaped(rhs)))


@dataclass(frozen=True)
class Sample:
    """This is the working set with its curvature at the weights w."""

    terms: Terms
    estimate: Estimate
    w: Vector
    moments: Moments
    rows: int  # that have curvature
    entries: int  # of those rows

    @classmethod
    def at(cls, terms: Terms, estimate: Estimate, w: Vector) -> Steps[Self]:
        add_moments = estimate.add

        def visit(block: Block) -> None:
            is_curved = terms.add_sample(block, add_moments)
            block.add("rows", np.count_nonzero(is_curved))
            block.add("entries", block.rows.lengths() @ is_curved)

        totals = yield from Reduce(visit, {"w": terms.shaped(w)}, Scope.WORKING_SET, name="sample")
        moments = Moments.none().plus(totals)
        return cls(terms, estimate, w, moments, int(totals["rows"]), int(totals["entries"]))

    def solve(self, exact: Moments, rhs: Vector) -> Steps[tuple[Vector, Vector]]:
        """Solve B·p = rhs roughly, for the moments of all rows. Return p and its residual."""
        penalty = self.terms.problem.penalty
        own = self.moments if self.rows else Moments(0 * rhs, 0 * rhs)
        shrinkage = self._shrinkage(own.spread())
        scales = np.sqrt(exact.spread() / (own.spread() + shrinkage))

        def times(vector: Vector) -> Steps[Vector]:
            scaled = scales * vector
            centred = (yield from self._times(scaled)) - own.mean_part(scaled)
            centred += shrinkage * scaled
            return scales * centred + exact.mean_part(vector) + penalty.gradient(vector)

        solve = _Solve(rhs, inverse_of(self.terms, self.estimate, exact))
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
        if not self.rows:
            return 0.0
        terms, penalty = self.terms, self.terms.problem.penalty
        solve = _Solve(-gradient, inverse_of(terms, self.estimate, self.moments))
        if 0.5 * solve.norm > _HOPELESS * allowed_gap:
            return 0.0
        while solve.norm > 0 and solve.products < _MOST_BOUND_PRODUCTS:
            absorbed = -0.5 * float(gradient @ solve.solution)
            left = 0.5 * float(np.square(penalty.project(solve.residual)).sum())
            if absorbed > allowed_gap:
                return 0.0
            if absorbed + left < _AIM * allowed_gap:
                break
            product = yield from self._times(solve.direction)
            solve.advance(product + penalty.gradient(solve.direction))
        totals = yield from self._reduce(terms.add_moved, "step", solve.solution)
        changed = terms.dual(totals)
        return terms.lower_bound([combined(pair) for pair in zip(parts, changed, strict=True)])

    def _shrinkage(self, spread: Vector) -> float:
        """Return λ."""
        shrinkage = _SHRINKAGE * spread.sum() / max(self.entries, 1) or 1.0
        if (supported := int(self.rows / _ROWS_PER_COLUMN) + 1) < len(spread):
            shrinkage = max(shrinkage, np.partition(spread, -supported)[-supported])
        return float(shrinkage)

    def _times(self, vector: Vector) -> Steps[Vector]:
        """Multiply a vector by H."""
        totals = yield from self._reduce(self.terms.add_product, "vector", vector)
        return np.ravel(totals["product"])

    def _reduce(self, visit: Callable[[Block], None], name: str, vector: Vector) -> Steps[Totals]:
        weights = self.terms.beside_weights(self.w) | {name: self.terms.shaped(vector)}
        return (yield from Reduce(visit, weights, Scope.WORKING_SET, name="sample"))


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
