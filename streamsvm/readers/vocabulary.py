"""A reader's vocabulary gathers the names of a table's features as its rows go by.

The values of categories become features in the order in which the rows first have them. Threads
meet them in any order, so they hand out provisional numbers, which the reader replaces as it passes
each batch on. A store then depends on neither threads nor memory, and later rows only add features.
"""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import xxhash

from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import jit
from streamsvm.readers.batch import Batch
from streamsvm.readers.columns import BYTES_PER_VALUE, Columns, Design, list_columns, text_bytes
from streamsvm.readers.labels import plain_spelling
from streamsvm.readers.tables.diagnostics import check_guesses, refusal
from streamsvm.readers.tokens import commonest_grams
from streamsvm.reporting.errors import InputError, quote
from streamsvm.system.arrays import Array

logger = logging.getLogger(__name__)

MOST_VALUES = 100_000  # of one column
MOST_WORDS = 50_000  # that are kept by name, of one column of text

_FREE_BYTES = 2**23  # A reader's own footprint has room for a vocabulary of this size.
_SAMPLE_BYTES, _BYTES_PER_TEXT, _LONGEST_TEXT = 2**22, 150, 2**14
_UNNUMBERED = 2**32 - 1
_LASTING_WORDS = 40_000  # The others make way for the words of rows that are added later.


