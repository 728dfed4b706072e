"""How the one memory budget is divided."""

import resource
from dataclasses import dataclass

from streamsvm.engine.operations import Needs
from streamsvm.engine.source import BlockSource
from streamsvm.resources import Resources
from streamsvm.store.cutting import WORKING_BYTES_PER_ROW

_ROW_STATE_SHARE = 0.25  # of the spare memory. Larger row state goes to disk.
_FILES_PER_BLOCK = 4
# Besides its features and the solver's needs, a row of the working set has a number, a label
# and a rank, and a place while the gaps between slots are closed.
_WORKING_ROW_BYTES = 26


@dataclass(frozen=True)
class Plan:
    threads: int
    spill_row_state: bool
    working_rows: int
    working_entries: int
    resident_blocks: int  # These first blocks stay mapped. The others are mapped for each visit.
    spare_bytes: int


def make_plan(
    source: BlockSource, needs: Needs, resources: Resources, job: str, revisits: bool = True
) -> Plan:
    """Give each part its minimum or refuse; then spend on row state, working set and blocks."""
    blocks, size = source.blocks, source.layout.bytes_for
    rows, entries = sum(block.rows for block in blocks), sum(block.entries for block in blocks)
    block_bytes = max(size(b.rows, b.entries) + 2 * b.rows for b in blocks)
    visit_bytes = max(
        size(b.rows, b.entries) + (WORKING_BYTES_PER_ROW + 8 * needs.row_vectors) * b.rows
        for b in blocks
    )

    def working_bytes(rows: int, entries: int) -> int:
        return size(rows, entries) + rows * (_WORKING_ROW_BYTES + (needs.working_row_bytes or 0))

    # The working set holds at least one whole block beside the rows that it keeps.
    most = least = (0, 0)
    if needs.working_row_bytes is not None:
        most = rows + len(blocks), entries
        least = (
            min(most[0], 2 * max(block.rows + 1 for block in blocks)),
            min(most[1], 2 * max(block.entries for block in blocks)),
        )
    fixed = needs.fixed_bytes + working_bytes(*least)
    limited = Resources(resources.memory, min(resources.threads, len(blocks)), resources.scratch)
    threads, spare = limited.share(fixed, visit_bytes + needs.thread_bytes, job)

    row_state = 8 * needs.row_vectors * rows
    spill = row_state > _ROW_STATE_SHARE * spare
    spare -= 0 if spill else row_state

    missing = working_bytes(*most) - working_bytes(*least)
    granted = min(spare, missing)
    working = [
        low + (high - low) * granted // max(missing, 1)
        for low, high in zip(least, most, strict=True)
    ]
    spare -= granted

    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    mappable = len(blocks) if open_files < 0 else open_files // 2 // _FILES_PER_BLOCK
    resident = min(len(blocks), spare // block_bytes, mappable) if revisits else 0
    return Plan(threads, spill, working[0], working[1], resident, spare - resident * block_bytes)
