"""This reads LIBSVM text, whose lines are `label index:value index:value ...`.

The compiled loop in `libsvm_scanner.py` takes the ordinary lines of a chunk. It leaves any other
line to `parse_line`, which is slow, but knows the whole grammar and can say what is wrong.

With --multilabel a line starts with any number of labels, as in `3,17 1:0.5`, and the first line
may be `rows features labels`, as in the sets of the Extreme Classification Repository.
"""

import functools
import itertools
import logging
import math
import pickle
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.sparse import SparseRows
from streamsvm.readers import libsvm_scanner as scanner
from streamsvm.readers.batch import (
    CHUNK_BYTES,
    MAX_INDEX,
    MOST_HASHED_DIGITS,
    Batch,
    beyond,
    largest_value,
)
from streamsvm.readers.columns import Columns
from streamsvm.readers.decimals import widened
from streamsvm.readers.feature_hashing import hashed, unnamed_for_hashing
from streamsvm.readers.label_lists import ListCoder
from streamsvm.readers.labels import (
    LabelEncoder,
    measurement,
    require_lone_label,
    require_printable,
)
from streamsvm.readers.matching import match, require_base
from streamsvm.readers.reader import FAULTS_SHOWN, Reading
from streamsvm.readers.streams import TextSource, without_comment
from streamsvm.readers.text import Chunk, Fault, ParseTask, TextReader
from streamsvm.reporting.errors import InputError, UsageError, quote

logger = logging.getLogger(__name__)

_COUNTS = re.compile(rb"[ \t]*(\d{1,18})[ \t]+(\d{1,18})[ \t]+\d{1,18}[ \t]*(?![^\r\n])")


