"""This turns the categories, texts and missing numbers of a table into features.

`Design` says where those stand in a row.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import jit
from streamsvm.readers.batch import Batch
from streamsvm.readers.columns import ABSENT, CATEGORY, HASHED, TEXT
from streamsvm.readers.feature_hashing import hashed, keys_of_columns, keys_of_texts
from streamsvm.readers.tables.cell_parser import CellParser
from streamsvm.readers.tables.memo import Memo
from streamsvm.readers.tables.roles import Roles
from streamsvm.readers.tokens import count_grams
from streamsvm.readers.vocabulary import MOST_VALUES, Vocabulary
from streamsvm.system.arrays import Array

Dictionaries = Mapping[int, tuple[Array, Sequence[Any]]]  # each column's codes and distinct cells

_REMEMBERED_KEYS = 2**19  # of hashed values, in all columns


class Coder:
    """This codes the parts of one table. Several threads may use it at once."""

    def __init__(self, roles: Roles, cell_parser: CellParser, vocabulary: Vocabulary) -> None:
        assert roles.columns.design
        vocabulary.open(roles.columns)
        vocabulary.guessed.update(roles.guessed)
        self._design, self._parser, self._vocabulary = roles.columns.design, cell_parser, vocabulary
        self._places = {
            kind: {
                j: place
                for j in self._design.of_kind(kind)
                if (place := roles.features[j]) != ABSENT
            }
            for kind in (CATEGORY, HASHED, TEXT)
        }
        self._seeds = keys_of_columns(roles.columns, len(roles.features)).tolist()
        shared = _REMEMBERED_KEYS // max(len(self._places[HASHED]), 1)
        kinds = (CATEGORY, self._indices, 2 * MOST_VALUES), (HASHED, self._keys, shared)
        self._memos = {
            j: Memo(functools.partial(compute, j), most)
            for kind, compute, most in kinds
            for j in self._places[kind]
        }

    def joined(self, numbers: Batch, cells: Dictionaries, is_missing: Array | None) -> Batch:
        """Add the other features to a batch of the numbers, some of which may have been missing."""
        height = numbers.rows.size()
        parts = [(0, 0, numbers.rows), *self._texts(cells)]
        if self._places[HASHED]:
            parts.append((0, self._design.first_hashed, self._hashed(cells, height)))
        if self._places[CATEGORY]:
            parts.append((0, 0, self._one_of_each(CATEGORY, cells, height, np.uint32)))
        if is_missing is not None and is_missing.any():
            rows, columns = np.nonzero(is_missing)
            parts.append((0, 0, self._vocabulary.indicators(rows, columns, height)))
        return replace(numbers, rows=side_by_side(parts, height))

    def _texts(self, cells: Dictionaries) -> Iterator[tuple[int, int, SparseRows]]:
        design = self._design
        for j, place in self._places[TEXT].items():
            codes, distinct = cells[place]
            distinct = [it if type(it) is bytes else self._as_bytes(it) for it in distinct]
            texts, row = list(map(distinct.__getitem__, codes.tolist())), 0
            self._vocabulary.note_texts(j, texts)
            for rows in count_grams(texts, design.bits, design.ngrams):
                yield row, design.buckets_of(j).start, rows
                row += rows.size()

    def _as_bytes(self, cell: Any) -> bytes:
        text = cell if isinstance(cell, str) else self._parser.category(cell)
        return text.encode(errors="replace")

    def _hashed(self, cells: Dictionaries, height: int) -> SparseRows:
        rows = self._one_of_each(HASHED, cells, height, np.uint64)
        rows = rows._replace(values=np.ones(len(rows.indices), np.float32))
        return hashed(rows, np.zeros(0), self._design.bits, "float32").rows

    def _one_of_each(self, kind: str, cells: Dictionaries, height: int, dtype: Any) -> SparseRows:
        """Return rows that have the index or the key of their value in each column of a kind."""
        places = self._places[kind]
        indices = np.empty((len(places), height), dtype)
        for own, (j, place) in zip(indices, places.items(), strict=True):
            codes, distinct = cells[place]
            self._memos[j].numbers(distinct).astype(dtype).take(codes, out=own, mode="clip")
        indptr = np.arange(height + 1, dtype=np.uint64) * np.uint64(len(places))
        return SparseRows(indptr, indices.T.ravel(), None)

    def _indices(self, column: int, cells: list[Any]) -> list[int]:
        return self._vocabulary.indices_of(column, list(map(self._parser.category, cells)))

    def _keys(self, column: int, cells: list[Any]) -> Array:
        return keys_of_texts(map(self._parser.category, cells), self._seeds[column])


def side_by_side(parts: list[tuple[int, int, SparseRows]], height: int) -> SparseRows:
    """Join parts from left to right. Each comes with its first row and its first column."""
    parts = [part for part in parts if part[2].entries()]
    if len(parts) == 1 and parts[0][:2] == (0, 0) and parts[0][2].size() == height:
        return parts[0][2]
    indptr = np.zeros(height + 1, np.uint64)
    for row, _, rows in parts:
        indptr[row + 1 : row + 1 + rows.size()] += np.diff(rows.indptr)
    ends, size = np.cumsum(indptr, out=indptr).copy(), int(indptr[-1])
    given = [rows.values for *_, rows in parts if rows.values is not None]
    indices = np.empty(size, np.uint32)
    values = np.ones(size if given else 0, np.result_type(np.float32, *given))
    for row, column, rows in parts:
        own = values[:0] if rows.values is None else rows.values.astype(values.dtype, copy=False)
        _append(rows.indptr, rows.indices, own, column, ends[row:], indices, values)
    return SparseRows(indptr, indices, values if given else None)


@jit
def _append(
    indptr: Array, indices: Array, values: Array, shift: int, ends: Array, to: Array, out: Array
) -> None:
    """Write each row's entries at its place in `ends`, and move that on. `values` may be empty."""
    for i in range(len(indptr) - 1):
        start, count, end = indptr[i], indptr[i + 1] - indptr[i], ends[i]
        for k in range(count):
            to[end + k] = indices[start + k] + shift
        if len(values):
            for k in range(count):
                out[end + k] = values[start + k]
        ends[i] += count
