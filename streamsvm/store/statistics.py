"""What reading has found, from which the store's layout follows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamsvm.blocks.layout import Layout
from streamsvm.blocks.sequences import SequenceLayout
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import jit, prefetch
from streamsvm.options import Label
from streamsvm.readers.batch import MAX_INDEX, Batch, Singles
from streamsvm.readers.decimals import widened
from streamsvm.readers.labels import MAX_CLASSES
from streamsvm.store.manifest import COLUMN_DTYPES, StoreLayout
from streamsvm.store.records import VALUE_DTYPES, Piece, value_width
from streamsvm.system.arrays import Array, Vector

_PREFETCH_AHEAD = np.uint64(24)  # in entries


@dataclass
class InputStatistics:
    rows: int = 0
    entries: int = 0
    length: int | None = None  # of DNA
    ambiguous_bases: int = 0
    lowest_index: int = MAX_INDEX
    highest_index: int = -1
    value_width: int = 0
    singles: Singles = "either"
    weighted: bool = False
    label_counts: Array = field(default_factory=lambda: np.zeros(MAX_CLASSES, np.int64))

    def add(self, batch: Batch) -> Piece:
        batch = self._reconciled(batch)
        positions = np.arange(self.rows, self.rows + batch.rows.size(), dtype=np.uint64)
        self.rows += batch.rows.size()
        self.entries += batch.rows.entries()
        self.length = batch.length
        self.ambiguous_bases += batch.ambiguous_bases
        self.lowest_index = min(self.lowest_index, batch.lowest_index)
        self.highest_index = max(self.highest_index, batch.highest_index)
        self.value_width = max(self.value_width, value_width(batch.rows.values))
        counts = np.bincount(batch.labels)
        self.label_counts[: len(counts)] += counts
        weights = np.ones(len(positions)) if batch.weights is None else batch.weights
        self.weighted |= bool((weights != 1).any())
        return Piece(batch.rows, batch.labels, positions, weights)

    def _reconciled(self, batch: Batch) -> Batch:
        """A store's float32 values have one meaning, so a batch with the other one is widened."""
        if self.singles == "either":
            self.singles = batch.singles
        if batch.singles in ("either", self.singles):
            return batch
        values = batch.rows.values
        values = widened(values) if batch.singles == "decimal" else values.astype(np.float64)
        return replace(batch, rows=batch.rows._replace(values=values))

    def to_document(self) -> dict[str, Any]:
        return vars(self) | {"label_counts": np.trim_zeros(self.label_counts, "b").tolist()}

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> "InputStatistics":
        counts = np.array(document["label_counts"], np.int64)
        return replace(cls(**document), label_counts=np.pad(counts, (0, MAX_CLASSES - len(counts))))

    def store_bytes(self, growth: float) -> float:
        """About those of the store, if its input is so many times what has been read."""
        layout = self.layout()
        rows = layout.bytes_for(self.rows, layout.entries_for(self.rows, self.entries))
        return growth * (rows + (10 + 8 * self.weighted) * self.rows) + 24 * self.columns

    @property
    def base(self) -> int:
        return min(self.lowest_index, 1)

    @property
    def columns(self) -> int:
        return 0 if self.length else max(self.highest_index + 1 - self.base, 0)

    @property
    def nonzeros(self) -> int:
        return self.rows * self.length - self.ambiguous_bases if self.length else self.entries

    def layout(self) -> StoreLayout:
        if self.length:
            return SequenceLayout(self.length)
        return Layout.narrowest(
            self.rows, self.columns, self.entries, VALUE_DTYPES[self.value_width]
        )

    def classes(self, labels: list[Label | None]) -> tuple[list[Label], list[int], Array]:
        """The sorted classes, their counts, and the place among them of each label code."""
        found = sorted(
            (label, code)
            for code, label in enumerate(labels)
            if label is not None and self.label_counts[code]
        )
        codes = [code for _, code in found]
        places = np.zeros(len(labels), np.uint16)
        places[codes] = np.arange(len(codes))
        return [label for label, _ in found], self.label_counts[codes].tolist(), places


class ColumnTotals:
    """Sums run over the rows in store order, so that their rounding is the same every time."""

    BYTES_PER_COLUMN = 32  # three totals, and one of them again while it is written

    def __init__(self, features: int) -> None:
        self._totals = np.zeros((features, len(COLUMN_DTYPES)))  # A column's share a cache line.

    def add(self, rows: SparseRows) -> None:
        values = np.zeros(0, np.float32) if rows.values is None else rows.values
        _add_entries(rows.indices, values, self._totals)

    def add_stored(self, layout: StoreLayout, arrays: Mapping[str, Array]) -> None:
        """The same for a block that is written already."""
        rows, count = layout.wrap(arrays), len(arrays["labels"])
        if isinstance(rows, SparseRows):
            self.add(rows)
            return
        height = 2**16 // layout.features + 1
        for start in range(0, count, height):
            self.add(layout.to_sparse(rows.slice(start, start + height)))

    def arrays(self) -> Iterator[tuple[str, Array]]:
        for place, (name, dtype) in enumerate(COLUMN_DTYPES.items()):
            yield name, self._totals[:, place].astype(dtype)


@jit
def _add_entries(indices: Array, values: Array, totals: Vector) -> None:
    last = np.uint64(len(indices) - 1)
    for k in range(np.uint64(len(indices))):
        prefetch(totals, 3 * indices[min(k + _PREFETCH_AHEAD, last)])
        j, value = indices[k], np.float64(values[k]) if len(values) else 1.0
        totals[j, 0] += 1
        totals[j, 1] += value * value
        totals[j, 2] = max(totals[j, 2], abs(value))
