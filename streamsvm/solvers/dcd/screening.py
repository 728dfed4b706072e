"""DCD with a working set: shrinking, carried across the disk.

Descending on one block at a time converges very slowly, because each block pulls w its own way.
As in selective block minimization (Chang and Roth, 2011), the undecided rows therefore stay in
memory and absorb those pulls. A step

1. solves the working set, with all other α fixed, and then
2. screens the next *segment* of blocks in parallel, gathering the rows whose α is free or would
   move, and some that are nearly so. They join the most urgent rows of the old set.

A segment is as many blocks as should fill the set, so it grows as rows are decided. When all
undecided rows fit, it is the whole store. At w = 0 every row would move, so where a sweep costs far
more than a pass, the first segments are kept small, and their model screens the rows of the next.

The iterate's objective jumps about, so the model is the iterate averaged over a solve's epochs.
The average with which a round of segments starts is evaluated on the way round. Where rounds stay
long, the set is too small to absorb the pulls, so the last round's averages are blended for that.

Passes: 1 a round, certificate included. Memory: one row vector, and see `needs`.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Gather, Needs, Reduce, Scatter, Scope, Steps, Sweep
from streamsvm.options import DcdOrder
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import Candidate, add_dual, dual_parts, lower_bound
from streamsvm.solvers.dcd import damping
from streamsvm.solvers.dcd.descent import (
    ALPHA,
    BYTES_PER_ROW,
    Descent,
    Iterate,
    start_from,
    urgencies,
)
from streamsvm.solvers.order import block_order, row_seed
from streamsvm.solvers.solver import Job, Patience, Step
from streamsvm.system.arrays import Vector

_SPARES = 0.5  # rows gathered in case they move, for each one that would move now
_LEAST_SPARES = 0.02  # as a share of all rows
_RAMP = 3  # blocks in a segment of a cold start, for each one screened so far
_LONG_ROUND = 4  # segments
_GOOD_ENOUGH = 0.6  # as a share of the tolerance
_NEARLY = 10  # A solve that would end within so many times that goes all the way.

# A solve visits each row about this often at most, or less if that would keep a signal waiting.
# A visit to a row counts as many times as its sweep cost.
_MOST_EPOCHS, _LEAST_EPOCHS = 30, 3
_FEW_VISITS, _MANY_VISITS = 10**6, 3 * 10**7
_EPOCH_OVERHEAD = 200  # in visits, apart from the work on w


class _Depth(NamedTuple):
    reduction: float  # of the working set's gap, in one solve
    power: int  # of k, with which epoch k weighs in the average


# A solve goes deep where the set has all undecided rows, and an epoch costs no more than a pass.
_SHALLOW, _DEEP = _Depth(0.1, 1), _Depth(0.01, 3)


@dataclass(frozen=True)
class ScreeningState:
    iterate: Iterate
    average: Vector
    rounds: int = 0
    cursor: int = 0  # blocks screened in this round
    judged: Vector | None = None  # the weights being evaluated in this round
    judged_loss: float = 0.0
    wanted_share: float = 1.0  # of a block, in the last segment
    blend: Vector | None = None  # of this round's averages, unless it is the first
    segments: int = 0  # in the blend

    @property
    def round_weights(self) -> Vector:
        """Those that this round evaluates, or is about to."""
        if self.judged is not None:
            return self.judged
        return (
            self.blend if self.blend is not None and self.segments >= _LONG_ROUND else self.average
        )

    def blended(self) -> "ScreeningState":
        """With the new average. Segment k of a round weighs in with k."""
        count = self.segments + 1 if self.cursor else 1
        if not self.rounds or count == 1 or self.blend is None:
            return replace(self, blend=self.average if self.rounds else None, segments=1)
        blend = self.blend + 2 / (count + 1) * (self.average - self.blend)
        return replace(self, blend=blend, segments=count)


@dataclass(frozen=True)
class Screening:
    seed: int
    order: DcdOrder

    state_type = ScreeningState
    state_version = 1
    patience = Patience(is_steady=True)

    def needs(self, dimension: int) -> Needs:
        vector, damped = 8 * (dimension + 1), damping.held_bytes(dimension)
        return Needs(
            11 * vector + damped,
            2 * vector,
            1,
            BYTES_PER_ROW + 19,
            passing_bytes=3 * vector + damped,
            lasting_row_bytes=8,
        )

    def init(self, job: Job, start: Vector | None) -> Steps[ScreeningState]:
        iterate = yield from start_from(job, start, Gather((ALPHA,)))
        return ScreeningState(iterate, iterate.w if start is None else start)

    def weights(self, state: ScreeningState) -> Vector:
        return state.average

    def step(self, job: Job, state: ScreeningState) -> Steps[Step[ScreeningState]]:
        problem, blocks = job.problem, self._segment(job, state)
        is_whole_store = len(blocks) == job.extent.blocks
        depth = _DEEP if is_whole_store and job.extent.sweep_cost == 1 else _SHALLOW
        solve = functools.partial(self._solve, job, depth)
        state = yield from Sweep(solve, state, Scope.WORKING_SET)
        yield from Scatter()

        def review(block: Block) -> None:
            signs, costs = problem.targets.of(block)
            if problem.intercept == "free":
                add_dual(problem, block, block.read(ALPHA), signs, costs)
            if not is_whole_store:
                block.offer(
                    urgencies(
                        problem.proximal_loss, signs * block.dot("w"), block.read(ALPHA), costs
                    )
                )

        totals = yield from Reduce(review, {"w": state.average}, Scope.WORKING_SET)
        bound = lower_bound(problem, state.iterate.dual(), dual_parts(totals))
        state = yield from _screen(problem, state, blocks, keep=not is_whole_store)
        if state.cursor < job.extent.blocks:
            return Step(state, lower_bound=bound)
        assert state.judged is not None
        candidate = Candidate(state.judged, problem.penalty.value(state.judged) + state.judged_loss)
        state = replace(state, rounds=state.rounds + 1, cursor=0, judged=None, judged_loss=0.0)
        return Step(state, candidate, bound)

    def _solve(
        self, job: Job, depth: _Depth, block: Block, state: ScreeningState
    ) -> ScreeningState:
        descent = Descent(job.problem, block, state.iterate, state.average)
        seeds = np.random.default_rng(row_seed(self.seed, state.rounds, state.cursor))
        dual = state.iterate.gain - job.problem.penalty.value(state.iterate.w)
        cost = job.extent.sweep_cost
        visits_left = min(_MOST_EPOCHS * cost * descent.active, _MANY_VISITS)
        visits_left = max(visits_left, _LEAST_EPOCHS * cost * descent.active, _FEW_VISITS)
        average, gaps = descent.w.copy(), list[float]()
        while visits_left > 0 and not _is_solved(gaps, depth, _GOOD_ENOUGH * job.tol * dual):
            visits_left -= cost * descent.active + _EPOCH_OVERHEAD + len(average) // 50
            gaps.append(descent.epoch(self.order, int(seeds.integers(2**63))))
            _approach(average, descent.w, (depth.power + 1) / (len(gaps) + depth.power))
        return replace(state, iterate=descent.finish(), average=average)

    def _segment(self, job: Job, state: ScreeningState) -> list[int]:
        blocks = job.extent.blocks
        gathered_share = min((1 + _SPARES) * state.wanted_share + _LEAST_SPARES, 1.0)
        fitting = job.extent.working_share * blocks / gathered_share
        if fitting < blocks:
            fitting *= 1 - job.extent.kept_share
        if not state.round_weights.any():
            fitting = min(fitting, max(blocks / job.extent.sweep_cost**2, _RAMP * state.cursor))
        left = blocks - state.cursor
        count = math.ceil(left / math.ceil(left / max(int(fitting), 1)))
        order = block_order(blocks, None if self.order == "cyclic" else self.seed, state.rounds)
        return order[state.cursor : state.cursor + count]


def _is_solved(gaps: list[float], depth: _Depth, enough: float) -> bool:
    """An epoch's gap is the one that its rows had before their steps, so it is extrapolated."""
    if len(gaps) < 2 or gaps[-2] <= 0:
        return bool(gaps) and gaps[-1] <= 0
    target = depth.reduction * gaps[0]
    if target < _NEARLY * enough:
        target = min(enough, gaps[0] / 2)
    return gaps[-1] * min(gaps[-1] / gaps[-2], 1.0) <= target


