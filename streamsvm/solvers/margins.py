"""The part of a pass that primal methods share: margins, and the certificate that rides along."""

from typing import NamedTuple

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Reduce, Steps, Totals
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import (
    Candidate,
    Dual,
    LinearProblem,
    add_dual,
    combined,
    dual_parts,
    lower_bound,
)
from streamsvm.problem.losses import Derivatives
from streamsvm.system.arrays import Vector

# Row state for line searches: the margins at w, and their change for a step of length 1.
MARGIN, CHANGE = "margin", "change"

_LEAST_SHARP = 1e-5


class Margins(NamedTuple):
    """A block's rows at some weights."""

    problem: BinaryProblem
    values: Vector
    signs: Vector
    costs: Vector

    @classmethod
    def of(cls, problem: BinaryProblem, block: Block, weights: str = "w") -> "Margins":
        signs, costs = problem.targets.of(block)
        return cls(problem, signs * block.dot(weights), signs, costs)

    def add_loss(self, block: Block) -> None:
        block.add("loss", self.problem.total_loss(self.values, self.costs))

    def add_certificate(self, block: Block, alpha: Vector) -> None:
        self.add_loss(block)
        add_dual(self.problem, block, alpha, self.signs, self.costs)


def cache_margins(problem: BinaryProblem, w: Vector) -> Steps[float]:
    """Compute the margins at w afresh, and return its objective."""

    def visit(block: Block) -> None:
        margins = Margins.of(problem, block)
        block.write(MARGIN)[:] = margins.values
        margins.add_loss(block)

    return problem.penalty.value(w) + float(
        (yield from Reduce(visit, {"w": w}, name="margins"))["loss"]
    )


def is_blurred(problem: LinearProblem, objective: float, first_objective: float) -> bool:
    """Whether the rounding that margins gather as they are moved could show in this objective."""
    return objective < _LEAST_SHARP * (problem.total_cost + first_objective)


class Certificate(NamedTuple):
    candidate: Candidate
    dual: Dual
    lower_bound: float
    slack: float  # Σ cost·loss(m) − gain(α) + α·m: the gap that would remain if w were α's image

    @classmethod
    def of(cls, problem: BinaryProblem, w: Vector, totals: Totals) -> "Certificate":
        parts, loss = dual_parts(totals), float(totals["loss"])
        dual = combined(parts)
        slack = loss - dual.gain + float(dual.image @ w)
        bound = lower_bound(problem, dual, parts)
        return cls(Candidate(w, problem.penalty.value(w) + loss), dual, bound, slack)


def derivatives(loss: Derivatives, margins: Vector, costs: Vector) -> tuple[Vector, Vector]:
    """Each row's α, which is minus the slope of its term, and its curvature."""
    alpha, h = np.empty(len(margins)), np.empty(len(margins))
    _derivatives(loss, margins, costs, alpha, h)
    return alpha, h


@jit
def _derivatives(
    loss: Derivatives, margins: Vector, costs: Vector, alpha: Vector, h: Vector
) -> None:
    for i in range(len(margins)):
        alpha[i], h[i] = costs[i] * loss.descent(margins[i]), costs[i] * loss.curvature(margins[i])
