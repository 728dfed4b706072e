"""Folding a part's slots, and its transpose. In a slot, the k-mer at place p has its four
extensions by one base from place 4(p + 1) on."""

from typing import Any

import numpy as np

from streamsvm.compiled import inline, jit
from streamsvm.features.kmers.index import kmers_below
from streamsvm.system.arrays import Array, Vector


@jit
def fold(weights: Array, values: Vector, tables: Array) -> None:
    for slot in range(len(weights)):
        source, table = weights[slot], tables[slot]
        for place in range(4):
            table[place] = values[1] * source[place]
        for k in range(2, _order_of(tables) + 1):
            value = values[k]
            for prefix in range(kmers_below(k - 1), kmers_below(k)):
                inherited, first = table[prefix], _first_extension(prefix)
                for place in range(first, first + np.uint64(4)):
                    table[place] = inherited + value * source[place]


@jit
def fold_pairs(longest: Array, pairs: Array) -> None:
    """For each (k + 1)-mer, the sum of the entries of its two k-mers."""
    for both in range(4 * len(longest)):
        pairs[both] = longest[both >> 2] + longest[both & len(longest) - 1]


@jit
def unfold(tables: Array, values: Vector) -> None:
    order = _order_of(tables)
    for slot in range(len(tables)):
        table = tables[slot]
        for k in range(order, 1, -1):
            value = values[k]
            for prefix in range(kmers_below(k - 1), kmers_below(k)):
                total, first = table[prefix], _first_extension(prefix)
                for place in range(first, first + np.uint64(4)):
                    total += table[place]
                    table[place] *= value
                table[prefix] = total
        for place in range(4):
            table[place] *= values[1]


@inline
def _order_of(slots: Array) -> int:
    order = 1
    while kmers_below(order + 1) < slots.shape[1]:
        order += 1
    return order


@inline
def _first_extension(place: Any) -> Any:
    """The place in a slot of the k-mer at `place` with an A added."""
    return np.uint64(4) * (place + np.uint64(1))