class Vocabulary:
    """If it `is_fixed`, as for scoring, it adds no features. See `Design` for what it does then."""

    def __init__(self, source: str, spare_bytes: int, is_fixed: bool) -> None:
        self._source = source
        self._room, self._is_fixed = _FREE_BYTES + spare_bytes // 4, is_fixed
        self._lock, self._columns = threading.Lock(), Columns()
        self._provisional: dict[tuple[int, str | None], int] = {}
        self._counts = Counter[int]()  # of each column's values
        self._features = np.zeros(0, np.uint32)  # of the provisional numbers
        self._cells = np.zeros(0, np.int64)  # how many cells have each of those features
        self._size = 0  # how many values have their feature
        self._samples: dict[int, _TextSample] = {}
        self.guessed = set[int]()  # the categories that neither a flag nor a type has asked for

    def open(self, columns: Columns) -> None:
        """Begin with the values that a table's columns have on record, unless it has begun."""
        if self._columns.design or not (design := columns.design):
            return
        self._columns, self._size = columns, len(design.values)
        pairs = zip(design.value_columns, design.values, strict=True)
        self._provisional = {pair: k for k, pair in enumerate(pairs)}
        self._counts.update(design.value_columns)
        self._features = np.arange(self._size, dtype=np.uint32)
        self._cells = np.zeros(self._size, np.int64)
        for column in design.texts:
            self._samples.setdefault(column, _TextSample(len(design.texts)))

    def indices_of(self, column: int, values: Sequence[str | None]) -> list[int]:
        """Return the provisional indices of a category's values. None is a missing number."""
        known, first = self._provisional, self._design.first_value
        if self._is_fixed:
            unseen = self._size + (1 + column) * (None in values)
            return [first + known.get((column, value), unseen) for value in values]
        with self._lock:
            before = len(known)
            found = [first + known.setdefault((column, value), len(known)) for value in values]
            self._count(
                column, [it for it, k in zip(values, found, strict=True) if k >= first + before]
            )
        return found

    def indicators(self, rows: Array, numbers: Array, height: int) -> SparseRows:
        """Return the features that say of each of these rows that one of its numbers is missing."""
        indices = np.zeros(len(self._design.numbers), np.uint32)
        for k in np.flatnonzero(np.bincount(numbers)).tolist():
            (indices[k],) = self.indices_of(self._design.numbers[k], [None])
        indptr = np.append(0, np.cumsum(np.bincount(rows, minlength=height))).astype(np.uint64)
        return SparseRows(indptr, indices[numbers], None)

    def translator(self, other: Design | None) -> Callable[[Batch], Batch]:
        """Return a function that gives the batches of a store with this design our own values."""
        if not (other and other.values):
            return lambda batch: batch
        first, pairs = other.first_value, list(zip(other.value_columns, other.values, strict=True))
        ours = np.array([self.indices_of(column, [value])[0] for column, value in pairs])
        # A table's row has its categories from left to right, and then its missing numbers.
        ranks = np.array([column + len(other.kinds) * (value is None) for column, value in pairs])

        def translate(batch: Batch) -> Batch:
            indices = batch.rows.indices
            is_value = indices >= first
            rows = np.repeat(np.arange(batch.rows.size()), batch.rows.lengths())[is_value]
            theirs = indices[is_value] - first
            order = np.argsort(2 * len(other.kinds) * rows + ranks[theirs], kind="stable")
            indices[is_value] = ours[theirs[order]]
            return batch

        return translate

    def note_texts(self, column: int, texts: Iterable[bytes]) -> None:
        if not self._is_fixed:
            with self._lock:
                self._samples[column].add(texts)

    def numbered(self, batch: Batch) -> Batch:
        """Give the next batch its final indices, in place."""
        if not (design := self._columns.design):
            return batch
        if self._provisional and not self._is_fixed:
            if (more := len(self._provisional) - len(self._features)) > 0:
                self._features = np.pad(self._features, (0, more), constant_values=_UNNUMBERED)
                self._cells = np.pad(self._cells, (0, more))
            indptr, indices, _ = batch.rows
            keys, first = np.empty(len(indices), np.uint64), design.first_value
            known = self._features, self._cells, self._size
            count, self._size = _number(indptr, indices, first, *known, keys)
            keys[:count].sort()  # These entries end their rows and are all 1, so no value moves.
            _replace(indices, first, keys)
        return replace(batch, highest_index=design.first_value + self._size - 1)

    def recorded(self, columns: Columns, is_final: bool) -> Columns:
        """Return the columns with the values so far, and at the end with the words of texts."""
        if self._is_fixed or not (design := self._columns.design):
            return columns
        with self._lock:
            pairs = list(self._provisional)
        pairs = [pairs[k] for k in np.argsort(self._features)[: self._size].tolist()]
        if is_final:
            self._require_right_guesses(pairs)
            self._warn_of_lookalikes(pairs)
            design = replace(design, words=tuple(map(self._words, design.texts)))
            self._columns, self._provisional, self._samples = Columns(), {}, {}
        owners, values = tuple(column for column, _ in pairs), tuple(value for _, value in pairs)
        return replace(columns, design=replace(design, value_columns=owners, values=values))

    def to_document(self) -> dict[str, Any] | None:
        """Return what a bookmark needs besides the `recorded` columns, until those are final."""
        if not self._columns.design:
            return None
        with self._lock:
            texts = [sample.to_document() for sample in self._samples.values()]
        cells = self._cells[: self._size].tolist()
        return {"texts": texts, "cells": cells, "guessed": sorted(self.guessed)}

    def restore(self, columns: Columns, document: dict[str, Any] | None) -> None:
        if document:
            self.open(columns)
            self._cells[:], self.guessed = document["cells"], set(document["guessed"])
            for sample, saved in zip(self._samples.values(), document["texts"], strict=True):
                sample.restore(*saved)

    @property
    def _design(self) -> Design:
        assert self._columns.design
        return self._columns.design

    def _words(self, column: int) -> str:
        """Return the words on record, together with those of the rows that have been read."""
        design, texts = self._design, self._samples[column].texts()
        grams = commonest_grams(texts, design.bits, design.ngrams, MOST_WORDS)
        later = "\n".join(f"{bucket} {gram}" for bucket, gram in grams.items())
        return merged_words(design.words[design.texts.index(column)], later)

    def _require_right_guesses(self, pairs: list[tuple[int, str | None]]) -> None:
        """Judge the guessed categories again, now by all their cells."""
        cells = {column: Counter[Any]() for column in sorted(self.guessed)}
        for (column, value), count in zip(pairs, self._cells.tolist(), strict=False):
            if count and column in cells:
                cells[column][value] = count
        columns, source = self._columns, self._source
        # A flag names a column without a name by its position alone.
        strip = "" if columns.names else "column "
        samples = {columns.name_of(j).removeprefix(strip): own for j, own in cells.items()}
        if doubts := list(check_guesses(samples, source)):
            raise refusal(source, doubts)

    def _warn_of_lookalikes(self, pairs: list[tuple[int, str | None]]) -> None:
        """Warn of values that differ only in case, spacing or a last period. They may be codes."""
        firsts: defaultdict[int, dict[str, str]] = defaultdict(dict)
        found: dict[int, str] = {}
        for column, value in pairs:
            if (
                value
                and (first := firsts[column].setdefault(plain_spelling(value), value)) != value
            ):
                found.setdefault(column, f"{quote(first)} and {quote(value)}")
        if found:
            logger.warning(
                "Some values of %s look alike, such as %s. Each is a feature of its own, so spell "
                "them in one way if they mean the same.",
                list_columns(map(self._columns.name_of, found)),
                next(iter(found.values())),
            )

    def _count(self, column: int, new: list[str | None]) -> None:
        self._counts[column] += len(distinct := set(new))
        self._room -= 2 * (BYTES_PER_VALUE * len(distinct) + text_bytes(distinct))
        if self._counts[column] > MOST_VALUES:
            raise InputError(
                f"There are over {MOST_VALUES:,} values in {self._title(column)}, which is the "
                "limit for a category. Pass --hash-bits 20 to hash the categories, or leave the "
                "column out with --drop if it holds ids, dates or amounts."
            )
        if self._room < 0:
            column, count = self._counts.most_common(1)[0]
            raise InputError(
                f"The names of the categories' values do not fit in memory, with {count:,} so far "
                f"in {self._title(column)}. Pass a larger --memory, or --hash-bits 20 to hash them."
            )

    def _title(self, column: int) -> str:
        return list_columns([self._columns.name_of(column)])


