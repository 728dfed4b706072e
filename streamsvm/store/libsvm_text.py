"""This formats rows as LIBSVM text, with each value in the fewest digits that read back exactly.

Each `_put` function writes at position `p` of `out`, and returns the position after its text.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import inline, jit
from streamsvm.readers.decimals import shortest_decimal
from streamsvm.system.arrays import Array

_NEWLINE, _SPACE, _MINUS, _POINT, _ZERO, _COLON, _SMALL_E = b"\n -.0:e"
_LONGEST_SINGLE = 17  # "-0.000123456789 " and "-1.23456789e-38 " fit.
_LONGEST_INDEX = 11  # with its space and its colon


def format_rows(rows: SparseRows, labels: Array, names: Sequence[str], index_base: int) -> Array:
    """Return the bytes of the rows' lines. Row i has the label `names[labels[i]]`."""
    start, stop = rows.indptr[0], rows.indptr[-1]
    values = _spell(None if rows.values is None else rows.values[start:stop], rows.entries())
    encoded = [name.encode() for name in names]
    edges = np.cumsum([0, *map(len, encoded)])
    size = len(values) + _LONGEST_INDEX * rows.entries() + int((np.diff(edges) + 1)[labels].sum())
    out, spellings = np.empty(size, np.uint8), _bytes(b"".join(encoded))
    indices = rows.indices[start:stop].astype(np.int64) + index_base
    codes = labels.astype(np.intp)
    return out[: _write_lines(rows.lengths(), indices, values, codes, spellings, edges, out)]


def _bytes(text: bytes) -> Array:
    return np.frombuffer(bytearray(text), np.uint8)


def _spell(values: Array | None, count: int) -> Array:
    """Return the values as text, each followed by a space. None stands for `count` ones."""
    if values is None:
        return _bytes(b"1 " * count)
    if values.dtype == np.float64:
        return _bytes(f"{' '.join(map(repr, values.tolist()))} ".replace(".0 ", " ").encode())
    out = np.empty(_LONGEST_SINGLE * count, np.uint8)
    return out[: _spell_singles(values, out)]


@inline
def _put(out: Array, p: int, byte: int) -> int:
    out[p] = byte
    return p + 1


@inline
def _count_digits(number: int) -> int:
    count, limit = 1, 10
    while number >= limit:
        count, limit = count + 1, limit * 10
    return count


@inline
def _put_digits(out: Array, p: int, number: int, count: int, decimals: int) -> int:
    """Write `count` digits, of which the last `decimals` follow a point."""
    stop = p + count + (decimals > 0)
    rest = np.uint64(number)
    for place in range(stop - 1, p - 1, -1):
        if decimals > 0 and place == stop - 1 - decimals:
            out[place] = _POINT
        else:
            out[place] = np.uint64(_ZERO) + rest % np.uint64(10)
            rest //= np.uint64(10)
    return stop


@inline
def _put_single(out: Array, p: int, single: Any) -> int:
    """Write a float32 as its shortest decimal, with an exponent if it is very large or small."""
    if single == 0:
        return _put(out, p, _ZERO)
    if single < 0:
        p = _put(out, p, _MINUS)
    digits, exponent = shortest_decimal(abs(single))
    mantissa = int(np.int64(digits))
    while mantissa % 10 == 0:
        mantissa, exponent = mantissa // 10, exponent + 1
    count = _count_digits(mantissa)
    magnitude = count + exponent - 1
    if not -4 <= magnitude < 9:
        p = _put(out, _put_digits(out, p, mantissa, count, count - 1), _SMALL_E)
        p = _put(out, p, _MINUS) if magnitude < 0 else p
        return _put_digits(out, p, abs(magnitude), 2, 0)
    if exponent >= 0:
        return _put_digits(out, p, mantissa * 10**exponent, count + exponent, 0)
    return _put_digits(out, p, mantissa, max(count, 1 - exponent), -exponent)


@jit
def _spell_singles(values: Array, out: Array) -> int:
    p = 0
    for single in values:
        p = _put(out, _put_single(out, p, single), _SPACE)
    return p


@jit
def _write_lines(
    lengths: Array,
    indices: Array,
    values: Array,
    labels: Array,
    spellings: Array,
    edges: Array,
    out: Array,
) -> int:
    """Join labels, indices and the text of the values into lines, and return their total size.

    The text of class k is `spellings[edges[k] : edges[k + 1]]`.
    """
    p = entry = letter = 0
    for i in range(len(lengths)):
        line = p
        for k in range(edges[labels[i]], edges[labels[i] + 1]):
            p = _put(out, p, spellings[k])
        for _ in range(lengths[i]):
            p = _put(out, p, _SPACE) if p > line else p
            p = _put_digits(out, p, indices[entry], _count_digits(indices[entry]), 0)
            p = _put(out, p, _COLON)
            while values[letter] != _SPACE:
                p, letter = _put(out, p, values[letter]), letter + 1
            entry, letter = entry + 1, letter + 1
        p = _put(out, p, _NEWLINE)
    return p
