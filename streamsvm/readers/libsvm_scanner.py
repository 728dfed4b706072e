"""This compiled loop parses the ordinary lines of LIBSVM text, and stops at any other.

Text always ends in a line end, which stops every inner loop, so none of them tests for the end.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamsvm.compiled import at, bytes_between, inline, jit, trailing_zeros, word_at
from streamsvm.options.objective import MAX_TARGET
from streamsvm.readers.batch import MAX_INDEX, MOST_HASHED_DIGITS
from streamsvm.readers.decimals import is_short, to_float
from streamsvm.system.arrays import Array, Vector

FINISHED, NEW_LABEL, UNUSUAL_LINE = range(3)
LABEL_SLOTS = 2**18
_MOST_LABELS = 1024  # Python reads a longer list, since the search for repeats here is quadratic.

CURSOR = np.dtype(
    [
        ("position", "i8"),  # where the next line starts
        ("line", "i8"),  # the number of lines before that one
        ("rows", "i8"),
        ("lowest_index", "i8"),
        ("highest_index", "i8"),
        ("all_short", "i8"),  # whether float32 surely keeps every value
        ("label_start", "i8"),  # These three describe a NEW_LABEL.
        ("label_stop", "i8"),
        ("label_hash", "u8"),
    ]
)


class ScanBuffers(NamedTuple):
    """These arrays receive the rows of a chunk."""

    indptr: Array
    indices: Array
    values: Vector
    labels: Array
    lines: Array
    set_ends: Array  # With --multilabel, row i has `set_codes[set_ends[i] : set_ends[i + 1]]`.
    set_codes: Array
    measurements: Vector

    @classmethod
    def for_text(cls, size: int, is_hashed: bool) -> "ScanBuffers":
        # The shortest row is "1\n", and the shortest entry "1:1 ".
        rows, entries = size // 2 + 1, size // 4 + 1
        return cls(
            np.zeros(rows + 1, np.uint64),
            np.zeros(entries, np.int64 if is_hashed else np.uint32),
            np.zeros(entries),
            np.zeros(rows, np.uint16),
            np.zeros(rows, np.uint32),
            np.zeros(rows + 1, np.uint32),
            np.zeros(rows, np.uint16),
            np.zeros(rows),
        )


class Rules(NamedTuple):
    """These tell the scanner which labels it knows, and which indices and values it may accept."""

    # The first two are an open-addressed hash table of the known spellings of labels. It may gain
    # entries while other threads scan.
    label_hashes: Array
    label_codes: Array  # each code plus 1, and 0 in a free slot
    read_labels: bool
    largest_value: float
    is_hashed: bool  # An index is then any number, which is kept modulo 2⁶⁴.
    separator: int  # the byte between a row's labels, or -1 if it has only one
    has_measurements: bool = False  # A label is then parsed as a number, and has no code.


_TAB, _NEWLINE, _RETURN, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _COLON = b"\t\n\r #+-.:"
_ZERO, _NINE = b"09"
_SMALL_E, _SMALL_Q, _SMALL_I, _SMALL_D = b"eqid"
_CAPITAL_A, _CAPITAL_Z = b"AZ"
_TEN = np.uint64(10)
_POWERS_OF_TEN = 10 ** np.arange(9, dtype=np.uint64)
_NO_LABEL = np.uint64(0xCBF29CE484222325)  # the FNV-1a hash of no bytes


@jit
def scan(text: Array, rules: Rules, cursors: Array, out: ScanBuffers) -> int:
    """Append rows until the text ends or a line needs Python, and return the reason to stop."""
    cursor = cursors[0]
    while cursor.position < len(text):
        p = _skip_blanks(text, cursor.position)
        if at(text, p) == _HASH and _CAPITAL_A <= at(text, p + 1) <= _CAPITAL_Z:
            return UNUSUAL_LINE  # It may be a spreadsheet's #N/A, and no comment.
        if not _ends_row(at(text, p)):
            stop, spelling = _scan_label(text, p)
            code = 0
            if rules.has_measurements:
                end, number, _ = _scan_number(text, p)
                if end != stop or not abs(number) <= MAX_TARGET:
                    return UNUSUAL_LINE
                out.measurements[cursor.rows] = number
            elif rules.read_labels and rules.separator < 0:
                code = _look_up(rules, spelling)
            if code < 0:
                cursor.label_start, cursor.label_stop, cursor.label_hash = p, stop, spelling
                return NEW_LABEL
            if rules.separator >= 0:
                reason = _scan_label_set(text, p, stop, rules, cursor, out)
                if reason != FINISHED:
                    return reason
            p = _scan_pairs(text, _skip_query(text, _skip_blanks(text, stop)), rules, cursor, out)
            if p < 0:
                return UNUSUAL_LINE
            out.labels[cursor.rows], out.lines[cursor.rows] = code, cursor.line
            cursor.rows += 1
        cursor.position = _next_line(text, p)
        cursor.line += 1
    return FINISHED


@jit
def learn(hashes: Array, codes: Array, spelling: Any, code: int) -> None:
    """Enter the hash of a label's spelling, with its code, in the table of known labels."""
    slot = _slot(hashes, codes, spelling)
    hashes[slot], codes[slot] = spelling, code + 1


