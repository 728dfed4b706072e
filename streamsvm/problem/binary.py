"""A two-class problem: P(w, b) = ½‖w‖² + [½b²] + Σ costᵢ·loss(yᵢ(w·xᵢ + b)).

A weight vector has the intercept as its last entry. The problem maps the store's classes to signs
and costs itself, so one class against the rest is only another problem on the same store.
"""

from dataclasses import dataclass

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.compiled import kernel
from streamsvm.engine.operations import Block, Reduce, Steps
from streamsvm.problem.losses import Loss, loss_of
from streamsvm.settings import Intercept, Objective


@dataclass(frozen=True)
class Problem:
    loss: Loss
    intercept: Intercept
    class_signs: Vector
    class_costs: Vector

    @classmethod
    def of(cls, objective: Objective, is_positive: Array) -> "Problem":
        """`is_positive` has an entry for each class of the data."""
        signs = np.where(is_positive, 1.0, -1.0)
        return cls(loss_of(objective), objective.intercept, signs, np.full(len(signs), objective.C))

    def targets(self, labels: Array) -> tuple[Vector, Vector]:
        """The rows' signs y and their costs."""
        signs, costs = np.empty(len(labels)), np.empty(len(labels))
        _look_up(labels, self.class_signs, self.class_costs, signs, costs)
        return signs, costs

    def total_loss(self, margins: Vector, costs: Vector) -> float:
        return _total_loss(self.loss, margins, costs)

    def total_gain(self, alpha: Vector, costs: Vector) -> float:
        return _total_gain(self.loss, alpha, costs)

    def alpha_for(self, margins: Vector, costs: Vector) -> Vector:
        """The dual variables that would go with these margins if they were optimal."""
        alpha = np.empty(len(margins))
        _alpha_for(self.loss, margins, costs, alpha)
        return alpha

    def penalty(self, w: Vector) -> float:
        return 0.5 * float(w @ self.penalized(w))

    def penalized(self, w: Vector) -> Vector:
        """The gradient of the penalty: w, without the intercept unless that is penalized."""
        return w if self.intercept == "penalized" else np.append(w[:-1], 0.0)

    def movable(self, direction: Vector) -> Vector:
        """The direction, without the intercept if that is fixed at 0."""
        return np.append(direction[:-1], 0.0) if self.intercept == "none" else direction

    def objective(self, w: Vector) -> Steps[float]:
        """P(w), in a pass of its own."""

        def visit(block: Block) -> None:
            signs, costs = self.targets(block.labels)
            block.add("loss", self.total_loss(signs * block.dot("w"), costs))

        totals = yield from Reduce(visit, {"w": w})
        return self.penalty(w) + float(totals["loss"])


@kernel
def _look_up(
    labels: Array, by_class: Vector, costs_by_class: Vector, signs: Vector, costs: Vector
) -> None:
    for i in range(len(labels)):
        signs[i], costs[i] = by_class[labels[i]], costs_by_class[labels[i]]


@kernel
def _total_loss(loss: Loss, margins: Vector, costs: Vector) -> float:
    total = 0.0
    for i in range(len(margins)):
        total += costs[i] * loss.value(margins[i])
    return total


@kernel
def _total_gain(loss: Loss, alpha: Vector, costs: Vector) -> float:
    total = 0.0
    for i in range(len(alpha)):
        total += loss.gain(alpha[i], costs[i])
    return total


@kernel
def _alpha_for(loss: Loss, margins: Vector, costs: Vector, alpha: Vector) -> None:
    for i in range(len(margins)):
        alpha[i] = costs[i] * loss.descent(margins[i])
