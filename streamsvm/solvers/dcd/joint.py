"""This is `dcd` for the problem of Crammer and Singer.

Its steps are those of `working_set.py`: solve the working set, and then screen a segment of blocks.
Only the dual differs, which `rivals.py` has. A row is decided while its whole cost is with the
class of its highest term. A solve runs on one thread, and a cluster's workers only screen.

A row needs a slot for each rival that has an α at the optimum. Such rivals tie, and the K·(d + 1)
weights can keep only as many ties, so the rows need on average at most 1 + K·(d + 1)/n slots. They
get several times that, and on wide or small data one for every rival. Should some rows need more
still, the gap stays true but stops falling, and `auto` hands the problem on.

A round takes one pass. The memory is a row vector for each slot, and what `needs` lists.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamsvm.blocks.stacks import span_bytes, spans
from streamsvm.engine.operations import Block, Needs, Steps
from streamsvm.problem.multiclass import MulticlassProblem
from streamsvm.solvers.dcd import damping, rivals
from streamsvm.solvers.dcd.descent import Iterate
from streamsvm.solvers.dcd.working_set import Appraisal, WorkingSetDCD, WorkingSetState
from streamsvm.solvers.solver import Context
from streamsvm.system.arrays import Vector

# Each row has the least slots, and its share of some for each weight and some that cost little.
# These are part of the meaning of a saved state.
_LEAST_SLOTS, _SLOTS_PER_WEIGHT, _CHEAP_SLOTS = 8, 4, 2**21


def slots_for(classes: int, dimension: int, rows: int) -> int:
    """Return how many rivals of a row can have an α."""
    shared = _SLOTS_PER_WEIGHT * classes * (dimension + 1) + _CHEAP_SLOTS
    return min(classes - 1, _LEAST_SLOTS + shared // rows)


@dataclass(frozen=True)
class JointDCD(WorkingSetDCD):
    """This is the solver `dcd` with `--multiclass crammer-singer`."""

    classes: int
    slots: int

    @property
    def row_state(self) -> tuple[str, ...]:
        return tuple(f"slot{k}" for k in range(self.slots))

    def needs(self, dimension: int) -> Needs:
        vector, slots = 8 * self.classes * (dimension + 1), 8 * self.slots
        damped = damping.held_bytes(dimension + 1, self.classes)
        return Needs(
            11 * vector + damped,
            3 * span_bytes(self.classes),
            self.slots,
            rivals.bytes_per_row(self.slots) + 2 * slots,  # with the row state and its old copy
            weight_vectors=2 * self.classes,
            visit_row_bytes=slots,
            passing_bytes=vector + damped,
            lasting_row_bytes=slots,
        )

    def init(
        self, context: Context[MulticlassProblem], start: Vector | None
    ) -> Steps[WorkingSetState]:
        """Start from α = 0. Saved weights only screen the first rows and centre the damping.

        They do not tell how a row's α is split among rivals, and a guess costs what it saves.
        """
        yield from ()
        zeros = context.zeros()
        return WorkingSetState(Iterate(zeros), zeros if start is None else start)

    def appraise(self, problem: MulticlassProblem, block: Block, name: str | None) -> Appraisal:
        classes, costs = problem.targets.of(block)
        first_slots = block.read(self.row_state[0]).view(np.uint64)
        total, priorities = 0.0, np.empty(len(costs))
        for span in spans(len(costs), self.classes):
            shape = span.stop - span.start, self.classes
            scores = block.dot(name, span) if name else np.zeros(shape)
            loss, priorities[span] = rivals.priorities(
                problem.loss, scores, classes[span], costs[span], first_slots[span]
            )
            total += loss
        return Appraisal(total, priorities)

    def _solve(
        self, context: Context[MulticlassProblem], depth: Any, block: Block, state: WorkingSetState
    ) -> WorkingSetState:
        descent = rivals.JointDescent(
            context.problem, block, self.row_state, state.iterate, state.average
        )
        average = self._run_epochs(context, depth, descent, state)
        return replace(state, iterate=descent.finish(), average=average)
