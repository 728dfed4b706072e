"""This compiled loop packs the bases in a text, which must end in a line end."""

from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.sequences import AMBIGUOUS, BASES, BASES_PER_WORD, FRAME_WORDS
from streamsvm.compiled import at, inline, jit
from streamsvm.readers.dna.dialect import Dialect
from streamsvm.system.arrays import Array

# A byte's kind is a base's code, or one of these. Blanks and separators ascend by precedence.
_AMBIGUOUS, _OTHER, _QUOTE, _SPACE, _COMMA, _SEMICOLON, _TAB, _LINE_END = range(4, 12)

WRONG_COLUMNS, WRONG_LETTER, NO_BASES, NO_HEADER = range(1, 5)

ROW = np.dtype([("line", "i8"), ("label_start", "i8"), ("label_stop", "i8"), ("label_hash", "u8")])
# `found` is the number of columns, or the place of the wrong letter.
FAULT = np.dtype([("line", "i8"), ("kind", "i8"), ("found", "i8"), ("start", "i8")])


def _kinds() -> Array:
    kinds = np.full(256, _OTHER, np.uint8)
    named = {_AMBIGUOUS: AMBIGUOUS, _QUOTE: '"', _SPACE: " \x1a", _LINE_END: "\r\n"}
    named |= {_TAB: "\t", _SEMICOLON: ";", _COMMA: ","}
    for kind, letters in (*enumerate(BASES.decode()), (BASES.index(b"T"), "U"), *named.items()):
        kinds[list((letters + letters.lower()).encode())] = kind
    return kinds


_KINDS = _kinds()
_LABEL_KEY = np.frombuffer(b"label=", np.uint8).copy()
_CR, _LF, _HASH, _HEADER, _BAR, _OPEN, _CLOSE, _EQUALS, _BLANK = b"\r\n#>|[]= "
_CAPITAL_A, _CAPITAL_Z = b"AZ"
_ERROR_MARKS = tuple(b"/!?")


class ScanBuffers(NamedTuple):
    """These arrays receive the rows and the faults of a chunk."""

    indptr: Array
    words: Array
    rows: Array
    faults: Array  # the first few faults

    @classmethod
    def for_text(cls, size: int, faults: int) -> "ScanBuffers":
        """Allocate for the worst case. Only the pages that are written take up memory."""
        rows = size // 2 + 1  # A row has at least a base and a line end.
        words = np.empty(rows * FRAME_WORDS + size, np.uint32)
        return cls(
            np.zeros(rows + 1, np.uint64), words, np.empty(rows, ROW), np.empty(faults, FAULT)
        )


class _Record(NamedTuple):
    columns: int  # 0 where there is no record
    start: int  # where the sequence starts
    stop: int
    label_start: int
    label_stop: int
    end: int  # where the next record starts
    lines: int


@jit
def scan(text: Array, dialect: Dialect, out: ScanBuffers) -> tuple[int, int, int]:
    """Pack the sequences as framed rows. Return the numbers of rows, faults and lines."""
    rows = faults = line = position = 0
    while position < len(text):
        record = _next_record(text, position, dialect, line)
        if record.columns:
            kind, found = NO_HEADER if dialect.is_fasta else WRONG_COLUMNS, record.columns
            if record.columns == dialect.columns:
                kind, found = pack(text, record.start, record.stop, out, rows)
            if kind == 0 or (kind == NO_BASES and dialect.takes_empty):
                if dialect.is_fasta:
                    _add_name(text, position + 1, out, rows)
                row = out.rows[rows]
                row.line = line
                row.label_start, row.label_stop = record.label_start, record.label_stop
                row.label_hash = _hash(text, record.label_start, record.label_stop)
                rows += 1
            else:
                if faults < len(out.faults):
                    fault = out.faults[faults]
                    fault.line, fault.kind, fault.found, fault.start = line, kind, found, position
                faults += 1
        position, line = record.end, line + record.lines
    return rows, faults, line


