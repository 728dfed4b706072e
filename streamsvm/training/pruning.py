"""Pruning keeps a model of many labels small, and leaves its certificate true.

A problem that has just been certified has some of its tolerance left. It spends that on setting
tiny weights to 0. Near the optimum, dropping the weight wⱼ raises the objective by about ½Hⱼⱼwⱼ²,
where H is the Hessian. The weights for which that is least go first. A pass then computes the
objective of the pruned weights, which replace the others only if the gap is still within the
tolerance. The lower bound is one of the optimum, so it holds for any weights.

Nothing tells beforehand how many weights will stay, so they wait on disk for the end of the run.
"""

import math
from dataclasses import dataclass

import numpy as np

from streamsvm.engine.operations import Steps
from streamsvm.files.spool import Spool
from streamsvm.problem.certificate import Candidate
from streamsvm.problem.kernel import Problem
from streamsvm.problem.rounding import Allowance
from streamsvm.system.arrays import Vector
from streamsvm.training.state import Record
from streamsvm.training.weights import Weights, dense, spooled

PACE = 0.5  # Solvers aim at this share of the tolerance, so that some is left.

_CURVATURE = 4.0  # the sum of the rows' curvatures, as a multiple of the objective
_AIM = 0.9  # A try aims at this share of what is left of the tolerance.
_TRIES = 3
_WORTH_A_PASS = 0.02  # as a share of the weights that are not 0


@dataclass(frozen=True, eq=False)
class Pruning:
    """A plan has this if its problems' weights are pruned and kept sparse."""

    mean_squares: Vector | None  # of each feature over the rows, if they are known
    spool: Spool

    def put_away(self, w: Weights) -> Weights:
        return spooled(w, self.spool)

    def pruned(
        self, problem: Problem, record: Record, rounding: Allowance, tol: float
    ) -> Steps[Record]:
        """Return a certified record with sparse weights, which is certified too."""
        left = record.lower_bound / (1 - tol) - record.objective
        allowed = _AIM * left
        for _ in range(_TRIES):
            if (w := self._without_least(record, allowed)) is None:
                break
            objective = yield from problem.objective(w)
            candidate = yield from rounding.with_error(problem, Candidate(w, objective), tol)
            if (found := record.with_candidate(candidate)).gap <= tol:
                return found.with_weights(self.put_away)
            allowed *= _AIM**2 * left / max(found.objective - record.objective, left, math.ulp(0))
        return record.with_weights(self.put_away)

    def _without_least(self, record: Record, allowed: float) -> Vector | None:
        """Drop the weights that should cost least, up to this much. Return None if they are few."""
        w = dense(record.w)
        places = np.flatnonzero(w[:-1] != 0)
        rises = 0.5 * w[places] ** 2
        if self.mean_squares is not None:
            rises *= 1 + _CURVATURE * record.objective * self.mean_squares[places]
        ordered = np.sort(rises)
        count = int(np.searchsorted(np.cumsum(ordered), allowed))
        if count <= _WORTH_A_PASS * len(places):
            return None
        w = w.copy()
        w[places[rises <= ordered[count - 1]]] = 0
        return w
