"""A store as solvers see it: its own columns, or the k-mers of its sequences."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.blocks.features import Features, StoredFeatures
from streamsvm.blocks.kmers.feature_map import KmerMap, slot_size
from streamsvm.blocks.kmers.folded import BYTES_PER_ROW, KmerFeatures
from streamsvm.blocks.kmers.rows import KmerRows
from streamsvm.blocks.sequences import SequenceLayout
from streamsvm.engine.operations import Needs
from streamsvm.engine.paged import PagedVector
from streamsvm.engine.source import BlockSource
from streamsvm.store.reading import Store


@dataclass(frozen=True)
class View:
    store: Store
    kmers: KmerMap | None
    source: BlockSource
    features: Features[Any]
    prepared_bytes: int = 0  # for each weight vector of a pass
    thread_bytes: int = 0

    def with_own(self, needs: Needs, prepared: int) -> Needs:
        """Those of a job that multiplies by so many weight vectors at once, and the view's."""
        return replace(
            needs,
            fixed_bytes=needs.fixed_bytes + prepared * self.prepared_bytes,
            thread_bytes=needs.thread_bytes + self.thread_bytes,
        )


@contextmanager
def open_view(store: Store, kmers: KmerMap | None, scratch: Path) -> Iterator[View]:
    if store.manifest.length != (kmers and kmers.length):
        raise TypeError(f"{kmers} does not suit {store}")  # Kernels would read out of bounds.
    if kmers is None:
        yield View(store, None, store, StoredFeatures(store.features))
        return
    # A visit also holds what its rows are loaded from, its products, and a spectrum's counts.
    size, loading = store.layout.bytes_for, store.layout.loading_bytes
    visit = 8 * slot_size(kmers.settings.spectrum_order) + max(
        loading(b.rows, b.entries) - size(b.rows, b.entries) + BYTES_PER_ROW * b.rows
        for b in store.blocks
    )
    with closing(_KmerSource(store, kmers, scratch)) as source:
        features = KmerFeatures(kmers)
        yield View(store, kmers, source, features, 8 * features.prepared_size, visit)


@dataclass(frozen=True)
class _KmerLayout:
    kmers: KmerMap

    def bytes_for(self, rows: int, entries: int) -> int:
        words = SequenceLayout(self.kmers.length).bytes_for(rows, entries)
        return words + 8 * self.kmers.ranges * rows

    def allocate(self, rows: int, entries: int) -> KmerRows:
        sequences = SequenceLayout(self.kmers.length).allocate(rows, entries)
        return KmerRows.of(self.kmers, sequences, np.zeros((rows, self.kmers.ranges)))


class _KmerSource:
    """Measuring spectra takes as long as several passes, so a scratch file keeps their scales."""

    largest_column_share = 0.0  # Each part has length 1, and is spread over its k-mers.

    def __init__(self, store: Store, kmers: KmerMap, scratch: Path) -> None:
        self._store, self._kmers, self._scratch = store, kmers, scratch
        self.layout, self.mean_sqnorm = _KmerLayout(kmers), float(len(kmers.parts))
        self.blocks, self.weighted = store.blocks, store.weighted
        self.block_labels, self.block_weights = store.block_labels, store.block_weights
        self._starts = list(accumulate((kmers.ranges * b.rows for b in store.blocks), initial=0))
        self._scales: PagedVector | None = None
        self._measured: set[int] = set()
        self._lock = threading.Lock()

    def block_rows(self, index: int) -> KmerRows:
        sequences: Any = self._store.block_rows(index)
        shape = sequences.size(), self._kmers.ranges
        if not self._kmers.ranges:
            return KmerRows.of(self._kmers, sequences, np.zeros(shape))
        with self._lock:  # The file waits until a job has been granted its memory.
            self._scales = self._scales or PagedVector(self._starts[-1], self._scratch)
        scales = self._scales.view(*self._starts[index : index + 2]).reshape(shape)
        rows = KmerRows.of(self._kmers, sequences, scales)
        if index not in self._measured:
            rows.measure()
            self._measured.add(index)
        return rows

    def close(self) -> None:
        if self._scales:
            self._scales.close()
