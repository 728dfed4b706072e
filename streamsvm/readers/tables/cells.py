"""This turns a part of a table into a batch of rows, and describes the rows that are bad."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import jit
from streamsvm.readers.batch import Batch, beyond, largest_value
from streamsvm.readers.columns import ABSENT
from streamsvm.readers.companions import WEIGHT_RANGE, are_bad_weights
from streamsvm.readers.feature_hashing import hashed, keys_of_columns, keys_of_texts
from streamsvm.readers.label_lists import Coded, coded_cells
from streamsvm.readers.labels import LabelEncoder, plain_measurements, spelled
from streamsvm.readers.reader import FAULTS_SHOWN, Reading
from streamsvm.readers.tables.cell_parser import (
    CellParser,
    is_date,
    is_empty,
    number_in_any_spelling,
    text_of,
)
from streamsvm.readers.tables.coding import Coder
from streamsvm.readers.tables.diagnostics import DATE_REMEDY
from streamsvm.readers.tables.kinds import require_no_late_words
from streamsvm.readers.tables.roles import Roles
from streamsvm.readers.tables.vectors import NULL, Vectors, describe_length
from streamsvm.readers.vocabulary import Vocabulary
from streamsvm.reporting.errors import quote
from streamsvm.system.arrays import Array

CELLS_PER_PART = 2**18
LEAST_ROWS, _MOST_ROWS = 256, 2**15  # the limits on the rows of a part
MISSING_REMEDY = (
    "Pass --missing zero to read such cells as 0 or --missing mean to train with their column's "
    "mean, or convert with --on-error skip to leave their rows out"
)
_MOST_VALUES = 2**18  # of the vectors in a part, however few rows that leaves it
_GOOD = -1


class DictionaryColumn(NamedTuple):
    """This is a dictionary-encoded column: its distinct cells, and a code for each row."""

    codes: Array
    distinct: Sequence[Any]  # The cells may be of any type, and None is an empty one.

    def counts(self) -> Counter[Any]:
        found = Counter[Any]()
        for cell, count in zip(self.distinct, np.bincount(self.codes).tolist(), strict=False):
            found[text_of(cell)] += count
        return +found


class Cells(NamedTuple):
    """These are the cells of some consecutive rows of a table."""

    numbers: Array  # a matrix, with NaN for an empty cell
    numeric: list[int]  # the places of the matrix's columns in the table
    # These are the other columns, by their places. The label and the categories are among them.
    dictionaries: dict[int, DictionaryColumn]
    vectors: Mapping[int, Vectors] = {}
    halves: Collection[int] = ()  # the columns of numbers or of vectors that were float16

    def cell(self, row: int, place: int) -> Any:
        if place in self.dictionaries:
            return text_of(self.dictionaries[place].distinct[self.dictionaries[place].codes[row]])
        return self.numbers[row, self.numeric.index(place)].item()


class BuiltRows(NamedTuple):
    batch: Batch  # without the bad rows
    is_bad: Array
    faults: list[tuple[int, str]]  # the first few bad rows, and what is wrong with each


def coded_labels(
    column: DictionaryColumn,
    cell_parser: CellParser,
    encoder: LabelEncoder,
    source: str,
    reading: Reading,
) -> Coded:
    is_plain = encoder.has_measurements and cell_parser.decimal == "point"
    if is_plain and (numbers := plain_measurements(column.distinct)) is not None:
        return Coded(numbers[column.codes], np.zeros(len(column.codes), bool), str)
    code_of = functools.partial(cell_parser.label_code, encoder=encoder, source=source)
    if not reading.has_label_sets:
        return coded_cells(column.distinct, column.codes, code_of, None)
    cells = column.distinct if cell_parser.is_typed else list(map(text_of, column.distinct))
    return coded_cells(cells, column.codes, code_of, reading.label_separator)


class RowBuilder:
    """This builds batches from the parts of one table. Several threads may use it at once.

    A format must supply the columns in `used`, and dictionary-encode those in `encoded`.
    """

    def __init__(
        self,
        roles: Roles,
        cell_parser: CellParser,
        reading: Reading,
        encoder: LabelEncoder,
        vocabulary: Vocabulary,
    ) -> None:
        self.roles, self._cell_parser = roles, cell_parser
        self._reading, self._encoder, self._categories = reading, encoder, roles.words
        design = roles.columns.design
        self._coder = design and Coder(roles, cell_parser, vocabulary)
        # These columns go through a matrix. Without a design, the codes of categories do too.
        self._in_matrix = [roles.features[j] for j in design.numbers] if design else roles.features
        self.label = roles.label if reading.labels else None
        # This has the column of vectors, and the place within them, of each feature that is in one.
        self._in_vectors = {
            each: (place, k) for place, span in roles.vectors.items() for k, each in enumerate(span)
        }
        self._feature_columns = {*roles.features, *roles.vectors} - {ABSENT, *self._in_vectors}
        numbers = {*self._feature_columns, roles.weight}
        self._blank = set(roles.heading.blank) - numbers - {roles.label}
        self.encoded = {
            *self._categories,
            *self._blank,
            *([] if self.label is None else [self.label]),
        }
        in_file = (numbers | self.encoded).difference(roles.heading.constants)
        self.used = sorted(place for place in in_file if place is not None)
        self._largest = largest_value(reading.dtype)

    @classmethod
    def of_typed(
        cls, roles: Roles, reading: Reading, encoder: LabelEncoder, vocabulary: Vocabulary
    ) -> "RowBuilder":
        """Return the builder for a file whose cells have types, which a folder's name has not."""
        is_typed = roles.label not in roles.heading.constants
        cell_parser = CellParser(is_typed=is_typed, has_boolean_labels=True)
        return cls(roles, cell_parser, reading, encoder, vocabulary)

    @property
    def part_height(self) -> int:
        rows = CELLS_PER_PART // max(len(self.used) + len(self._in_vectors), 1)
        # Several rows spread the cost that each column has, but a long vector is one column.
        least = min(LEAST_ROWS, _MOST_VALUES // max(len(self._in_vectors), 1) + 1)
        return min(max(rows, least), _MOST_ROWS)

    def build(self, cells: Cells) -> BuiltRows:
        """Return the good rows of a part as a batch, with the faults of the others."""
        roles, count = self.roles, len(cells.numbers)
        for place, value in roles.heading.constants.items():
            cells.dictionaries[place] = DictionaryColumn(np.zeros(count, np.intp), [value])
        is_half = self._feature_columns.issubset(cells.halves)
        matrix = self._matrix(cells, self._in_matrix)
        rows, bad_features = self._features(cells, matrix, is_half)
        if self._reading.is_part:
            skips = self._reading.options.on_error == "skip"
            for feature in np.unique(bad_features[bad_features != _GOOD]).tolist():
                if column := cells.dictionaries.get(place := self._in_matrix[feature]):
                    require_no_late_words(roles.heading, place, *column, skips)
        checks: list[tuple[Array, Callable[[int], str]]] = [
            *(self._check_lengths(place, vectors) for place, vectors in cells.vectors.items()),
            (bad_features != _GOOD, lambda row: self._describe(cells, row, bad_features[row])),
        ]
        labels: Array | LabelSets = np.zeros(count, np.uint16)
        weights = None
        if self.label is not None:
            column, source = cells.dictionaries[self.label], roles.heading.source
            labels, is_bad, describe = coded_labels(
                column, self._cell_parser, self._encoder, source, self._reading
            )
            title = roles.heading.title(self.label)
            checks.append((is_bad, lambda row: f"in {title}, {describe(row)}"))
        elif self._reading.labels:
            labels = np.full(count, self._encoder.code(None, roles.heading.source), np.uint16)
        if roles.weight is not None:
            weights = self._matrix(cells, [roles.weight])[:, 0].astype(np.float64)
            is_bad = are_bad_weights(weights)
            checks.append((is_bad, functools.partial(self._describe_weight, cells)))
        for place in self._blank:
            codes, distinct = cells.dictionaries[place]
            is_bad = np.array([bool(text_of(cell)) for cell in distinct])[codes]
            checks.append((is_bad, functools.partial(self._describe_stray, cells, place)))
        is_bad = np.any([mask for mask, _ in checks], axis=0)
        faults = [
            (row, next(describe(row) for mask, describe in checks if mask[row]))
            for row in np.flatnonzero(is_bad)[:FAULTS_SHOWN].tolist()
        ]
        batch = Batch(rows, np.zeros(0), 0, len(roles.features) - 1, weights, is_half=is_half)
        batch = batch.labelled(labels)
        if self._coder:
            is_missing = np.isnan(matrix) if self._reading.missing == "mean" else None
            batch = self._coder.joined(
                batch.narrowed(self._reading.dtype), cells.dictionaries, is_missing
            )
            return BuiltRows(batch.select(~is_bad) if faults else batch, is_bad, faults)
        return BuiltRows(self._finished(batch.select(~is_bad) if faults else batch), is_bad, faults)

    def _check_lengths(self, place: int, vectors: Vectors) -> tuple[Array, Callable[[int], str]]:
        lengths, length = vectors.lengths, vectors.matrix.shape[1]
        is_bad = (lengths != length) & ((lengths != NULL) | (self._reading.missing == "fail"))
        title = self.roles.heading.title(place)
        return is_bad, lambda row: describe_length(title, lengths[row], length)

    def _matrix(self, cells: Cells, places: list[int]) -> Array:
        """Return these columns as a matrix of numbers.

        A cell that holds no number becomes infinity, and a category becomes its code plus 1.
        """
        parts: list[tuple[Sequence[int], Array]] = [
            (cells.numeric, cells.numbers),
            *((self.roles.vectors[place], it.matrix) for place, it in cells.vectors.items()),
        ]
        parts = [(own, numbers) for own, numbers in parts if not set(places).isdisjoint(own)]
        if parts and places == list(parts[0][0]):
            return parts[0][1]
        is_plain = cells.dictionaries.keys().isdisjoint(places) and parts
        dtype = np.result_type(*(numbers for _, numbers in parts)) if is_plain else float
        matrix = np.zeros((len(cells.numbers), len(places)), dtype)
        for own, numbers in parts:
            sources = {place: k for k, place in enumerate(own)}
            targets = [j for j, place in enumerate(places) if place in sources]
            matrix[:, _run(targets)] = numbers[:, _run([sources[places[j]] for j in targets])]
        for j, place in enumerate(places):
            if place in self._categories:
                matrix[:, j] = cells.dictionaries[place].codes + 1
            elif place in cells.dictionaries:
                codes, distinct = cells.dictionaries[place]
                parsed = map(self._cell_parser.number, distinct)
                matrix[:, j] = np.array([math.inf if x is None else x for x in parsed])[codes]
        return matrix

    def _features(self, cells: Cells, matrix: Array, is_half: bool) -> tuple[SparseRows, Array]:
        """Return the rows, and the first bad feature of each, or `_GOOD`."""
        matrix = np.ascontiguousarray(matrix, np.float32 if is_half else None)
        size, faults = np.count_nonzero(matrix != 0) + 1, np.empty(len(matrix), np.int64)
        indptr = np.zeros(len(matrix) + 1, np.uint64)
        rows = SparseRows(indptr, np.empty(size, np.uint32), np.empty(size, matrix.dtype))
        _compress(matrix, self._largest, self._reading.missing != "fail", rows, faults)
        rows = SparseRows(indptr, rows.indices[: indptr[-1]], rows.values[: indptr[-1]])
        is_hashed = self._reading.hash_bits and not self._coder
        return (self._keyed(rows, cells) if is_hashed else rows), faults

    @functools.cached_property
    def _keys(self) -> Array:
        return keys_of_columns(self.roles.columns, len(self.roles.features))

    def _keyed(self, rows: SparseRows, cells: Cells) -> SparseRows:
        """Replace indices by hash keys. A category has the value 1, unless its cell is empty."""
        keys, values = self._keys[rows.indices], rows.values
        tables, starts = [np.zeros(1, np.uint64)], np.zeros(len(self._keys), np.intp)
        for j, place in enumerate(self.roles.features):
            if place in self._categories:
                cells_of = map(text_of, cells.dictionaries[place].distinct)
                texts = ["" if is_empty(cell) else spelled(cell) for cell in cells_of]
                starts[j] = sum(map(len, tables))
                tables.append(keys_of_texts(texts, int(self._keys[j])) * np.array(texts, bool))
        entries = np.flatnonzero(starts[rows.indices])
        codes = values[entries].astype(np.intp) - 1
        keys[entries] = np.concatenate(tables)[starts[rows.indices[entries]] + codes]
        values[entries] = keys[entries] != 0
        return rows._replace(indices=keys)

    def _finished(self, batch: Batch) -> Batch:
        rows, dtype = batch.rows, self._reading.dtype
        if bits := self._reading.hash_bits:
            found = hashed(rows, batch.labels, bits, dtype)
            return replace(found, weights=batch.weights, label_sets=batch.label_sets)
        return batch.narrowed(dtype)

    def _describe(self, cells: Cells, row: int, feature: int) -> str:
        place = self._in_matrix[feature]
        if place in self._in_vectors:
            place, k = self._in_vectors[place]
            cell = cells.vectors[place].matrix[row, k].item()
            title = f"place {k} of {self.roles.heading.title(place)}"
        else:
            cell, title = cells.cell(row, place), self.roles.heading.title(place)
        number, shown = self._cell_parser.number(cell), quote(str(cell))
        if number is not None and math.isnan(number):
            return f"{title} is empty. {MISSING_REMEDY}"
        if number is not None:
            fault = "is not finite. Replace it" if math.isinf(number) else beyond(self._largest)
            return f"{shown} in {title} {fault}"
        if number_in_any_spelling(cell) is not None:
            return (
                f"{shown} in {title} has a separator that other numbers do not. "
                "Pass --decimal point or --decimal comma, to say which marks the decimals"
            )
        if is_date(cell):
            return f"{shown} in {title} is a date or a time. {DATE_REMEDY}, or pass --drop"
        if self._reading.known:
            where = "are in the store" if self._reading.is_part else "were in training"
            return f"{shown} in {title} is not a number, as its cells {where}. Mend it"
        return (
            f"{shown} in {title} is not a number. Mend it, name the column with --categorical or "
            "--drop, or convert with --on-error skip to leave the row out"
        )

    def _describe_stray(self, cells: Cells, place: int, row: int) -> str:
        return (
            f"{quote(cells.cell(row, place))} is in column {place + 1}, which has no name and is "
            "empty above. Remove the cell, or name the column in a header"
        )

    def _describe_weight(self, cells: Cells, row: int) -> str:
        assert self.roles.weight is not None
        cell = cells.cell(row, self.roles.weight)
        title = self.roles.heading.title(self.roles.weight)
        return f"{quote(str(cell))} in {title} is not a weight. Write {WEIGHT_RANGE}"


def _run(places: list[int]) -> slice | list[int]:
    """Return consecutive places as a slice, through which numpy copies many times faster."""
    span = range(places[0], places[0] + len(places))
    return slice(span.start, span.stop) if places == list(span) else places


@jit
def _compress(
    matrix: Array, largest: float, empty_is_zero: bool, out: SparseRows, faults: Array
) -> None:
    """Write a dense matrix as sparse rows, and note the first bad column of each row.

    `out` has room for one entry more than the non-zeros, so that a write needs no test for zero.
    """
    k = np.uint64(0)
    for i in range(len(matrix)):
        faults[i] = _GOOD
        for j in range(np.uint64(matrix.shape[1])):
            value = matrix[i, j]
            if abs(value) <= largest:
                out.indices[k], out.values[k] = j, value
                k += np.uint64(value != 0)
            elif faults[i] == _GOOD and not (empty_is_zero and math.isnan(value)):
                faults[i] = j
        out.indptr[i + 1] = k
