"""The cells of CSV records that all have the table's width, parsed by pyarrow."""

import functools
import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from streamsvm.readers.labels import EMPTY
from streamsvm.readers.tables import frames
from streamsvm.readers.tables.arrow import cells_of
from streamsvm.readers.tables.cells import Cells, Tabulator
from streamsvm.readers.tables.csv_dialect import Dialect
from streamsvm.readers.tables.spelling import Spelling
from streamsvm.system.arrays import Vector

_DECIMAL_POINTS = {"point": ".", "comma": ","}


class ByColumns:
    """pyarrow parses a chunk as the table that it is."""

    def __init__(self, dialect: Dialect, tabulator: Tabulator, has_quoted_labels: bool) -> None:
        self._tabulator = tabulator
        self._names = [str(place) for place in range(len(dialect.sample))]
        delimiter = dialect.grammar.delimiter
        self._parsing = csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
        words = pa.dictionary(pa.int32(), pa.binary())
        is_plain = functools.partial(_suit_pyarrow, decimal=dialect.decimal)
        numeric = {
            k for k in tabulator.used if k not in tabulator.worded and is_plain(dialect.sample[k])
        }
        # Strings can still be cast a column at a time, unless their decimal mark is a comma.
        strings = pa.string() if dialect.decimal == "point" else words
        self._attempts = [
            csv.ConvertOptions(
                column_types={str(k): kind if k in numeric else words for k in tabulator.used},
                include_columns=[str(place) for place in tabulator.used],
                null_values=EMPTY,
                strings_can_be_null=has_quoted_labels,  # NA is then missing, and "NA" a class.
                quoted_strings_can_be_null=not has_quoted_labels,
                decimal_point=_DECIMAL_POINTS[dialect.decimal],
            )
            for kind in (pa.float64(), strings, words)
        ]

    def of_text(self, text: bytes) -> Cells | None:
        """The quick way, for lines that nobody has checked. None if pyarrow stumbles."""
        with suppress(pa.ArrowInvalid):
            return self._read(text, self._attempts[0])
        return None

    def of_records(self, records: list[bytes]) -> Cells:
        """With the first of the column types that holds every cell."""
        text = b"\n".join([*records, b""])
        for attempt in self._attempts[:-1]:
            with suppress(pa.ArrowInvalid):
                return self._read(text, attempt)
        return self._read(text, self._attempts[-1])

    def _read(self, text: bytes, attempt: Any) -> Cells:
        batch = _parsed(text, self._names, self._parsing, attempt)
        return cells_of(batch, self._tabulator.used, self._tabulator.worded)


class ByRows:
    """pyarrow parses the numbers of a row as one column, since it spends kilobytes on each."""

    def __init__(self, dialect: Dialect, tabulator: Tabulator, spelling: Spelling) -> None:
        self._split, self._spelling = dialect.grammar.padded_cells, spelling
        self._numeric = [place for place in tabulator.used if place not in tabulator.worded]
        self._worded = tabulator.worded.intersection(tabulator.used)
        self._is_numeric = np.isin(np.arange(len(dialect.sample)), self._numeric).tolist()
        self._parsing = csv.ParseOptions(delimiter="\t", quote_char=False, ignore_empty_lines=False)
        self._conversion = csv.ConvertOptions(
            column_types={"0": pa.float64()},
            null_values=EMPTY,
            decimal_point=_DECIMAL_POINTS[dialect.decimal],
        )

    def of_text(self, text: bytes) -> None:
        """There is no quicker way than by records."""

    def of_records(self, records: list[bytes]) -> Cells:
        numbers = np.empty((len(records), len(self._numeric)))
        for row, record in enumerate(records):
            numbers[row] = self._numbers(list(compress(self._split(record), self._is_numeric)))
        # A fault shows its cell, so the first of a row that holds no number is kept as text too.
        faulty = {self._numeric[it.argmax()] for it in np.isinf(numbers) if it.any()}
        places = sorted(self._worded | faulty)
        texts = np.array([[row[k] for k in places] for row in map(self._split, records)], object)
        words = dict(zip(places, map(frames.words_of, texts.T), strict=True))
        return Cells(numbers, self._numeric, words)

    def _numbers(self, cells: list[str]) -> Vector:
        with suppress(pa.ArrowInvalid):
            text = "\n".join([*cells, ""]).encode()
            column = _parsed(text, ["0"], self._parsing, self._conversion)
            if len(column) == len(cells):
                return cells_of(column, [0], ()).numbers[:, 0]
        found = {cell: self._spelling.number(cell) for cell in set(cells)}
        return np.array([math.inf if (x := found[cell]) is None else x for cell in cells], float)


def _parsed(text: bytes, names: list[str], parsing: Any, conversion: Any) -> Any:
    reading = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names)
    table = csv.read_csv(pa.BufferReader(text), reading, parsing, conversion)
    (batch,) = table.combine_chunks().to_batches()
    return batch


def _suit_pyarrow(cells: Sequence[str], decimal: str) -> bool:
    """Whether it can be expected to read them as numbers. A wrong guess only costs time."""
    alphabet = set("0123456789+-eE" + _DECIMAL_POINTS[decimal])
    return all(cell in EMPTY or alphabet.issuperset(cell) for cell in cells)
