"""This module says which gapped k-mers there are, and their places among a model's coefficients.

A *pattern* is a choice of K of the L positions. Patterns are in the order of
`itertools.combinations`, and each has 4ᴷ features, for the bases there in alphabetical order.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streamsvm.blocks.sequences import BASES
from streamsvm.compiled import inline, methods
from streamsvm.system.arrays import Array


@dataclass(frozen=True)
class GappedIndex:
    span: int  # L
    kept: int  # K
    strands: int  # 2, or 1 for the forward strand alone

    @property
    def dimension(self) -> int:
        return math.comb(self.span, self.kept) << 2 * self.kept

    @cached_property
    def patterns(self) -> Array:
        """Each pattern's positions, from 0."""
        return np.array(list(itertools.combinations(range(self.span), self.kept)))

    def features(self) -> "Features":
        return Features(2 * (self.span - 1 - self.patterns), self.span, self.strands)

    def names(self, indices: Iterable[int]) -> list[str]:
        """Return each feature as L letters, with a dot for a gap."""
        places = np.fromiter(indices, np.int64)
        if ((places < 0) | (places >= self.dimension)).any():
            raise IndexError(f"There are only {self.dimension:,} features.")
        letters = np.full((len(places), self.span), ord("."), np.uint8)
        bases = places[:, None] >> 2 * np.arange(self.kept)[::-1] & 3
        positions = self.patterns[places >> 2 * self.kept]
        np.put_along_axis(letters, positions, np.frombuffer(BASES, np.uint8)[bases], axis=1)
        return [row.tobytes().decode() for row in letters]


def reverse_complement(name: str) -> str:
    return name[::-1].translate(str.maketrans("ACGT", "TGCA"))


@methods("count_in")
class Features(NamedTuple):
    """These are the features as compiled loops see them."""

    shifts: Array  # for each pattern, those that bring its bases to the lowest bits of a code
    span: int
    strands: int

    def count_in(self, j: Any, code: Any, other: Any) -> float:
        """Return what an L-mer and its reverse complement add to feature j."""
        pattern = np.int64(j) >> 2 * self.shifts.shape[1]
        count = 1.0 * (_place(self, pattern, code) == j)
        return float(count + (self.strands == 2 and _place(self, pattern, other) == j))


@inline
def _place(features: Features, pattern: Any, code: Any) -> Any:
    """Return the feature that an L-mer has in a pattern."""
    place = pattern
    for shift in features.shifts[pattern]:
        place = place << 2 | np.int64(code) >> shift & 3
    return place
