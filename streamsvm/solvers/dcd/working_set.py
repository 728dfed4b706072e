"""This is dual coordinate descent on a working set, which extends shrinking to data on disk.

The paper has all rows in memory. Descending on one block at a time converges very slowly, because
each block pulls w its own way. As in selective block minimization (Chang and Roth, 2011), the
undecided rows therefore stay in memory and absorb those pulls. A step has two parts:

1. It solves the working set by `Descent`, with all other α fixed.
2. It screens the next *segment* of blocks in parallel, and gathers the rows whose α is free or
   would move, and some that are nearly so. They join the old set's rows of the highest priority.

A segment is as many blocks as should fill the set, so it grows as rows are decided. When all
undecided rows fit, it is the whole store. At w = 0 every row would move, so where a sweep costs far
more than a pass, the first segments are kept small, and their model screens the rows of the next
ones.

The iterate's objective jumps about, so the model is the iterate averaged over a solve's epochs. A
*round* of segments covers the store once, and evaluates the average that it began with on the way.
Where rounds stay long, the set is too small to absorb the pulls, so a *blend* of the last round's
averages is evaluated instead.

`team` shares a solve among threads. On a cluster, `remote` keeps most rows on their workers.

A round takes one pass, which includes the certificate. The memory is one row vector, the working
set, and what `needs` lists.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import (
    Block,
    Gather,
    Largest,
    Needs,
    ReadAhead,
    Reduce,
    Scatter,
    Scope,
    Steps,
    Sweep,
)
from streamsvm.options import DcdOrder
from streamsvm.problem.certificate import Candidate, add_dual, dual_parts, lower_bound
from streamsvm.problem.linear import Linear
from streamsvm.solvers.dcd import damping, remote
from streamsvm.solvers.dcd.descent import (
    ALPHA,
    BYTES_PER_ROW,
    CACHED_WEIGHTS,
    Descent,
    Iterate,
    distances,
    priorities,
    start_from,
)
from streamsvm.solvers.dcd.remote import RemoteSteps
from streamsvm.solvers.dcd.team import Team
from streamsvm.solvers.order import block_order, row_seed
from streamsvm.solvers.solver import BinaryContext, Context, Patience, Step
from streamsvm.system.arrays import Vector

_SPARES = 0.5  # rows gathered in case they move, for each one that would move now
_LEAST_SPARES = 0.02  # as a share of all rows, which is divided by their sweep cost
_RAMP = 3  # In a cold start, a segment may have this many blocks for each one screened so far.
_LONG_ROUND = 4  # segments
_GOOD_ENOUGH = 0.6  # as a share of the tolerance
_NEARLY = 10  # A solve whose target is within this factor of good enough goes all the way.

# A solve visits each row about `_MOST_EPOCHS` times at most, or less often if that would keep a
# signal waiting. Each visit to a row counts as many times as the row's sweep cost.
_MOST_EPOCHS, _LEAST_EPOCHS = 30, 3
_FEW_VISITS, _MANY_VISITS = 10**6, 3 * 10**7
_TYPICAL_ROW = 64  # entries
_EPOCH_OVERHEAD = 200  # in visits, apart from the work on w


class _Depth(NamedTuple):
    """A depth says how far one solve goes, and how it averages its epochs."""

    reduction: float  # of the working set's gap, in one solve
    power: int  # Epoch k counts in the average in proportion to about k to this power.


# A solve goes deep where the set has all undecided rows, and an epoch costs no more than a pass.
_SHALLOW, _DEEP = _Depth(0.1, 1), _Depth(0.01, 3)


class Appraisal(NamedTuple):
    """This is what some weights mean for a block's rows."""

    loss: float  # summed
    priorities: Vector  # for a place in the working set
    margins: Any = None  # Only remote steps need them.


@dataclass(frozen=True)
class WorkingSetState:
    iterate: Iterate
    average: Vector
    rounds: int = 0
    cursor: int = 0  # blocks screened in this round
    evaluated: Vector | None = None  # the weights being evaluated in this round
    evaluated_loss: float = 0.0
    wanted_share: float = 1.0  # the largest share of a block's rows that the last segment wanted
    blend: Vector | None = None  # of this round's averages, unless it is the first
    segments: int = 0  # in the blend

    @property
    def round_weights(self) -> Vector:
        """The weights that this round evaluates, or is about to evaluate."""
        if self.evaluated is not None:
            return self.evaluated
        if self.blend is not None and self.segments >= _LONG_ROUND:
            return self.blend
        return self.average

    def blended(self) -> "WorkingSetState":
        """Add the new average to the blend, in which segment k of a round counts k times."""
        count = self.segments + 1 if self.cursor else 1
        if not self.rounds or count == 1 or self.blend is None:
            return replace(self, blend=self.average if self.rounds else None, segments=1)
        blend = self.blend + 2 / (count + 1) * (self.average - self.blend)
        return replace(self, blend=blend, segments=count)


