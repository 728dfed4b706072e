"""A store as solvers see it: its columns, perhaps scaled, or its k-mers; and perhaps in folds."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from streamsvm.blocks.features import Features, StoredFeatures
from streamsvm.blocks.kmers.feature_map import KmerMap
from streamsvm.blocks.kmers.folded import KmerFeatures
from streamsvm.engine.folds import FoldedSource, Folds
from streamsvm.engine.kmer_source import KmerSource
from streamsvm.engine.operations import Needs
from streamsvm.engine.scaled_source import ScaledSource
from streamsvm.engine.source import BlockSource
from streamsvm.store.reading import Store


class Lens(NamedTuple):
    """All that another process needs, to open the same view of a store."""

    kmers: KmerMap | None = None
    is_scaled: bool = False
    folds: Folds | None = None


@dataclass(frozen=True, eq=False)
class View:
    store: Store
    lens: Lens
    source: BlockSource
    features: Features[Any]
    held_bytes: int = 0
    prepared_bytes: int = 0  # for each weight vector of a pass
    thread_bytes: int = 0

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
        view = View(store, lens, store, StoredFeatures(store.features))
        if kmers:
            source = stack.enter_context(closing(KmerSource(store, kmers, scratch)))
            features = KmerFeatures(kmers)
            view = View(
                store, lens, source, features, 0, 8 * features.prepared_size, source.thread_bytes
            )
        elif lens.is_scaled:
            scaled, loading = ScaledSource(store), store.largest_block_bytes
            view = replace(view, source=scaled, held_bytes=scaled.held_bytes, thread_bytes=loading)
        yield replace(view, source=FoldedSource(view.source, lens.folds)) if lens.folds else view
