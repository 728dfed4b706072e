"""A store as solvers see it: its columns, k-mers or kernel values; and perhaps in folds."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.centers import Centers
from streamsvm.blocks.features import Features, StoredFeatures
from streamsvm.blocks.kmers.feature_map import KmerMap
from streamsvm.blocks.kmers.folded import KmerFeatures
from streamsvm.blocks.whitened import WhitenedFeatures
from streamsvm.engine.cut_source import CutSource
from streamsvm.engine.decimal_source import as_written_rows
from streamsvm.engine.folds import FoldedSource, Folds
from streamsvm.engine.kernel_source import Expansion, KernelSource
from streamsvm.engine.kmer_source import KmerSource
from streamsvm.engine.operations import Needs
from streamsvm.engine.scaled_source import ScaledSource
from streamsvm.engine.source import BlockSource
from streamsvm.store.reading import Store

_KERNEL_ROWS = 512  # in a piece, so that even one block is work for all threads


class Lens(NamedTuple):
    """All that another process needs, to open the same view of a store."""

    kmers: KmerMap | None = None
    is_scaled: bool = False
    folds: Folds | None = None
    expansion: Expansion | None = None
    keeps_float32: bool = False  # or recovers the decimals that such values stand for


@dataclass(frozen=True, eq=False)
class View:
    store: Store
    lens: Lens
    source: BlockSource
    features: Features[Any]
    held_bytes: int = 0
    prepared_bytes: int = 0  # for each weight vector of a pass
    thread_bytes: int = 0
    cut: CutSource | None = None  # if the source's blocks are pieces of the store's

    squares: Vector | None = None  # Σ x² of each column, if the features are the store's columns
    loading_bytes: int = 0  # that a thread holds of the store, from which it makes a block

    def with_decimals(self) -> "View":
        """The same view of the store's columns, but of the numbers as they were written."""
        return _in_folds(_columns(self.store, self.lens._replace(keeps_float32=False)))

    def block_positions(self, index: int) -> Array:
        read = self.store.block_positions
        return self.cut.piece_of(read, index) if self.cut else read(index)

    def with_own(self, needs: Needs) -> Needs:
        """Those of a job, and the view's."""
        prepared = needs.problems * needs.weight_vectors * self.prepared_bytes
        return replace(
            needs,
            fixed_bytes=needs.fixed_bytes + self.held_bytes + prepared,
            thread_bytes=needs.thread_bytes + self.thread_bytes,
        )


@contextmanager
def open_view(store: Store, lens: Lens, scratch: Path) -> Iterator[View]:
    kmers = lens.kmers
    if store.manifest.length != (kmers and kmers.length):
        raise TypeError(f"{kmers} does not suit {store}")  # Kernels would read out of bounds.
    with ExitStack() as stack:
        if kmers:
            source = stack.enter_context(closing(KmerSource(store, kmers, scratch)))
            features = KmerFeatures(kmers)
            view = View(
                store, lens, source, features, 0, 8 * features.prepared_size, source.thread_bytes
            )
        else:
            view = _columns(store, lens)
        view = _in_folds(view)
        yield _expanded(view, lens.expansion) if lens.expansion else view


def _columns(store: Store, lens: Lens) -> View:
    source, loading = (
        (store, store.largest_block_bytes) if lens.keeps_float32 else as_written_rows(store)
    )
    squares = store.column("sum_squares")
    view = View(
        store, lens, source, StoredFeatures(store.features), squares=squares, loading_bytes=loading
    )
    if lens.is_scaled:
        scaled = ScaledSource(store, source)
        return replace(
            view,
            source=scaled,
            squares=scaled.squares,
            held_bytes=scaled.held_bytes,
            thread_bytes=loading,
        )
    # The engine counts the block that it is given, but not the one that this is made from.
    return replace(
        view,
        held_bytes=squares.nbytes,
        thread_bytes=store.largest_block_bytes * (source is not store),
    )


def _in_folds(view: View) -> View:
    return (
        replace(view, source=FoldedSource(view.source, view.lens.folds))
        if view.lens.folds
        else view
    )


def against_itself(view: View, centers: Centers) -> View:
    """For a problem that has a weight for each row, and computes the kernel itself."""
    cut, loading = CutSource(view.source, _KERNEL_ROWS), view.loading_bytes
    held = cut.held_bytes + 2 * centers.nbytes + loading  # with those that a product takes
    of_thread = centers.working_bytes + loading + cut.thread_bytes
    features = StoredFeatures(centers.count)
    return View(view.store, view.lens, cut, features, held, 0, of_thread, cut)


def _expanded(view: View, expansion: Expansion) -> View:
    source = KernelSource(view.source, view.store.features, expansion)
    count, loading = expansion.centers.count, view.loading_bytes
    features: Features[Any] = StoredFeatures(count)
    if expansion.whitening is not None:
        features = WhitenedFeatures(expansion.whitening)
    sizes = source.held_bytes + loading, 32 * (count + 1), source.thread_bytes + loading
    return View(view.store, view.lens, source, features, *sizes, source.cut)
