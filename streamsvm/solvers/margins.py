"""Primal methods share this part of a pass: the margins, and the certificate that they give."""

from typing import NamedTuple, cast

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Reduce, Steps, Totals
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import (
    Candidate,
    DualSums,
    LinearProblem,
    add_dual,
    combined,
    dual_parts,
    lower_bound,
)
from streamsvm.problem.losses import Derivatives, ProximalLoss
from streamsvm.system.arrays import Vector

# These name the row state of a line search: the margins at w, and their change for a step of length
# 1.
MARGIN, CHANGE = "margin", "change"

_DRIFT_THRESHOLD = 1e-5  # as a share of the total cost plus the first objective


class Margins(NamedTuple):
    """These are the margins of a block's rows at some weights, with their signs and costs."""

    problem: BinaryProblem
    values: Vector
    signs: Vector
    costs: Vector

    @classmethod
    def of(cls, problem: BinaryProblem, block: Block, weights: str = "w") -> "Margins":
        signs, costs = problem.targets.of(block)
        return cls(problem, problem.margins(block, signs, weights), signs, costs)

    def add_loss(self, block: Block) -> None:
        block.add("loss", self.problem.total_loss(self.values, self.costs))

    def add_certificate(self, block: Block, alpha: Vector) -> None:
        """Add the sums from which `Certificate.of` computes the objective and the bound of α."""
        self.add_loss(block)
        add_dual(self.problem, block, alpha, self.signs, self.costs)


def cache_margins(problem: BinaryProblem, w: Vector) -> Steps[float]:
    """Compute the margins at w afresh, and return its objective."""

    def visit(block: Block) -> None:
        margins = Margins.of(problem, block)
        block.write(MARGIN)[:] = margins.values
        margins.add_loss(block)

    totals = yield from Reduce(visit, {"w": w}, name="margins")
    return problem.penalty.value(w) + float(totals["loss"])


def needs_fresh_margins(problem: LinearProblem, objective: float, first_objective: float) -> bool:
    """Tell whether the objective is so small that drift in the cached margins could show in it.

    Margins that are updated along search lines, and not computed afresh, accumulate rounding.
    """
    return objective < _DRIFT_THRESHOLD * (problem.total_cost + first_objective)


class Certificate(NamedTuple):
    """A certificate has the objective of some weights, and the bound of a dual point α."""

    candidate: Candidate
    dual: DualSums
    lower_bound: float
    # The slack is Σ cost·loss(m) − g(α) + α·y·score: the gap if w were α's image.
    slack: float

    @classmethod
    def of(cls, problem: BinaryProblem, w: Vector, totals: Totals) -> "Certificate":
        parts, loss = dual_parts(totals), float(totals["loss"])
        dual = combined(parts)
        slack = loss - dual.dual_term + float(dual.image @ w)
        bound = lower_bound(problem, dual, parts)
        return cls(Candidate(w, problem.penalty.value(w) + loss), dual, bound, slack)


def derivatives(loss: Derivatives, margins: Vector, costs: Vector) -> tuple[Vector, Vector]:
    """Return each row's α, which is minus the slope of its loss term, and its curvature."""
    alpha, h = np.empty(len(margins)), np.empty(len(margins))
    _derivatives(loss, margins, costs, alpha, h)
    return alpha, h


@jit
def _derivatives(
    loss: Derivatives, margins: Vector, costs: Vector, alpha: Vector, h: Vector
) -> None:
    for i in range(len(margins)):
        alpha[i], h[i] = (
            costs[i] * loss.negative_slope(margins[i]),
            costs[i] * loss.curvature(margins[i]),
        )


def proximal_derivatives(margins: Margins, alpha: Vector, mu: float) -> tuple[Vector, Vector]:
    """Return the same as `derivatives`, for the augmented Lagrangian with the multipliers α.

    These are the multiplier estimates â, and the curvature in each margin. `alm` has the equations.
    """
    loss = cast(ProximalLoss, margins.problem.loss)  # Every loss has at least its `prox`.
    estimate, curvature = np.empty(len(alpha)), np.empty(len(alpha))
    _proximal_derivatives(loss, margins.values, alpha, margins.costs, mu, estimate, curvature)
    return estimate, curvature


@jit
def _proximal_derivatives(
    loss: ProximalLoss,
    margins: Vector,
    alpha: Vector,
    costs: Vector,
    mu: float,
    estimate: Vector,
    curvature: Vector,
) -> None:
    for i in range(len(margins)):
        estimate[i], curvature[i] = loss.prox(margins[i], alpha[i], costs[i], 1 / mu)
