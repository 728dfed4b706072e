"""A view is a store as solvers see it: rows of some features, and perhaps in folds.

A feature map makes the view. The engine runs on any view, and never asks which map made it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from streamsvm.blocks.operator import Operator
from streamsvm.engine.folds import Folds
from streamsvm.engine.operations import Needs
from streamsvm.engine.source import BlockSource, CutSource
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array, Vector

_FOLD_BYTES = 2  # for each row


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

    def with_own(self, needs: Needs) -> Needs:
        """Add the view's own memory to the needs of a job."""
        prepared = needs.problems * needs.weight_vectors * self.prepared_bytes
        row_bytes, of_fold = needs.working_row_bytes, _FOLD_BYTES * bool(self.folds)
        return replace(
            needs,
            fixed_bytes=needs.fixed_bytes + self.held_bytes + prepared,
            thread_bytes=needs.thread_bytes + self.thread_bytes,
            working_row_bytes=None if row_bytes is None else row_bytes + of_fold,
            kept_row_bytes=of_fold,
        )

    def _deal(self, index: int) -> Array:
        assert self.folds
        return self.folds.of_block(index, self.store.block_labels(index))


@contextmanager
def open_view(store: Store, spec: ViewSpec, scratch: Path) -> Iterator[View]:
    """Open the view that `spec` describes, and free what it holds on leaving."""
    with ExitStack() as cleanup:
        yield spec.feature_map.view(Opening(store, spec, spec.keeps_float32, scratch, cleanup))