@jit
def next_line(text: Array, position: int) -> int:
    return _next_line(text, position)


@inline
def _next_line(text: Array, p: int) -> int:
    while not _ends_line(at(text, p)):
        p += 1
    is_pair = at(text, p) == _RETURN and p + 1 < len(text) and at(text, p + 1) == _NEWLINE
    return p + 2 if is_pair else p + 1


@inline
def _is_blank(byte: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB)


@inline
def _ends_line(byte: int) -> bool:
    return (byte == _NEWLINE) | (byte == _RETURN)


@inline
def _ends_row(byte: int) -> bool:
    return _ends_line(byte) | (byte == _HASH)


@inline
def _skip_blanks(text: Array, p: int) -> int:
    while _is_blank(at(text, p)):
        p += 1
    return p


@inline
def _scan_label(text: Array, start: int) -> tuple[int, Any]:
    """Return the end and the hash of the first token, or of an empty one if that is a pair."""
    p, spelling = start, _NO_LABEL
    while not (_is_blank(at(text, p)) or _ends_line(at(text, p))):  # C# is a label.
        if at(text, p) == _COLON:
            return start, _NO_LABEL
        spelling = _extended(spelling, at(text, p))
        p += 1
    return p, spelling


@inline
def _extended(spelling: Any, byte: int) -> Any:
    return (spelling ^ np.uint64(byte)) * np.uint64(0x100000001B3)


@inline
def _scan_label_set(
    text: Array, start: int, stop: int, rules: Rules, cursor: Any, out: ScanBuffers
) -> int:
    """Read the labels from `start` to `stop`. Return the reason to stop scanning, or FINISHED."""
    first, count, p = int(np.int64(out.set_ends[cursor.rows])), 0, start
    while p < stop + (stop > start):  # A separator at the end leaves an empty label to refuse.
        end, spelling = _scan_item(text, p, stop, rules.separator)
        if end == p or count == _MOST_LABELS:
            return UNUSUAL_LINE
        code = _look_up(rules, spelling)
        if code < 0:
            cursor.label_start, cursor.label_stop, cursor.label_hash = p, end, spelling
            return NEW_LABEL
        if _has_code(out.set_codes, first, count, code):
            return UNUSUAL_LINE
        out.set_codes[first + count] = code
        count, p = count + 1, end + 1
    out.set_ends[cursor.rows + 1] = first + count
    return FINISHED


@inline
def _scan_item(text: Array, p: int, stop: int, separator: int) -> tuple[int, Any]:
    """Return the end and the hash of one label of a list."""
    spelling = _NO_LABEL
    while p < stop and at(text, p) != separator:
        spelling = _extended(spelling, at(text, p))
        p += 1
    return p, spelling


@inline
def _has_code(codes: Array, first: int, count: int, code: int) -> bool:
    has_code = False
    for k in range(first, first + count):
        has_code |= at(codes, k) == code
    return has_code


@inline
def _slot(hashes: Array, codes: Array, spelling: Any) -> int:
    """Return the slot that holds a spelling, or else the free one that it would get."""
    slot = int(np.int64(spelling % np.uint64(LABEL_SLOTS)))
    while at(codes, slot) and at(hashes, slot) != spelling:
        slot = (slot + 1) % LABEL_SLOTS
    return slot


@inline
def _look_up(rules: Rules, spelling: Any) -> int:
    slot = _slot(rules.label_hashes, rules.label_codes, spelling)
    # Another thread may just have filled the slot with a different spelling.
    is_known = at(rules.label_hashes, slot) == spelling
    return int(at(rules.label_codes, slot)) - 1 if is_known else -1


@inline
def _skip_query(text: Array, p: int) -> int:
    if not (
        at(text, p) == _SMALL_Q
        and at(text, p + 1) == _SMALL_I
        and at(text, p + 2) == _SMALL_D
        and at(text, p + 3) == _COLON
    ):
        return p
    stop, _ = _scan_digits(text, p + 4, np.uint64(0))
    is_whole = stop > p + 4 and (_is_blank(at(text, stop)) or _ends_row(at(text, stop)))
    return _skip_blanks(text, stop) if is_whole else p


