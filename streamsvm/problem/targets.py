"""Targets tell a problem each row's y and its cost.

A store has only a class code, a set of codes or a number for each row. Targets turn these into what
a loss needs, so one class against the rest, one label of a set, or one fold of a cross-validation,
is just another problem on the same store. Rows are held out by a mask that sets their cost to 0,
and are never copied.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from streamsvm.compiled import jit, mix
from streamsvm.engine.operations import Block
from streamsvm.system.arrays import Array, Vector


class RowMask(Protocol):
    """A mask chooses the rows that a problem does not train on."""

    def holds_out(self, block: Block) -> Array:
        """Return whether each row of the block is held out."""


class Holdout(NamedTuple):
    """This mask holds out a seeded share of the rows."""

    fraction: float
    seed: int

    def holds_out(self, block: Block) -> Array:
        return self.holds(block.numbers)

    def holds(self, numbers: Array) -> Array:
        """Return whether each row, given by its number in the store, is held out."""
        held = np.empty(len(numbers), np.bool_)
        _draw(numbers, self.seed, np.uint64(self.fraction * 2**64), held)
        return held


class Fold(NamedTuple):
    """This mask holds out one fold of a view that has folds."""

    number: int

    def holds_out(self, block: Block) -> Array:
        return np.asarray(block.folds == self.number)


@dataclass(frozen=True)
class Costs:
    """A row's cost multiplies its loss. It is C times its class's weight and its own weight."""

    by_label: Vector
    sizes: Vector  # the summed weights of each label's rows, without those that are held out
    mask: RowMask | None = None

    @cached_property
    def total(self) -> float:
        return float(self.by_label @ self.sizes)

    @cached_property
    def largest(self) -> float:
        """The largest cost of a row whose own weight is 1."""
        return float(self.by_label.max())

    def of(self, block: Block, labels: Array) -> Vector:
        """Return the cost of each row. A single cost serves all labels, whatever they are."""
        is_single = len(self.by_label) == 1
        costs = (
            np.full(len(labels), self.largest) if is_single else _looked_up(self.by_label, labels)
        )
        if (row_weights := block.row_weights) is not None:
            costs *= row_weights
        if self.mask:
            costs *= ~self.mask.holds_out(block)
        return costs


class Targets(Protocol):
    """Targets give the y and the cost of any row, from its label."""

    @property
    def costs(self) -> Costs: ...

    def of(self, block: Block) -> tuple[Array, Vector]:
        """Return y and the cost of each row of the block."""


class Signs:
    """This is the base of targets for one score, which give a row the margin y·score − offset."""

    costs: Costs

    def of(self, block: Block) -> tuple[Vector, Vector]:
        """Return y, which is +1 or −1, and the cost of each row of the block."""
        raise NotImplementedError

    def offsets(self, block: Block) -> Vector | None:
        """Return the offset of each row of the block, or None if all are 0."""
        return None


@dataclass(frozen=True)
class OneAgainstRest(Signs):
    """y is +1 for the rows of one class, and −1 for all others."""

    label_classes: Array  # the class of each label. All problems of a run share this array.
    positive: int
    costs: Costs

    def of(self, block: Block) -> tuple[Vector, Vector]:
        labels = block.labels
        signs = np.empty(len(labels))
        _signs(self.label_classes, self.positive, labels, signs)
        return signs, self.costs.of(block, labels)


@dataclass(frozen=True)
class HasLabel(Signs):
    """y is +1 for the rows whose set has one label, and −1 for all others."""

    label: int
    costs: Costs  # of the rows that lack the label, and then of those that have it

    def of(self, block: Block) -> tuple[Vector, Vector]:
        sets = block.label_sets
        assert sets is not None
        places = np.flatnonzero(sets.codes == self.label)
        rows = np.searchsorted(sets.indptr.view(np.int64), places, "right") - 1
        signs, sides = np.full(sets.size(), -1.0), np.zeros(sets.size(), np.uint16)
        signs[rows] = sides[rows] = 1
        return signs, self.costs.of(block, sides)


class Summary(NamedTuple):
    """This describes the numbers that a regression is to predict, in the rows that it trains on."""

    mean: float  # weighted, as the deviation is
    deviation: float  # the root of the mean squared distance from the mean
    length: float  # the root of the unweighted sum of squares
    mean_loss: float  # of a score of 0
    ends: tuple[float, float] = -math.inf, math.inf  # the least and the largest


@dataclass(frozen=True)
class Numbers(Signs):
    """y is +1, and the offset is the row's label. So the margin is the error of the score."""

    by_label: Vector | None  # the number of each label, unless the store has the numbers themselves
    costs: Costs
    summary: Summary

    def of(self, block: Block) -> tuple[Vector, Vector]:
        labels = block.labels
        return np.ones(len(labels)), self.costs.of(block, labels)

    def offsets(self, block: Block) -> Vector:
        return block.labels if self.by_label is None else _looked_up(self.by_label, block.labels)


@dataclass(frozen=True)
class Classes:
    """y is the number of the row's class."""

    label_classes: Array
    costs: Costs

    def of(self, block: Block) -> tuple[Array, Vector]:
        labels = block.labels
        return _looked_up(self.label_classes, labels), self.costs.of(block, labels)


def _looked_up(by_label: Array, labels: Array) -> Array:
    """Return `by_label[labels]`. numpy would first widen and check the labels, which is slower."""
    out = np.empty(len(labels), by_label.dtype)
    _look_up(by_label, labels, out)
    return out


@jit
def _look_up(by_label: Array, labels: Array, out: Array) -> None:
    for i in range(len(labels)):
        out[i] = by_label[labels[i]]


@jit
def _signs(label_classes: Array, positive: int, labels: Array, signs: Vector) -> None:
    for i in range(len(labels)):
        signs[i] = 2.0 * (label_classes[labels[i]] == positive) - 1.0


@jit
def _draw(numbers: Array, seed: int, threshold: np.uint64, held: Array) -> None:
    stream = mix(seed, 1)  # Stream 0 is the shuffle's.
    for i in range(len(numbers)):
        held[i] = mix(stream, numbers[i]) < threshold
