"""A view is a store as solvers see it: rows of some features, and perhaps in folds.

A feature map makes the view. The engine runs on any view, and never asks which map made it.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.operator import Operator
from streamsvm.engine.folds import Folds
from streamsvm.engine.operations import Needs
from streamsvm.engine.source import BlockSource, CutSource
from streamsvm.store.reading import WORKING_BYTES_PER_LABEL, Store
from streamsvm.system.arrays import Array, Vector

_FOLD_BYTES = 2  # for each row
_MEASUREMENT_BYTES = 6  # for each row, beyond those of a class code
_OFFSET_BYTES, _CODE_BYTES = 8, 2  # of a row's set of labels, and of each label in it
_MOST_EXTRA_CODES = 2**20


class LabelRoom(NamedTuple):
    """No choice of rows has more labels than so many for each row, and so many besides."""

    per_row: int
    extra: int

    @classmethod
    def of(cls, store: Store) -> "LabelRoom":
        """Find the least room for each row that leaves few labels over, in a read of the sets."""
        if (total := sum(block.label_entries or 0 for block in store.blocks)) <= _MOST_EXTRA_CODES:
            return cls(0, total)
        counts = np.zeros(len(store.classes) + 2, np.int64)  # of the rows, by their sets' sizes
        for index in range(len(store.blocks)):
            counts += np.bincount(store.block_label_sets(index).lengths(), minlength=len(counts))
        extra = np.cumsum(np.cumsum(counts[:0:-1]))[::-1]
        per_row = int(np.argmax(extra <= _MOST_EXTRA_CODES))
        return cls(per_row, int(extra[per_row]))


class Opening(NamedTuple):
    """This is what a feature map is given to make its view from."""

    store: Store
    spec: "ViewSpec"  # of the outermost map, so that the view can be opened again
    # If this is false, float32 values are read as the decimals that they stand for. It starts as
    # the spec's, and a map may turn it off for the map that it wraps.
    keeps_float32: bool
    scratch: Path
    cleanup: ExitStack  # It is closed with the view.


class ViewMaker(Protocol):
    """This is all that the engine knows of a feature map."""

    def view(self, opening: Opening) -> "View": ...


class ViewSpec(NamedTuple):
    """This is all that another process needs to open the same view of a store."""

    feature_map: ViewMaker
    folds: Folds | None = None
    keeps_float32: bool = False


@dataclass(frozen=True, eq=False)
class View:
    """A view joins a source of blocks to the operator that multiplies their rows by vectors."""

    opening: Opening
    source: BlockSource
    operator: Operator[Any]

    # These give the view's own memory.
    held_bytes: int = 0  # at all times
    prepared_bytes: int = 0  # for each weight vector of a pass
    thread_bytes: int = 0  # in each thread
    loading_bytes: int = 0  # what a thread reads of the store to make one block

    cut: CutSource | None = None  # if the source's blocks are pieces of the store's blocks
    squares: Vector | None = None  # Σ x² of each feature, if the store's totals tell it
    means: Vector | None = None  # what centring took from each feature, which rounding still sees
    is_rounded: bool = False  # whether its values are float32 that stand for longer decimals

    @property
    def spec(self) -> ViewSpec:
        return self.opening.spec

    @property
    def store(self) -> Store:
        return self.opening.store

    @property
    def dimension(self) -> int:
        return self.operator.dimension

    @property
    def folds(self) -> Folds | None:
        return self.spec.folds

    @cached_property
    def label_room(self) -> LabelRoom:
        return LabelRoom.of(self.store)

    def first_gram(self, rows: int) -> Array:
        """Return the upper triangle of XᵀX for so many first rows, each extended by a 1."""
        gram = np.zeros((self.dimension + 1,) * 2)
        for index, block in enumerate(self.source.blocks):
            if (count := min(rows, block.rows)) > 0:
                first = self.source.block_rows(index).slice(0, count)
                self.operator.add_gram(first, np.ones(count), gram)
            rows -= block.rows
        return gram

    def with_decimals(self) -> "View":
        """Return the same view, but of the numbers as they were written."""
        spec = self.spec._replace(keeps_float32=False)
        return spec.feature_map.view(self.opening._replace(spec=spec, keeps_float32=False))

    def block_positions(self, index: int) -> Array:
        """Return the place that each row of a block had in the input."""
        read = self.store.block_positions
        return self.cut.piece_of(read, index) if self.cut else read(index)

    def block_folds(self, index: int) -> Array | None:
        """Return the fold of each row of a block, if the view has folds."""
        if not self.folds:
            return None
        return self.cut.piece_of(self._deal, index) if self.cut else self._deal(index)

    def block_label_sets(self, index: int) -> LabelSets | None:
        """Return the labels of each row of a block, if the store has sets of them."""
        if not self.store.multilabel:
            return None
        read = self.store.block_label_sets
        return self.cut.sets_of(read, index) if self.cut else read(index)

    def with_own(self, needs: Needs) -> Needs:
        """Add the view's own memory to the needs of a job."""
        prepared = needs.problems * needs.weight_vectors * self.prepared_bytes
        of_label, row_bytes = _MEASUREMENT_BYTES * self.store.measurements, needs.working_row_bytes
        of_row = of_label + _FOLD_BYTES * bool(self.folds)
        needs = replace(
            needs,
            fixed_bytes=needs.fixed_bytes + self.held_bytes + prepared,
            thread_bytes=needs.thread_bytes + self.thread_bytes,
            working_row_bytes=None if row_bytes is None else row_bytes + of_row,
            visit_row_bytes=needs.visit_row_bytes + of_label,
            kept_row_bytes=of_row,
        )
        return self._with_label_sets(needs) if self.store.multilabel else needs

    @cached_property
    def _label_set_bytes(self) -> tuple[int, int]:
        """The most that a block's sets take in a visit, and for each row of a block that stays."""
        sizes = [(block.rows, block.label_entries or 0) for block in self.store.blocks]
        visited = max(WORKING_BYTES_PER_LABEL * (2 * rows + codes) for rows, codes in sizes)
        kept = max(math.ceil(_CODE_BYTES * codes / rows) for rows, codes in sizes)
        return visited, _OFFSET_BYTES + kept

    def _with_label_sets(self, needs: Needs) -> Needs:
        visited, kept = self._label_set_bytes
        needs = replace(
            needs,
            thread_bytes=needs.thread_bytes + visited,
            kept_row_bytes=needs.kept_row_bytes + kept,
        )
        if needs.working_row_bytes is None:
            return needs
        # A gather holds the sets twice. A visit copies their offsets, and marks each code.
        offset_bytes = (2 + needs.at_once) * _OFFSET_BYTES
        code_bytes, (per_row, extra) = 2 * _CODE_BYTES + needs.at_once, self.label_room
        return replace(
            needs,
            fixed_bytes=needs.fixed_bytes + code_bytes * extra,
            working_row_bytes=needs.working_row_bytes + offset_bytes + code_bytes * per_row,
        )

    def _deal(self, index: int) -> Array:
        assert self.folds
        return self.folds.of_block(index, self.store.block_labels(index))


@contextmanager
def open_view(store: Store, spec: ViewSpec, scratch: Path) -> Iterator[View]:
    """Open the view that `spec` describes, and free what it holds on leaving."""
    with ExitStack() as cleanup:
        yield spec.feature_map.view(Opening(store, spec, spec.keeps_float32, scratch, cleanup))