@inline
def _scan_pairs(text: Array, p: int, rules: Rules, cursor: Any, out: ScanBuffers) -> int:
    """Read the index:value pairs of a row. Return where they end, or -1 for an unusual line."""
    first = k = int(np.int64(out.indptr[cursor.rows]))
    all_short = True
    while not _ends_row(at(text, p)):
        p, k, short = _scan_plain_pairs(text, p, k, out)
        all_short &= short
        p = _skip_blanks(text, p)
        if _ends_row(at(text, p)):
            break
        p, index, value, short = _scan_any_pair(text, p, rules.is_hashed)
        if p < 0 or not abs(value) <= rules.largest_value:
            return -1
        out.indices[np.uint64(k)], out.values[np.uint64(k)] = index, value
        k += 1
        all_short &= short
    if not _ascends(out.indices, first, k) and not _sort_distinct(out, first, k):
        return -1
    if k > first:
        cursor.lowest_index = min(cursor.lowest_index, out.indices[first])
        cursor.highest_index = max(cursor.highest_index, out.indices[k - 1])
    cursor.all_short &= all_short
    out.indptr[cursor.rows + 1] = (
        _drop_zeros(out, first, k) if _has_zeros(out.values, first, k) else k
    )
    return p


@inline
def _scan_plain_pairs(text: Array, p: int, k: int, out: ScanBuffers) -> tuple[int, int, bool]:
    """Read pairs from entry k on, for as long as they have the commonest form: "12:-0.345 ".

    Return the position and the entry after them, and whether `is_short` holds for all. A pair's end
    is found apart from its content, so the processor can work on several pairs at once.
    """
    largest = np.uint64(0)
    while p < len(text) - 48:
        length = trailing_zeros(bytes_between(text, p, 0, _SPACE))
        marks = ~bytes_between(text, p, _ZERO, _NINE)  # a bit for each byte that is no digit
        colon = trailing_zeros(marks)
        is_negative = at(text, p + colon + 1) == _MINUS
        point = colon + 2 + is_negative
        decimals = length - point - 1
        if not (
            np.uint64((colon - 1) | (decimals - 1)) < np.uint64(8)
            and at(text, p + colon) == _COLON
            and at(text, p + point) == _POINT
            and trailing_zeros(marks >> (point - 1) ^ 2) == decimals + 2
        ):
            break
        power = at(_POWERS_OF_TEN, decimals)
        units = np.uint64(at(text, p + point - 1)) - np.uint64(_ZERO)
        mantissa = units * power + _number_at(text, p + point + 1, decimals)
        signed = np.int64(mantissa) * (1 - 2 * is_negative)
        out.values[np.uint64(k)] = float(signed) / float(np.int64(power))  # Both are exact.
        out.indices[np.uint64(k)] = _number_at(text, p, colon)
        p, k, largest = p + length, k + 1, max(largest, mantissa)
        if at(text, p) != _SPACE:
            break
        p += 1
    return p, k, is_short(largest, 0)


@inline
def _ascends(indices: Array, first: int, stop: int) -> bool:
    ascends = True
    for k in range(np.uint64(first + 1), np.uint64(stop)):
        ascends &= indices[k] > indices[k - np.uint64(1)]
    return ascends


@inline
def _has_zeros(values: Vector, first: int, stop: int) -> bool:
    has_zeros = False
    for k in range(np.uint64(first), np.uint64(stop)):
        has_zeros |= values[k] == 0
    return has_zeros


@inline
def _number_at(text: Array, p: int, count: int) -> Any:
    """Return the number that `count` digits spell. There must be from one to eight."""
    return _eight_digits((word_at(text, p) & _each_byte(0x0F)) << np.uint64(64 - 8 * count))


@inline
def _scan_any_pair(text: Array, p: int, is_hashed: bool) -> tuple[int, int, float, bool]:
    """Return the start of the next pair (-1 on failure), the index, the value and `is_short`."""
    stop, digits = _scan_digits(text, p, np.uint64(0))
    index = int(np.int64(digits))
    fits = stop - p <= MOST_HASHED_DIGITS if is_hashed else stop - p < 19 and index <= MAX_INDEX
    if at(text, stop) != _COLON or stop == p or not fits:
        return -1, 0, 0.0, False
    p, value, short = _scan_number(text, _skip_blanks(text, stop + 1))
    is_whole = _is_blank(at(text, p)) or _ends_row(at(text, p))
    return (_skip_blanks(text, p) if is_whole else -1), index, value, short


