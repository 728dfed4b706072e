"""What reading has found, from which the store's layout follows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamsvm.blocks.layout import Layout
from streamsvm.blocks.sequences import SequenceLayout
from streamsvm.options import Label
from streamsvm.readers.batch import MAX_INDEX, Batch, Singles
from streamsvm.readers.decimals import widened
from streamsvm.readers.labels import MAX_CLASSES
from streamsvm.store.manifest import StoreLayout
from streamsvm.store.records import VALUE_DTYPES, Piece, value_width
from streamsvm.system.arrays import Array


@dataclass
class Survey:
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

    def admit(self, batch: Batch) -> Piece:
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
    def from_document(cls, document: dict[str, Any]) -> "Survey":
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
