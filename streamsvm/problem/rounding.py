"""How far a solver's figures can be from those of the numbers as they were written.

A value that is rounded by a share u moves a margin by up to u·Σ|xⱼwⱼ|. By Cauchy-Schwarz, the moves
of all rows have a length of at most the *blur*

    Δ(w) = u·min(√(k·Σⱼ wⱼ²‖Xⱼ‖²), Σⱼ |wⱼ|·‖Xⱼ‖),

where Xⱼ is a column, and k the most entries that a row has. So they move the summed loss by at most
the *doubt* ε(w) = Δ(w)·√(c·Σ costᵢ·slopeᵢ²), where c is the largest cost. Both come from the
store's column totals, without a pass. A run lowers its bound by these amounts, so that its gap is
true of the written numbers.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, cast

import numpy as np

from streamsvm.blocks.rows import StoredRows
from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Largest, Reduce, Steps
from streamsvm.problem.certificate import Candidate, LinearProblem
from streamsvm.system.arrays import Array, Vector

SINGLE, DOUBLE = 2.0**-24, 2.0**-52  # u. That of a double leaves room for the products' rounding.

_AFFORDABLE, _STRETCH = 0.3, 1e-3  # of the tolerance
_SHARP = 1e-5  # of the objective
_LONGEST_STRETCH = 0.01


class Allowance(Protocol):
    """This is what the training loop asks about rounding. `Rounding` explains each method."""

    @property
    def is_coarse(self) -> bool: ...

    def of_doubles(self) -> "Allowance": ...

    def judged(self, problem: Any, candidate: Candidate, tol: float) -> Steps[Candidate]: ...

    def true_bound(self, problem: Any, best: Candidate, bound: float) -> float: ...

    def matters(self, problem: Any, best: Candidate, tol: float) -> bool: ...


class NoRounding:
    """K-mers and kernel values are doubles of moderate size, so their figures stand as they are."""

    is_coarse = False

    def of_doubles(self) -> Self:
        return self

    def judged(self, problem: Any, candidate: Candidate, tol: float) -> Steps[Candidate]:
        yield from ()
        return candidate

    def true_bound(self, problem: Any, best: Candidate, bound: float) -> float:
        return bound

    def matters(self, problem: Any, best: Candidate, tol: float) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Rounding:
    unit: float  # u
    squares: Vector  # ‖Xⱼ‖²
    longest_row: int
    heaviest_row: float  # its weight

    @property
    def is_coarse(self) -> bool:
        """Whether the rows are float32, and more exact ones can be had."""
        return self.unit > DOUBLE

    def of_doubles(self) -> "Rounding":
        return replace(self, unit=DOUBLE)

    def judged(self, problem: LinearProblem, candidate: Candidate, tol: float) -> Steps[Candidate]:
        """The candidate with its doubt, which a pass measures if the totals leave it large.

        On separable data, margins that round to 1 can hide losses far above the objective. Weights
        that are a little longer have none.
        """
        w, objective, _ = candidate
        doubt, sharp = self._doubt(problem, w, objective), min(_SHARP, tol / 10) * objective
        if self.is_coarse or doubt <= sharp:
            return Candidate(w, objective, doubt)
        measured, blur = yield from self._measured(problem, w)
        if measured.rounding_error <= sharp or blur > _LONGEST_STRETCH:
            return measured
        longer, _ = yield from self._measured(problem, (1 + max(4 * blur, _STRETCH * tol)) * w)
        return min(measured, longer, key=lambda it: it.objective + it.rounding_error)

    def true_bound(self, problem: LinearProblem, best: Candidate, bound: float) -> float:
        """A bound for the written numbers, from one for the rounded ones and their best weights.

        For doubles, the optimum's doubt is taken to be that of the best weights. The convexity that
        proves it for float32 says nothing in a column of 10¹⁸, whose weight has almost no penalty.
        """
        return bound - (
            self._shift(problem, best, best.objective - bound)
            if self.is_coarse
            else best.rounding_error
        )

    def matters(self, problem: LinearProblem, best: Candidate, tol: float) -> bool:
        """Whether float32 would take so much of the tolerance that the decimals are needed."""
        allowed = tol * best.objective
        return self.is_coarse and (
            best.rounding_error + self._shift(problem, best, allowed / 2) > _AFFORDABLE * allowed
        )

    def _measured(self, problem: LinearProblem, w: Vector) -> Steps[tuple[Candidate, float]]:
        """Row by row, with the largest share of a margin that rounding can take."""
        weights, unit = problem.by_class(w), self.unit

        def visit(block: Block) -> None:
            errors = np.zeros(len(block.numbers))
            for own in weights.values():
                _raise_to_errors(cast(StoredRows, block.rows), own, unit, errors)
            margins, loss, largest_loss = problem.losses_within(block, errors)
            shares = (errors / np.maximum(np.abs(margins), 1))[problem.targets.of(block)[1] > 0]
            block.add("losses", np.array([loss, largest_loss]))
            block.add("blur", Largest(shares.max(initial=0)))

        totals = yield from Reduce(visit, weights, name="rounding")
        (loss, largest_loss), blur = totals["losses"].tolist(), float(totals["blur"].value)
        penalty = problem.penalty.value(w)
        # Where no row has a loss, it takes weights that are longer by the blur to keep it so.
        doubt = max(largest_loss - loss, 2 * blur * penalty)
        return Candidate(w, penalty + loss, doubt), blur

    def _blur(self, w: Vector) -> float:
        squared, plain = _column_sums(w.reshape(-1, len(self.squares) + 1), self.squares)
        return self.unit * min(math.sqrt(self.longest_row * squared), plain)

    def _steepness(self, problem: LinearProblem, objective: float) -> float:
        """The doubt for a blur of 1, where rounding does not double the loss."""
        largest_cost = self.heaviest_row * problem.targets.costs.largest
        return math.sqrt(largest_cost * problem.squared_slopes(2 * objective))

    def _doubt(self, problem: LinearProblem, w: Vector, objective: float) -> float:
        return self._blur(w) * self._steepness(problem, objective)

    def _shift(self, problem: LinearProblem, best: Candidate, gap: float) -> float:
        """By how much rounding can raise the optimum.

        P is 1-strongly convex, so the rounded optimum is within √(2·gap) of the best weights. The
        doubt grows by at most κ for each unit of distance, of which convexity repays all but κ²/2.
        """
        kappa = self.unit * math.sqrt(self.squares.sum()) * self._steepness(problem, best.objective)
        return best.rounding_error + kappa * math.sqrt(2 * max(gap, 0)) + kappa**2 / 2


@jit
def _column_sums(weights: Array, squares: Vector) -> tuple[float, float]:
    """Σ wⱼ²‖Xⱼ‖² and Σ |wⱼ|·‖Xⱼ‖, over all rows of weights."""
    squared = plain = 0.0
    for w in weights:
        for j in range(len(squares)):
            term = w[j] * w[j] * squares[j]
            squared, plain = squared + term, plain + math.sqrt(term)
    return squared, plain


@jit
def _raise_to_errors(rows: StoredRows, w: Vector, unit: float, errors: Vector) -> None:
    for i in range(np.uint64(len(errors))):
        errors[i] = max(errors[i], unit * (rows.row_dot_magnitudes(i, w) + abs(w[-1])))
