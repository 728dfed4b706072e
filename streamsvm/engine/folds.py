"""Stratified folds. They are worked out from a block's labels as it is loaded, and never stored.

The rows of a class are dealt to the folds in the store's order, one to each fold in a round. A
round starts at a seeded fold, so that no period in unshuffled data lines up with the folds. The
last, short round of each class goes on from where that of the class before it ended. So the folds'
sizes differ by one at most, in each class and in all.
"""

from dataclasses import dataclass

import numpy as np

from streamsvm.compiled import jit, mix
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array


@dataclass(frozen=True, eq=False)
class Folds:
    count: int
    seed: int
    before: Array  # for each block, and then for the end, the rows of each class before it

    @classmethod
    def of(cls, store: Store, count: int, seed: int) -> "Folds":
        before = np.zeros((len(store.blocks) + 1, len(store.classes)), np.int64)
        for index in range(len(store.blocks)):
            counts = np.bincount(store.block_labels(index), minlength=len(store.classes))
            before[index + 1] = before[index] + counts
        return cls(count, seed, before)

    def of_block(self, index: int, labels: Array) -> Array:
        """Each row's fold."""
        folds, sizes = np.empty(len(labels), np.uint16), self.before[-1]
        turns = np.cumsum(sizes) - sizes
        _deal(labels, self.before[index].copy(), sizes, turns, self.count, self.seed, folds)
        return folds


@jit
def _deal(
    labels: Array, ranks: Array, sizes: Array, turns: Array, count: int, seed: int, folds: Array
) -> None:
    stream = mix(seed, 2)  # Stream 0 is the shuffle's, and 1 that of a held-out share.
    for i in range(len(labels)):
        label = labels[i]
        lap, place = divmod(ranks[label], count)
        ranks[label] += 1
        turn = turns[label]
        if lap < sizes[label] // count:
            turn = np.int64(mix(mix(stream, label), lap) % np.uint64(count))
        folds[i] = (turn + place) % count