@dataclass(frozen=True)
class WorkingSetDCD:
    """This is the solver `dcd`. `joint.py` gives it another dual."""

    seed: int
    order: DcdOrder

    state_type = WorkingSetState
    state_version = 1
    patience = Patience(is_steady=True)

    @property
    def row_state(self) -> tuple[str, ...]:
        return (ALPHA,)

    def needs(self, dimension: int) -> Needs:
        vector, damped = 8 * (dimension + 1), damping.held_bytes(dimension)
        return Needs(
            11 * vector + damped,
            2 * vector,
            1,
            BYTES_PER_ROW + 19,
            passing_bytes=3 * vector + damped,
            lasting_row_bytes=8,
            remote_thread_bytes=remote.VECTORS * vector + damped,
        )

    def init(self, context: Context[Any], start: Vector | None) -> Steps[WorkingSetState]:
        iterate = yield from start_from(context, start, Gather((ALPHA,)))
        return WorkingSetState(iterate, iterate.w if start is None else start)

    def appraise(self, problem: Any, block: Block, name: str | None) -> Appraisal:
        """Appraise a block's rows at the weights of this name, or else at 0."""
        signs, costs = problem.targets.of(block)
        margins = problem.margins(block, signs, name)
        scores = priorities(problem, margins, block.read(ALPHA), costs)
        return Appraisal(problem.total_loss(margins, costs), scores, margins)

    def weights(self, state: WorkingSetState) -> Vector:
        return state.average

    def step(self, context: BinaryContext, state: WorkingSetState) -> Steps[Step[WorkingSetState]]:
        problem, (blocks, is_remote) = context.problem, self._segment(context, state)
        is_whole_store = len(blocks) == context.extent.blocks
        depth = _DEEP if is_whole_store and context.extent.sweep_cost == 1 else _SHALLOW
        solve = functools.partial(self._solve, context, depth)
        yield from ReadAhead(blocks)
        state = yield from Sweep(solve, state, Scope.WORKING_SET)
        yield from Scatter()

        def rank_rows(block: Block) -> None:
            if problem.intercept == "free":
                add_dual(problem, block, block.read(ALPHA), *problem.targets.of(block))
            if not is_whole_store:
                block.offer(self.appraise(problem, block, "w").priorities)

        totals = yield from Reduce(rank_rows, problem.by_class(state.average), Scope.WORKING_SET)
        bound = lower_bound(problem, state.iterate.dual(), dual_parts(totals))
        steps = None
        if is_remote:
            seed = row_seed(self.seed, state.rounds)
            steps = RemoteSteps.of(problem, context.extent, state.iterate, state.average, seed)
        state = yield from _screen(self, context, state, blocks, steps)
        if state.cursor < context.extent.blocks:
            return Step(state, lower_bound=bound)
        assert state.evaluated is not None
        candidate = Candidate(
            state.evaluated, problem.penalty.value(state.evaluated) + state.evaluated_loss
        )
        state = replace(
            state, rounds=state.rounds + 1, cursor=0, evaluated=None, evaluated_loss=0.0
        )
        return Step(state, candidate, bound)

    def _solve(
        self, context: Context[Any], depth: _Depth, block: Block, state: WorkingSetState
    ) -> WorkingSetState:
        """Descend on the working set, and average the weights on the way."""
        with self._team(context, block) as team:
            descent = Descent(context.problem, block, state.iterate, state.average, team)
            average = self._run_epochs(context, depth, descent, state)
            return replace(state, iterate=descent.finish(), average=average)

    def _team(self, context: BinaryContext, block: Block) -> Team:
        """Return the threads for a solve, which are several only where that is faster."""
        extent, rows = context.extent, block.rows
        # Copies of a w that barely fits in the cache would push each other out of it.
        has_room = extent.dimension < CACHED_WEIGHTS or extent.sweep_cost > 1
        threads = extent.solving_threads if has_room and self.order == "permuted" else 1
        row_cost = extent.sweep_cost * max(rows.entries() / rows.size() / _TYPICAL_ROW, 1)
        return Team(threads, extent.dimension + 1, row_cost)

    def _run_epochs(
        self, context: Context[Any], depth: _Depth, descent: Any, state: WorkingSetState
    ) -> Vector:
        """Run epochs until the gap has fallen enough, and return the average of their weights."""
        seeds = np.random.default_rng(row_seed(self.seed, state.rounds, state.cursor))
        dual = state.iterate.dual_term - context.problem.penalty.value(state.iterate.w)
        # While Σαy is not what the intercept calls for, the offsets' mean swells the dual term.
        dual -= context.problem.first_intercept * _excess(context.problem, state.iterate)
        cost = context.extent.sweep_cost
        visits_left = min(_MOST_EPOCHS * cost * descent.active, _MANY_VISITS)
        visits_left = max(visits_left, _LEAST_EPOCHS * cost * descent.active, _FEW_VISITS)
        average, gaps = np.array(descent.w, np.float64), list[float]()
        while visits_left > 0 and not _is_solved(gaps, depth, _GOOD_ENOUGH * context.tol * dual):
            visits_left -= cost * descent.active + _EPOCH_OVERHEAD + len(average) // 50
            share = (depth.power + 1) / (len(gaps) + 1 + depth.power)
            observe = functools.partial(_update_average, average, share)
            gaps.append(descent.epoch(self.order, int(seeds.integers(2**63)), observe))
        return average

    def _segment(self, context: BinaryContext, state: WorkingSetState) -> tuple[list[int], bool]:
        """Return the blocks to screen next, and whether a cluster's workers should step on them.

        What is left of the round is split evenly.
        """
        extent, blocks = context.extent, context.extent.blocks
        gathered_share = min((1 + _SPARES) * state.wanted_share + _LEAST_SPARES, 1.0)
        fitting = extent.working_share * blocks / gathered_share
        may_delegate = extent.remote_threads and extent.sweep_cost == 1 and self.order == "permuted"
        has_model = state.cursor or state.average[:-1].any()  # Damping needs one to centre on.
        if is_remote := bool(may_delegate and has_model and fitting < blocks):
            fitting = max(math.ceil(blocks / remote.SEGMENTS), extent.remote_threads)
        elif fitting < blocks:
            fitting *= 1 - extent.kept_share
        if not state.round_weights[:-1].any():
            fitting = min(fitting, max(blocks / extent.sweep_cost**2, _RAMP * state.cursor))
        left = blocks - state.cursor
        count = math.ceil(left / math.ceil(left / max(int(fitting), 1)))
        order = block_order(blocks, None if self.order == "cyclic" else self.seed, state.rounds)
        return order[state.cursor : state.cursor + count], is_remote