@inline
def _leading_digits(word: Any) -> tuple[int, Any]:
    """Return how many of a word's first bytes are digits, and the number that they spell."""
    digits = word ^ _each_byte(_ZERO)
    count = trailing_zeros(((digits + _each_byte(0x80 - 10)) | digits) & _each_byte(0x80)) >> 3
    # Push out what follows the digits. It takes two shifts, since one of 64 bits is undefined.
    half = np.uint64(32 - 4 * count)
    return count, _eight_digits(digits << half << half)


@inline
def _scan_fraction(text: Array, p: int, number: Any) -> tuple[int, Any]:
    """Do as `_scan_digits` a word at a time, since a loop mispredicts where fractions end."""
    while p + 8 <= len(text):
        count, digits = _leading_digits(word_at(text, p))
        number, p = number * at(_POWERS_OF_TEN, count) + digits, p + count
        if count < 8:
            return p, number
    return _scan_digits(text, p, number)


@inline
def _scan_digits(text: Array, p: int, number: Any) -> tuple[int, Any]:
    """Append digits to an unsigned number, which wraps after 19 of them."""
    digit = np.uint64(at(text, p)) - np.uint64(_ZERO)
    while digit < _TEN:
        number = number * _TEN + digit
        p += 1
        digit = np.uint64(at(text, p)) - np.uint64(_ZERO)
    return p, number


@inline
def _each_byte(byte: int) -> Any:
    return np.uint64(byte) * np.uint64(0x0101010101010101)


@inline
def _eight_digits(digits: Any) -> Any:
    """Return the number whose digits are a word's bytes, by joining neighbours three times."""
    pairs = (digits * np.uint64(10 << 8 | 1) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    fours = (pairs * np.uint64(100 << 16 | 1) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return fours * np.uint64(10_000 << 32 | 1) >> np.uint64(32)


@inline
def _scan_number(text: Array, p: int) -> tuple[int, float, bool]:
    """Return the end of a decimal, its value (NaN if it is bad or in doubt), and `is_short`."""
    sign = 1.0 - 2.0 * (at(text, p) == _MINUS)
    start = p + ((at(text, p) == _MINUS) | (at(text, p) == _PLUS))
    point, mantissa = _scan_digits(text, start, np.uint64(0))
    p, decimals = point, 0
    if at(text, point) == _POINT:
        p, mantissa = _scan_fraction(text, point + 1, mantissa)
        decimals = p - point - 1
    digits, stop, exponent = point - start + decimals, p, -decimals
    if digits == 0:
        return p, math.nan, False
    if at(text, p) | 0x20 == _SMALL_E:
        p, power = _scan_exponent(text, p + 1)
        if p < 0:
            return stop, math.nan, False
        exponent += power
    if digits > 19:
        return p, sign * _long_decimal(text, start, stop, exponent), False
    return p, sign * to_float(mantissa, exponent), is_short(mantissa, exponent)


@inline
def _scan_exponent(text: Array, p: int) -> tuple[int, int]:
    sign = -1 if at(text, p) == _MINUS else 1
    start = p + ((at(text, p) == _MINUS) | (at(text, p) == _PLUS))
    stop, power = _scan_digits(text, start, np.uint64(0))
    return (stop if 0 < stop - start < 9 else -1), sign * int(np.int64(power))


@inline
def _long_decimal(text: Array, start: int, stop: int, exponent: int) -> float:
    """Convert a decimal of more than 19 digits, or return NaN if its rounding is in doubt.

    It lies between its first 19 digits and their successor, which mostly round to the same double.
    """
    mantissa, is_cut = np.uint64(0), False
    for p in range(start, stop):
        if text[p] == _POINT:
            continue
        if mantissa < np.uint64(10**18):
            mantissa = mantissa * _TEN + np.uint64(text[p] - _ZERO)
        else:
            exponent += 1
            is_cut |= text[p] != _ZERO
    value = to_float(mantissa, exponent)
    return value if value == to_float(mantissa + np.uint64(is_cut), exponent) else math.nan


@inline
def _sort_distinct(out: ScanBuffers, first: int, stop: int) -> bool:
    """Shell-sort a row by index. Return False if an index repeats."""
    gap = stop - first
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for k in range(first + gap, stop):
            index, value, hole = out.indices[k], out.values[k], k
            while hole - gap >= first and out.indices[hole - gap] > index:
                out.indices[hole] = out.indices[hole - gap]
                out.values[hole] = out.values[hole - gap]
                hole -= gap
            out.indices[hole], out.values[hole] = index, value
    repeats = 0
    for k in range(first + 1, stop):
        repeats += out.indices[k] == out.indices[k - 1]
    return repeats == 0


@inline
def _drop_zeros(out: ScanBuffers, first: int, stop: int) -> int:
    kept = first
    for k in range(first, stop):
        out.indices[kept], out.values[kept] = out.indices[k], out.values[k]
        kept += out.values[k] != 0
    return kept
