"""The working set holds the rows that stay in memory between passes.

They live in one arena of fixed size. Before a gather, each block is given a slot in proportion to
its size, and the thread that visits the block fills that slot with its best rows. Afterwards the
gaps are closed in place. The set therefore never exceeds its budget, and does not depend on which
thread came first. Rows are shuffled, so the best of each block are much the same as the best of
all.
"""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.rows import Rows, take
from streamsvm.blocks.sparse import SparseRows
from streamsvm.engine.memory import MemoryPlan
from streamsvm.engine.operations import Gather
from streamsvm.engine.paged import LongVectors
from streamsvm.engine.source import RowLayout, block_starts
from streamsvm.engine.view import LabelRoom, View
from streamsvm.engine.visits import Visit
from streamsvm.system.arrays import Array, Vector, best_of

# A row keeps these beside its features. The names are those of a block's properties.
_ATTRIBUTES = {"numbers": "int64", "labels": "uint16", "row_weights": "float64", "folds": "uint16"}


class Slot(NamedTuple):
    """A slot is the part of the arena that one block may fill in a gather."""

    first_row: int
    first_entry: int
    rows: int
    entries: int
    filled: int = 0
    gathered_all: bool = True
    wanted_share: float = 0.0

    def choose(self, rows: Rows, scores: Vector, spares: int) -> tuple["Slot", Array]:
        """Pick a block's best rows that fit. Return the slot as they fill it, and their places."""
        wanted, lengths = scores > 0, rows.lengths()
        count = int(np.count_nonzero(wanted))
        picks = _best(scores, lengths, min(count + spares, self.rows), self.entries)
        share = max(count / len(scores), int(lengths @ wanted) / max(rows.entries(), 1))
        full = self._replace(
            filled=len(picks), gathered_all=len(picks) >= count, wanted_share=share
        )
        return full, picks


class PickedRows(NamedTuple):
    """These rows of one block are on their way to the working set."""

    rows: Rows
    picks: Array  # places in `rows`. The arrays below have an entry for each pick.
    attributes: dict[str, Array]
    vectors: dict[str, Vector]
    label_sets: LabelSets | None

    @classmethod
    def of(cls, block: Visit, picks: Array, vectors: Sequence[str]) -> "PickedRows":
        whole = {name: getattr(block, name) for name in _ATTRIBUTES}
        attributes = {name: array[picks] for name, array in whole.items() if array is not None}
        state = {name: block.read(name)[picks] for name in vectors}
        rows, sets = block.task.operator.explicit(block.loaded, picks), block.label_sets
        return cls(rows, picks, attributes, state, sets and sets.take(picks))

    def packed(self, layout: RowLayout) -> "PickedRows":
        """Return a copy that has only the picked rows and not the whole block, for sending."""
        rows = layout.allocate(len(self.picks), int(self.rows.lengths()[self.picks].sum()))
        take(self.rows, self.picks, rows, 0)
        return self._replace(rows=rows, picks=np.arange(len(self.picks)))


class _HeldSets:
    """These are the label sets of the working set's rows.

    A slot cannot know how many labels its rows will bring, so they wait until the gather ends.
    """

    def __init__(self, rows: int, room: LabelRoom) -> None:
        codes = np.empty(rows * room.per_row + room.extra, np.uint16)
        self.arena = LabelSets(np.zeros(rows + 1, np.uint64), codes)
        self.waiting: dict[Slot, LabelSets] = {}

    def keep(self, picks: Array) -> None:
        """Move the sets at these ascending places to the front."""
        rows = SparseRows(*self.arena, None)
        take(rows, picks, rows, 0)

    def put(self, first: int, sets: LabelSets) -> None:
        indptr, codes = self.arena
        indptr[first : first + len(sets.indptr)] = indptr[first] + sets.indptr
        codes[indptr[first] : indptr[first + sets.size()]] = sets.codes

    def admit(self, first: int) -> None:
        """Put the waiting sets in the order of their slots, from this row on."""
        for slot in sorted(self.waiting):
            self.put(first, self.waiting.pop(slot))
            first += slot.filled


