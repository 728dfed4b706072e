"""This module has the penalty on the weights, which also decides how the intercept is treated.

A weight vector has one row of weights for each output, and each row ends with its intercept.
"""

from dataclasses import dataclass
from typing import Protocol

from streamsvm.options import Intercept, Objective
from streamsvm.system.arrays import Vector


class Penalty(Protocol):
    """A penalty is the part of the objective that depends on the weights alone."""

    @property
    def intercept(self) -> Intercept: ...

    def value(self, w: Vector) -> float: ...

    def gradient(self, w: Vector) -> Vector: ...

    def project(self, direction: Vector) -> Vector:
        """Return the direction without the intercepts, if they are fixed at 0."""

    def bound(self, dual_term: float, image: Vector) -> float:
        """Return the dual objective of a point α: its dual term minus the penalty's conjugate.

        `image` is Σ αᵢyᵢxᵢ. The penalty may scale α down, where that gives a better bound.
        """


@dataclass(frozen=True)
class L2:
    """The penalty is ½‖w‖², which includes the intercepts only if they are penalized."""

    intercept: Intercept
    outputs: int = 1

    def value(self, w: Vector) -> float:
        return 0.5 * float(w @ self.gradient(w))

    def gradient(self, w: Vector) -> Vector:
        return w if self.intercept == "penalized" else self._without_intercepts(w)

    def project(self, direction: Vector) -> Vector:
        return self._without_intercepts(direction) if self.intercept == "none" else direction

    def bound(self, dual_term: float, image: Vector) -> float:
        return quadratic_bound(dual_term, self.value(image))  # ½‖·‖² is its own conjugate.

    def _without_intercepts(self, w: Vector) -> Vector:
        w = w.copy()
        w.reshape(self.outputs, -1)[:, -1] = 0
        return w


def quadratic_bound(dual_term: float, conjugate: float) -> float:
    """Return the largest θ·dual_term − θ²·conjugate for θ in [0, 1].

    Far from the optimum, scaling α down by θ gives a better bound, and never one below 0.
    """
    if dual_term <= 0:
        return 0.0
    scale = 1.0 if 2 * conjugate <= dual_term else dual_term / (2 * conjugate)
    return float(scale * dual_term - scale * scale * conjugate)


def penalty_of(objective: Objective, outputs: int = 1) -> Penalty:
    """Return the penalty of a problem that has `outputs` rows of weights."""
    return L2(objective.intercept, outputs)
