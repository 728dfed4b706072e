"""This is dual coordinate descent on a *stack* of problems that have the same rows, all in memory.

Where a row's cost times its squared length is small, the squared hinge needs only a few epochs of
Algorithm 1 of Hsieh et al. (2008), and too few rows settle at α = 0 for shrinking to pay. The time
then goes into fetching rows and weights. So a feature's weights in all problems of a stack lie side
by side, and one visit of a row takes a step in each of them, with SIMD. The steps and the intercept
are as in `dcd/descent.py`, without shrinking or damping.

The whole solve is one step, which starts from α = 0 and so has no row state. It ends once every
problem is certified, or else leaves the rest to the next solver. It takes one pass, which all
stacks share, and a working set that holds every row.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from streamsvm.blocks.rows import StoredRows, picked
from streamsvm.compiled import inline, jit
from streamsvm.compiled.lanes import LANES, add_scaled, aligned_zeros, load_lanes, store_lanes
from streamsvm.engine.operations import Block, Gather, Needs, Reduce, Scope, Steps, Sweep
from streamsvm.options import Objective
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import Candidate, DualSums, lower_bound
from streamsvm.problem.losses import PowerHinge
from streamsvm.solvers.few_rows import sqnorms
from streamsvm.solvers.order import permute
from streamsvm.solvers.solver import BinaryContext, Patience, Step
from streamsvm.system.arrays import Array, Vector

_MOST_STIFFNESS = 4.0  # The epochs grow in proportion to it.
_MOST_EPOCHS = 50
_GOOD_ENOUGH = 0.7  # as a share of the tolerance. Rounding may take the rest.
_RELAXATION = 1.2
_RHO, _LEAST_RHO = 0.1, 10  # times the rows' mean ‖x‖², and over their summed costs

# The loops keep these figures of each problem in the rows of a small matrix.
_SCORE, _GAP, _DUAL_TERM, _IMBALANCE, _LOSS = range(5)


def suits(objective: Objective, problems: int, stiffness: float) -> bool:
    """Tell whether stacks should go first, given a row's largest cost times its ‖x‖²."""
    is_taken = objective.loss == "squared-hinge" and objective.intercept != "free"
    return is_taken and 2 * problems >= LANES and stiffness <= _MOST_STIFFNESS


@dataclass(frozen=True)
class StackedState:
    w: Vector


@dataclass(frozen=True)
class StackedDCD:
    """This is the solver `stacked-dcd`, which only `auto` chooses."""

    seed: int

    state_type = StackedState
    state_version = 1
    patience = Patience()

    def needs(self, dimension: int) -> Needs:
        vector = 8 * (dimension + 1)
        of_stack = (2 * LANES + 2) * vector
        return Needs(
            2 * vector + of_stack, working_row_bytes=16 * LANES + 48, passing_bytes=of_stack
        )

    def init(self, context: BinaryContext, start: Vector | None) -> Steps[StackedState]:
        yield from ()
        return StackedState(context.zeros())

    def weights(self, state: StackedState) -> Vector:
        return state.w

    def step(self, context: BinaryContext, state: StackedState) -> Steps[Step[StackedState]]:
        (step,) = yield from self.solve([context])
        return step

    def stacks(self, numbers: Sequence[int]) -> list[Sequence[int]]:
        return [numbers[start : start + LANES] for start in range(0, len(numbers), LANES)]

    def solve(self, contexts: Sequence[BinaryContext]) -> Steps[list[Step[StackedState]]]:
        """Take the step of every problem of one stack."""
        totals = yield from Reduce(_offer_all, gather=Gather(()), name="load rows")
        assert totals.gathered_all, "Sums over some of the rows would make an untrue objective."
        solve = functools.partial(self._solve, contexts)
        return (yield from Sweep[list[Step[StackedState]]](solve, [], Scope.WORKING_SET))

    def _solve(
        self, contexts: Sequence[BinaryContext], block: Block, _: Any
    ) -> list[Step[StackedState]]:
        stack = _Stack([it.problem for it in contexts], block, contexts[0].extent.dimension)
        tol, last_gaps = _GOOD_ENOUGH * contexts[0].tol, np.zeros(LANES)
        for epoch in range(1, _MOST_EPOCHS + 1):
            gaps, duals = stack.epoch(self.seed + epoch), stack.duals()
            # An epoch's gap is the one that its rows had before their steps, so it is extrapolated.
            is_near = (gaps**2 <= tol * duals * np.maximum(last_gaps, gaps)).all()
            if is_near or epoch == _MOST_EPOCHS:
                objectives = stack.objectives()
                if (objectives - duals <= tol * objectives).all() or epoch == _MOST_EPOCHS:
                    break
            stack.move_intercepts()
            last_gaps = gaps
        return [
            Step(StackedState(found.w), found, bound, iterations=epoch, exceeds_memory=True)
            for found, bound in stack.certificates()
        ]


def _offer_all(block: Block) -> None:
    block.offer(np.ones(len(block.numbers)))


