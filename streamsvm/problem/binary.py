"""A binary problem has one score for each row:

    P(w, b) = penalty(w, b) + Σ costᵢ·loss(mᵢ),    with the margins mᵢ = yᵢ(w·xᵢ + b) − oᵢ.

In classification, y is ±1 and the *offset* o is 0. In regression, y is 1 and o is the number to
predict. Solvers see only margins, so they serve both. An offset adds αᵢoᵢ to its row's dual term.

A weight vector has the intercept b as its last entry.
"""

import math
from dataclasses import dataclass

import numpy as np

from streamsvm.compiled import jit, summing
from streamsvm.engine.operations import Block, Reduce, Steps
from streamsvm.options import Objective
from streamsvm.problem.linear import Linear
from streamsvm.problem.losses import (
    Insensitive,
    Logistic,
    Loss,
    PowerHinge,
    ProximalLoss,
    has_corner,
    loss_of,
)
from streamsvm.problem.penalty import Penalty, penalty_of
from streamsvm.problem.targets import Numbers, Signs
from streamsvm.system.arrays import Vector


@dataclass(frozen=True)
class BinaryProblem(Linear):
    """A binary problem joins targets, a loss of the margin and a penalty."""

    targets: Signs
    loss: Loss
    penalty: Penalty

    outputs = 1  # rows of weights

    @classmethod
    def of(cls, objective: Objective, targets: Signs) -> "BinaryProblem":
        return cls(targets, loss_of(objective), penalty_of(objective))

    @property
    def proximal_loss(self) -> ProximalLoss:
        assert isinstance(self.loss, PowerHinge | Logistic | Insensitive)
        return self.loss

    @property
    def margin_unit(self) -> float:
        """A large change of a margin: 1 for classes, and for numbers a typical error at first."""
        if not isinstance(self.targets, Numbers):
            return 1.0
        mean, deviation = self.targets.summary[:2]
        return math.hypot(deviation, mean - self.first_intercept) or abs(mean) or 1.0

    @property
    def sharpness(self) -> float:
        return 1 / self.margin_unit if has_corner(self.loss) else 1.0

    @property
    def first_intercept(self) -> float:
        """For numbers this is their mean, or as much of it as the penalty leaves worthwhile."""
        if not isinstance(self.targets, Numbers) or self.intercept == "none":
            return 0.0
        mean, cost = self.targets.summary.mean, self.total_cost
        if self.intercept == "free":
            return mean
        return min(max(mean, -cost), cost) if has_corner(self.loss) else mean / (1 + 0.5 / cost)

    @property
    def lossless_intercept(self) -> float | None:
        """The free intercept whose tube holds all numbers, if one does. The optimum is then 0."""
        if not isinstance(self.targets, Numbers) or self.intercept != "free":
            return None
        ends = np.array(self.targets.summary.ends)
        middle = float(ends.mean())
        return None if self.total_loss(middle - ends, np.ones(2)) else middle

    @property
    def offsets_length(self) -> float:
        return self.targets.summary.length if isinstance(self.targets, Numbers) else 0.0

    @property
    def slope_limits(self) -> tuple[float, float]:
        """The least and the largest feasible α, over its row's cost."""
        return self.loss.negative_slope(np.inf), self.loss.negative_slope(-np.inf)

    def margins(self, block: Block, signs: Vector, weights: str | None = "w") -> Vector:
        """Return the margins at the reduce's weights of this name, or else at 0.

        Along a direction, margins change by the signs times its scores, without the offsets.
        """
        margins = signs * block.dot(weights) if weights else np.zeros(len(signs))
        if (offsets := self.targets.offsets(block)) is not None:
            margins -= offsets
        return margins

    def objective_at_zero(self) -> float:
        if isinstance(self.targets, Numbers):
            return self.total_cost * self.targets.summary.mean_loss
        return self.total_loss(np.zeros(1), np.array([self.total_cost]))

    def total_loss(self, margins: Vector, costs: Vector) -> float:
        return total_loss(self.loss, margins, costs)

    def total_dual_term(self, alpha: Vector, costs: Vector, offsets: Vector | None) -> float:
        """Return Σ g(α) + α·offset."""
        total = _total_dual_term(self.loss, alpha, costs)
        return total if offsets is None else total + _sum_of_products(alpha, offsets)

    def squared_slopes(self, total_loss: float) -> float:
        """Bound Σ cost·slope² by Hölder's inequality, given the summed loss."""
        p = self.loss.p if isinstance(self.loss, PowerHinge | Insensitive) else 1.0
        return float(p**2 * total_loss ** (2 - 2 / p) * self.total_cost ** (2 / p - 1))

    def alpha_for(self, margins: Vector, costs: Vector) -> Vector:
        """Return the dual variables that would go with these margins if they were optimal."""
        alpha = np.empty(len(margins))
        _alpha_for(self.loss, margins, costs, alpha)
        return alpha

    def by_class(self, w: Vector) -> dict[str, Vector]:
        """Return w as the named weights of a reduce that calls `losses_within`."""
        return {"w": w}

    def losses_within(self, block: Block, errors: Vector) -> tuple[Vector, float, float]:
        """Return the margins, their loss, and the largest loss if scores are off by `errors`."""
        signs, costs = self.targets.of(block)
        margins = self.margins(block, signs)
        worst = np.abs(margins) + errors if isinstance(self.loss, Insensitive) else margins - errors
        return margins, self.total_loss(margins, costs), self.total_loss(worst, costs)

    def objective(self, w: Vector) -> Steps[float]:
        """Compute P(w) in a pass of its own."""

        def visit(block: Block) -> None:
            signs, costs = self.targets.of(block)
            block.add("loss", self.total_loss(self.margins(block, signs), costs))

        totals = yield from Reduce(visit, {"w": w}, name="objective")
        return self.penalty.value(w) + float(totals["loss"])


@summing
def total_loss(loss: Loss, margins: Vector, costs: Vector) -> float:
    """Return Σ cost·loss(margin)."""
    total = 0.0
    for i in range(len(margins)):
        total += costs[i] * loss.value(margins[i])
    return total


@summing
def _total_dual_term(loss: Loss, alpha: Vector, costs: Vector) -> float:
    total = 0.0
    for i in range(len(alpha)):
        total += loss.dual_term(alpha[i], costs[i])
    return total


@summing
def _sum_of_products(alpha: Vector, offsets: Vector) -> float:
    total = 0.0
    for i in range(len(alpha)):
        total += alpha[i] * offsets[i]
    return total


@jit
def _alpha_for(loss: Loss, margins: Vector, costs: Vector, alpha: Vector) -> None:
    for i in range(len(margins)):
        alpha[i] = costs[i] * loss.negative_slope(margins[i])