class WorkingSet:
    """This holds copies of some rows and of their row state, for all problems of an engine."""

    def __init__(self, view: View, plan: MemoryPlan) -> None:
        source = view.source
        self._sizes = source.blocks
        self.block_starts = np.array(block_starts(source))
        self._room = plan.working_rows, plan.working_entries
        # A whole block must fit beside the kept rows, or its lowest-scoring rows would never enter.
        block_share = max(block.rows + 1 for block in source.blocks) / max(plan.working_rows, 1)
        self._kept_share, self.size = min(plan.kept_share, max(1 - block_share, 0.5)), 0
        self._rows = source.layout.allocate(*self._room)
        is_kept = {"row_weights": source.weighted, "folds": view.folds is not None}
        self.attributes = {
            name: np.zeros(plan.working_rows, dtype)
            for name, dtype in (_ATTRIBUTES | {"labels": view.store.manifest.label_dtype}).items()
            if is_kept.get(name, True)
        }
        self._numbers = self.attributes["numbers"]
        has_sets = view.store.multilabel and plan.working_rows
        self._sets = _HeldSets(plan.working_rows, view.label_room) if has_sets else None
        self._ranks, self._ranked = np.zeros(plan.working_rows), 0
        self.vectors: dict[str, Vector] = {}
        self._names: dict[str, list[str]] = {}  # of the vectors, by prefix, as far as asked for
        self._as_gathered: dict[str, Vector] = {}
        self._temporaries: dict[str, Vector] = {}
        self._filled: list[Slot] = []
        self._lock = threading.Lock()

    @property
    def numbers(self) -> Array:
        return self._numbers[: self.size]

    def part(self, start: int, stop: int) -> Rows:
        return self._rows.slice(start, stop)

    def label_sets(self, start: int, stop: int) -> LabelSets | None:
        return self._sets.arena.slice(start, stop) if self._sets else None

    def open_slots(self, gather: Gather, blocks: Sequence[int]) -> dict[int, Slot]:
        """Begin a gather: drop the rows that do not stay, and share the room among the blocks."""
        if not gather.keep or set(gather.vectors) != set(self.vectors):
            self.clear(gather.vectors)
        else:
            visited = np.zeros(len(self._sizes), bool)
            visited[list(blocks)] = True
            others = np.flatnonzero(~visited[self.blocks_of(self.numbers)])
            rows, entries = (int(self._kept_share * room) for room in self._room)
            lengths = self._rows.slice(0, self.size).lengths()[others]
            self._close_gaps(kept := others[_best(self._ranks[others], lengths, rows, entries)])
            if self._sets:
                self._sets.keep(kept)
        self._ranked = 0
        row, entry = self.size, self._rows.slice(0, self.size).entries()
        # Each slot is preceded by an unused row, which spans the unfilled entries before the slot.
        free_rows, free_entries = max(self._room[0] - row - len(blocks), 0), self._room[1] - entry
        all_rows = sum(self._sizes[index].rows for index in blocks)
        all_entries = sum(self._sizes[index].entries for index in blocks)
        slots = {}
        for index in blocks:
            size = self._sizes[index]
            rows = min(size.rows, size.rows * free_rows // all_rows)
            entries = min(size.entries, size.entries * free_entries // max(all_entries, 1))
            slots[index] = Slot(row + 1, entry, rows, entries)
            row, entry = row + 1 + rows, entry + entries
        return slots

    def fill(self, slot: Slot, picked: PickedRows) -> None:
        """Copy rows into their slot. Any thread may fill a slot, in any order."""
        self._filled.append(slot)
        if slot.filled:
            self._rows.begin_at(slot.first_row, slot.first_entry)
            self._copy(picked, slot.filled, slot.first_row)
            if self._sets and picked.label_sets:
                self._sets.waiting[slot] = picked.label_sets

    def close_slots(self) -> list[Slot]:
        """End a gather: close the gaps between the slots, and return the slots in order."""
        slots, self._filled = sorted(self._filled), []
        if self._sets:
            self._sets.admit(self.size)
        spans = [np.arange(slot.first_row, slot.first_row + slot.filled) for slot in slots]
        self._close_gaps(np.concatenate([np.arange(self.size), *spans]))
        return slots

    def clear(self, vectors: Sequence[str]) -> None:
        """Drop all rows, and prepare for rows that bring the named vectors of row state."""
        self.size = 0
        if set(vectors) != set(self.vectors):
            self.vectors.clear()
            self._names.clear()
            self.vectors |= {name: np.zeros(self._room[0]) for name in vectors}
        self._as_gathered = {}

    def append(self, picked: PickedRows) -> None:
        """Add as many of the rows as fit."""
        picks = picked.picks[: self._room[0] - self.size]
        free_entries = self._room[1] - self._rows.slice(0, self.size).entries()
        count = int(np.count_nonzero(np.cumsum(picked.rows.lengths()[picks]) <= free_entries))
        self._copy(picked, count, self.size)
        if self._sets and picked.label_sets:
            self._sets.put(self.size, picked.label_sets.slice(0, count))
        self.size += count

    def about_to_change(self, name: str) -> None:
        """Copy a vector before its first change, so that a scatter can skip unchanged rows."""
        with self._lock:
            if name not in self._as_gathered:
                self._as_gathered[name] = self.vectors[name][: self.size].copy()

    def rank(self, span: slice, scores: Vector) -> None:
        """Score some rows. Each keeps the best score that it was given since the last gather."""
        with self._lock:
            self._ranks[self._ranked : self.size], self._ranked = -np.inf, self.size
            np.maximum(self._ranks[span], scores, out=self._ranks[span])

    def scatter(self, row_state: LongVectors, names: Sequence[str]) -> None:
        """Write the changed entries of the named vectors back to the row state."""
        with self._lock:
            for name in filter(self._as_gathered.__contains__, names):
                before = self._as_gathered.pop(name)
                changed = np.flatnonzero(self.vectors[name][: self.size] != before)
                row_state[name].put(self._numbers[changed], self.vectors[name][changed])

    def temporary(self, name: str) -> Vector:
        """Return a vector that has no row state behind it, and that a gather leaves undefined."""
        with self._lock:
            if name not in self._temporaries:
                self._temporaries[name] = np.zeros(self._room[0])
            return self._temporaries[name]

    def drop(self, prefix: str) -> None:
        """Free one problem's vectors. Rows that no longer have any row state go with them."""
        for name in (names := self.names_in(prefix)):
            del self.vectors[name]
            self._as_gathered.pop(name, None)
        del self._names[prefix]
        self._temporaries = {
            k: it for k, it in self._temporaries.items() if not k.startswith(prefix)
        }
        if names and not self.vectors:
            self.size = 0

    def names_in(self, prefix: str) -> list[str]:
        """Return the names of the vectors that belong to the problem with this prefix."""
        if prefix not in self._names:
            self._names[prefix] = [name for name in self.vectors if name.startswith(prefix)]
        return self._names[prefix]

    def blocks_of(self, numbers: Array) -> Array:
        """Return the index of the block that each of these row numbers is in."""
        return np.searchsorted(self.block_starts, numbers, "right") - 1

    def _copy(self, picked: PickedRows, count: int, first: int) -> None:
        span = slice(first, first + count)
        take(picked.rows, picked.picks[:count], self._rows, first)
        for name, array in self.attributes.items():
            array[span] = picked.attributes[name][:count]
        for name, vector in self.vectors.items():
            vector[span] = picked.vectors[name][:count]

    def _close_gaps(self, picks: Array) -> None:
        """Keep only the rows at the ascending places in `picks`, and move them to the front."""
        self.size = len(picks)
        settled = int(np.count_nonzero(picks == np.arange(self.size)))
        take(self._rows, picks[settled:], self._rows, settled)
        for array in (*self.attributes.values(), *self.vectors.values()):
            array[settled : self.size] = array[picks[settled:]]


def _best(scores: Vector, lengths: Array, rows: int, entries: int) -> Array:
    """Return the places of the best-scoring rows that fit both limits, in ascending order."""
    picks = best_of(scores, rows)
    if lengths[picks].sum() > entries:
        picks = picks[np.argsort(-scores[picks], kind="stable")]
        picks = np.sort(picks[np.cumsum(lengths[picks]) <= entries])
    return picks
