"""This splits text into words, and counts their hashed n-grams. `formats/model.md` has the hash.

A word is two or more letters, digits or underscores in lower case, as in scikit-learn. Two things
differ, so that other scripts work too. A combining mark, such as a vowel of Devanagari, belongs to
its word. And in scripts that are written without spaces, each character is a word of its own.
"""

import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import at, inline, jit, mix
from streamsvm.readers.feature_hashing import columns_of
from streamsvm.system.arrays import Array

_SEPARATOR, _LETTER, _MARK, _UNSPACED, _INVISIBLE = range(1, 6)  # the kinds of characters
_KIND_SHIFT = 24
_UNSPACED_SCRIPTS = re.compile(
    r"(HALFWIDTH )?(CJK|IDEOGRAPHIC|HIRAGANA|KATAKANA|THAI|LAO|KHMER|MYANMAR|TAI THAM|YI)\b"
)
_INVISIBLES = "\u00ad\u200c\u200d\u2060"  # the soft hyphen, and the joiners
_FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_GRAM_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_NO_KEY = np.uint32(2**32 - 1)
_ONE = np.uint64(1)


def _described(character: str) -> int:
    """Return a character's kind in the high bits, and its lower case in the low ones."""
    name = unicodedata.name(character, "")
    if character in _INVISIBLES or name.startswith("VARIATION SELECTOR"):
        kind = _INVISIBLE
    elif unicodedata.category(character).startswith("M"):
        kind = _MARK
    elif character.isalpha() and _UNSPACED_SCRIPTS.match(name):
        kind = _UNSPACED
    else:
        kind = _LETTER if character.isalnum() or character == "_" else _SEPARATOR
    return kind << _KIND_SHIFT | ord(character.lower()[0].replace("ς", "σ"))


# Describing all of Unicode would take a second, so a character is added when it is first met.
_CHARACTERS = np.zeros(sys.maxunicode + 1, np.uint32)
_CHARACTERS[:128] = [_described(chr(code)) for code in range(128)]


class _Words(NamedTuple):
    """These are the words of some texts, in order."""

    hashes: Array
    starts: Array  # in the joined texts
    stops: Array
    edges: Array  # Text i has the words from edges[i] up to edges[i + 1].


def count_grams(texts: Sequence[bytes], bits: int, ngrams: int) -> Iterator[SparseRows]:
    """Yield rows for some texts at a time, with the count of n-grams in each of 2^bits buckets."""
    height = (
        2 ** (32 - bits) - 1
    )  # A row and a bucket then make a key of 32 bits, which sorts fast.
    for start in range(0, len(texts), height):
        words = _words_of(texts[start : start + height])[1]
        keys = np.empty(len(words.hashes) * ngrams, np.uint32)
        _write_keys(words.hashes, words.edges, ngrams, bits, keys)
        keys.sort()
        indptr, counts = np.zeros(len(words.edges), np.uint64), np.empty(len(keys), np.float32)
        size = _count_keys(keys, bits, indptr, counts)
        yield SparseRows(np.maximum.accumulate(indptr), keys[:size], counts[:size])


def commonest_grams(texts: Sequence[bytes], bits: int, ngrams: int, most: int) -> dict[int, str]:
    """Spell the commonest n-gram of each bucket, for the `most` buckets where it is commonest."""
    text, words = _words_of(texts)
    if not len(words.hashes):
        return {}
    owners = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(words.edges))
    keys, found = words.hashes, []
    for n in range(ngrams):
        keys = _extended(keys[:-1], words.hashes[n:]) if n else keys
        firsts = np.flatnonzero(owners[: len(keys)] == owners[n:]).astype(np.int32)
        firsts = firsts[np.argsort(keys[firsts])]
        ordered = keys[firsts]
        runs = np.flatnonzero(np.append(len(firsts) > 0, ordered[1:] != ordered[:-1]))
        counts = np.diff(runs, append=len(firsts))
        best = np.argsort(-counts, kind="stable")[:most]
        earliest = np.minimum.reduceat(firsts, runs)[best]
        found.append([counts[best], columns_of(keys[earliest], bits), earliest, earliest + n])
    counts, buckets, firsts, lasts = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(-counts, kind="stable")
    chosen = order[np.sort(np.unique(buckets[order], return_index=True)[1])[:most]]
    starts, stops = words.starts.data, words.stops.data

    def spelled(first: int, last: int) -> str:
        gram = text[starts[first] : stops[first]]
        for k in range(first + 1, last + 1):
            gram += b" " * (starts[k] > stops[k - 1]) + text[starts[k] : stops[k]]
        return gram.decode().lower()

    grams = map(spelled, firsts[chosen].tolist(), lasts[chosen].tolist())
    return dict(zip(buckets[chosen].tolist(), grams, strict=True))


