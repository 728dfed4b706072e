"""Which classes the rows of each class were taken for, in memory that is linear in the classes."""

import itertools
from collections import defaultdict
from typing import Any

import numpy as np

from streamsvm.models.sorting import PairSorter
from streamsvm.options import Label
from streamsvm.system.arrays import Array, Vector

MOST_IN_MATRIX = 1000  # classes
MOST_TAKEN = 5  # predicted classes, that are listed for each true one of more


class Confusion:
    """Few classes are counted in a matrix. The rows of more go through the sorter."""

    def __init__(self, classes: list[Label], sorter: PairSorter) -> None:
        self._classes, self._sorter = classes, sorter
        self._cells = np.zeros(len(classes) ** 2) if len(classes) <= MOST_IN_MATRIX else None

    @staticmethod
    def bytes_for(classes: int) -> int:
        """That of the counts, as an array, as lists and as JSON."""
        return 48 * classes**2 if classes <= MOST_IN_MATRIX else 200 * MOST_TAKEN * classes

    def add(self, truth: Array, chosen: Array, weights: Vector | None) -> None:
        cells = len(self._classes) * truth.astype(np.intp) + chosen
        weights = np.ones(len(cells)) if weights is None else weights
        if self._cells is None:
            self._sorter.add(cells, weights)
        else:
            np.add.at(self._cells, cells, weights)

    def result(self) -> dict[str, Any]:
        """Return its keys of an evaluation."""
        if self._cells is None:
            return {"confusion": None, "taken_for": self._most_taken()}
        return {"confusion": _as_counts(self._cells.reshape(len(self._classes), -1))}

    def _most_taken(self) -> list[list[list[Any]]]:
        classes, count = self._classes, len(self._classes)
        taken: list[list[list[Any]]] = [[] for _ in classes]
        chunks = ((cells.astype(int).tolist(), it.tolist()) for cells, it in self._sorter.chunks())
        rows = (row for chunk in chunks for row in zip(*chunk, strict=True) if row[1])
        for true, own in itertools.groupby(rows, lambda row: row[0] // count):
            sums = defaultdict[Label, float](float)
            for cell, weight in own:
                sums[classes[cell % count]] += weight
            most = sorted(sums, key=lambda label: -sums[label])[:MOST_TAKEN]
            taken[true] = [[label, _as_counts(np.array(sums[label]))] for label in most]
        return taken


def _as_counts(sums: Array) -> Any:
    """Sums of weights are plain integers, unless they have fractions."""
    are_whole = (sums % 1 == 0).all() and sums.max() < 2**53
    return (sums.astype(np.int64) if are_whole else sums).tolist()
