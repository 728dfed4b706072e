"""This module bounds how far a solver's figures can be from those of the numbers as written.

Rounding each value by a relative error u moves a margin by up to u·Σ|xⱼwⱼ|. By Cauchy-Schwarz, the
moves of all rows form a vector whose length is at most the *margin error*

    Δ(w) = u·min(√(k·Σⱼ wⱼ²‖Xⱼ‖²), Σⱼ |wⱼ|·‖Xⱼ‖),

where Xⱼ is a column, and k is the most entries that a row has. So they move the summed loss by at
most the *rounding error*

    ε(w) = Δ(w)·√(c·Σ costᵢ·slopeᵢ²),

where c is the largest cost. A centred column was rounded before its mean was taken off, so each
margin may also move by u·Σⱼ |wⱼ·meanⱼ|. Both come from the store's column totals, without a
pass. A run lowers its bound by these amounts, so that its gap is true of the written numbers.

The numbers of a regression are always doubles. But a margin is their small difference from a score,
and the bound is a long sum in which they cancel. So ε has a further term, which is the same
bound for errors that are a fixed share of the offsets.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, cast

import numpy as np

from streamsvm.blocks.rows import StoredRows
from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Largest, Reduce, Steps
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import Candidate, LinearProblem
from streamsvm.problem.penalty import ElasticNet
from streamsvm.problem.targets import Numbers
from streamsvm.system.arrays import Array, Vector

# These are the values of u. The one for doubles leaves room for the rounding of products.
SINGLE, DOUBLE = 2.0**-24, 2.0**-52

_OF_OFFSETS = 2.0**-46  # This is u for the offsets, with room for the rounding of long sums.

_AFFORDABLE = 0.3  # the share of the tolerance that the rounding of float32 may use up
_MOST_DISCOUNT = 0.25  # of a threshold
_NOTICEABLE = 0.01  # an error of a threshold, as a share of what the tolerance allows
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
    """K-mers, normalised rows and kernel values are moderate doubles, so only offsets matter."""

    is_coarse = False

    def of_doubles(self) -> Self:
        return self

    def with_error(self, problem: Any, candidate: Candidate, tol: float) -> Steps[Candidate]:
        yield from ()
        return candidate._replace(rounding_error=_offsets_error(problem, candidate.objective))

    def true_bound(self, problem: Any, best: Candidate, bound: float) -> float:
        return bound - best.rounding_error

    def matters(self, problem: Any, best: Candidate, tol: float) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Rounding:
    """This allows for the rounding of stored columns, by the formulas at the top of the file."""

    unit: float  # u
    squares: Vector  # ‖Xⱼ‖²
    rows: int
    longest_row: int
    heaviest_row: float  # the largest row weight
    means: Vector | None  # |meanⱼ| of centred columns, which are always doubles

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
        error = self._loss_error(problem, w, objective)
        negligible = min(_NEGLIGIBLE, tol / 10) * objective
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
        weights, unit, mean_error = problem.by_class(w), self.unit, self._mean_error(w)

        def visit(block: Block) -> None:
            errors = np.zeros(len(block.numbers))
            for own in w.reshape(problem.outputs, -1):
                _raise_to_errors(cast(StoredRows, block.rows), own, unit, errors)
            errors += mean_error
            if isinstance(problem.targets, Numbers):
                errors += _OF_OFFSETS * np.abs(problem.targets.offsets(block))
            margins, loss, largest_loss = problem.losses_within(block, errors)
            shares = errors / np.maximum(np.abs(margins), problem.margin_unit)
            shares = shares[problem.targets.of(block)[1] > 0]
            block.add("losses", np.array([loss, largest_loss]))
            block.add("relative error", Largest(shares.max(initial=0)))

        totals = yield from Reduce(visit, weights, name="rounding")
        loss, largest_loss = totals["losses"].tolist()
        relative_error = float(totals["relative error"].value)
        penalty = problem.penalty.value(w)
        # If no row has a loss, the weights must grow by the relative error to keep it so.
        error = max(largest_loss - loss, 2 * relative_error * penalty)
        return Candidate(w, penalty + loss, error), relative_error

    def _margin_error(self, w: Vector) -> float:
        """Return Δ(w)."""
        squared, plain = _column_sums(w.reshape(-1, len(self.squares) + 1), self.squares)
        of_values = self.unit * min(math.sqrt(self.longest_row * squared), plain)
        return of_values + self._centring_error(w)

    def _centring_error(self, w: Vector) -> float:
        """Return the part of Δ(w) that comes from the columns' means."""
        return math.sqrt(self.rows * len(w) / (len(self.squares) + 1)) * self._mean_error(w)

    def _mean_error(self, w: Vector) -> float:
        """Return the most by which the rounding of the columns' means can move any score."""
        if (means := self.means) is None:
            return 0.0
        by_output = w.reshape(-1, len(means) + 1)
        return self.unit * max(float(np.abs(own[:-1]) @ means) for own in by_output)

    def _sensitivity(self, problem: LinearProblem, objective: float) -> float:
        """Return ε(w)/Δ(w), assuming that rounding does not double the loss."""
        largest_cost = self.heaviest_row * problem.targets.costs.largest
        return math.sqrt(largest_cost * problem.squared_slopes(2 * objective))

    def _loss_error(self, problem: LinearProblem, w: Vector, objective: float) -> float:
        """Return ε(w)."""
        of_values = self._margin_error(w) * self._sensitivity(problem, objective)
        return of_values + _offsets_error(problem, objective)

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


