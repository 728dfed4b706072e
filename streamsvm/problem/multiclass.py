"""In the problem of Crammer and Singer, one loss joins all classes:

    P(W) = ½‖W‖² + Σ costᵢ · max over y of  δ(yᵢ, y) + ρ(yᵢ, y)·(sᵢy − sᵢyᵢ).

Here sᵢy is row i's score for class y, and δ(yᵢ, y) is the cost of mistaking the row for that class:
1 by default, and 0 for its own class. Rescaling the margin has ρ = 1, and rescaling the slack has ρ
= δ. These are equations 15 and 16 of Franc and Sonnenburg.

A weight vector has each class's weights and intercept in turn. Scores have a column for each class.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamsvm.blocks.stacks import spans
from streamsvm.compiled import jit, methods
from streamsvm.engine.operations import Block, Reduce, Steps
from streamsvm.options import Objective
from streamsvm.problem.linear import Linear
from streamsvm.problem.penalty import Penalty, penalty_of
from streamsvm.problem.targets import Classes
from streamsvm.system.arrays import Array, Vector

_MANY_CLASSES = 500  # Beyond this, the default δ and ρ are not stored as whole matrices.


@methods("term", "term_slope")
class CrammerSinger(NamedTuple):
    """This loss holds δ and ρ as matrices, indexed by a row's own class and then by a rival."""

    deltas: Array
    rhos: Array

    @classmethod
    def of(cls, objective: Objective, classes: int) -> "CrammerSinger":
        given = objective.cost_matrix
        if given is None and classes > _MANY_CLASSES:
            # Each row is the one before it, shifted, so the matrix can be a view of a vector.
            ones = np.ones(2 * classes - 1)
            shifts = sliding_window_view(ones * (np.arange(len(ones)) != classes - 1), classes)
            deltas, all_ones = shifts[::-1], sliding_window_view(ones, classes)
            return cls(deltas, deltas if objective.rescale == "slack" else all_ones)
        deltas = 1 - np.eye(classes) if given is None else np.array(given, np.float64)
        return cls(deltas, deltas if objective.rescale == "slack" else np.ones_like(deltas))

    def term(self, scores: Array, i: int, own: int, rival: int) -> float:
        """Return the loss that row i would have if this rival were the worst."""
        value: float = self.deltas[own, rival] + self.term_slope(scores, i, own, rival)
        return value

    def term_slope(self, changes: Array, i: int, own: int, rival: int) -> float:
        """Return how much that term changes when the scores change by `changes`."""
        slope: float = self.rhos[own, rival] * (changes[i, rival] - changes[i, own])
        return slope

    def worst(self, scores: Array, classes: Array) -> tuple[Vector, Array]:
        """Return each row's loss and the rival that causes it, or its own class if it has none."""
        assert scores.shape == (len(classes), len(self.deltas))
        losses, rivals = np.empty(len(classes)), np.empty(len(classes), np.intp)
        _worst(self, scores, classes, losses, rivals)
        return losses, rivals


@dataclass(frozen=True)
class MulticlassProblem(Linear):
    """A multiclass problem trains the weights of all classes together."""

    targets: Classes
    loss: CrammerSinger
    penalty: Penalty

    @classmethod
    def of(cls, objective: Objective, targets: Classes, classes: int) -> "MulticlassProblem":
        return cls(targets, CrammerSinger.of(objective, classes), penalty_of(objective, classes))

    @property
    def outputs(self) -> int:
        return len(self.loss.deltas)

    def objective_at_zero(self) -> float:
        worst, costs = self.loss.deltas.max(axis=1)[self.targets.label_classes], self.targets.costs
        return float(worst * costs.by_label @ costs.sizes)

    def squared_slopes(self, total_loss: float) -> float:
        """Bound Σ cost·‖slope‖², using that a row's loss depends on only two of its scores."""
        return 2 * self._largest_rho**2 * self.total_cost

    @cached_property
    def _largest_rho(self) -> float:
        return float(self.loss.rhos.max())

    def by_class(self, w: Vector) -> dict[str, Array]:
        """Return w as the named stack of a reduce that calls `worst` or `losses_within`."""
        return {"w": w.reshape(self.outputs, -1)}

    def worst(self, block: Block, classes: Array) -> tuple[Vector, Array]:
        """Return each row's loss and its worst rival, at the weights of the reduce."""
        losses, rivals = np.empty(len(classes)), np.empty(len(classes), np.intp)
        for span in spans(len(classes), self.outputs):
            _worst(self.loss, block.dot("w", span), classes[span], losses[span], rivals[span])
        return losses, rivals

    def losses_within(self, block: Block, errors: Vector) -> tuple[Vector, float, float]:
        """Return the margins, their loss, and the largest loss if scores are off by `errors`."""
        classes, costs = self.targets.of(block)
        margins, losses = np.empty(len(costs)), np.empty((2, len(costs)))
        for span in spans(len(costs), self.outputs):
            scores, truth = block.dot("w", span), classes[span]
            losses[0, span], _ = self.loss.worst(scores, truth)
            scores[own := (np.arange(len(truth)), truth)] -= 2 * errors[span]
            losses[1, span], _ = self.loss.worst(scores, truth)
            own_scores, scores[own] = scores[own], -np.inf
            margins[span] = own_scores - scores.max(axis=1)
        loss, largest_loss = (losses @ costs).tolist()
        return margins, loss, largest_loss

    def objective(self, w: Vector) -> Steps[float]:
        """Compute P(w) in a pass of its own."""

        def visit(block: Block) -> None:
            classes, costs = self.targets.of(block)
            block.add("loss", costs @ self.worst(block, classes)[0])

        totals = yield from Reduce(visit, self.by_class(w), name="objective")
        return self.penalty.value(w) + float(totals["loss"])


@jit
def _worst(
    loss: CrammerSinger, scores: Array, classes: Array, losses: Vector, rivals: Array
) -> None:
    for i, own in enumerate(classes):
        largest, worst = 0.0, int(own)
        for rival in range(scores.shape[1]):
            value = loss.term(scores, i, own, rival)
            if value > largest:
                largest, worst = value, rival
        losses[i], rivals[i] = largest, worst
