"""A saved matrix and the columns that go with it, as batches."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.readers.batch import Batch, beyond, largest_value
from streamsvm.readers.columns import Columns
from streamsvm.readers.companions import WEIGHT_RANGE, are_bad_weights
from streamsvm.readers.matrix_rows import Matching, require_columns
from streamsvm.readers.reader import FAULTS_SHOWN, FileReader, Reading
from streamsvm.readers.saved.layouts import SavedMatrix
from streamsvm.readers.tables.cells import MISSING_REMEDY, Words, coded_labels
from streamsvm.readers.tables.frames import words_of
from streamsvm.readers.tables.spelling import Spelling
from streamsvm.system.arrays import Array

# Gives some rows' cells. A number is instead the place of a column of the matrix, and no feature.
Beside = Callable[[slice], Words] | int | None


@dataclass(frozen=True)
class Saved:
    matrix: SavedMatrix
    label: Beside
    weight: Beside
    columns: Columns  # its own


Opener = Callable[[Path, Reading, Columns], AbstractContextManager[Saved]]


class SavedReader(FileReader):
    def __init__(self, paths: Sequence[Path], reading: Reading, opener: Opener) -> None:
        super().__init__(paths, reading)
        self._open = opener

    def bookmark(self) -> dict[str, Any]:
        """It keeps the first part's width, for the later parts to be matched with."""
        bookmark = super().bookmark()
        bookmark["columns"]["column_count"] = self.columns.count
        return bookmark

    def _read(self, path: Path, done: int, pool: Executor) -> Iterator[Batch]:
        reading = self._reading
        with self._open(path, reading, self.columns) as saved:
            rows, width = saved.matrix.shape
            require_columns(width, str(path), bool(reading.hash_bits))
            taken = [place for place in (saved.label, saved.weight) if isinstance(place, int)]
            found, names = replace(saved.columns, count=width - len(taken)), saved.columns.names
            if not (self._place["file"] or reading.known):
                self.columns = found
            matching = Matching(self.columns, found, str(path), reading)
            for X in saved.matrix.slices(done, reading):
                features = X[:, np.delete(np.arange(width), taken)] if taken else X
                for span, batch, is_bad, values in matching.parts(features):
                    faults = [(row, self._describe(names, j, value)) for row, j, value in values]
                    label, weight = (
                        _cells(column, X, span, done) for column in (saved.label, saved.weight)
                    )
                    batch = self._completed(batch, label, weight, is_bad, faults)
                    self._advance(path, is_bad, sorted(dict(faults).items())[:FAULTS_SHOWN], rows)
                    yield batch.select(~is_bad) if faults else batch
                done += X.shape[0]

    def _completed(
        self,
        batch: Batch,
        label: Words | None,
        weight: Words | None,
        is_bad: Array,
        faults: list[tuple[int, str]],
    ) -> Batch:
        """With its labels and weights. Their faults are added to the others."""

        def note(mask: Array, describe: Callable[[int], str]) -> None:
            is_bad[mask] = True
            faults.extend(
                (row, describe(row)) for row in np.flatnonzero(mask)[:FAULTS_SHOWN].tolist()
            )

        labels, weights = batch.labels, None
        if label is None and self._reading.labels:
            labels = labels + self.book.code(None, self.name)
        if label is not None:
            labels, is_unlabelled, describe = coded_labels(label, Spelling(), self.book, self.name)
            note(is_unlabelled, describe)
        self._require_one_kind_of_label()
        if weight is not None:
            weights = np.array(list(map(Spelling().number, weight.distinct)), float)[weight.codes]
            note(
                are_bad_weights(weights),
                lambda row: (
                    f"{weight.distinct[weight.codes[row]]!r} is not a weight. Write {WEIGHT_RANGE}"
                ),
            )
        return replace(batch, labels=labels, weights=weights)

    def _describe(self, names: Sequence[str] | None, column: int, value: float) -> str:
        where = f"the value {value} of feature {repr(names[column]) if names else column + 1}"
        if math.isnan(value):
            return f"{where} is missing. {MISSING_REMEDY}"
        fault = "is not finite. Replace it"
        return (
            f"{where} {fault if math.isinf(value) else beyond(largest_value(self._reading.dtype))}"
        )


def _cells(column: Beside, X: Any, span: slice, first: int) -> Words | None:
    if isinstance(column, int):
        cells = X[span][:, [column]]
        return words_of((cells.toarray() if sparse.issparse(cells) else cells).ravel())
    return column and column(slice(first + span.start, first + span.stop))
