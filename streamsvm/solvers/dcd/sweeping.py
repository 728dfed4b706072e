"""Algorithm 1 without shrinking: every epoch steps on every row, a block at a time.

It needs no working set, and many times the passes. Permutation is of the blocks, and of the rows
within each.

Passes: 2 an epoch, of which one is the certificate. Memory: one row vector, and see `needs`.
"""

from dataclasses import dataclass

from streamsvm.engine.operations import Block, Needs, Reduce, Steps, Sweep
from streamsvm.options import DcdOrder
from streamsvm.problem.certificate import Candidate, add_dual, dual_parts, lower_bound
from streamsvm.solvers.dcd.descent import ALPHA, Descent, Iterate, start_from
from streamsvm.solvers.order import BLOCKS_PER_STEP, block_order, row_seed
from streamsvm.solvers.solver import Job, Patience, Step
from streamsvm.system.arrays import Vector


@dataclass(frozen=True)
class SweepingState:
    iterate: Iterate
    epoch: int = 0
    cursor: int = 0  # blocks swept in this epoch


@dataclass(frozen=True)
class Sweeping:
    seed: int
    order: DcdOrder

    state_type = SweepingState
    state_version = 1
    patience = Patience(is_steady=True)

    def needs(self, dimension: int) -> Needs:
        vector = 8 * (dimension + 1)
        return Needs(8 * vector, 2 * vector, row_vectors=1)

    def init(self, job: Job, start: Vector | None) -> Steps[SweepingState]:
        return SweepingState((yield from start_from(job, start)))

    def weights(self, state: SweepingState) -> Vector:
        return state.iterate.w

    def step(self, job: Job, state: SweepingState) -> Steps[Step[SweepingState]]:
        problem, epoch = job.problem, state.epoch

        def descend(block: Block, iterate: Iterate) -> Iterate:
            run = Descent(problem, block, iterate)
            run.epoch(self.order, row_seed(self.seed, epoch, block.index))
            return run.finish()

        def certify(block: Block) -> None:
            signs, costs = problem.targets.of(block)
            block.add("loss", problem.total_loss(signs * block.dot("w"), costs))
            if problem.intercept == "free":
                add_dual(problem, block, block.read(ALPHA), signs, costs)

        seed = None if self.order == "cyclic" else self.seed
        order = block_order(job.extent.blocks, seed, state.epoch)
        cursor = state.cursor + BLOCKS_PER_STEP
        iterate = yield from Sweep(descend, state.iterate, order[state.cursor : cursor], "descend")
        if cursor < len(order):
            return Step(SweepingState(iterate, state.epoch, cursor), iterations=0)
        totals = yield from Reduce(certify, {"w": iterate.w}, name="certify")
        candidate = Candidate(iterate.w, problem.penalty.value(iterate.w) + float(totals["loss"]))
        bound = lower_bound(problem, iterate.dual(), dual_parts(totals))
        return Step(SweepingState(iterate, state.epoch + 1), candidate, bound)
