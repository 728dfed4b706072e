"""What every variant of the method computes in its pass over the rows."""

import numpy as np

from streamsvm.compiled import jit
from streamsvm.problem.losses import ProximalLoss
from streamsvm.solvers.margins import Margins
from streamsvm.solvers.solver import Job
from streamsvm.system.arrays import Vector


def first_mu(job: Job) -> float:
    """A multiplier takes 20 steps to reach the mean cost under a margin that is 1 too small."""
    return 0.05 * (job.problem.total_cost / job.extent.rows)


def estimates(margins: Margins, alpha: Vector, mu: float) -> tuple[Vector, Vector]:
    """â, and the curvature of L in each margin once z has been minimised out."""
    loss = margins.problem.proximal_loss
    estimate, curvature = np.empty(len(alpha)), np.empty(len(alpha))
    _estimate(loss, margins.values, alpha, margins.costs, mu, estimate, curvature)
    return estimate, curvature


@jit
def _estimate(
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
