"""This module presents the blocks of a store of sequences as rows of k-mers."""

import threading
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.blocks.sequences import SequenceLayout
from streamsvm.engine.paged import PagedVector, ScratchFile
from streamsvm.features.kmers.folded import BYTES_PER_ROW
from streamsvm.features.kmers.index import KmerIndex, slot_size
from streamsvm.features.kmers.rows import KmerRows
from streamsvm.features.kmers.spectra import measured
from streamsvm.store.reading import Store


@dataclass(frozen=True)
class _KmerLayout:
    """A row of k-mers takes the words of its sequence, and a scale for each spectrum."""

    kmers: KmerIndex

    def bytes_for(self, rows: int, entries: int) -> int:
        words = SequenceLayout(self.kmers.length).bytes_for(rows, entries)
        return words + 8 * self.kmers.ranges * rows

    def allocate(self, rows: int, entries: int) -> KmerRows:
        sequences = SequenceLayout(self.kmers.length).allocate(rows, entries)
        return KmerRows.of(self.kmers, sequences, np.zeros((rows, self.kmers.ranges)))


class KmerSource:
    """This source loads a block's sequences together with the scales of their spectra.

    Computing the scales takes nearly as long as a pass, so a scratch file keeps them.
    """

    largest_column_share = 0.0  # Each part has a norm of 1, which is spread over its k-mers.

    def __init__(self, store: Store, kmers: KmerIndex, scratch: Path) -> None:
        self._store, self._kmers, self._file = store, kmers, ScratchFile(scratch)
        self.layout, self.mean_sqnorm = _KmerLayout(kmers), float(len(kmers.parts))
        self.blocks, self.weighted = store.blocks, store.weighted
        self.block_labels, self.block_weights = store.block_labels, store.block_weights
        self._starts = list(
            accumulate((kmers.ranges * block.rows for block in store.blocks), initial=0)
        )
        self._scales: PagedVector | None = None
        self._measured: set[int] = set()
        self._lock = threading.Lock()

    @property
    def thread_bytes(self) -> int:
        """The memory that a thread needs beside its block, for loading, products and counts."""
        size, loading = self._store.layout.bytes_for, self._store.layout.loading_bytes
        return 8 * slot_size(self._kmers.settings.spectrum_order) + max(
            loading(block.rows, block.entries)
            - size(block.rows, block.entries)
            + BYTES_PER_ROW * block.rows
            for block in self.blocks
        )

    def block_rows(self, index: int) -> KmerRows:
        sequences: Any = self._store.block_rows(index)
        shape = sequences.size(), self._kmers.ranges
        if not self._kmers.ranges:
            return KmerRows.of(self._kmers, sequences, np.zeros(shape))
        with self._lock:  # The vector is made only now, when the job has been granted its memory.
            self._scales = self._scales or PagedVector(self._starts[-1], self._file)
        scales = self._scales.view(*self._starts[index : index + 2]).reshape(shape)
        if index not in self._measured:
            scales[:] = measured(self._kmers, sequences).scales
            self._measured.add(index)
        return KmerRows.of(self._kmers, sequences, scales)

    def close(self) -> None:
        self._file.close()
