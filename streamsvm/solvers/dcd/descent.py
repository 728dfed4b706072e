"""This is Algorithm 1 on rows in memory, with permutation (section 3.1) and shrinking (3.2).

A step on row i computes the gradient G = yᵢ·w·xᵢ − g′(αᵢ) (equation 12), and skips the row if G
holds αᵢ at a bound (equation 7). Otherwise it moves αᵢ to its best value (equation 9) and updates w
(equation 13). In the online order of Algorithm 2, each step draws its row anew, and no row is
shrunk.

Departures from the paper:

- Steps are over-relaxed, and rows are shrunk at a fraction of the paper's thresholds, as its
  section 3.2 allows. Both save epochs.
- The intercept is not the constant feature of equation 3, which would be as long as a whole row of
  unit length and so halve every step. The method of multipliers, with b as the multiplier, handles
  the dual's term −½(Σαy)², or a free intercept's constraint Σαy = 0. Within an epoch that acts like
  a short constant feature √ρ, and after the epoch b moves by ρ times the residual.
- Given an estimate of the weights, `damping` treats common columns in a similar way.
- Rows are permuted in short runs, which memory delivers twice as fast.
- Instead of testing the projected gradients (equation 17), an epoch adds up its rows' parts of the
  duality gap, since the gap is what stops the run.

The logistic loss takes the same steps, as in Yu, Huang and Lin (2011). Its α never reach a bound.
So do the losses of regression, as in Ho and Lin (2012). There the corner of g at 0 holds α too.

Epochs make no pass, and take `BYTES_PER_ROW` for each row in memory.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.rows import Rows, picked
from streamsvm.compiled import jit, prefetch
from streamsvm.engine.operations import Block, Gather, Reduce, Steps
from streamsvm.options import DcdOrder
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import DualSums, add_dual, combined, dual_parts
from streamsvm.problem.losses import Insensitive, ProximalLoss
from streamsvm.solvers.dcd.damping import EASING, FIRST_THRESHOLD, Damping, stepping
from streamsvm.solvers.dcd.team import Team
from streamsvm.solvers.order import in_runs
from streamsvm.solvers.solver import BinaryContext
from streamsvm.system.arrays import Array, Vector

ALPHA = "alpha"

# This record holds all that a step needs to know of its row, in half a cache line. To fit, the cost
# has the sign of y.
_ROW = np.dtype([("alpha", "f8"), ("signed_cost", "f8"), ("offset", "f8"), ("sqnorm", "f8")])
BYTES_PER_ROW = _ROW.itemsize + 9  # with its places among the active rows and in their order

# Any relaxation below 2 still raises the dual, but a large one makes the damping oscillate.
_RELAXATION, _DAMPED_RELAXATION = 1.4, 1.2
_SHRINK_AT = 0.1  # times M and m of equation 16
_NO_SHRINKING = math.inf, -math.inf
_RHO = 0.1  # times the rows' mean ‖x‖²
# This is divided by the rows' summed costs. With a smaller ρ, short or empty rows would leave b to
# creep.
_LEAST_RHO = 10
_MOSTLY_INTERCEPT = 10  # No row is shrunk while b's gap is this many times the rows' gap.
# This limits ‖w‖² over the dual term in a warm start. At the optimum, that ratio is at most 1.
_MOST_EXCESS = 1000
_MOST_SLOPE = 2.0  # This limits α over its cost in a warm start, whose margins may be far off.
_LONGEST_RUN, _LEAST_RUNS = 16, 2**14  # Fewer rows stay in the cache, in any order.
_AHEAD = 8  # A row's record is prefetched this many steps before its turn.
CACHED_WEIGHTS = 2**18  # Up to this many weights, prefetching costs more than it saves.


@dataclass(frozen=True)
class Iterate:
    """An iterate has w, and the sums of α that the bound needs. α itself is row state."""

    w: Vector
    dual_term: float = 0.0  # Σ g(αᵢ)
    imbalance: float = 0.0  # Σ αᵢyᵢ
    threshold: float = FIRST_THRESHOLD  # of the damping

    def dual(self) -> DualSums:
        return DualSums(np.append(self.w[:-1], self.imbalance), self.dual_term)

    def value(self, intercept: float) -> float:
        """Return the dual objective of the problem whose intercept is fixed at this value."""
        return self.dual_term - 0.5 * float(self.w[:-1] @ self.w[:-1]) - intercept * self.imbalance


class _EpochSettings(NamedTuple):
    rho: float
    relaxation: float
    # A row is shrunk if a gradient beyond these two thresholds holds its α at a bound.
    shrink_above: float
    shrink_below: float


def start_from(
    context: BinaryContext, start: Vector | None, gather: Gather | None = None
) -> Steps[Iterate]:
    """Start from α = 0, or from the α that saved weights call for.

    If `gather` is given, the rows nearest to the margin become the working set.
    """
    problem = context.problem
    if start is None:
        return Iterate(context.origin())

    most_slope = _MOST_SLOPE * problem.margin_unit * problem.sharpness

    def visit(scale: float, block: Block) -> None:
        signs, costs = problem.targets.of(block)
        margins, most = problem.margins(block, signs), most_slope * costs
        alpha = scale * np.clip(problem.alpha_for(margins, costs), -most, most)
        block.write(ALPHA)[:] = alpha
        add_dual(problem, block, alpha, signs, costs)
        if gather:
            loss = problem.loss
            beyond = (
                np.abs(margins) - loss.epsilon if isinstance(loss, Insensitive) else margins - 1
            )
            block.offer(-np.abs(beyond), spares=len(margins) // 3 + 1)

    def dual_at(scale: float) -> Steps[DualSums]:
        totals = yield from Reduce(
            functools.partial(visit, scale), {"w": start}, gather=gather, name="warm start"
        )
        return combined(dual_parts(totals))

    image, dual_term = yield from dual_at(1.0)
    # Steps only add to the sums, so rounding in sums far above the optimum's would spoil the bound.
    gain = max(dual_term - problem.first_intercept * image[-1] * (problem.intercept == "free"), 0)
    if (size := float(problem.penalty.project(image) @ image)) > _MOST_EXCESS * gain:
        image, dual_term = yield from dual_at(gain / size)
        return Iterate(np.append(image[:-1], problem.first_intercept), dual_term, float(image[-1]))
    return Iterate(np.append(image[:-1], start[-1]), dual_term, float(image[-1]))


class Descent:
    """This runs epochs over one block or the working set. `finish` then stores the new α."""

    def __init__(
        self,
        problem: BinaryProblem,
        block: Block,
        start: Iterate,
        estimate: Vector | None = None,
        team: Team | None = None,
        multiple: int = 1,
        repeats: int = 1,
        turns: int = 1,
    ) -> None:
        """An `estimate` of the best weights allows damping, as for `repeats` blocks like this one.

        With a `multiple`, each row stands for so many, and w moves as if all of them stepped. If an
        epoch takes `turns` such descents, a free intercept moves in all as far as it would in one.
        """
        self._problem, self._block, self._start = problem, block, start
        self._team, self._multiple, self._gap = team or Team(), multiple, math.inf
        signs, costs = problem.targets.of(block)
        costs *= multiple
        self._table = np.empty(len(signs), _ROW)
        _fill(self._table, block.read(ALPHA), multiple, signs, costs)
        if (offsets := problem.targets.offsets(block)) is not None:
            self._table["offset"] = offsets
        costs *= problem.sharpness  # From here on, they only scale the steps.
        self._damping, self._threads = None, self._team.threads_for(len(costs))
        if estimate is not None:
            is_shared = self._threads > 1 or repeats > 1
            self._damping = Damping.of(
                block.rows, costs, repeats, start.threshold, start.w, is_shared
            )
        self._rows: Any = self._damping.rows if self._damping else block.rows
        self._active = np.arange(len(self._table), dtype=np.uint32)
        self._stays = np.ones(len(self._table), bool)
        self._shrinking_thresholds = _NO_SHRINKING
        self._turns = turns if problem.intercept == "free" else 1
        self._least_rho = _LEAST_RHO / total if (total := self._turns * float(costs.sum())) else 0.0
        self._update_rho()
        self.w, self._imbalance = start.w.copy(), start.imbalance
        if self._damping and estimate is not None:
            self._damping.center(self.w, estimate, self._threads)

    @property
    def active(self) -> int:
        """The number of rows that have not been shrunk."""
        return len(self._active)

    def epoch(
        self, order: DcdOrder, seed: int, observe: Callable[[Vector], None] | None = None
    ) -> float:
        """Take as many steps as there are active rows, and estimate their gap.

        `observe` is shown the w that the steps arrive at. That is a better model than the w that
        the epoch leaves, since moving the intercept and the damping's centre shifts every margin.
        """
        visits = in_order(self._active, order, seed)
        highest, lowest, gap, imbalance = self._step_on(visits)
        if observe:
            observe(self.w)
        self._imbalance += imbalance
        intercept_gap = self._move_intercept()
        if intercept_gap > _MOSTLY_INTERCEPT * gap:  # Every margin is about to move.
            self._stays[:] = True
        elif order != "online":
            self._active = self._active[: _compact(self._active, self._stays)]
            self._shrinking_thresholds = _SHRINK_AT * highest, _SHRINK_AT * lowest
        if gap > self._gap or self._team.threads_for(self.active) == 1:
            self._threads = 1
        self._gap = gap
        return gap + intercept_gap + self._move_center(gap)

    def finish(self) -> Iterate:
        """Write α back to the row state, and ease the damping if the dual has not risen."""
        start, stored = self._start, self._block.write(ALPHA)
        stored *= self._multiple
        if self._damping:  # The image is added up anew, so that no bound depends on the damping.
            self.w[:-1] = start.w[:-1]
            changed = np.flatnonzero(self._table["alpha"] != stored).astype(np.uint32)

            def add(picks: Array, image: Vector) -> None:
                with stepping(self._block.rows, image) as rows:
                    _add_changes(rows, self._table, stored, picks, image)

            self._team.add(add, changed, self.w)
        increase = _store(self._problem.proximal_loss, self._table, stored)
        stored /= self._multiple
        end = Iterate(self.w, start.dual_term + increase, self._imbalance, start.threshold)
        if not self._damping:
            return end
        has_risen = end.value(float(self.w[-1])) > start.value(float(self.w[-1]))
        return replace(end, threshold=self._damping.threshold * (1 if has_risen else EASING))

    def _step_on(self, visits: Array) -> tuple[float, float, float, float]:
        """Step on these rows, and return what `_run_epoch` does for all of them."""
        relaxation = _DAMPED_RELAXATION if self._damping else _RELAXATION
        settings = _EpochSettings(self._rho, relaxation, *self._shrinking_thresholds)
        loss = self._problem.proximal_loss

        def steps(picks: Array, w: Vector) -> tuple[float, float, float, float]:
            with stepping(self._rows, w) as rows:
                return _run_epoch(rows, loss, picks, self._table, w, settings, self._stays)

        if self._damping and self._threads > 1:
            common = np.append(self._damping.places, len(self.w) - 1)
            results = self._team.descend(steps, visits, self.w, common)
        else:
            results = [steps(visits, self.w)]
        highest, lowest, gaps, imbalances = zip(*results, strict=True)
        return max(highest) or math.inf, min(lowest) or -math.inf, sum(gaps), sum(imbalances)

    def _update_rho(self) -> None:
        """Measure the active rows' squared lengths, and choose ρ from their mean."""
        with stepping(self._rows, self._start.w) as rows:
            measure = functools.partial(_store_sqnorms, rows, self._table)
            rho = _RHO * sum(self._team.map(measure, self._active)) / max(self.active, 1) or 1.0
        if self._damping:
            rho = min(rho, self._damping.intercept_share)
        rho, intercept = max(rho, self._least_rho), self._problem.intercept
        self._rho = {"none": 0.0, "penalized": rho / (1 + rho), "free": rho}[intercept]

    def _move_intercept(self) -> float:
        """Update b as a multiplier, and return its part of the gap."""
        w, rho = self.w, self._rho / self._threads
        if self._problem.intercept == "free":
            w[-1] += rho * self._imbalance / self._turns
            # Restoring Σαy = 0 costs the bound about one margin for each unit of α.
            moved = abs(float(w[-1]) - self._problem.first_intercept)
            return abs(self._imbalance) * (self._problem.margin_unit + moved)
        if self._problem.intercept == "penalized":
            residual = self._imbalance - float(w[-1])
            w[-1] += rho * residual
            return 0.5 * residual**2
        return 0.0

    def _move_center(self, gap: float) -> float:
        """Centre the damping on the new w, and return the damping's part of the gap."""
        if not self._damping:
            return 0.0
        lag = self._damping.follow(self.w)
        if self._damping.eases(lag, gap):
            self._update_rho()
        self._damping.center(self.w, self.w, self._threads)
        return lag