def _words_of(texts: Sequence[bytes]) -> tuple[bytes, _Words]:
    """Return the texts joined and in Unicode's composed form, and their words."""
    texts = list(texts)
    others = {
        k: unicodedata.normalize("NFC", text.decode(errors="replace"))
        for k, text in enumerate(texts)
        if not text.isascii()
    }
    codes = np.frombuffer("".join(others.values()).encode("utf-32-le"), np.uint32)
    for code in set(codes[_CHARACTERS[codes] == 0].tolist()):
        _CHARACTERS[code] = _described(chr(code))
    for k, other in others.items():
        texts[k] = other.encode()
    joined = b" ".join([*texts, b""])
    ends = np.cumsum(np.fromiter(map(len, texts), np.uint64, len(texts)) + _ONE)
    room = len(joined) // 2 + 1  # A word takes at least three bytes, or two and a separator.
    arrays = (np.empty(room, dtype) for dtype in (np.uint64, np.uint32, np.uint32))
    words = _Words(*arrays, np.zeros(len(texts) + 1, np.int64))  # type: ignore[call-arg]
    _scan(np.frombuffer(joined, np.uint8), ends, _CHARACTERS, *words)
    return joined, _Words(*(array[: words.edges[-1]] for array in words[:3]), words.edges)  # type: ignore[call-arg]


@inline
def _extended(gram: Any, word: Any) -> Any:
    """Return the key of an n-gram with one more word."""
    return gram * _GRAM_FACTOR + word


@inline
def _decoded(text: Array, k: Any) -> tuple[Any, Any]:
    """Return the code point at a place in valid UTF-8, and the place of the next."""
    code = np.int64(text[k])
    if code < 0x80:
        return code, k + _ONE
    more = 1 + (code >= 0xE0) + (code >= 0xF0)
    code &= 0x3F >> more
    for _ in range(more):
        k += _ONE
        code = code << 6 | text[k] & 0x3F
    return code, k + _ONE


@jit
def _scan(
    text: Array,
    ends: Array,
    characters: Array,
    hashes: Array,
    starts: Array,
    stops: Array,
    edges: Array,
) -> None:
    """Fill in the fields of `_Words`. Each text ends in a blank, which ends its last word."""
    k = count = np.uint64(0)
    for i in range(len(ends)):
        while k < ends[i]:
            start = k
            code, k = _decoded(text, k)
            found = at(characters, code)
            first = found >> _KIND_SHIFT
            if first != _LETTER and first != _UNSPACED:
                continue
            state, is_word = (_FNV_START ^ np.uint64(found & 0xFFFFFF)) * _FNV_PRIME, False
            while True:
                code, after = _decoded(text, k)
                found = at(characters, code)
                kind = found >> _KIND_SHIFT
                if (kind == _LETTER and first == _LETTER) or kind == _MARK:
                    state, is_word = (state ^ np.uint64(found & 0xFFFFFF)) * _FNV_PRIME, True
                elif kind != _INVISIBLE:
                    break
                k = after
            hashes[count], starts[count], stops[count] = mix(0, state), start, k
            count += np.uint64(is_word or first == _UNSPACED)
        edges[i + 1] = count


@jit
def _write_keys(hashes: Array, edges: Array, ngrams: int, bits: int, keys: Array) -> None:
    """Write the row and the bucket of the n-grams that start at each word."""
    k, shift = np.uint64(0), np.uint64(64 - bits)
    for i in range(len(edges) - 1):
        row, stop = np.uint64(i << bits), np.uint64(edges[i + 1])
        for first in range(np.uint64(edges[i]), stop):
            gram = np.uint64(0)
            for last in range(first, first + np.uint64(ngrams)):
                keys[k] = _NO_KEY
                if last < stop:
                    gram = _extended(gram, hashes[last])
                    keys[k] = row | mix(0, gram) >> shift
                k += _ONE


@jit
def _count_keys(keys: Array, bits: int, indptr: Array, counts: Array) -> int:
    """Replace sorted keys by their distinct buckets. `indptr` is left at 0 for empty rows."""
    size, previous, count = np.uint64(0), _NO_KEY, 0
    for k in range(np.uint64(len(keys))):
        key = keys[k]
        if key == _NO_KEY:
            break
        is_new = key != previous
        size += np.uint64(is_new)
        count, previous = 1 if is_new else count + 1, key
        keys[size - _ONE], counts[size - _ONE] = key & (1 << bits) - 1, count
        indptr[np.uint64(key >> bits) + _ONE] = size
    return np.int64(size)  # type: ignore[return-value]