class _Stack:
    """Each matrix has a column for each problem. Columns that are left over have no costs."""

    def __init__(self, problems: Sequence[BinaryProblem], block: Block, dimension: int) -> None:
        self._problems, self._rows = problems, cast(StoredRows, block.rows)
        self._sqnorms, self._bias = sqnorms(self._rows), problems[0].bias
        rows = len(self._sqnorms)
        self._signed_costs, self._alpha = aligned_zeros(rows), aligned_zeros(rows)
        for column, problem in zip(self._signed_costs.T, problems, strict=False):
            np.multiply(*problem.targets.of(block), out=column)
        self._weights, self._figures = aligned_zeros(dimension + 1), aligned_zeros(_LOSS + 1)
        self._order = np.arange(rows, dtype=np.uint32)
        cost = max(problem.total_cost for problem in problems)
        rho = max(_RHO * self._sqnorms.mean(), _LEAST_RHO / (cost or 1))
        self._rho = self._bias * rho / (1 + rho)

    def epoch(self, seed: int) -> Vector:
        """Step on every row, and estimate each problem's gap."""
        permute(self._order, seed)
        self._figures[[_GAP, _DUAL_TERM]] = 0
        by_row = self._signed_costs, self._alpha, self._sqnorms
        _run_epoch(self._rows, self._order, by_row, self._rho, self._weights, self._figures)
        slopes = self._weights[:-1]
        self._squares = np.einsum("ij,ij->j", slopes, slopes)
        gaps: Vector = self._figures[_GAP] + 0.5 * self._residuals() ** 2
        return gaps

    def move_intercepts(self) -> None:
        self._weights[-1] += self._rho * self._residuals()

    def duals(self) -> Vector:
        imbalances = self._bias * self._figures[_IMBALANCE]
        duals: Vector = self._figures[_DUAL_TERM] - 0.5 * (self._squares + imbalances**2)
        return duals

    def objectives(self) -> Vector:
        self._figures[_LOSS] = 0
        _add_losses(self._rows, self._signed_costs, self._weights, self._figures)
        objectives: Vector = self._figures[_LOSS] + 0.5 * (self._squares + self._weights[-1] ** 2)
        return objectives

    def certificates(self) -> list[tuple[Candidate, float]]:
        """Return each problem's candidate and bound, right after `objectives`."""
        found, by_problem = [], np.empty(self._weights.shape[::-1])
        _transpose(self._weights, by_problem)
        for problem, w, figures in zip(self._problems, by_problem, self._figures.T, strict=False):
            dual = DualSums(np.append(w[:-1], figures[_IMBALANCE]), float(figures[_DUAL_TERM]))
            objective = problem.penalty.value(w) + float(figures[_LOSS])
            found.append((Candidate(w.copy(), objective), lower_bound(problem, dual, [])))
        return found

    def _residuals(self) -> Vector:
        residuals: Vector = self._bias * self._figures[_IMBALANCE] - self._weights[-1]
        return residuals


@jit
def _run_epoch(
    rows: StoredRows,
    order: Array,
    by_row: tuple[Array, Array, Vector],
    rho: float,
    weights: Array,
    figures: Array,
) -> None:
    signed_costs, alphas, sqnorms = by_row
    loss, last = PowerHinge(2.0), len(weights) - 1  # A constant exponent lets the steps use SIMD.
    scores, gaps, dual_terms = figures[_SCORE], figures[_GAP], figures[_DUAL_TERM]
    for position in range(len(order)):
        i = picked(rows, order, position)
        _score(rows, i, weights, figures)
        own_costs, own_alphas = signed_costs[i], alphas[i]
        inverse_step, moved = (sqnorms[i] + rho) / _RELAXATION, 0
        for k in range(len(scores)):
            sign, cost, alpha = _sign(own_costs[k]), abs(own_costs[k]), own_alphas[k]
            margin = sign * scores[k]
            gaps[k] += cost * loss.value(margin) - loss.dual_term(alpha, cost) + alpha * margin
            stepped, _ = loss.prox(margin, alpha, cost, inverse_step)
            dual_terms[k] += loss.dual_term(stepped, cost)
            own_alphas[k], scores[k] = stepped, sign * (stepped - alpha)
            moved += stepped != alpha
        if moved:
            changes = load_lanes(figures, _SCORE)
            rows.row_add_lanes(i, changes, weights)
            store_lanes(weights, last, add_scaled(load_lanes(weights, last), rho, changes))
            imbalances = add_scaled(load_lanes(figures, _IMBALANCE), 1.0, changes)
            store_lanes(figures, _IMBALANCE, imbalances)


@jit
def _add_losses(rows: StoredRows, signed_costs: Array, weights: Array, figures: Array) -> None:
    loss, scores, losses = PowerHinge(2.0), figures[_SCORE], figures[_LOSS]
    for i in range(np.uint64(len(signed_costs))):
        _score(rows, i, weights, figures)
        own_costs = signed_costs[i]
        for k in range(len(scores)):
            losses[k] += abs(own_costs[k]) * loss.value(_sign(own_costs[k]) * scores[k])


@inline
def _score(rows: StoredRows, i: Any, weights: Array, figures: Array) -> None:
    intercepts = load_lanes(weights, len(weights) - 1)
    store_lanes(figures, _SCORE, rows.row_dot_lanes(i, weights, intercepts))


@inline
def _sign(value: float) -> float:
    return 1.0 if value > 0 else -1.0


@jit
def _transpose(matrix: Array, out: Array) -> None:
    """numpy would read the whole matrix once for each column."""
    for j in range(len(matrix)):
        for k in range(LANES):
            out[k, j] = matrix[j, k]
