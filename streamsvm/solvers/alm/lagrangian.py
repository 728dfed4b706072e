"""What every variant of the method computes in its pass over the rows."""

from typing import NamedTuple

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.compiled import kernel
from streamsvm.engine.operations import Block, Totals
from streamsvm.problem.binary import Problem
from streamsvm.problem.certificate import Dual, add_dual, combined, dual_parts, lower_bound
from streamsvm.problem.losses import Loss
from streamsvm.solvers.solver import Candidate


def first_mu(problem: Problem) -> float:
    """A multiplier takes 20 steps to reach its row's cost under a margin that is 1 too small."""
    return 0.05 * float(problem.class_costs.max())


class Margins(NamedTuple):
    """A block's rows at the weights "w"."""

    problem: Problem
    values: Vector
    signs: Vector
    costs: Vector

    @classmethod
    def of(cls, problem: Problem, block: Block) -> "Margins":
        signs, costs = problem.targets(block.labels)
        return cls(problem, signs * block.dot("w"), signs, costs)

    def estimate(self, alpha: Vector, mu: float) -> tuple[Vector, Vector]:
        """â, and the curvature of L in each margin once z has been minimised out."""
        estimate, curvature = np.empty(len(alpha)), np.empty(len(alpha))
        _estimate(self.problem.loss, self.values, alpha, self.costs, mu, estimate, curvature)
        return estimate, curvature

    def add_certificate(self, block: Block, estimate: Vector) -> None:
        block.add("loss", self.problem.total_loss(self.values, self.costs))
        add_dual(self.problem, block, estimate, self.signs, self.costs)


class Certificate(NamedTuple):
    candidate: Candidate
    dual: Dual
    lower_bound: float

    @classmethod
    def of(cls, problem: Problem, w: Vector, totals: Totals) -> "Certificate":
        parts = dual_parts(totals)
        dual = combined(parts)
        candidate = Candidate(w, problem.penalty(w) + float(totals["loss"]))
        return cls(candidate, dual, lower_bound(problem, dual, parts))


@kernel
def _estimate(
    loss: Loss,
    margins: Vector,
    alpha: Vector,
    costs: Vector,
    mu: float,
    estimate: Vector,
    curvature: Vector,
) -> None:
    for i in range(len(margins)):
        estimate[i], curvature[i] = loss.prox(margins[i], alpha[i], costs[i], 1 / mu)
