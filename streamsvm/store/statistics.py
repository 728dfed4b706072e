"""A conversion gathers statistics of the whole input as it reads, and of columns as it writes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamsvm.blocks.layout import Layout, widened_arrays
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import jit, prefetch
from streamsvm.options import Label
from streamsvm.readers.batch import MAX_INDEX, Batch, Singles
from streamsvm.readers.decimals import widened
from streamsvm.readers.labels import MAX_CLASSES, LabelEncoder, as_measurements
from streamsvm.reporting.errors import InputError
from streamsvm.store.manifest import COLUMN_DTYPES, StoreLayout
from streamsvm.store.records import VALUE_DTYPES, Piece, value_width
from streamsvm.store.sequence_totals import SequenceTotals
from streamsvm.system.arrays import Array, Vector

_PREFETCH_AHEAD = np.uint64(24)  # in entries


@dataclass
class InputStatistics:
    """These describe the rows read so far. At the end, they decide the store's layout."""

    rows: int = 0
    entries: int = 0
    dna: SequenceTotals | None = None
    lowest_index: int = MAX_INDEX
    highest_index: int = -1
    least_columns: int = 0
    value_width: int = 0
    singles: Singles = "either"
    is_half: bool = True  # whether all values came as float16
    weighted: bool = False
    multilabel: bool = False
    has_measurements: bool = False  # whether any batch had them
    rows_without_labels: int = 0  # among those that have sets of labels
    label_counts: Array = field(default_factory=lambda: np.zeros(MAX_CLASSES, np.int64))

    def add(self, batch: Batch) -> Piece:
        """Count a batch, and return its rows with their positions in the input."""
        batch = self._reconciled(batch)
        self._count_labels(batch)
        positions = np.arange(self.rows, self.rows + batch.rows.size(), dtype=np.uint64)
        self.rows += batch.rows.size()
        self.dna = (self.dna or SequenceTotals()).plus(batch.rows) if batch.length else None
        self.entries = self.dna.bare_words if self.dna else self.entries + batch.rows.entries()
        self.is_half &= batch.is_half
        self.lowest_index = min(self.lowest_index, batch.lowest_index)
        self.highest_index = max(self.highest_index, batch.highest_index)
        self.value_width = max(self.value_width, value_width(batch.rows.values))
        self.least_columns = max(self.least_columns, batch.least_columns)
        weights = np.ones(len(positions)) if batch.weights is None else batch.weights
        self.weighted |= bool((weights != 1).any())
        return Piece(batch.rows, batch.labels, positions, weights, batch.label_sets)

    def _count_labels(self, batch: Batch) -> None:
        sets = batch.label_sets
        if self.rows and self.multilabel != bool(sets):
            raise InputError("Only some parts of the input have labels. Give them to all or none.")
        self.multilabel = bool(sets)
        self.rows_without_labels += int((sets.lengths() == 0).sum()) if sets else 0
        if batch.has_measurements:
            self.has_measurements = True
            return
        counts = np.bincount(sets.codes if sets else batch.labels)
        self.label_counts[: len(counts)] += counts

    def _reconciled(self, batch: Batch) -> Batch:
        """Widen a batch to float64 if its float32 values do not mean what the earlier ones do.

        In one store, either all float32 values are exact, or all stand for their shortest decimals.
        """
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
        document = document | {"dna": document["dna"] and SequenceTotals(*document["dna"])}
        return replace(cls(**document), label_counts=np.pad(counts, (0, MAX_CLASSES - len(counts))))

    def store_bytes(self, growth: float) -> float:
        """Estimate the store's size, if the whole input is `growth` times what has been read."""
        layout = self.layout()
        rows = layout.bytes_for(self.rows, layout.entries_for(self.rows, self.entries))
        rows //= 2 if self.is_half else 1
        rows += self.name_bytes
        rows += 6 * self.rows + 2 * int(self.label_counts.sum()) if self.multilabel else 0
        rows += 6 * self.rows * self.has_measurements
        # A row also has a label, a position and perhaps a weight, and a column has three totals.
        return growth * (rows + (10 + 8 * self.weighted) * self.rows) + 24 * self.columns

    @property
    def name_bytes(self) -> int:
        """This is about what the names of the rows take in a store."""
        return 4 * self.dna.name_words + 8 * self.rows if self.dna and self.dna.name_words else 0

    @property
    def base(self) -> int:
        """This is the index of the first column: 0 if that index has occurred, and else 1."""
        return min(self.lowest_index, 1)

    @property
    def columns(self) -> int:
        return 0 if self.dna else max(self.highest_index + 1 - self.base, self.least_columns)

    @property
    def nonzeros(self) -> int:
        return self.dna.bases - self.dna.ambiguous if self.dna else self.entries

    def layout(self) -> StoreLayout:
        if self.dna:
            return self.dna.layout()
        return Layout.narrowest(
            self.rows, self.columns, self.entries, VALUE_DTYPES[self.value_width]
        )

    def measurements(self, encoder: LabelEncoder, name: str) -> Vector | None:
        """Return the number of each label code, if the labels are measurements."""
        codes = np.flatnonzero(self.label_counts).tolist()
        labels = [encoder.labels[code] for code in codes]
        if not (encoder.has_measurements and (self.has_measurements or labels != [None])):
            return None
        numbers = np.zeros(len(encoder.labels))
        numbers[codes] = as_measurements(labels, name)
        return numbers

    def classes(self, encoder: LabelEncoder) -> tuple[list[Label], list[int], Array]:
        """Return the sorted classes, their counts, and the index of each label code's class."""
        labels, declared = encoder.labels, encoder.declared if self.label_counts.any() else ()
        found = sorted(
            (label, code)
            for code, label in enumerate(labels)
            if label is not None and (self.label_counts[code] or code in declared)
        )
        codes = [code for _, code in found]
        places = np.zeros(len(labels), np.uint16)
        places[codes] = np.arange(len(codes))
        return [label for label, _ in found], self.label_counts[codes].tolist(), places


class ColumnTotals:
    """This adds up each column's nonzeros and squares, and finds its largest magnitude.

    The sums run over the rows in the store's order, so that they are rounded the same every time.
    """

    BYTES_PER_COLUMN = 32  # for three totals, and a copy of one while it is written

    def __init__(self, features: int) -> None:
        # A column's totals lie side by side, so that they share a cache line.
        self._totals = np.zeros((features, len(COLUMN_DTYPES)))

    def add(self, rows: SparseRows) -> None:
        values = np.zeros(0, np.float32) if rows.values is None else rows.values
        _add_entries(rows.indices, values, self._totals)

    def add_stored(self, layout: StoreLayout, arrays: Mapping[str, Array]) -> None:
        """Add the rows of a block that has already been written."""
        rows, count = layout.wrap(widened_arrays(arrays)), len(arrays["positions"])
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