@dataclass(frozen=True, eq=False)
class SparseRounding(Rounding):
    """This is the allowance for a penalty with an L1 part, which need not be strongly convex.

    Rounding moves the loss by at most Σ eⱼ·|wⱼ|, if each *discount* eⱼ is at least
    u·Σᵢ costᵢ·|slopeᵢ·xᵢⱼ|. So a bound for the rounded numbers, with each weight's threshold
    lowered by its discount, is a bound for the written ones. The solver proves that bound itself.
    """

    counts: Array | int  # the most non-zeros that each column has

    def discounts(self, problem: LinearProblem, objective: float) -> Vector:
        """Return each feature's discount, given an objective that the optimum is not above.

        Cauchy-Schwarz needs the slopes of a column's own rows only, which a Lipschitz loss limits.
        """
        limits = problem.slope_limits if isinstance(problem, BinaryProblem) else (1.0,)
        steepest = self.heaviest_row * problem.targets.costs.largest * max(map(abs, limits))
        lengths = np.minimum(
            steepest * np.sqrt(np.maximum(self.counts, 1.0)), self._sensitivity(problem, objective)
        )
        discounts: Vector = self.unit * lengths * np.sqrt(self.squares)
        return discounts

    def blurs_thresholds(self, problem: LinearProblem, tol: float) -> bool:
        """Tell whether even doubles may be too coarse to hold an image within its thresholds."""
        noise = self.discounts(problem, problem.objective_at_zero()).max(initial=0)
        ratio = cast(ElasticNet, problem.penalty).ratio
        return bool(noise * DOUBLE / self.unit > _NOTICEABLE * tol * ratio)

    def true_bound(self, problem: LinearProblem, best: Candidate, bound: float) -> float:
        if not self.is_coarse:
            return super().true_bound(problem, best, bound)
        return bound - _offsets_error(problem, best.objective)

    def _loss_error(self, problem: LinearProblem, w: Vector, objective: float) -> float:
        """Return Σ eⱼ·|wⱼ| for ε(w), which is then also what the discounts cost the bound."""
        magnitudes = np.abs(w.reshape(problem.outputs, -1)[:, :-1]).sum(axis=0)
        error = float(magnitudes @ self.discounts(problem, objective))
        of_means = self._centring_error(w) * self._sensitivity(problem, objective)
        return error + of_means + _offsets_error(problem, objective)

    def _optimum_shift(self, problem: LinearProblem, best: Candidate, gap: float) -> float:
        """Estimate what the discounts cost the bound, which is too much if one is large."""
        discounts = self.discounts(problem, best.objective)
        ratio = cast(ElasticNet, problem.penalty).ratio
        excess = np.maximum(discounts - _MOST_DISCOUNT * ratio, 0)
        if ratio == 1 and excess.any():
            return math.inf
        return best.rounding_error + float(excess @ excess) / (1 - ratio or 1)


def _offsets_error(problem: Any, objective: float) -> float:
    """Return the part of ε that comes from a regression's offsets, which is 0 for classes."""
    if not (isinstance(problem, BinaryProblem) and isinstance(problem.targets, Numbers)):
        return 0.0
    size = math.hypot(problem.targets.summary.mean, problem.targets.summary.deviation)
    slopes = math.sqrt(problem.total_cost) * math.sqrt(problem.squared_slopes(2 * objective))
    return _OF_OFFSETS * size * slopes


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
