"""Pegasos is the stochastic subgradient method of Shalev-Shwartz, Singer and Srebro (2007).

It minimises ½‖w‖² + Σ costᵢ·max(0, 1 − yᵢ·w·xᵢ). With λ = 1/(C·n) and the step 1/(λt), its iterate
is the sum of costᵢyᵢxᵢ over all visits that found a row violating its margin, divided by the epochs
so far. Keeping that sum rather than w makes an update cost only the non-zeros of its mini-batch.

After a whole epoch, w is the image of αᵢ = costᵢ × violations / visits, which is a feasible dual
point. So the bound needs only one more sum, and no number for each row.

Departures from the paper:

- Each epoch visits every row once, in a random order, instead of drawing rows independently. That
  reads each block once, and makes the α above feasible.
- Epoch k counts k times in the sums, so that the first wild steps are forgotten sooner.
- There is no projection onto a ball, since w would then no longer be the image of that α.

An epoch takes two passes, of which one computes the objective. The memory is a few weight vectors,
and no row vector.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamsvm.blocks.rows import Rows
from streamsvm.blocks.shifted import deferring
from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Needs, Steps, Sweep
from streamsvm.problem.certificate import Candidate, DualSums, lower_bound
from streamsvm.solvers.order import BLOCKS_PER_STEP, block_order, permute, row_seed
from streamsvm.solvers.solver import BinaryContext, Patience, Step
from streamsvm.system.arrays import Array, Vector

_EPOCHS = 100
_WARM_EPOCHS = 10  # Saved weights count as much as this many epochs.
_AHEAD = 4  # A row is prefetched this many rows before its turn.


@dataclass(frozen=True)
class PegasosState:
    total: Vector  # w times `mass`
    mass: float = 0.0  # the number of epochs so far, where epoch k counts k times
    dual_term: float = 0.0  # Σ αᵢ times `mass`
    epoch: int = 1
    cursor: int = 0  # blocks swept in this epoch
    prior: Vector | None = None  # the part of `total` that is from a warm start, and has no α
    prior_mass: float = 0.0

    @property
    def w(self) -> Vector:
        return self.total / (self.mass or 1.0)

    def dual(self) -> DualSums:
        """Return the sums of the dual point, which is feasible only at the end of an epoch."""
        mass = self.mass - self.prior_mass
        own = self.total if self.prior is None else self.total - self.prior
        return DualSums(own / mass, self.dual_term / mass)


@dataclass(frozen=True)
class Pegasos:
    seed: int
    batch_size: int

    state_type = PegasosState
    state_version = 1
    patience = Patience(own_limit=_EPOCHS)

    def needs(self, dimension: int) -> Needs:
        return Needs(8 * 8 * (dimension + 1))

    def init(self, context: BinaryContext, start: Vector | None) -> Steps[PegasosState]:
        yield from ()
        if start is None:
            return PegasosState(np.zeros(context.extent.dimension + 1))
        mass = _WARM_EPOCHS * (_WARM_EPOCHS + 1) / 2
        prior = mass * start
        return PegasosState(prior, mass, epoch=_WARM_EPOCHS + 1, prior=prior, prior_mass=mass)

    def weights(self, state: PegasosState) -> Vector:
        return state.w

    def step(self, context: BinaryContext, state: PegasosState) -> Steps[Step[PegasosState]]:
        state = yield from self.advance(context, state)
        if state.cursor:
            return Step(state, iterations=0)
        w = state.w
        candidate = Candidate(w, (yield from context.problem.objective(w)))
        is_at_own_limit = state.epoch > _EPOCHS + (0 if state.prior is None else _WARM_EPOCHS)
        return Step(
            state,
            candidate,
            lower_bound(context.problem, state.dual(), []),
            is_at_own_limit=is_at_own_limit,
        )

    def advance(self, context: BinaryContext, state: PegasosState) -> Steps[PegasosState]:
        """Sweep the next blocks of the epoch."""
        problem, epoch = context.problem, state.epoch
        mass_of_row = epoch / context.extent.rows

        def descend(block: Block, state: PegasosState) -> PegasosState:
            signs, costs = problem.targets.of(block)
            order = np.arange(len(signs), dtype=np.uint32)
            permute(order, row_seed(self.seed, epoch, block.index))
            steps = epoch * signs * costs
            rates = state.mass, mass_of_row, problem.bias
            with deferring(block.rows, state.total) as rows:
                added = _descend(rows, order, self.batch_size, steps, state.total, rates)
            mass = state.mass + mass_of_row * len(order)
            return replace(state, mass=mass, dual_term=state.dual_term + added)

        order, cursor = block_order(context.extent.blocks, self.seed, epoch), state.cursor
        state = replace(state, total=state.total.copy(), cursor=cursor + BLOCKS_PER_STEP)
        state = yield from Sweep(descend, state, order[cursor : state.cursor], "descend")
        if state.cursor < len(order):
            return state
        return replace(state, mass=epoch * (epoch + 1) / 2, epoch=epoch + 1, cursor=0)


@jit
def _descend(
    rows: Rows,
    order: Array,
    batch_size: int,
    steps: Vector,
    total: Vector,
    rates: tuple[float, float, float],
) -> float:
    """Add the steps of the rows that violate their margin to `total`, and return Σ |step|."""
    mass, mass_of_row, bias = rates
    added, last = 0.0, len(order) - 1
    for start in range(0, len(order), batch_size):
        stop = start
        for position in range(start, min(start + batch_size, len(order))):
            rows.row_locate(np.uint64(order[min(position + 2 * _AHEAD, last)]))
            rows.row_prefetch(np.uint64(order[min(position + _AHEAD, last)]))
            i = np.uint64(order[position])
            if (
                np.sign(steps[i]) * (rows.row_dot(i, total) + total[-1])
                <= mass + start * mass_of_row
            ):
                order[stop] = i  # The batch's violators move to its front.
                stop += 1
        for i in order[start:stop]:
            rows.row_add(np.uint64(i), steps[i], total)
            total[-1] += bias * steps[i]
            added += abs(steps[i])
    return added