def in_order(active: Array, order: DcdOrder, seed: int) -> Array:
    """Return the rows that an epoch visits, one after another."""
    count = len(active)
    if order == "permuted":
        return in_runs(active, min(count // _LEAST_RUNS + 1, _LONGEST_RUN), seed)
    if order == "online":
        return active[np.random.default_rng(seed).integers(count, size=count, dtype="u4")]
    return active


def priorities(problem: BinaryProblem, margins: Vector, alpha: Vector, costs: Vector) -> Vector:
    """Return each row's priority for a place in the working set.

    It is above 0 if the row's α is strictly between its bounds or would move. Otherwise it is minus
    the change of margin that would make α move.
    """
    out = np.empty(len(margins))
    _priorities(problem.proximal_loss, problem.margin_unit, margins, alpha, costs, out)
    return out


def distances(loss: ProximalLoss, margins: Vector, alpha: Vector, costs: Vector) -> Vector:
    """Return how far each margin is from the one at which its α would be free and at rest."""
    out = np.empty(len(margins))
    _distances(loss, margins, alpha, costs, out)
    return out


@jit
def _run_epoch(
    rows: Rows,
    loss: ProximalLoss,
    order: Array,
    table: Array,
    w: Vector,
    settings: _EpochSettings,
    stays: Array,
) -> tuple[float, float, float, float]:
    """Step on each row of `order`, and clear `stays` for the rows to shrink.

    Return the highest and lowest projected gradient, the rows' gap, and the change in Σ αᵢyᵢ.
    """
    rho, relaxation, shrink_above, shrink_below = settings
    last = len(order) - 1
    highest = lowest = gap = imbalance = 0.0
    for position in range(len(order)):
        prefetch(table, order[min(position + _AHEAD, last)])
        i = picked(rows, order, position)
        if len(w) > CACHED_WEIGHTS:
            rows.row_prefetch_weights(np.uint64(order[min(position + 1, last)]), w)
        row = table[i]
        sign, cost = math.copysign(1.0, row.signed_cost), abs(row.signed_cost)
        margin = sign * (rows.row_dot(i, w) + w[-1]) - row.offset
        gradient, holding = loss.dual_gradient(margin, row.alpha, cost)  # equation 12
        if (holding and holding * gradient >= 0) or cost == 0:  # equation 7
            stays[i] = (shrink_below <= gradient) & (gradient <= shrink_above)  # equation 16
            continue
        highest, lowest = max(highest, gradient), min(lowest, gradient)
        gap += cost * loss.value(margin) - loss.dual_term(row.alpha, cost) + row.alpha * margin
        inverse_step = (row.sqnorm + rho) / relaxation
        alpha, _ = loss.prox(margin, row.alpha, cost, inverse_step)  # equation 9
        change, row.alpha = sign * (alpha - row.alpha), alpha
        rows.row_add(i, change, w)  # equation 13
        w[-1] += rho * change
        imbalance += change
    return highest, lowest, gap, imbalance


@jit
def _compact(active: Array, stays: Array) -> int:
    """Move the rows that stay to the front of `active`, and return their number."""
    count = 0
    for i in active:
        active[count] = i
        count += stays[i]
    return count


@jit
def _fill(table: Array, alpha: Vector, multiple: int, signs: Vector, costs: Vector) -> None:
    for i in range(len(table)):
        row = table[i]
        row.alpha, row.signed_cost, row.offset = multiple * alpha[i], signs[i] * costs[i], 0.0


@jit
def _store_sqnorms(rows: Rows, table: Array, picks: Array) -> float:
    """Store the picked rows' squared lengths in the table, and return their sum."""
    total = 0.0
    for i in picks:
        table[i].sqnorm = sqnorm = rows.row_sqnorm(np.uint64(i))
        total += sqnorm
    return total


@jit
def _add_changes(rows: Rows, table: Array, stored: Vector, picks: Array, image: Vector) -> None:
    """Add the image of the picked rows' change from the stored α to `image`."""
    for i in picks:
        sign = math.copysign(1.0, table[i].signed_cost)
        rows.row_add(np.uint64(i), sign * (table[i].alpha - stored[i]), image)


@jit
def _store(loss: ProximalLoss, table: Array, stored: Vector) -> float:
    """Write α back, and return the change in its dual term."""
    increase = 0.0
    for i in range(len(table)):
        row, cost = table[i], abs(table[i].signed_cost)
        change = loss.dual_term(row.alpha, cost) - loss.dual_term(stored[i], cost)
        increase += change + (row.alpha - stored[i]) * row.offset
        stored[i] = row.alpha
    return increase


@jit
def _priorities(
    loss: ProximalLoss, unit: float, margins: Vector, alpha: Vector, costs: Vector, out: Vector
) -> None:
    for i in range(len(out)):
        gradient, holding = loss.dual_gradient(margins[i], alpha[i], costs[i])
        priority = -holding * gradient if holding else unit + abs(gradient)
        out[i] = priority if costs[i] else -math.inf


@jit
def _distances(
    loss: ProximalLoss, margins: Vector, alpha: Vector, costs: Vector, out: Vector
) -> None:
    for i in range(len(out)):
        gradient, _ = loss.dual_gradient(margins[i], alpha[i], costs[i])
        out[i] = abs(gradient) if costs[i] else math.inf