@jit
def first_lengths(text: Array, dialect: Dialect, lengths: Array) -> int:
    """Note the lengths of the first sequences, and return how many there were."""
    count = line = position = 0
    while position < len(text) and count < len(lengths):
        record, letters = _next_record(text, position, dialect, line), 0
        for k in range(record.start, record.stop):
            letters += not _is_blank(_kind(text, k))
        if record.columns == dialect.columns and letters:
            lengths[count] = letters
            count += 1
        position, line = record.end, line + record.lines
    return count


@jit
def pack(text: Array, start: int, stop: int, out: ScanBuffers, row: int) -> tuple[int, int]:
    """Write a sequence as a framed row. Return the kind of fault or 0, and what was found."""
    frame = int(np.int64(out.indptr[row]))
    end, count, ambiguous, word = frame + FRAME_WORDS, 0, 0, 0
    for k in range(start, stop):
        code = _kind(text, k)
        if code >= _AMBIGUOUS:
            if _is_blank(code):
                continue
            if code != _AMBIGUOUS:
                return WRONG_LETTER, k
            ambiguous, code = ambiguous + 1, 0
        word, count = word << 2 | code, count + 1
        if count % BASES_PER_WORD == 0:
            out.words[end], end = word, end + 1
    if count % BASES_PER_WORD:
        out.words[end], end = word << 2 * (-count % BASES_PER_WORD), end + 1
    position = 0
    for k in range(start, stop if ambiguous else start):
        if _kind(text, k) == _AMBIGUOUS:
            out.words[end], end = position, end + 1
        position += _kind(text, k) <= _AMBIGUOUS
    out.words[frame], out.words[frame + 1], out.indptr[row + 1] = count, ambiguous, end
    return 0 if count else NO_BASES, count


