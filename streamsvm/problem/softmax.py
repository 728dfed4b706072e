"""In the softmax problem, the classes share one probability of 1:

    P(W) = penalty(W) + Σ costᵢ · (log Σ_c exp(sᵢc) − sᵢyᵢ),

where sᵢc is row i's score for class c. A row's *residuals* are its probabilities minus 1 at its own
class. They are the slopes of its loss.

Any probabilities qᵢ are a dual point. Row i's dual term is its cost times the entropy of qᵢ, and
the image is Σ costᵢ·(1 at yᵢ − qᵢ)·xᵢᵀ.

A weight vector has each class's weights and intercept in turn. Scores have a column for each class.
"""

import math
from dataclasses import dataclass

import numpy as np

from streamsvm.blocks.stacks import spans
from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Reduce, Steps
from streamsvm.options import Intercept, Objective
from streamsvm.problem.penalty import Penalty, penalty_of
from streamsvm.problem.targets import Classes
from streamsvm.system.arrays import Array, Vector


def softmax_losses(scores: Array, classes: Array) -> Vector:
    """Return each row's loss, given its scores and the number of its class."""
    return to_residuals(np.array(scores, np.float64, order="C"), classes)


def to_residuals(scores: Array, classes: Array) -> Vector:
    """Overwrite the scores with their residuals, and return each row's loss."""
    losses = np.empty(len(scores))
    _to_residuals(scores, classes.astype(np.uint16, copy=False), losses)
    return losses


@dataclass(frozen=True)
class SoftmaxProblem:
    """A softmax problem trains the weights of all classes together."""

    targets: Classes
    penalty: Penalty
    outputs: int

    @classmethod
    def of(cls, objective: Objective, targets: Classes, classes: int) -> "SoftmaxProblem":
        return cls(targets, penalty_of(objective, classes), classes)

    @property
    def intercept(self) -> Intercept:
        return self.penalty.intercept

    @property
    def total_cost(self) -> float:
        return self.targets.costs.total

    def objective_at_zero(self) -> float:
        return self.total_cost * math.log(self.outputs)

    def squared_slopes(self, total_loss: float) -> float:
        """Bound Σ cost·‖residuals‖². With p for a row's own class, it has at most 2·(1 − p)²."""
        return 2 * min(self.total_cost, total_loss)

    def by_class(self, w: Vector) -> dict[str, Array]:
        """Return w as the named stack of a reduce that calls `losses_within`."""
        return {"w": w.reshape(self.outputs, -1)}

    def losses_within(self, block: Block, errors: Vector) -> tuple[Vector, float, float]:
        """Return the margins, their loss, and the largest loss if scores are off by `errors`."""
        classes, costs = self.targets.of(block)
        margins, loss, largest_loss = np.empty(len(costs)), 0.0, 0.0
        for span in spans(len(costs), self.outputs):
            scores = block.dot("w", span)
            own = np.arange(len(scores)), classes[span]
            loss += costs[span] @ softmax_losses(scores, classes[span])
            scores[own] -= 2 * errors[span]
            largest_loss += costs[span] @ softmax_losses(scores, classes[span])
            margins[span], scores[own] = scores[own], -np.inf
            margins[span] -= scores.max(axis=1)
        return margins, float(loss), float(largest_loss)

    def objective(self, w: Vector) -> Steps[float]:
        """Compute P(w) in a pass of its own."""

        def visit(block: Block) -> None:
            classes, costs = self.targets.of(block)
            for span in spans(len(costs), self.outputs):
                block.add("loss", costs[span] @ to_residuals(block.dot("w", span), classes[span]))

        totals = yield from Reduce(visit, self.by_class(w), name="objective")
        return self.penalty.value(w) + float(totals["loss"])


@jit
def _to_residuals(scores: Array, classes: Array, losses: Vector) -> None:
    """The rivals are summed apart from the own class, so that tiny losses keep their digits."""
    for i in range(len(scores)):
        row, own = scores[i], classes[i]
        top, rivals = row[0], 0.0
        for c in range(len(row)):
            top = max(top, row[c])
        shortfall = top - row[own]
        for c in range(len(row)):
            row[c] = math.exp(row[c] - top)
            rivals += row[c] if c != own else 0.0
        total = rivals + row[own]
        losses[i] = shortfall + math.log(total) if shortfall else math.log1p(rivals)
        row[own], inverse = -rivals, 1 / total
        for c in range(len(row)):
            row[c] *= inverse
