"""A two-class problem: P(w, b) = ½‖w‖² + [½b²] + Σ costᵢ·loss(yᵢ(w·xᵢ + b)).

A weight vector has the intercept as its last entry. The problem maps rows to signs and costs
itself, so one class against the rest, or a fold, is only another problem on the same store.
"""

from dataclasses import dataclass

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.compiled import kernel
from streamsvm.engine.operations import Block, Reduce, Steps
from streamsvm.problem.costs import Costs
from streamsvm.problem.losses import Loss, PowerHinge, ProximalLoss, loss_of
from streamsvm.settings import Intercept, Objective


@dataclass(frozen=True)
class Problem:
    loss: Loss
    intercept: Intercept
    label_classes: Array  # the class of each label, which all problems of a run share
    positive: int  # the class whose rows have the sign +1
    costs: Costs

    outputs = 1  # rows of weights

    @classmethod
    def of(
        cls, objective: Objective, label_classes: Array, costs: Costs, positive: int = 1
    ) -> "Problem":
        return cls(loss_of(objective), objective.intercept, label_classes, positive, costs)

    @property
    def total_cost(self) -> float:
        return self.costs.total

    @property
    def proximal_loss(self) -> ProximalLoss:
        assert isinstance(self.loss, PowerHinge)
        return self.loss

    @property
    def bias(self) -> float:
        """The constant feature whose weight is the intercept."""
        return float(self.intercept != "none")

    def targets(self, block: Block) -> tuple[Vector, Vector]:
        """The rows' signs y and their costs."""
        labels = block.labels
        signs = np.empty(len(labels))
        _signs(self.label_classes, self.positive, labels, signs)
        return signs, self.costs.of(block, labels)

    def objective_at_zero(self) -> float:
        return self.total_loss(np.zeros(1), np.array([self.total_cost]))

    def total_loss(self, margins: Vector, costs: Vector) -> float:
        return total_loss(self.loss, margins, costs)

    def total_gain(self, alpha: Vector, costs: Vector) -> float:
        return _total_gain(self.loss, alpha, costs)

    def squared_slopes(self, total_loss: float) -> float:
        """The most that Σ cost·slope² can be at such a loss, by Hölder's inequality."""
        p = self.loss.p if isinstance(self.loss, PowerHinge) else 1.0
        return float(p**2 * total_loss ** (2 - 2 / p) * self.total_cost ** (2 / p - 1))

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

    def by_class(self, w: Vector) -> dict[str, Vector]:
        """The weights of a reduce that calls `losses_within`."""
        return {"w": w}

    def losses_within(self, block: Block, errors: Vector) -> tuple[Vector, float, float]:
        """The rows' margins, their loss, and the most that it is if scores have such errors."""
        signs, costs = self.targets(block)
        margins = signs * block.dot("w")
        return margins, self.total_loss(margins, costs), self.total_loss(margins - errors, costs)

    def objective(self, w: Vector) -> Steps[float]:
        """P(w), in a pass of its own."""

        def visit(block: Block) -> None:
            signs, costs = self.targets(block)
            block.add("loss", self.total_loss(signs * block.dot("w"), costs))

        totals = yield from Reduce(visit, {"w": w}, name="objective")
        return self.penalty(w) + float(totals["loss"])


@kernel
def _signs(label_classes: Array, positive: int, labels: Array, signs: Vector) -> None:
    for i in range(len(labels)):
        signs[i] = 2.0 * (label_classes[labels[i]] == positive) - 1.0


@kernel
def total_loss(loss: Loss, margins: Vector, costs: Vector) -> float:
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