def _excess(problem: Linear, iterate: Iterate) -> float:
    """Return by how much Σαy exceeds its value at the optimum for this intercept."""
    return iterate.imbalance - float(iterate.w[-1]) * (problem.intercept == "penalized")


def _is_solved(gaps: list[float], depth: _Depth, enough: float) -> bool:
    """Tell whether a solve may end, given the gap of each of its epochs.

    An epoch's gap is the one that its rows had before their steps, so the last one is extrapolated.
    """
    if len(gaps) < 2 or gaps[-2] <= 0:
        return bool(gaps) and gaps[-1] <= 0
    target = depth.reduction * gaps[0]
    if target < _NEARLY * enough:
        target = min(enough, gaps[0] / 2)
    return gaps[-1] * min(gaps[-1] / gaps[-2], 1.0) <= target


def _screen(
    solver: WorkingSetDCD,
    context: BinaryContext,
    state: WorkingSetState,
    blocks: list[int],
    steps: RemoteSteps | None,
) -> Steps[WorkingSetState]:
    """Refill the working set from these blocks, and add up their loss for the round's weights."""
    problem, extent, evaluated = context.problem, context.extent, state.round_weights
    weights = problem.by_class(state.average) | (
        {} if evaluated is state.average else {"evaluated": problem.by_class(evaluated)["w"]}
    )
    if not state.average.any():
        del weights["w"]
    names = set(weights)

    def visit(block: Block) -> None:
        if steps:
            steps.take(block)
        loss, scores, margins = solver.appraise(problem, block, "w" if "w" in names else None)
        if "evaluated" in names:
            loss = solver.appraise(problem, block, "evaluated").loss
        block.add("loss", loss)
        wanted = int(np.count_nonzero(scores > 0))
        spares = _SPARES * wanted + _LEAST_SPARES / extent.sweep_cost * len(scores)
        if steps:
            block.add("wanted share", Largest(wanted / len(scores)))
            _, costs = problem.targets.of(block)
            scores = -distances(problem.proximal_loss, margins, block.read(ALPHA), costs)
            spares = remote.GATHERED * extent.working_share * len(scores)
        block.offer(scores, math.ceil(spares))

    gather = Gather(solver.row_state, keep=len(blocks) < extent.blocks)
    totals = yield from Reduce(visit, weights, blocks, gather, "screen")
    return replace(
        state.blended(),
        iterate=steps.merged(totals) if steps else state.iterate,
        cursor=state.cursor + len(blocks),
        evaluated=evaluated,
        evaluated_loss=state.evaluated_loss + float(totals["loss"]),
        wanted_share=totals["wanted share"].value if steps else totals.wanted_share,
    )


@jit
def _update_average(average: Vector, share: float, w: Vector) -> None:
    for j in range(len(w)):
        average[j] += share * (w[j] - average[j])