@inline
def _add_name(text: Array, position: int, out: ScanBuffers, row: int) -> None:
    """Append the first word of a FASTA header to a row. Any control character ends it too."""
    while _kind(text, position) in (_SPACE, _TAB):
        position += 1
    first, size = int(np.int64(out.indptr[row + 1])), 0
    while at(text, position + size) > _BLANK:
        byte = np.int64(at(text, position + size))
        earlier = np.int64(out.words[first + size // 4]) if size % 4 else 0
        out.words[first + size // 4], size = earlier | byte << 8 * (size % 4), size + 1
    out.indptr[row + 1] = first + (size + 3) // 4


@inline
def _kind(text: Array, k: int) -> int:
    return int(np.int64(at(_KINDS, at(text, k))))


@inline
def _is_blank(kind: int) -> bool:
    return kind in (_SPACE, _TAB, _LINE_END)


@inline
def _next_record(text: Array, position: int, dialect: Dialect, line: int) -> _Record:
    if dialect.is_fasta:
        return _fasta_record(text, position, dialect.label_separator)
    stop, end = _line(text, position)
    while stop > position and _kind(text, stop - 1) > _QUOTE:
        stop -= 1
    first = position
    while first < stop and _is_blank(_kind(text, first)):
        first += 1
    if line < dialect.header_lines or first == stop or _is_comment(text, first):
        return _Record(0, 0, 0, 0, 0, end, 1)
    return _table_record(text, position, stop, end, dialect)


@inline
def _is_comment(text: Array, position: int) -> bool:
    """Tell whether a comment starts here.

    A spreadsheet's #N/A or #REF! is not one, so that its row is not lost silently.
    """
    if text[position] != _HASH:
        return False
    after = position + 1
    while _CAPITAL_A <= text[after] <= _CAPITAL_Z:
        after += 1
    return after == position + 1 or text[after] not in _ERROR_MARKS


@inline
def _line(text: Array, position: int) -> tuple[int, int]:
    """Return where the line's content stops, and where the next line starts."""
    while at(text, position) != _LF and at(text, position) != _CR:
        position += 1
    is_pair = text[position] == _CR and position + 1 < len(text) and text[position + 1] == _LF
    return position, position + 1 + is_pair


@inline
def _table_record(text: Array, position: int, stop: int, end: int, dialect: Dialect) -> _Record:
    separator = _SPACE
    for k in range(position, stop):
        separator = max(separator, _kind(text, k))
    columns, sequence, label = 0, (0, 0), (0, 0)
    while position < stop:
        start, is_quoted = position, False
        while position < stop and (is_quoted or _kind(text, position) != separator):
            is_quoted ^= _kind(text, position) == _QUOTE
            position += 1
        if position > start or separator != _SPACE:
            if columns == dialect.sequence_column:
                sequence = _trimmed(text, start, position)
            elif columns == dialect.label_column:
                label = _trimmed(text, start, position)
            columns += 1
        position += 1
    return _Record(columns, sequence[0], sequence[1], label[0], label[1], end, 1)


@inline
def _trimmed(text: Array, start: int, stop: int) -> tuple[int, int]:
    """Return a range without the quotes and spaces at its ends."""
    while start < stop and _QUOTE <= _kind(text, start) <= _SPACE:
        start += 1
    while start < stop and _QUOTE <= _kind(text, stop - 1) <= _SPACE:
        stop -= 1
    return start, stop


@inline
def _fasta_record(text: Array, position: int, separator: int) -> _Record:
    stop, start = _line(text, position)
    if text[position] != _HEADER:
        first, last = _trimmed(text, position, stop)
        is_comment = first == last or text[first] == _HASH or _kind(text, first) == _SEMICOLON
        return _Record(0 if is_comment else -1, 0, 0, 0, 0, start, 1)
    lines = 1
    while start < len(text) and _kind(text, start) == _SEMICOLON:
        start, lines = _line(text, start)[1], lines + 1
    end = start
    while end < len(text) and text[end] not in (_HEADER, _HASH) and _kind(text, end) != _SEMICOLON:
        end, lines = _line(text, end)[1], lines + 1
    label_start, label_stop = _header_label(text, position + 1, stop, separator)
    return _Record(1, start, end, label_start, label_stop, end, lines)


@inline
def _header_label(text: Array, first: int, stop: int, separator: int) -> tuple[int, int]:
    """Return the range of the value in `label=a`, `label="a b"` or `[label=a b]`, or (0, 0).

    The key may be in upper or lower case. The `separator` of several labels ends no value.
    """
    for key in range(first, stop - len(_LABEL_KEY) + 1):
        if key > first and not _separates_words(text, key - 1):
            continue
        matched = 0
        while matched < len(_LABEL_KEY) and text[key + matched] | 32 == _LABEL_KEY[matched]:
            matched += 1
        if matched == len(_LABEL_KEY):
            start = key + matched
            if _kind(text, start) == _QUOTE and _kind(text, start + 1) == _QUOTE:
                return start, start
            start, _ = _trimmed(text, start, stop)
            is_quoted, is_bracketed = _kind(text, start - 1) == _QUOTE, text[key - 1] == _OPEN
            end = start
            while end < stop and text[end] != _CLOSE and _kind(text, end) != _QUOTE:
                is_inside = is_quoted or is_bracketed or text[end] == separator
                if _separates_words(text, end) and not is_inside:
                    break
                # In `label= strand=+` the label is empty, and this word is the next key.
                if text[end] == _EQUALS and _kind(text, start - 1) == _SPACE:
                    return start, start
                end += 1
            return _trimmed(text, start, end)
    return 0, 0


@inline
def _separates_words(text: Array, k: int) -> bool:
    return _kind(text, k) >= _SPACE or text[k] in (_BAR, _OPEN, _CLOSE)


@inline
def _hash(text: Array, start: int, stop: int) -> Any:
    """Return the FNV-1a hash of a range of the text."""
    value = np.uint64(0xCBF29CE484222325)
    for k in range(start, stop):
        value = (value ^ np.uint64(text[k])) * np.uint64(0x100000001B3)
    return value
