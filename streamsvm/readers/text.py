"""What the readers of text share: chunks parsed a thread each, and faults told with their lines."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from operator import call
from typing import NamedTuple

import numpy as np

from streamsvm.arrays import Array
from streamsvm.blocks.sparse import SparseRows
from streamsvm.errors import InputError
from streamsvm.readers.batch import BYTES_PER_THREAD, CHUNK_BYTES, MAX_INDEX, Batch, Reading
from streamsvm.readers.labels import LabelBook
from streamsvm.readers.streams import Cutting, LineTooLongError, TextSource
from streamsvm.settings import Label
from streamsvm.threads import ordered_map

logger = logging.getLogger(__name__)

FAULTS_SHOWN = 5

_GROWTH = 2
_BYTES_PER_LINE_BYTE = 16  # held for a long line, from its text to its place in a store


class Fault(NamedTuple):
    line: int  # from 0, within its chunk
    description: str


@dataclass(frozen=True)
class Chunk:
    batch: Batch
    row_lines: Array
    lines: int
    faults: list[Fault]  # the first few
    fault_count: int

    def without(self, is_bad: Array, describe: Callable[[int], str]) -> "Chunk":
        """With some more rows turned into faults."""
        rows = np.flatnonzero(is_bad)
        faults = [Fault(int(self.row_lines[row]), describe(row)) for row in rows[:FAULTS_SHOWN]]
        return Chunk(
            _select(self.batch, ~is_bad),
            self.row_lines[~is_bad],
            self.lines,
            sorted(self.faults + faults),
            self.fault_count + len(rows),
        )


Parsing = Callable[[], Chunk]


class TextReader(ABC):
    def __init__(self, sources: Sequence[TextSource], reading: Reading) -> None:
        self._sources, self._reading = sources, reading
        self._ahead = reading.threads + 1
        self._label_kind: str | None = None
        self._skipped_at: list[str] = []
        self.name = ", ".join(source.name for source in sources)
        self.book = LabelBook()
        self.skipped = 0

    @abstractmethod
    def _parsings(self, source: TextSource) -> Iterator[Parsing]:
        """The work on each chunk of a file, for any thread to do."""

    def position(self) -> tuple[int, int | None]:
        sizes = [source.size for source in self._sources]
        total = None if None in sizes else sum(filter(None, sizes))
        return sum(source.bytes_read for source in self._sources), total

    def batches(self, pool: Executor) -> Iterator[Batch]:
        for source in self._sources:
            yield from self._read(source, pool)
        if self.skipped:
            shown = self._skipped_at + ["..."] * (self.skipped > len(self._skipped_at))
            logger.warning("Skipped %s bad rows:\n  %s", f"{self.skipped:,}", "\n  ".join(shown))

    def _grown(self, chunk_bytes: int) -> int:
        """Longer chunks mean fewer and larger writes in the shuffle, where the budget has room."""
        has_room = self._reading.spare_bytes >= _GROWTH * self._ahead * BYTES_PER_THREAD
        return chunk_bytes * (_GROWTH if has_room else 1)

    def _cutting(self, first_bytes: int, later_bytes: int) -> Cutting:
        longest = max(
            CHUNK_BYTES, self._reading.spare_bytes // (self._ahead * _BYTES_PER_LINE_BYTE)
        )
        return Cutting(first_bytes, self._grown(later_bytes), longest, buffers=self._ahead)

    def _read(self, source: TextSource, pool: Executor) -> Iterator[Batch]:
        too_long: list[str] = []

        def parsings() -> Iterator[Parsing]:
            try:
                yield from self._parsings(source)
            except LineTooLongError as error:  # Its number is known once the rest is parsed.
                too_long.append(str(error))

        first_line = 1
        for parsed in ordered_map(call, parsings(), pool, self._ahead):
            chunk = self._with_one_kind_of_label(parsed)
            for line, description in chunk.faults:
                message = f"{source.name}, line {first_line + line}: {description}"
                if self._reading.on_error == "fail":
                    raise InputError(f"{message}.")
                self._skipped_at = [*self._skipped_at, message.split(". ")[0]][:FAULTS_SHOWN]
            self.skipped += chunk.fault_count
            first_line += chunk.lines
            if len(chunk.row_lines):
                yield chunk.batch
        if too_long:
            raise InputError(f"{source.name}, line {first_line}: {too_long[0]}.")

    def _with_one_kind_of_label(self, chunk: Chunk) -> Chunk:
        """Labels are all numbers, all text or all absent, as most of the first rows have them."""
        if not self._reading.labels or not len(chunk.row_lines):
            return chunk
        codes = chunk.batch.labels
        counts = np.bincount(codes)
        kinds = {code: _kind(self.book.labels[code]) for code in np.flatnonzero(counts).tolist()}
        if self._label_kind is None:
            votes = Counter(dict.fromkeys(_KINDS, 0))
            for code, kind in kinds.items():
                votes[kind] += int(counts[code])
            self._label_kind = votes.most_common(1)[0][0]
        strays = [code for code, kind in kinds.items() if kind != self._label_kind]
        if not strays:
            return chunk
        return chunk.without(
            np.isin(codes, strays), lambda row: self._describe_stray(self.book.labels[codes[row]])
        )

    def _describe_stray(self, label: Label | None) -> str:
        found = "the label is missing" if label is None else f"the label is {label!r}"
        return f"{found}, but other rows have {self._label_kind}. Label all rows alike"


_KINDS = _NUMBERS, _TEXT, _NONE = "numbers for labels", "text for labels", "no label"


def _kind(label: Label | None) -> str:
    return _NONE if label is None else _TEXT if isinstance(label, str) else _NUMBERS


def _select(batch: Batch, keep: Array) -> Batch:
    lengths = batch.rows.lengths()
    entries = np.repeat(keep, lengths)
    indptr = np.concatenate([[0], np.cumsum(lengths[keep])]).astype(np.uint64)
    indices, values = batch.rows.indices[entries], batch.rows.values
    rows = SparseRows(indptr, indices, None if values is None else values[entries])
    span = int(indices.min(initial=MAX_INDEX)), int(indices.max()) if len(indices) else -1
    return replace(
        batch, rows=rows, labels=batch.labels[keep], lowest_index=span[0], highest_index=span[1]
    )
