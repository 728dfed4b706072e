"""This module bounds the optimum from below, at the weights of a proximal Newton step.

- The *plain* bound scales α down until its image is within the thresholds, and so needs far more
  digits than the objective.
- Where the working set is only a sample, those digits would cost many passes. So once the objective
  is nearly right, the sample's α absorb what exceeds the thresholds. That *corrected* bound takes
  no pass.
- Beside huge columns or targets, doubles lack those digits. `large_columns` then proves the
  *whitened* bound, in two passes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from streamsvm.engine.operations import Block, Reduce, Scope, Steps
from streamsvm.problem.certificate import combined
from streamsvm.problem.penalty import ElasticNet
from streamsvm.solvers import large_columns
from streamsvm.solvers.lbfgs.terms import Terms
from streamsvm.solvers.proximal.quadratic import Means, Quadratic, minimise_with_products
from streamsvm.solvers.proximal.smooth import Point, SummedLoss, add_moments
from streamsvm.solvers.solver import Context
from streamsvm.system.arrays import Array, Vector

_EXCESS = 0.4  # The image may exceed its thresholds by this share of the tolerance.
_SETTLED = 1e-3  # a decrease, as a share of the tolerance


def allowed_excess(tol: float, penalty: ElasticNet) -> float:
    """Return how far a slope may exceed its threshold, if the gap is to be within `tol`."""
    return _EXCESS * tol * penalty.ratio


@dataclass(frozen=True)
class Bounds:
    """These are the bounds from a pass over all rows, which has found `point` at w."""

    context: Context[Any]
    w: Vector
    point: Point
    terms: Terms  # for visits of the rows
    lowered: Terms  # the same with the lowered thresholds, for which a bound has to hold

    def plain(self) -> float:
        return self.lowered.lower_bound(self.point.parts)

    def is_worth_correcting(self, decrease: float, objective: float) -> bool:
        """Tell whether the sample could close the gap. It pays for the rows that it lacks."""
        allowed = self.context.tol * objective
        return self.point.omits_rows and decrease <= allowed * self.context.extent.working_share

    def corrected(self, extra: Vector) -> Steps[float]:
        """Move the sample's α as a Newton step on their rows alone would, and return the bound.

        `extra` is added to the diagonal of the sample's Hessian.
        """
        terms, w, point, penalty = self.terms, self.w, self.point, self._penalty

        def on_sample(visit: Callable[[Block], Any], **weights: Array) -> Reduce:
            return Reduce(visit, terms.beside_weights(w) | weights, Scope.WORKING_SET, name="bound")

        totals = yield from on_sample(
            lambda it: terms.add_sample(it, add_moments), w=terms.shaped(w)
        )
        if not totals:
            return self.plain()
        # A column that the sample lacks cannot be corrected, and gets its true curvature.
        diagonal = totals.pop("diagonal").ravel()
        extra = extra + point.diagonal * (diagonal == 0)
        q = Quadratic.at(w, point.gradient, penalty, diagonal + extra)
        q = q._replace(gradient=penalty.project(q.gradient))

        def times(vector: Vector) -> Steps[Vector]:
            totals = yield from on_sample(terms.add_product, vector=terms.shaped(vector))
            return penalty.project(totals["product"].ravel() + extra * vector)

        means = Means.of(np.atleast_2d(totals.pop("sums")), np.arange(len(w)))
        means = means._replace(values=penalty.project(means.values))
        excess = allowed_excess(self.context.tol, penalty)
        z, _ = yield from minimise_with_products(
            q, times, means, lambda slopes: np.abs(slopes).max() <= excess
        )
        changes = terms.dual((yield from on_sample(terms.add_moved, step=terms.shaped(z - w))))
        parts = [combined(pair) for pair in zip(point.parts, changes, strict=True)]
        return max(self.lowered.lower_bound(parts), self.plain())

    def is_blurred(self, decrease: float, objective: float, bound: float) -> bool:
        """Tell whether the weights have settled, and large columns may be what spoils the bound."""
        if not self.context.large:
            return False
        allowed, rest = self.context.tol * objective, objective - bound - self.point.slack(self.w)
        return decrease <= _SETTLED * allowed and rest > allowed / 2

    def whitened(self, smooth: SummedLoss) -> Steps[float]:
        """Bound the optimum by an α whose image is exact in the large columns."""
        w, gradient, penalty, large = self.w, self.point.gradient, self._penalty, self.context.large
        assert large

        def visit(block: Block) -> None:
            z = large.whitened(block, len(w) - 1)
            large_columns.add_bound_sums(block, z, *smooth.alpha_and_signs(block))

        totals = yield from Reduce(visit, {"w": w}, name="bound")
        problem = replace(smooth.problem, penalty=penalty)
        limits = np.maximum(penalty.thresholds(len(w)), 0)
        of_l1 = np.where(w == 0, np.clip(-gradient, -limits, limits), np.sign(w) * limits)
        target = of_l1 + penalty.gradient(w)
        return (
            yield from large_columns.corrected_bound(
                problem, large, target, totals, Scope.ALL_BLOCKS
            )
        )

    @property
    def _penalty(self) -> ElasticNet:
        return cast(ElasticNet, self.lowered.problem.penalty)
