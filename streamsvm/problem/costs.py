"""What a row's loss is multiplied by: C, its class's weight and its own, or 0 if it is held out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.compiled import kernel
from streamsvm.engine.operations import Block
from streamsvm.problem.holdout import Holdout


@dataclass(frozen=True)
class Costs:
    by_label: Vector
    sizes: Vector  # the summed weights of each label's rows, without those of the holdout
    holdout: Holdout | None = None

    @cached_property
    def total(self) -> float:
        return float(self.by_label @ self.sizes)

    @cached_property
    def largest(self) -> float:
        """That of a row whose own weight is 1."""
        return float(self.by_label.max())

    def of(self, block: Block, labels: Array) -> Vector:
        costs = look_up(self.by_label, labels)
        if (weights := block.weights) is not None:
            costs *= weights
        if self.holdout:
            costs[self.holdout.holds(block.numbers)] = 0
        return costs


def look_up(by_label: Array, labels: Array) -> Array:
    """`by_label[labels]`, without widening and checking the labels first."""
    out = np.empty(len(labels), by_label.dtype)
    _look_up(by_label, labels, out)
    return out


@kernel
def _look_up(by_label: Array, labels: Array, out: Array) -> None:
    for i in range(len(labels)):
        out[i] = by_label[labels[i]]