class LibsvmReader(TextReader):
    """This keeps indices as written, but counts them from 0 for a model of arrays or tables."""

    def __init__(
        self, sources: Sequence[TextSource], reading: Reading, chunk_bytes: int = CHUNK_BYTES
    ) -> None:
        super().__init__(sources, reading)
        known, stated = reading.known, reading.options.index_base
        if reading.hash_bits and known.names:
            raise unnamed_for_hashing(self.name)
        self.indexed, self._chunk_bytes = not reading.hash_bits, chunk_bytes
        # The keys of a hashed array count from 1, so such indices are its keys as they stand.
        is_keyed = known.hash_bits and stated == 1
        self._is_rebased = bool(known and known.first_index is None and not is_keyed)
        if self._is_rebased:
            options = replace(reading.options, hash_bits=None)
            reading = replace(reading, known=Columns(), options=options)
        self._parser = _ChunkParser(reading, self.encoder, self.name, self._grown(chunk_bytes))
        self._is_hashed = bool(reading.hash_bits)

    def _batches(self, pool: Executor) -> Iterator[Batch]:
        batches = map(self._with_stated_base, super()._batches(pool))
        return self._rebased(batches) if self._is_rebased else batches

    def _with_stated_base(self, batch: Batch) -> Batch:
        """Check a batch against --index-base, and record the base in `columns`."""
        options = self._reading.options
        has_0 = self._parser.has_hashed_index_0 if self._is_hashed else batch.lowest_index == 0
        first = 0 if has_0 else 1
        require_base(Columns(index_base=first, options=options), self.name)
        if options.index_base == 0:
            first, batch = 0, replace(batch, lowest_index=0)
        if not self._reading.known:
            hash_base = min(self.columns.first_key, first) if self._is_hashed else None
            self.columns = replace(
                self.columns, hash_base=hash_base, stated_base=options.index_base
            )
        return batch

    def _rebased(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Make indices count from 0.

        Batches wait in a scratch file until the base is known, which may take all the text.
        """
        reading, waiting, first, last = self._reading, 0, 1, 0
        folder = str(reading.scratch) if reading.scratch else None
        with SpooledTemporaryFile(CHUNK_BYTES, dir=folder) as file:
            for batch in batches:
                pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)
                waiting += 1
                first, last = min(first, batch.lowest_index), max(last, batch.highest_index)
                if first == 0 or reading.options.index_base is not None:
                    break
            found = Columns(count=last + 1 - first, index_base=first, options=reading.options)
            base = first - match(reading.known, found, self.name).shift
            file.seek(0)
            for batch in itertools.chain((pickle.load(file) for _ in range(waiting)), batches):
                yield self._from_base(batch, base)

    def _from_base(self, batch: Batch, base: int) -> Batch:
        reading, rows = self._reading, batch.rows
        places = rows.indices - np.uint32(base)
        if not reading.hash_bits:
            return replace(batch, rows=rows._replace(indices=places))
        keys = places.astype(np.uint64) + np.uint64(reading.known.first_key)
        values = np.ones(len(keys)) if rows.values is None else rows.values
        values = widened(values) if batch.singles == "decimal" else values
        keyed = rows._replace(indices=keys, values=values)
        found = hashed(keyed, batch.labels, reading.hash_bits, reading.dtype)
        return replace(found, label_sets=batch.label_sets)

    def _read(self, source: TextSource, pool: Executor) -> Iterator[Batch]:
        """Read a file, and apply and check the counts on its first line, if it has those."""
        if not (counts := self._counts(source)):
            yield from super()._read(source, pool)
            return
        rows, features = map(int, counts.groups())
        if self.indexed and features > MAX_INDEX:
            raise InputError(
                f"{source.name}, line 1: {features:,} features are above the limit of "
                f"{MAX_INDEX:,}. Convert and train with --hash-bits 24 to hash them."
            )
        for batch in super()._read(source, pool):
            yield replace(batch, least_columns=features * self.indexed)
        if not self._place["rows"] <= rows <= self._place["rows"] + self.skipped:
            logger.warning(
                "%s has %s rows, but its first line counts %s. Check that the file is whole.",
                *(source.name, f"{self._place['rows']:,}", f"{rows:,}"),
            )

    def _counts(self, source: TextSource) -> re.Match[bytes] | None:
        return _COUNTS.match(source.head()) if self._reading.options.multilabel else None

    def _tasks(self, source: TextSource, offset: int) -> Iterator[ParseTask]:
        has_header = offset == 0 and self._counts(source) is not None
        for text in source.chunks(self._chunking(self._chunk_bytes, self._chunk_bytes), offset):
            yield ParseTask(functools.partial(self._parser.parse, text, has_header), len(text))
            has_header = False


class _ChunkParser:
    """This runs the scanner over a chunk, and parses in Python each line that it stops at."""

    def __init__(
        self, reading: Reading, encoder: LabelEncoder, name: str, chunk_bytes: int
    ) -> None:
        self._reading, self._encoder, self._name = reading, encoder, name
        self._chunk_bytes = chunk_bytes
        no_labels = (
            np.zeros(scanner.LABEL_SLOTS, np.uint64),
            np.zeros(scanner.LABEL_SLOTS, np.int32),
        )
        separator = reading.options.label_separator or ","
        if reading.has_label_sets and not re.fullmatch(r"(?![:#])[!-~]", separator):
            raise UsageError(f"LIBSVM text cannot have {separator!r} for its --label-separator.")
        self._lists = ListCoder(self._code, separator) if reading.has_label_sets else None
        self._rules = scanner.Rules(
            *no_labels,
            read_labels=reading.labels,
            largest_value=largest_value(reading.dtype),
            is_hashed=bool(reading.hash_bits),
            separator=ord(separator) if self._lists else -1,
        )
        self._rules_lock, self._spellings = threading.Lock(), 0
        self._of_thread = threading.local()
        self.has_hashed_index_0 = False

    def parse(self, chunk: memoryview, has_header: bool = False) -> Chunk:
        text, out = np.frombuffer(chunk, np.uint8), self._buffers(len(chunk))
        rules = self._rules._replace(has_measurements=self._has_measurements)
        cursors = np.zeros(1, scanner.CURSOR)
        cursor = cursors[0]
        cursor["lowest_index"], cursor["highest_index"], cursor["all_short"] = MAX_INDEX, -1, True
        if has_header:
            cursor["position"], cursor["line"] = scanner.next_line(text, 0), 1
        faults, fault_count = list[Fault](), 0
        while (reason := scanner.scan(text, rules, cursors, out)) != scanner.FINISHED:
            if rules.has_measurements != self._has_measurements:
                break
            if reason == scanner.NEW_LABEL and self._learn_label(chunk, cursor):
                continue
            stop = scanner.next_line(text, cursor["position"])
            try:
                self._append_line(bytes(chunk[cursor["position"] : stop]), cursor, out)
            except InputError:
                raise
            except ValueError as error:
                faults = [*faults, Fault(int(cursor["line"]), str(error))][:FAULTS_SHOWN]
                fault_count += 1
                if self._reading.options.on_error == "fail":
                    break
            cursor["position"] = stop
            cursor["line"] += 1
        if rules.has_measurements != self._has_measurements:  # The codes so far are of no use.
            return self.parse(chunk, has_header)
        batch, lines = self._batch(out, cursor), out.lines[: cursor["rows"]].copy()
        if rules.has_measurements:
            batch = batch.labelled(out.measurements[: len(lines)].copy())
        if self._lists:
            ends = out.set_ends[: len(lines) + 1]
            sets = LabelSets.of(np.diff(ends), out.set_codes[: ends[-1]])
            batch = replace(batch, label_sets=sets)
        return Chunk(batch, lines, int(cursor["line"]), faults, fault_count)

    @property
    def _has_measurements(self) -> bool:
        return self._reading.labels and self._encoder.has_measurements

    def _batch(self, out: scanner.ScanBuffers, cursor: np.void) -> Batch:
        count, dtype = cursor["rows"], self._reading.dtype
        indptr, labels = out.indptr[: count + 1].copy(), out.labels[:count].copy()
        indices, values = out.indices[: indptr[-1]], out.values[: indptr[-1]]
        if bits := self._reading.hash_bits:
            if not indices.all():
                self.has_hashed_index_0 = True
            return hashed(SparseRows(indptr, indices.view(np.uint64), values), labels, bits, dtype)
        ends = int(cursor["lowest_index"]), int(cursor["highest_index"])
        batch = Batch(SparseRows(indptr, indices.copy(), values), labels, *ends)
        return batch.narrowed(dtype, known_short=bool(cursor["all_short"]))

    def _buffers(self, size: int) -> scanner.ScanBuffers:
        """Return this thread's buffers, since fresh pages would cost as much as the parsing."""
        if size > self._chunk_bytes:
            return scanner.ScanBuffers.for_text(size, self._rules.is_hashed)
        if not hasattr(self._of_thread, "buffers"):
            self._of_thread.buffers = scanner.ScanBuffers.for_text(
                self._chunk_bytes, self._rules.is_hashed
            )
        buffers: scanner.ScanBuffers = self._of_thread.buffers
        return buffers

    def _learn_label(self, chunk: memoryview, cursor: np.void) -> bool:
        """Teach the scanner the label that it stopped at. Return False if Python must read it."""
        token = str(chunk[cursor["label_start"] : cursor["label_stop"]], "utf-8")
        try:
            code = self._code(token)
        except InputError:
            raise
        except ValueError:
            return False
        with self._rules_lock:
            # Python reads any further ones.
            if 2 * self._spellings >= scanner.LABEL_SLOTS or isinstance(code, float):
                return False
            self._spellings += 1
            scanner.learn(
                self._rules.label_hashes, self._rules.label_codes, cursor["label_hash"], code
            )
        return True

    def _code(self, token: str | None) -> Any:
        if self._encoder.has_measurements:
            return measurement(token or None)
        if not token:
            return self._encoder.code(None, self._name)
        if not self._reading.options.multilabel:
            return self._encoder.read(require_lone_label(token), self._name)
        is_open = token.startswith("(") and ")" not in token
        if is_open or token != token.strip("[]{}'\"") or "," in token or ";" in token:
            raise ValueError(f"{quote(token)} is not a label. Write a row's labels like 3,17")
        if "|" in token and not self._reading.options.label_separator:
            raise ValueError(f"{quote(token)} may be several labels. Pass --label-separator")
        return self._encoder.read(require_printable(token), self._name)

    def _append_line(self, raw: bytes, cursor: np.void, out: scanner.ScanBuffers) -> None:
        line = parse_line(raw, self._rules.largest_value, self._rules.is_hashed)
        if line is None:
            return
        row = cursor["rows"]
        if self._lists:
            codes, first = self._lists.codes(line.label), int(out.set_ends[row])
            out.set_codes[first : first + len(codes)] = codes
            out.set_ends[row + 1] = first + len(codes)
        code = self._code(line.label) if self._reading.labels and not self._lists else 0
        (out.measurements if isinstance(code, float) else out.labels)[row] = code
        out.lines[row] = cursor["line"]
        indices = sorted(index for index, value in line.pairs.items() if value)
        start = int(out.indptr[row])
        out.indptr[row + 1] = stop = start + len(indices)
        out.indices[start:stop] = np.array([index % 2**64 for index in indices], np.uint64)
        out.values[start:stop] = [line.pairs[index] for index in indices]
        if not self._rules.is_hashed:
            cursor["lowest_index"] = min([cursor["lowest_index"], *line.pairs])
            cursor["highest_index"] = max([cursor["highest_index"], *line.pairs])
        cursor["all_short"] = False
        cursor["rows"] += 1


class Line(NamedTuple):
    label: str | None  # the label's token, as it is written
    pairs: dict[int, float]


def parse_line(raw: bytes, largest: float, is_hashed: bool = False) -> Line | None:
    """Return the row on a line, or None if it has none. Raise ValueError for a bad line."""
    # A byte order mark and an end-of-file character remain where files were joined.
    text = without_comment(raw.decode().replace("\ufeff", "").replace("\x1a", ""))
    if (pair := text.find(":")) >= 0:  # After the label, a comment needs no blank before it.
        text = text[:pair] + text[pair:].partition("#")[0]
    tokens = (match[0] for match in re.finditer(r"[^\s:]*:[^\S\r\n]*\S*|\S+", text))
    label, pairs, count = None, dict[int, float](), 0
    for count, token in enumerate(tokens, 1):
        if count == 1 and ":" not in token:
            label = token
        elif pairs or not re.fullmatch(r"qid:\s*\d+", token):
            index, value = _parse_pair(token, largest, is_hashed, text)
            if index in pairs:
                raise ValueError(f"index {index} is repeated in {quote(token)}. Write it once")
            pairs[index] = value
    return Line(label, pairs) if count else None


def _parse_pair(token: str, largest: float, is_hashed: bool, line: str) -> tuple[int, float]:
    index, colon, number = token.partition(":")
    shown = quote(token)
    if not colon:
        if re.fullmatch(r"\s*\d+\s+\d+(\s+\d+)?\s*", line):
            raise ValueError(
                f"{quote(line.strip())} looks like a header of counts, not a row. Remove it, or "
                "pass --multilabel if it is the first line and counts rows, features and labels"
            )
        if re.match(r"\s*[^\s:]+,\s", line):
            raise ValueError(
                f"{shown} is not an index:value pair. Put no blank between a row's labels and "
                "pass --multilabel, or pass --format csv for a table"
            )
        others = ", part the cells of a table with commas or tabs, or pass --format dna for DNA"
        raise ValueError(
            f"{shown} is not an index:value pair. Write it like 3:0.5{others * (':' not in line)}"
        )
    if not (index.isascii() and index.isdigit()):
        raise ValueError(
            f"the index in {shown} is not a whole number from 0 up. Write it like 3:0.5"
        )
    digits = index.lstrip("0") or "0"
    if len(digits) > MOST_HASHED_DIGITS:
        raise ValueError(f"the index in {shown} has over {MOST_HASHED_DIGITS} digits. Renumber it")
    if int(digits) > MAX_INDEX and not is_hashed:
        raise ValueError(
            f"the index in {shown} is above the limit of {MAX_INDEX:,}. "
            "Renumber the features, or convert and train with --hash-bits 24 to hash them"
        )
    try:
        value = float(number if number.strip().isascii() and "_" not in number else "")
    except ValueError:
        fault = "is not a number" if number.strip() else "is missing"
        raise ValueError(f"the value in {shown} {fault}. Write it like 3:0.5") from None
    if not math.isfinite(value):
        raise ValueError(f"the value in {shown} is not finite. Replace it or leave the pair out")
    if abs(value) > largest:
        raise ValueError(f"the value in {shown} {beyond(largest)}")
    return int(digits), value
