"""A memory plan divides one process's memory budget among the parts of an engine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from streamsvm.engine.operations import Needs
from streamsvm.engine.source import BlockSize, BlockSource
from streamsvm.reporting.errors import BudgetError
from streamsvm.store.extents import HUGE_PAGE
from streamsvm.store.reading import WORKING_BYTES_PER_ROW
from streamsvm.system.resources import Resources

# Row state beyond this share of the spare memory goes to disk, if rows or planes need the rest.
_ROW_STATE_SHARE = 0.25
# Rows may stay through a gather in this share of the working set. It is larger for many problems,
# because each has undecided rows of its own, and all of those should stay.
_KEPT_SHARE, _KEPT_SHARE_OF_MANY = 0.5, 0.7
_PLANES_ON_DISK = 32  # for each problem, if memory does not hold all of its planes
# Besides its features and the solver's needs, a row of the working set has a number, a label
# and a rank, and a place while the gaps between slots are closed.
_WORKING_ROW_BYTES = 26


@dataclass(frozen=True)
class MemoryPlan:
    """This says how many threads an engine or a shard has, and how much it keeps in memory."""

    threads: int
    row_vectors_in_memory: int
    working_rows: int
    working_entries: int
    resident_blocks: int  # These first blocks stay mapped. The others are mapped for each visit.
    plane_slots: int = 0  # for each problem
    plane_slots_in_memory: int = 0  # for all problems together
    spare_bytes: int = 0
    slot_length: int | None = None  # the length of a plane's vector, by default dimension + 1
    problems_at_once: int = 1
    kept_share: float = _KEPT_SHARE
    reads_ahead: bool = False


LEAST_PLAN = MemoryPlan(1, 0, 0, 0, 0)


def make_plan(
    source: BlockSource,
    needs: Needs,
    resources: Resources,
    job: str,
    revisits: bool = True,
    share: slice = slice(None),
) -> MemoryPlan:
    """Give each part its minimum, or raise `BudgetError`, and then spend what is left.

    The spare memory goes to reading ahead, to row state, to the planes, to the working set and to
    keeping blocks mapped, in that order. `share` selects the blocks that the plan is for.
    """
    blocks, size = source.blocks[share], source.layout.bytes_for
    rows = sum(block.rows for block in blocks)
    weight_bytes = 8 * source.weighted

    def working_bytes(rows: int, entries: int) -> int:
        row_bytes = _WORKING_ROW_BYTES + weight_bytes + (needs.working_row_bytes or 0)
        return size(rows, entries) + rows * row_bytes

    least = most = (0, 0)
    if needs.working_row_bytes is not None:
        least, most = _working_set_limits(blocks)
    tiles = (needs.at_once - 1) * WORKING_BYTES_PER_ROW * max(block.rows for block in blocks)
    fixed = needs.fixed_bytes + working_bytes(*least) + tiles * any(most)
    limited = replace(resources, threads=min(resources.threads, len(blocks)))
    threads, spare = limited.share(fixed, bytes_per_thread(source, needs), job)

    reads_ahead = len(blocks) > 1 and spare >= threads * HUGE_PAGE
    spare -= reads_ahead * threads * HUGE_PAGE

    wanted = needs.problems * needs.row_vectors
    room = int(_ROW_STATE_SHARE * spare) if any(most) or needs.plane_slots else spare
    row_vectors = min(wanted, room // (8 * rows))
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
        reads_ahead=reads_ahead,
    )


def _working_set_limits(blocks: Sequence[BlockSize]) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the smallest and the largest useful working set, each as its rows and entries.

    The smallest holds one whole block beside the rows that it keeps. Each block's slot takes one
    row more than the block has.
    """
    rows, entries = [block.rows + 1 for block in blocks], [block.entries for block in blocks]
    least = min(sum(rows), 2 * max(rows)), min(sum(entries), 2 * max(entries))
    return least, (sum(rows), sum(entries))


def fits(source: BlockSource, needs: Needs, resources: Resources) -> bool:
    """Tell whether `make_plan` would accept these needs."""
    try:
        make_plan(source, needs, resources, "")
    except BudgetError:
        return False
    return True


def least_bytes(source: BlockSource, needs: Needs) -> int:
    """Return the memory that a job without a working set holds under `LEAST_PLAN`."""
    return needs.fixed_bytes + bytes_per_thread(source, needs)


def bytes_per_thread(source: BlockSource, needs: Needs) -> int:
    """Return the memory that a thread holds while it visits the largest block."""
    row_bytes = WORKING_BYTES_PER_ROW + 8 * (needs.row_vectors + source.weighted)
    row_bytes += needs.visit_row_bytes
    sizes = (source.layout.bytes_for(b.rows, b.entries) + row_bytes * b.rows for b in source.blocks)
    return needs.thread_bytes + max(sizes)
