"""This is Algorithm 1 without shrinking: every epoch steps on every row, a block at a time.

It needs no working set, but many times as many passes. It permutes the blocks and the rows within
each block, and not all rows as in the paper, so that an epoch reads each block once.

An epoch takes two passes, of which one computes the certificate. The memory is one row vector, and
a few weight vectors.
"""

from dataclasses import dataclass

from streamsvm.engine.operations import Block, Needs, Reduce, Steps, Sweep
from streamsvm.options import DcdOrder
from streamsvm.problem.certificate import Candidate, add_dual, dual_parts, lower_bound
from streamsvm.solvers.dcd.descent import ALPHA, Descent, Iterate, start_from
from streamsvm.solvers.order import BLOCKS_PER_STEP, block_order, row_seed
from streamsvm.solvers.solver import BinaryContext, Patience, Step
from streamsvm.system.arrays import Vector


@dataclass(frozen=True)
class BlockwiseState:
    iterate: Iterate
    epoch: int = 0
    cursor: int = 0  # blocks swept in this epoch


@dataclass(frozen=True)
class BlockwiseDCD:
    """This is the solver `dcd` with `--no-shrinking`."""

    seed: int
    order: DcdOrder

    state_type = BlockwiseState
    state_version = 1
    patience = Patience(is_steady=True)

    def needs(self, dimension: int) -> Needs:
        vector = 8 * (dimension + 1)
        return Needs(8 * vector, 2 * vector, row_vectors=1)

    def init(self, context: BinaryContext, start: Vector | None) -> Steps[BlockwiseState]:
        return BlockwiseState((yield from start_from(context, start)))

    def weights(self, state: BlockwiseState) -> Vector:
        return state.iterate.w

    def step(self, context: BinaryContext, state: BlockwiseState) -> Steps[Step[BlockwiseState]]:
        problem, epoch, blocks = context.problem, state.epoch, context.extent.blocks

        def descend(block: Block, iterate: Iterate) -> Iterate:
            descent = Descent(problem, block, iterate, turns=blocks)
            descent.epoch(self.order, row_seed(self.seed, epoch, block.index))
            return descent.finish()

        def certify(block: Block) -> None:
            signs, costs = problem.targets.of(block)
            block.add("loss", problem.total_loss(problem.margins(block, signs), costs))
            if problem.intercept == "free":
                add_dual(problem, block, block.read(ALPHA), signs, costs)

        seed = None if self.order == "cyclic" else self.seed
        order = block_order(blocks, seed, state.epoch)
        cursor = state.cursor + BLOCKS_PER_STEP
        iterate = yield from Sweep(descend, state.iterate, order[state.cursor : cursor], "descend")
        if cursor < len(order):
            return Step(BlockwiseState(iterate, state.epoch, cursor), iterations=0)
        totals = yield from Reduce(certify, {"w": iterate.w}, name="certify")
        candidate = Candidate(iterate.w, problem.penalty.value(iterate.w) + float(totals["loss"]))
        bound = lower_bound(problem, iterate.dual(), dual_parts(totals))
        return Step(BlockwiseState(iterate, state.epoch + 1), candidate, bound)
