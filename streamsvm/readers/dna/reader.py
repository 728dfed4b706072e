"""This reads files of sequences: FASTA, or tables with a label and a sequence on each line."""

import functools
import logging
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.blocks.sequences import MIXED, common_length
from streamsvm.blocks.sparse import SparseRows
from streamsvm.readers.batch import CHUNK_BYTES, Batch
from streamsvm.readers.companions import labelled_batches, labels_beside
from streamsvm.readers.dna import scanner
from streamsvm.readers.dna.dialect import LETTERS, NONE, Dialect, dialect_of
from streamsvm.readers.label_lists import coded_cells
from streamsvm.readers.labels import describe_missing, require_lone_label
from streamsvm.readers.reader import FAULTS_SHOWN
from streamsvm.readers.streams import TextSource, without_boms
from streamsvm.readers.text import Chunk, Fault, ParseTask, TextReader
from streamsvm.reporting.errors import UsageError, quote
from streamsvm.system.arrays import Array

logger = logging.getLogger(__name__)

_FIRST_CHUNK_BYTES = 2**16
_MOST_CHUNK_ROWS = 2**15  # Short rows take more memory than their text.
_LENGTH_SAMPLE_ROWS = 1000  # The size of a chunk follows the mean length of this many rows.


class DnaReader(TextReader):
    """This reads sequences of any length, with their FASTA names, as framed rows."""

    @classmethod
    def companion_files(cls, paths: Sequence[Path]) -> list[Path]:
        return list(filter(None, map(labels_beside, paths)))

    def _tasks(self, source: TextSource, offset: int) -> Iterator[ParseTask]:
        head, reading = source.head(), self._reading
        dialect = dialect_of(head, source.name, reading.labels, reading.options.label)
        if reading.has_label_sets and not reading.label_separator.isspace():
            dialect = dialect._replace(label_separator=ord(reading.label_separator))
        dialect = dialect._replace(takes_empty=reading.takes_empty and dialect.is_fasta)
        first = _mean_length(head + b"\n", dialect) or CHUNK_BYTES
        chunking = self._chunking(_FIRST_CHUNK_BYTES, min(_MOST_CHUNK_ROWS * first, CHUNK_BYTES))
        header = head.splitlines()[dialect.header_lines - 1] if dialect.header_lines else b""
        for chunk in source.chunks(chunking._replace(record_start=b">" * dialect.is_fasta), offset):
            text = _without_header(without_boms(chunk), header)
            dialect = dialect._replace(header_lines=0) if offset else dialect
            yield ParseTask(functools.partial(self._parse, text, dialect), len(chunk))
            offset += len(chunk)

    def _read(self, source: TextSource, pool: Executor) -> Iterator[Batch]:
        """Yield a file's batches. Unlabelled ones take the labels of a file beside it, if any."""
        done, batches = self._place["rows"], map(_with_length, super()._read(source, pool))
        if (first := next(batches, None)) is None:
            return
        whole: Iterator[Batch] = chain([first], batches)
        has_codes = self._reading.labels and not (first.label_sets or first.has_measurements)
        is_unlabelled = has_codes and self.encoder.labels[first.labels[0]] is None
        del first
        if is_unlabelled and (path := labels_beside(source.path)):
            if self._reading.options.on_error == "skip":
                raise UsageError(f"Skipped rows would put {path} out of step. Mend them instead.")
            logger.info("Reading the labels of %s from %s.", source.name, path)
            reading, name = self._reading, source.name
            whole = labelled_batches(whole, self.encoder, path, reading, name, done)
        yield from whole

    def _parse(self, chunk: memoryview, dialect: Dialect) -> Chunk:
        out = scanner.ScanBuffers.for_text(len(chunk), FAULTS_SHOWN)
        count, fault_count, lines = scanner.scan(np.frombuffer(chunk, np.uint8), dialect, out)
        rows, indptr = out.rows[:count], out.indptr[: count + 1]
        words = SparseRows(indptr.copy(), out.words[: indptr[-1]].copy(), None)
        faults = [_describe(fault, chunk, dialect) for fault in out.faults[:fault_count]]
        batch = Batch(words, np.zeros(count, np.uint16), length=MIXED)
        parsed = Chunk(batch, rows["line"].copy(), lines, faults, fault_count)
        return self._labelled(parsed, rows, chunk, dialect) if self._reading.labels else parsed

    def _labelled(self, parsed: Chunk, rows: Array, text: memoryview, dialect: Dialect) -> Chunk:
        """Add the labels to a parsed chunk, and turn the rows with bad ones into faults."""
        # A row without a field for a label is unlabelled, but an empty field is a fault.
        has_field = (rows["label_start"] > 0) | (dialect.label_column != NONE)
        _, firsts, spellings = np.unique(
            rows["label_hash"] + has_field, return_index=True, return_inverse=True
        )
        spans = zip(rows["label_start"][firsts], rows["label_stop"][firsts], strict=True)
        tokens = [
            str(text[start:stop], "utf-8") or ("" if is_there else None)
            for (start, stop), is_there in zip(spans, has_field[firsts], strict=True)
        ]
        reading = self._reading
        has_sets = reading.options.multilabel and any(token is not None for token in tokens)
        separator = reading.label_separator if has_sets else None
        labels, is_bad, describe = coded_cells(tokens, spellings, self._code, separator)
        parsed = replace(parsed, batch=parsed.batch.labelled(labels))
        return parsed.without(is_bad, describe) if is_bad.any() else parsed

    def _code(self, token: str | None) -> Any:
        if token is None:
            return self.encoder.code(None, self.name)
        if not token:
            raise ValueError(describe_missing(token))
        return self.encoder.read(require_lone_label(token), self.name)


def _with_length(batch: Batch) -> Batch:
    """Note whether a batch's rows have one length, now that the bad ones are left out."""
    return replace(batch, length=common_length(batch.rows))


def _without_header(text: memoryview, header: bytes) -> memoryview:
    """Blank out every copy of the header, which recurs where files were joined."""
    if not header or header not in (lines := bytearray(text)):
        return text
    line = rb"(?<![^\r\n])%b(?=[\r\n])" % re.escape(header)
    return memoryview(bytearray(re.sub(line, b" ", lines)))


def _mean_length(text: bytes, dialect: Dialect) -> int | None:
    lengths = np.empty(_LENGTH_SAMPLE_ROWS, np.int64)
    count = scanner.first_lengths(np.frombuffer(bytearray(text), np.uint8), dialect, lengths)
    return int(lengths[:count].mean()) if count else None


def _describe(fault: np.void, text: memoryview, dialect: Dialect) -> Fault:
    line, kind, found, start = fault.tolist()
    shown = quote(re.split("[\r\n]", str(text[start : start + 200], "utf-8", "replace"))[0])
    if kind == scanner.WRONG_LETTER:
        line += len((bytes(text[start:found]) + b".").splitlines()) - 1
        letter = str(text[found : found + 4], "utf-8", "replace")[0]
        return Fault(line, f"{letter!r} is not a base, in the row {shown}. {LETTERS}")
    if kind == scanner.NO_BASES:
        return Fault(line, f"the row {shown} has no bases. Give it its sequence")
    if kind == scanner.NO_HEADER:
        return Fault(line, f"{shown} has no header above it. Start each FASTA record with >")
    return Fault(
        line,
        f"the row {shown} has {found} column{'s' * (found != 1)}, but {dialect.columns} "
        f"{'is' if dialect.columns == 1 else 'are'} expected. Write all rows as label<TAB>sequence",
    )
