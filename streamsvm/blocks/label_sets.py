"""Where a row may have several labels, or none, its labels are a set of codes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsvm.system.arrays import Array


class LabelSets(NamedTuple):
    """Row i has the labels `codes[indptr[i] : indptr[i + 1]]`, which ascend and never repeat."""

    indptr: Array  # uint64, from 0
    codes: Array  # uint16

    @classmethod
    def of(cls, lengths: Array, codes: Array) -> "LabelSets":
        """Make the sets of rows that list this many of the codes each, in any order."""
        if ((codes[1:] > codes[:-1]) | _starts(lengths, len(codes))[1:]).all():
            return cls(_offsets(lengths), codes.astype(np.uint16))
        keys = np.sort(np.repeat(np.arange(len(lengths)) << 16, lengths) | codes)
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        return cls(_offsets(np.bincount(keys >> 16, minlength=len(lengths))), keys.astype("u2"))

    @classmethod
    def joined(cls, parts: Sequence["LabelSets"]) -> "LabelSets":
        lengths = np.concatenate([part.lengths() for part in parts])
        return cls(_offsets(lengths), np.concatenate([part.codes for part in parts]))

    def size(self) -> int:
        return len(self.indptr) - 1

    def lengths(self) -> Array:
        return np.diff(self.indptr.view(np.int64))

    def slice(self, start: int, stop: int) -> "LabelSets":
        edges = self.indptr[start : stop + 1]
        return LabelSets(edges - edges[0], self.codes[edges[0] : edges[-1]])

    def take(self, rows: Array) -> "LabelSets":
        """Return the sets of the rows with these numbers, or of those in this mask."""
        starts, lengths = self.indptr.view(np.int64)[:-1][rows], self.lengths()[rows]
        indptr = _offsets(lengths)
        shifts = np.repeat(starts - indptr.view(np.int64)[:-1], lengths)
        return LabelSets(indptr, self.codes[shifts + np.arange(len(shifts))])

    def recoded(self, new_codes: Array) -> "LabelSets":
        """Return the same sets, with `new_codes[code]` in the place of each code."""
        return LabelSets.of(self.lengths(), new_codes[self.codes])

    def is_sound(self, labels: int) -> bool:
        """Tell whether these are sets of codes below `labels`, which compiled loops can trust."""
        indptr, codes = self
        if indptr[0] != 0 or indptr[-1] != len(codes) or (indptr[1:] < indptr[:-1]).any():
            return False
        ascend = (codes[1:] > codes[:-1]) | _starts(self.lengths(), len(codes))[1:]
        return bool(ascend.all()) and (len(codes) == 0 or int(codes.max()) < labels)


def _offsets(lengths: Array) -> Array:
    indptr = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=indptr[1:])
    return indptr.view(np.uint64)


def _starts(lengths: Array, entries: int) -> Array:
    """Return a mask of the entries that are the first of their rows."""
    is_first = np.zeros(entries + 1, bool)
    is_first[_offsets(lengths).view(np.int64)] = True
    return is_first[:-1]
