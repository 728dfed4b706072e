"""How the one memory budget is divided."""

from dataclasses import dataclass, replace

from streamsvm.engine.operations import Needs
from streamsvm.engine.source import BlockSource
from streamsvm.reporting.errors import BudgetError
from streamsvm.store.cutting import WORKING_BYTES_PER_ROW
from streamsvm.system.resources import Resources

_ROW_STATE_SHARE = 0.25  # of the spare memory. Row state beyond that goes to disk.
# Of the working set. Each of many problems has undecided rows of its own, which all should stay.
_KEPT_SHARE, _KEPT_SHARE_OF_MANY = 0.5, 0.7
_PLANES_ON_DISK = 32  # vectors of the shelf that are on disk, when memory does not hold them all
# Besides its features and the solver's needs, a row of the working set has a number, a label
# and a rank, and a place while the gaps between slots are closed.
_WORKING_ROW_BYTES = 26


@dataclass(frozen=True)
class MemoryPlan:
    threads: int
    row_vectors_in_memory: int
    working_rows: int
    working_entries: int
    resident_blocks: int  # These first blocks stay mapped. The others are mapped for each visit.
    plane_slots: int = 0  # for each problem
    plane_slots_in_memory: int = 0  # for all
    spare_bytes: int = 0
    slot_length: int | None = None  # if the shelf's vectors are not one row of weights
    problems_at_once: int = 1
    kept_share: float = _KEPT_SHARE


LEAST_PLAN = MemoryPlan(1, 0, 0, 0, 0)


def make_plan(
    source: BlockSource,
    needs: Needs,
    resources: Resources,
    job: str,
    revisits: bool = True,
    share: slice = slice(None),
) -> MemoryPlan:
    """Give each part its minimum or refuse; then spend on row state, shelf, working set, blocks.

    `share` has the blocks that the plan is for.
    """
    blocks, size = source.blocks[share], source.layout.bytes_for
    rows, entries = sum(block.rows for block in blocks), sum(block.entries for block in blocks)
    weight_bytes = 8 * source.weighted

    def working_bytes(rows: int, entries: int) -> int:
        row_bytes = _WORKING_ROW_BYTES + weight_bytes + (needs.working_row_bytes or 0)
        return size(rows, entries) + rows * row_bytes

    # The working set holds at least one whole block beside the rows that it keeps.
    most = least = (0, 0)
    if needs.working_row_bytes is not None:
        most = rows + len(blocks), entries
        least = (
            min(most[0], 2 * max(block.rows + 1 for block in blocks)),
            min(most[1], 2 * max(block.entries for block in blocks)),
        )
    tiles = (needs.at_once - 1) * WORKING_BYTES_PER_ROW * max(block.rows for block in blocks)
    fixed = needs.fixed_bytes + working_bytes(*least) + tiles * any(most)
    limited = replace(resources, threads=min(resources.threads, len(blocks)))
    threads, spare = limited.share(fixed, bytes_per_thread(source, needs), job)

    wanted = needs.problems * needs.row_vectors
    row_vectors = min(wanted, int(_ROW_STATE_SHARE * spare) // (8 * rows))
    if needs.problems > 1 and row_vectors < wanted and any(most):
        row_vectors = 0  # Sparing a few problems the disk is worth less than a larger working set.
    spare -= 8 * rows * row_vectors

    planes_in_memory = min(needs.problems * needs.plane_slots, spare // max(needs.slot_bytes, 1))
    spare -= planes_in_memory * needs.slot_bytes

    missing = working_bytes(*most) - working_bytes(*least)
    granted = min(spare, missing)
    working_rows, working_entries = (
        low + (high - low) * granted // max(missing, 1)
        for low, high in zip(least, most, strict=True)
    )
    spare -= granted

    kept_bytes = 2 + weight_bytes + needs.kept_row_bytes
    block_bytes = max(size(b.rows, b.entries) + kept_bytes * b.rows for b in blocks)
    resident = min(len(blocks), spare // block_bytes) if revisits else 0
    return MemoryPlan(
        threads,
        row_vectors,
        working_rows,
        working_entries,
        resident,
        plane_slots=min(needs.plane_slots, planes_in_memory // needs.problems + _PLANES_ON_DISK),
        plane_slots_in_memory=planes_in_memory,
        spare_bytes=spare - resident * block_bytes,
        slot_length=needs.slot_bytes // 8,
        problems_at_once=needs.at_once,
        kept_share=_KEPT_SHARE if needs.problems == 1 else _KEPT_SHARE_OF_MANY,
    )


def fits(source: BlockSource, needs: Needs, resources: Resources) -> bool:
    try:
        make_plan(source, needs, resources, "")
    except BudgetError:
        return False
    return True


def least_bytes(source: BlockSource, needs: Needs) -> int:
    """What a job that has no working set holds under LEAST_PLAN."""
    return needs.fixed_bytes + bytes_per_thread(source, needs)


def bytes_per_thread(source: BlockSource, needs: Needs) -> int:
    """What a visit to the largest block holds."""
    row_bytes = WORKING_BYTES_PER_ROW + 8 * (needs.row_vectors + source.weighted)
    row_bytes += needs.visit_row_bytes
    sizes = (source.layout.bytes_for(b.rows, b.entries) + row_bytes * b.rows for b in source.blocks)
    return needs.thread_bytes + max(sizes)
