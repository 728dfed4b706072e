"""The readers of text parse each chunk on a thread, and report faults by their lines."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamsvm.options import Label
from streamsvm.readers.batch import BYTES_PER_THREAD, CHUNK_BYTES, MAX_INDEX, MAX_LINE_BYTES, Batch
from streamsvm.readers.labels import AS_TEXT, describe_missing
from streamsvm.readers.reader import FAULTS_SHOWN, Reader, Reading, name_of_files
from streamsvm.readers.streams import Chunking, LineError, TextSource
from streamsvm.system.arrays import Array
from streamsvm.system.threads import ordered_map

_MOST_GROWTH = 4
_START = {"offset": 0, "line": 1, "rows": 0}


class Fault(NamedTuple):
    line: int  # from 0, within its chunk
    description: str


@dataclass(frozen=True)
class Chunk:
    """This is the result of parsing a chunk of text."""

    batch: Batch
    row_lines: Array
    lines: int
    faults: list[Fault]  # the first few faults
    fault_count: int

    def without(self, is_bad: Array, describe: Callable[[int], str]) -> "Chunk":
        """Return the chunk with the rows in the mask `is_bad` turned into faults."""
        rows = np.flatnonzero(is_bad)
        faults = [Fault(int(self.row_lines[row]), describe(row)) for row in rows[:FAULTS_SHOWN]]
        return Chunk(
            self.batch.select(~is_bad),
            self.row_lines[~is_bad],
            self.lines,
            sorted(self.faults + faults),
            self.fault_count + len(rows),
        )


class ParseTask(NamedTuple):
    """This is the work of parsing one chunk, which any thread can do."""

    parse: Callable[[], Chunk]
    size: int  # the bytes of the chunk's text


class TextReader(Reader):
    """This is the base of the readers of text.

    Its `_place` holds the number of the current `file`, the `offset` and the `line` in that file's
    text, and how many of its `rows` have been read.
    """

    # A long line takes this much memory for each byte, on its way from text to a store.
    bytes_per_line_byte = 16

    def __init__(self, sources: Sequence[TextSource], reading: Reading) -> None:
        super().__init__(name_of_files([source.name for source in sources]), reading)
        self._sources, self._ahead = sources, reading.threads + 1
        self._place = {**_START, "file": 0, "label_kind": None}

    @abstractmethod
    def _tasks(self, source: TextSource, offset: int) -> Iterator[ParseTask]:
        """Yield a task for each chunk of a file, from an offset at which a chunk has ended."""

    def position(self) -> tuple[int, int | None]:
        sizes = [source.size for source in self._sources]
        total = None if None in sizes else sum(filter(None, sizes))
        file, sources = self._place["file"], self._sources
        done = sum(source.size or source.bytes_read for source in sources[:file])
        done += sum(
            source.bytes_before(self._place["offset"]) for source in sources[file : file + 1]
        )
        return done, total

    def _batches(self, pool: Executor) -> Iterator[Batch]:
        for source in self._sources[self._place["file"] :]:
            yield from self._read(source, pool)
            self._place |= _START | {"file": self._place["file"] + 1}

    def _grown(self, chunk_bytes: int) -> int:
        """Enlarge chunks if the budget has room, so that the shuffle makes fewer, larger writes."""
        per_chunk = BYTES_PER_THREAD * max(chunk_bytes, CHUNK_BYTES) // CHUNK_BYTES
        # The shuffle holds about as many chunks again as the reader does.
        room = self._reading.spare_bytes // (2 * self._ahead * per_chunk)
        return chunk_bytes * min(max(room, 1), _MOST_GROWTH)

    def _chunking(self, first_bytes: int, later_bytes: int) -> Chunking:
        room = self._reading.spare_bytes // (self._ahead * self.bytes_per_line_byte)
        longest = min(max(CHUNK_BYTES, room), MAX_LINE_BYTES)
        return Chunking(first_bytes, self._grown(later_bytes), longest, buffers=self._ahead)

    def _read(self, source: TextSource, pool: Executor) -> Iterator[Batch]:
        unread, place = list[LineError](), self._place

        def tasks() -> Iterator[ParseTask]:
            try:
                yield from self._tasks(source, place["offset"])
            # Its line number is known only once the earlier chunks are parsed.
            except LineError as error:
                unread.append(error)

        def run(task: ParseTask) -> tuple[Chunk, int]:
            return task.parse(), task.size

        try:
            for parsed, size in ordered_map(run, tasks(), pool, self._ahead):
                chunk = self._with_one_kind_of_label(parsed)
                faults = (f"line {place['line'] + line}: {fault}" for line, fault in chunk.faults)
                self._reject((f"{source.name}, {fault}" for fault in faults), chunk.fault_count)
                place["offset"] += size
                place["line"] += chunk.lines
                place["rows"] += len(chunk.row_lines)
                if len(chunk.row_lines):
                    yield chunk.batch
            if unread:
                raise unread[0]
        except LineError as error:
            raise error.refusal(source.name, place["line"]) from None

    def _is_missing(self, label: Label | None) -> bool:
        return self.encoder.is_missing(label)

    def _with_one_kind_of_label(self, chunk: Chunk) -> Chunk:
        """Turn the rows whose label is missing, or of another kind than the rest, into faults.

        Labels must be all numbers, all text or all absent. The majority of the first rows decides.
        """
        if not self._reading.labels or not len(chunk.row_lines) or chunk.batch.has_measurements:
            return chunk
        sets = chunk.batch.label_sets
        codes = sets.codes if sets else chunk.batch.labels
        counts = np.bincount(codes)
        labels = {code: self.encoder.labels[code] for code in np.flatnonzero(counts).tolist()}
        kinds = {
            code: _kind(label) for code, label in labels.items() if not self._is_missing(label)
        }
        if self._place["label_kind"] is None and kinds:
            votes = Counter(dict.fromkeys(_KINDS, 0))
            for code, kind in kinds.items():
                votes[kind] += int(counts[code])
            self._place["label_kind"] = votes.most_common(1)[0][0]
        strays = [code for code in labels if kinds.get(code, "") != self._place["label_kind"]]
        if not strays:
            return chunk
        is_stray = np.isin(codes, strays)
        if sets:  # One stray label stands for its row.
            owners = np.repeat(np.arange(sets.size()), sets.lengths())[is_stray]
            of_rows = np.full(sets.size(), -1)
            of_rows[owners] = codes[is_stray]
            codes, is_stray = of_rows, of_rows >= 0
        rest = chunk.without(is_stray, lambda row: self._describe_stray(labels[codes[row]]))
        if not self.indexed:
            return rest
        indices = rest.batch.rows.indices  # A skipped row must not set the base or the width.
        lowest, highest = indices.min(initial=MAX_INDEX), indices.max() if len(indices) else -1
        batch = replace(rest.batch, lowest_index=int(lowest), highest_index=int(highest))
        return replace(rest, batch=batch)

    def _describe_stray(self, label: Label | None) -> str:
        others = self._place["label_kind"]
        if self._is_missing(label) and others != _NUMBERS:
            return describe_missing(str(label))
        found = "the label is missing" if label is None else f"the label is {label!r}"
        remedy = f", or {AS_TEXT}" * (label is not None and others != _NONE)
        remedy += ", or pass --multilabel if rows may have none" * (label is None)
        return f"{found}, but other rows have {others}. Label all rows alike{remedy}"


_KINDS = _NUMBERS, _TEXT, _NONE = "numbers for labels", "text for labels", "no label"


def _kind(label: Label | None) -> str:
    return _NONE if label is None else _TEXT if isinstance(label, str) else _NUMBERS