def _screen(
    problem: BinaryProblem, state: ScreeningState, blocks: list[int], keep: bool
) -> Steps[ScreeningState]:
    evaluated = state.round_weights
    weights = {"w": state.average} | ({} if evaluated is state.average else {"judged": evaluated})
    if not state.average.any():
        del weights["w"]

    def visit(block: Block) -> None:
        signs, costs = problem.targets.of(block)
        margins = signs * block.dot("w") if "w" in weights else np.zeros(len(signs))
        judged = signs * block.dot("judged") if "judged" in weights else margins
        block.add("loss", problem.total_loss(judged, costs))
        scores = urgencies(problem.proximal_loss, margins, block.read(ALPHA), costs)
        spares = _SPARES * np.count_nonzero(scores > 0) + _LEAST_SPARES * len(scores)
        block.offer(scores, math.ceil(spares))

    totals = yield from Reduce(visit, weights, blocks, Gather((ALPHA,), keep), "screen")
    return replace(
        state.blended(),
        cursor=state.cursor + len(blocks),
        judged=evaluated,
        judged_loss=state.judged_loss + float(totals["loss"]),
        wanted_share=totals.wanted_share,
    )


@jit
def _approach(average: Vector, w: Vector, share: float) -> None:
    for j in range(len(w)):
        average[j] += share * (w[j] - average[j])