def merged_words(earlier: str, later: str) -> str:
    """Join two of a design's `words`, each of which has the commonest n-grams first."""
    if not (earlier and later):
        return earlier or later
    old, lines = earlier.split("\n"), dict[str, str]()
    for line in chain(old[:_LASTING_WORDS], later.split("\n"), old[_LASTING_WORDS:]):
        lines.setdefault(line.partition(" ")[0], line)
    return "\n".join(islice(lines.values(), MOST_WORDS))


class _TextSample:
    """This keeps the texts whose hash is below a bound, which halves whenever they grow too many.

    So the sample is spread over the whole input, and does not depend on the order of the texts.
    """

    def __init__(self, sharers: int) -> None:
        self._most_bytes = max(_SAMPLE_BYTES // sharers, 4 * _LONGEST_TEXT)
        self._bound, self._bytes, self._texts = 2**64, 0, dict[int, bytes]()

    def add(self, texts: Iterable[bytes]) -> None:
        for text in texts:
            if (key := xxhash.xxh3_64_intdigest(text)) < self._bound and key not in self._texts:
                self._keep(key, text)

    def texts(self) -> list[bytes]:
        return [self._texts[key] for key in sorted(self._texts)]

    def to_document(self) -> list[Any]:
        return [self._bound, [[key, text.decode("latin-1")] for key, text in self._texts.items()]]

    def restore(self, bound: int, texts: list[Any]) -> None:
        self._bound = bound
        for key, text in texts:
            self._keep(key, text.encode("latin-1"))

    def _keep(self, key: int, text: bytes) -> None:
        if len(text) > _LONGEST_TEXT:
            text = text[:_LONGEST_TEXT].rsplit(b" ", 1)[0]
        self._texts[key] = text
        self._bytes += _BYTES_PER_TEXT + len(text)
        while self._bytes > self._most_bytes:
            self._bound //= 2
            self._texts = {key: text for key, text in self._texts.items() if key < self._bound}
            self._bytes = sum(_BYTES_PER_TEXT + len(text) for text in self._texts.values())


@jit
def _number(
    indptr: Array, indices: Array, first: int, features: Array, cells: Array, size: int, keys: Array
) -> tuple[int, int]:
    """Write the row and the final index of each value as a key. Return their count and `size`."""
    count = 0
    for i in range(len(indptr) - 1):
        for k in range(indptr[i], indptr[i + 1]):
            if indices[k] >= first:
                number = np.uint64(indices[k] - first)
                if features[number] == _UNNUMBERED:
                    features[number] = size
                    size += 1
                cells[features[number]] += 1
                keys[np.uint64(count)] = i << 32 | first + features[number]
                count += 1
    return count, size


@jit
def _replace(indices: Array, first: int, keys: Array) -> None:
    count = np.uint64(0)
    for k in range(np.uint64(len(indices))):
        if indices[k] >= first:
            indices[k] = keys[count]
            count += np.uint64(1)
