"""This module predicts what a problem's pass costs in a group, so that sharing is used if it pays.

A group divides the cost of reading among its problems, and solves some of them in parallel. But it
also divides the memory. Row state that no longer fits goes through scratch files, and a working set
that has to serve more problems holds fewer rows for each.

On dense rows a group also shares one matrix product. A softmax problem is such a product already,
so its group saves only reading. It loses the warm starts that its problems would give each other.

The unit is the arithmetic of one problem's pass. The constants are rough, and come from the runs
under "Shared passes" in `docs/benchmarks.md`.
"""

import functools
import math

from streamsvm.engine.memory import make_plan
from streamsvm.engine.operations import Needs
from streamsvm.engine.source import BlockSource, block_bytes
from streamsvm.system.resources import Resources, usable_memory

_READ_FROM_CACHE, _READ_FROM_DISK = 0.15, 2.0
_SPILLED_BYTE = 8.0  # A byte of row state in a scratch file costs as much as so many of features.
_STACKED = 0.15  # what one more vector of a stack costs
_COLD_STARTS = 0.1  # what a group of softmax problems loses each time that its size doubles


@functools.cache  # A plan asks dozens of times, and the answer takes a millisecond.
def _machine_memory() -> int:
    return usable_memory()


def predicted_cost(source: BlockSource, group: Needs, alone: Needs, resources: Resources) -> float:
    """Return the cost for each problem of a group, given also the needs of one that runs alone."""
    plan, size = make_plan(source, group, resources, ""), sum(block_bytes(source))
    rows = sum(block.rows for block in source.blocks)
    read = _READ_FROM_DISK if size > _machine_memory() else _READ_FROM_CACHE
    spilled = group.row_vectors - plan.row_vectors_in_memory / group.problems
    arithmetic = _STACKED + (1 - _STACKED) / group.stack_width
    if group.outputs > 1:
        arithmetic += _STACKED * group.outputs
        arithmetic *= 1 + _COLD_STARTS * math.log2(group.problems)
    cost = arithmetic + read / group.problems + _SPILLED_BYTE * 8 * spilled * rows / size
    if group.working_row_bytes is None or group.works_on_sample:
        return cost
    # Alone, a solver's work on its working set takes about as long as its pass.
    solving = 1 / group.at_once
    if plan.working_rows < rows:  # Each problem then meets the others' rows, and takes more turns.
        turns = make_plan(source, alone, resources, "").working_rows / plan.working_rows
        solving *= group.problems * turns
    return cost + solving
