"""A cluster's workers step on their own rows, where the undecided ones exceed the working set.

Otherwise all those rows would travel to the coordinator, and wait for its threads. This is CoCoA+
(Ma et al., 2015). Each of K threads starts a segment from the same iterate, and takes one epoch on
each of its blocks as if every row stood for K rows. It so allows for the others' changes, and the
changes of all can be added up. Damping by the squares of the whole store wins back the step length
that this costs. The coordinator gets only some settled rows, which absorb the errors that are left.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamsvm.engine.operations import Block, Extent, Totals
from streamsvm.problem.binary import BinaryProblem
from streamsvm.solvers.dcd.descent import Descent, Iterate
from streamsvm.solvers.order import row_seed
from streamsvm.system.arrays import Vector

SEGMENTS = 8  # in a round. Each sends a few weight vectors to every worker.
GATHERED = 0.6  # A round gathers this share of what the working set holds.
VECTORS = 9  # the weight vectors that a thread needs for its steps, and for their request

_DAMPING = 3  # Columns are damped as if the store were this many times as large.
_FOLLOWING = 0.3  # After each block, a thread's estimate moves this far towards its weights.


@dataclass
class _Progress:
    iterate: Iterate
    estimate: Vector


@dataclass(frozen=True)
class RemoteSteps:
    """These are the steps that the workers take in one segment."""

    problem: BinaryProblem
    start: _Progress
    multiple: int  # K, rounded up to a power of 2, so that multiplying α by it is exact
    blocks: int  # of the store
    seed: int

    @classmethod
    def of(
        cls, problem: BinaryProblem, extent: Extent, iterate: Iterate, estimate: Vector, seed: int
    ) -> "RemoteSteps":
        multiple = 1 << (min(extent.remote_threads, extent.blocks) - 1).bit_length()
        return cls(problem, _Progress(iterate, estimate), multiple, extent.blocks, seed)

    def take(self, block: Block) -> None:
        """Step on a block's rows, and add the changes to the totals."""
        own: _Progress = block.carried("progress", self.start)
        before, repeats = own.iterate, _DAMPING * self.blocks
        start = replace(before, threshold=self.start.iterate.threshold)
        descent = Descent(
            self.problem, block, start, own.estimate, multiple=self.multiple, repeats=repeats
        )
        descent.epoch("permuted", row_seed(self.seed, block.index))
        own.estimate += _FOLLOWING * (descent.w - own.estimate)
        own.iterate = descent.finish()
        block.add("image", own.iterate.dual().image - before.dual().image)
        block.add("dual term", own.iterate.dual_term - before.dual_term)

    def merged(self, totals: Totals) -> Iterate:
        """Return the iterate with the changes of all threads."""
        start, image = self.start.iterate, totals.pop("image") / self.multiple
        dual_term = start.dual_term + totals["dual term"] / self.multiple
        w = start.w + np.append(image[:-1], 0.0)
        return Iterate(w, dual_term, start.imbalance + float(image[-1]), start.threshold)
