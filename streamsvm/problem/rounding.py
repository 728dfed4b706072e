"""This module bounds how far a solver's figures can be from those of the numbers as written.

Rounding each value by a relative error u moves a margin by up to u·Σ|xⱼwⱼ|. By Cauchy-Schwarz, the
moves of all rows form a vector whose length is at most the *margin error*

    Δ(w) = u·min(√(k·Σⱼ wⱼ²‖Xⱼ‖²), Σⱼ |wⱼ|·‖Xⱼ‖),

where Xⱼ is a column, and k is the most entries that a row has. So they move the summed loss by at
most the *rounding error*

    ε(w) = Δ(w)·√(c·Σ costᵢ·slopeᵢ²),

where c is the largest cost. Both come from the store's column totals, without a pass. A run lowers
its bound by these amounts, so that its gap is true of the written numbers.

The numbers of a regression are always doubles. But a margin is their small difference from a score,
and the bound is a long sum in which they cancel. So Δ also has a share of their length.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, cast

import numpy as np

from streamsvm.blocks.rows import StoredRows
from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Largest, Reduce, Steps
from streamsvm.problem.certificate import Candidate, LinearProblem
from streamsvm.problem.targets import Numbers
from streamsvm.system.arrays import Array, Vector

# These are the values of u. The one for doubles leaves room for the rounding of products.
SINGLE, DOUBLE = 2.0**-24, 2.0**-52

_OF_OFFSETS = 2.0**-46  # This is u for the offsets, with room for the rounding of long sums.

_AFFORDABLE = 0.3  # the share of the tolerance that the rounding of float32 may use up
_NEGLIGIBLE = 1e-5  # a rounding error that is not worth a pass, as a share of the objective
_STRETCH = 1e-3  # the least by which weights are lengthened, as a share of the tolerance
_LONGEST_STRETCH = 0.01  # Weights whose margins have a larger relative error are not lengthened.


class Allowance(Protocol):
    """This is what the training loop asks about rounding. `Rounding` explains each method."""

    @property
    def is_coarse(self) -> bool: ...

    def of_doubles(self) -> "Allowance": ...

    def with_error(self, problem: Any, candidate: Candidate, tol: float) -> Steps[Candidate]: ...

    def true_bound(self, problem: Any, best: Candidate, bound: float) -> float: ...

    def matters(self, problem: Any, best: Candidate, tol: float) -> bool: ...


class NoRounding:
    """K-mers and kernel values are doubles of moderate size, so their figures need no change."""

    is_coarse = False

    def of_doubles(self) -> Self:
        return self

    def with_error(self, problem: Any, candidate: Candidate, tol: float) -> Steps[Candidate]:
        yield from ()
        return candidate

    def true_bound(self, problem: Any, best: Candidate, bound: float) -> float:
        return bound

    def matters(self, problem: Any, best: Candidate, tol: float) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Rounding:
    """This allows for the rounding of stored columns, by the formulas at the top of the file."""

    unit: float  # u
    squares: Vector  # ‖Xⱼ‖²
    longest_row: int
    heaviest_row: float  # the largest row weight

    @property
    def is_coarse(self) -> bool:
        """Whether the rows are float32 roundings of decimals that could be read instead."""
        return self.unit > DOUBLE

    def of_doubles(self) -> "Rounding":
        """Return the allowance for the same rows, read as their decimals."""
        return replace(self, unit=DOUBLE)

    def with_error(
        self, problem: LinearProblem, candidate: Candidate, tol: float
    ) -> Steps[Candidate]:
        """Return the candidate with its rounding error.

        For doubles, a pass measures the error if the estimate from the column totals is not
        negligible. On separable data, margins that round to 1 can hide losses far above the
        objective. Slightly longer weights have no such losses, so those are tried too, and may be
        returned instead.
        """
        w, objective, _ = candidate
        error, negligible = (
            self._loss_error(problem, w, objective),
            min(_NEGLIGIBLE, tol / 10) * objective,
        )
        if self.is_coarse or error <= negligible:
            return Candidate(w, objective, error)
        measured, relative_error = yield from self._measured(problem, w)
        if measured.rounding_error <= negligible or relative_error > _LONGEST_STRETCH:
            return measured
        longer, _ = yield from self._measured(
            problem, (1 + max(4 * relative_error, _STRETCH * tol)) * w
        )
        return min(measured, longer, key=lambda found: found.objective + found.rounding_error)

    def true_bound(self, problem: LinearProblem, best: Candidate, bound: float) -> float:
        """Turn a bound for the rounded numbers into one for the written numbers.

        For doubles, the optimum's rounding error is taken to be that of the best weights. The
        convexity that proves the bound for float32 says nothing in a column of 10¹⁸, whose weight
        has almost no penalty.
        """
        return bound - (
            self._optimum_shift(problem, best, best.objective - bound)
            if self.is_coarse
            else best.rounding_error
        )

    def matters(self, problem: LinearProblem, best: Candidate, tol: float) -> bool:
        """Tell whether float32 would use up so much of the tolerance that decimals are needed."""
        allowed = tol * best.objective
        return self.is_coarse and (
            best.rounding_error + self._optimum_shift(problem, best, allowed / 2)
            > _AFFORDABLE * allowed
        )

    def _measured(self, problem: LinearProblem, w: Vector) -> Steps[tuple[Candidate, float]]:
        """Measure the rounding error of w row by row, in a pass.

        Also return the largest error of a margin, relative to that margin or to their unit if that
        is larger.
        """
        weights, unit = problem.by_class(w), self.unit

        def visit(block: Block) -> None:
            errors = np.zeros(len(block.numbers))
            for own in w.reshape(problem.outputs, -1):
                _raise_to_errors(cast(StoredRows, block.rows), own, unit, errors)
            if isinstance(problem.targets, Numbers):
                errors += _OF_OFFSETS * np.abs(problem.targets.offsets(block))
            margins, loss, largest_loss = problem.losses_within(block, errors)
            shares = errors / np.maximum(np.abs(margins), problem.margin_unit)
            shares = shares[problem.targets.of(block)[1] > 0]
            block.add("losses", np.array([loss, largest_loss]))
            block.add("relative error", Largest(shares.max(initial=0)))

        totals = yield from Reduce(visit, weights, name="rounding")
        (loss, largest_loss), relative_error = (
            totals["losses"].tolist(),
            float(totals["relative error"].value),
        )
        penalty = problem.penalty.value(w)
        # If no row has a loss, the weights must grow by the relative error to keep it so.
        error = max(largest_loss - loss, 2 * relative_error * penalty)
        return Candidate(w, penalty + loss, error), relative_error

    def _margin_error(self, w: Vector) -> float:
        """Return Δ(w)."""
        squared, plain = _column_sums(w.reshape(-1, len(self.squares) + 1), self.squares)
        return self.unit * min(math.sqrt(self.longest_row * squared), plain)

    def _sensitivity(self, problem: LinearProblem, objective: float) -> float:
        """Return ε(w)/Δ(w), assuming that rounding does not double the loss."""
        largest_cost = self.heaviest_row * problem.targets.costs.largest
        return math.sqrt(largest_cost * problem.squared_slopes(2 * objective))

    def _loss_error(self, problem: LinearProblem, w: Vector, objective: float) -> float:
        """Return ε(w)."""
        margin_error = self._margin_error(w) + _OF_OFFSETS * problem.offsets_length
        return margin_error * self._sensitivity(problem, objective)

    def _optimum_shift(self, problem: LinearProblem, best: Candidate, gap: float) -> float:
        """Return the most by which rounding can raise the optimum.

        P is 1-strongly convex, so the rounded optimum is within √(2·gap) of the best weights. The
        rounding error grows by at most κ for each unit of distance, and convexity makes up for all
        of that growth but κ²/2.
        """
        kappa = (
            self.unit * math.sqrt(self.squares.sum()) * self._sensitivity(problem, best.objective)
        )
        return best.rounding_error + kappa * math.sqrt(2 * max(gap, 0)) + kappa**2 / 2


@jit
def _column_sums(weights: Array, squares: Vector) -> tuple[float, float]:
    """Return Σ wⱼ²‖Xⱼ‖² and Σ |wⱼ|·‖Xⱼ‖, summed over all rows of weights."""
    squared = plain = 0.0
    for w in weights:
        for j in range(len(squares)):
            term = w[j] * w[j] * squares[j]
            squared, plain = squared + term, plain + math.sqrt(term)
    return squared, plain


@jit
def _raise_to_errors(rows: StoredRows, w: Vector, unit: float, errors: Vector) -> None:
    """Raise each entry of `errors` to the most that rounding can change that row's score."""
    for i in range(np.uint64(len(errors))):
        errors[i] = max(errors[i], unit * (rows.row_dot_magnitudes(i, w) + abs(w[-1])))
