"""Stratified folds are computed from a block's labels when it is loaded, and are never stored.

The rows of a class are dealt to the folds in the store's order, one to each fold in a round. Each
round starts at a fold that is drawn from the seed, so that no period in unshuffled data lines up
with the folds. The last, short round of a class starts where the short round of the previous class
ended. The folds' sizes therefore differ by one at most, both within each class and overall. Rows
that have sets of labels, and those of a regression, are dealt as one class.
"""

from dataclasses import dataclass

import numpy as np

from streamsvm.compiled import jit, mix
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array


@dataclass(frozen=True, eq=False)
class Folds:
    """This assigns each row of a store to one of `count` folds."""

    count: int
    seed: int
    before: Array  # Row b counts each class in the blocks before b. The last row has the totals.

    @classmethod
    def of(cls, store: Store, count: int, seed: int, by_class: bool = True) -> "Folds":
        """Count the classes in each block of a store, which takes a read of its labels."""
        if store.multilabel or not by_class:
            return cls(count, seed, np.cumsum([0, *(it.rows for it in store.blocks)])[:, None])
        classes = len(store.classes)
        before = np.zeros((len(store.blocks) + 1, classes), np.int64)
        for index in range(len(store.blocks)):
            counts = np.bincount(store.block_labels(index), minlength=classes)
            before[index + 1] = before[index] + counts
        return cls(count, seed, before)

    def of_block(self, index: int, labels: Array) -> Array:
        """Return the fold of each row of a block."""
        folds, sizes = np.empty(len(labels), np.uint16), self.before[-1]
        labels = labels if len(sizes) > 1 else np.zeros(len(labels), np.uint16)
        short_starts = np.cumsum(sizes) - sizes
        _deal(labels, self.before[index].copy(), sizes, short_starts, self.count, self.seed, folds)
        return folds


@jit
def _deal(
    labels: Array,
    ranks: Array,
    sizes: Array,
    short_starts: Array,
    count: int,
    seed: int,
    folds: Array,
) -> None:
    """Fill in `folds` for the rows of one block.

    For each class, `ranks` counts the rows dealt so far, `sizes` counts all rows, and
    `short_starts` says where the last, short round starts.
    """
    stream = mix(seed, 2)  # The shuffle uses stream 0, and a held-out share uses stream 1.
    for i in range(len(labels)):
        label = labels[i]
        round_number, place = divmod(ranks[label], count)
        ranks[label] += 1
        start = short_starts[label]
        if round_number < sizes[label] // count:
            start = np.int64(mix(mix(stream, label), round_number) % np.uint64(count))
        folds[i] = (start + place) % count
