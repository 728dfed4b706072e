"""Each loss, once, as methods that kernels call for one row.

A row with margin m and cost c = C·s adds c·value(m) to the objective. Its dual variable α ≥ 0
adds gain(α) = min over m of c·value(m) + α·m to the dual.
"""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from streamsvm.compiled import inline, methods
from streamsvm.options import Objective

_TINY = sys.float_info.min  # A row without cost has α = 0, and dividing by this needs no branch.


class Derivatives(Protocol):
    def descent(self, margin: float) -> float:
        """Minus the slope: at the optimum, α is the cost times this."""

    def curvature(self, margin: float) -> float: ...


class Loss(Derivatives, Protocol):
    def value(self, margin: float) -> float: ...

    def gain(self, alpha: float, cost: float) -> float:
        """The conjugate: the row's term of the dual."""


class ProximalLoss(Loss, Protocol):
    """A loss for the solvers that move α."""

    def balance(self, alpha: float, cost: float) -> float:
        """The slope of the gain, which is the margin at which α would not move."""

    def ceiling(self, cost: float) -> float:
        """The largest α."""

    def prox(self, margin: float, alpha: float, cost: float, give: float) -> tuple[float, float]:
        """The a that maximises gain(a) − a·margin − give·(a − α)²/2, and −da/dmargin.

        With give = ‖x‖² this is a step of dual coordinate descent. With give = 1/μ it is the
        multiplier update of the augmented Lagrangian, whose curvature is the second result.
        """


_METHODS, _PROXIMAL_METHODS = (
    [name for name in dir(kind) if not name.startswith("_")] for kind in (Loss, ProximalLoss)
)


@methods(*_PROXIMAL_METHODS)
class PowerHinge(NamedTuple):
    """max(0, 1 − m)ᵖ for p in [1, 2]. The hinge and its square have closed forms."""

    p: float

    def value(self, margin: float) -> float:
        shortfall = max(1.0 - margin, 0.0)
        if self.p == 2:
            return shortfall * shortfall
        return shortfall if self.p == 1 or shortfall == 0 else math.pow(shortfall, self.p)

    def descent(self, margin: float) -> float:
        shortfall = max(1.0 - margin, 0.0)
        if self.p == 2:
            return 2 * shortfall
        return self.p * math.pow(shortfall, self.p - 1) if shortfall else 0.0

    def curvature(self, margin: float) -> float:
        if self.p == 2:
            return 2.0 * (margin < 1)
        return self.p * (self.p - 1) * math.pow(1.0 - margin, self.p - 2) if margin < 1 else 0.0

    def gain(self, alpha: float, cost: float) -> float:
        if self.p == 2:
            return alpha * (1.0 - 0.25 * alpha / max(cost, _TINY))
        shortfall = 1.0 - self.balance(alpha, cost)
        return alpha * (1.0 - shortfall * (self.p - 1) / self.p)

    def balance(self, alpha: float, cost: float) -> float:
        if self.p == 2:
            return 1.0 - 0.5 * alpha / max(cost, _TINY)
        if self.p == 1 or alpha == 0:
            return 1.0
        return 1.0 - math.pow(alpha / (cost * self.p), 1 / (self.p - 1))

    def ceiling(self, cost: float) -> float:
        return cost if self.p == 1 or cost == 0 else math.inf

    def prox(self, margin: float, alpha: float, cost: float, give: float) -> tuple[float, float]:
        pull = 1.0 - margin + give * alpha
        if pull <= 0 or cost == 0:
            return 0.0, 0.0
        if self.p == 1:
            return (cost, 0.0) if pull >= give * cost else (pull / give, 1 / give)
        if self.p == 2:
            curvature = 1 / (give + 0.5 / cost)
            return pull * curvature, curvature
        return _power_prox(self.p, pull, cost, give)


@inline
def _power_prox(p: float, pull: float, cost: float, give: float) -> tuple[float, float]:
    """Solve e + give·a = pull, where e is the shortfall that goes with a = cost·p·e^(p−1).

    This is equation 11 of Nie et al. in terms of yᵢeᵢ, which restores the factor yᵢ that it drops.
    In u = e^(p−1) the left side is convex, so Newton's method descends to the root from any point
    above it.
    """
    power, stiffness = 1 / (p - 1), give * cost * p
    u = min(math.pow(pull, p - 1), pull / stiffness)
    rate = stiffness
    for _ in range(100):
        shortfall_over_u = math.pow(u, power - 1)
        rate = stiffness + power * shortfall_over_u
        step = ((shortfall_over_u + stiffness) * u - pull) / rate
        u -= step
        if step <= 1e-14 * u:
            break
    return cost * p * u, cost * p / rate


@methods(*_METHODS)
class Huber(NamedTuple):
    """The hinge, with a parabola for its corner within `width` of 1 (Chapelle, equation 2.18)."""

    width: float

    def value(self, margin: float) -> float:
        if margin < 1 - self.width:
            return 1.0 - margin
        return self.width * self.descent(margin) ** 2

    def descent(self, margin: float) -> float:
        return min(max(0.5 + (1.0 - margin) / (2 * self.width), 0.0), 1.0)

    def curvature(self, margin: float) -> float:
        return 1 / (2 * self.width) if abs(1.0 - margin) <= self.width else 0.0

    def gain(self, alpha: float, cost: float) -> float:
        return alpha * (1.0 + self.width * (1.0 - alpha / cost)) if alpha else 0.0


@methods(*_METHODS)
class Logistic(NamedTuple):
    """log(1 + e⁻ᵐ)"""

    unused: float = 0.0  # numba cannot pass a tuple without fields.

    def value(self, margin: float) -> float:
        return max(-margin, 0.0) + math.log1p(math.exp(-abs(margin)))

    def descent(self, margin: float) -> float:
        small = math.exp(-abs(margin))
        return (small if margin > 0 else 1.0) / (1.0 + small)

    def curvature(self, margin: float) -> float:
        small = math.exp(-abs(margin))
        return small / (1.0 + small) ** 2

    def gain(self, alpha: float, cost: float) -> float:
        share = alpha / cost if alpha else 0.0
        if not 0 < share < 1:
            return 0.0
        return -cost * (share * math.log(share) + (1.0 - share) * math.log1p(-share))


HINGE = PowerHinge(1.0)

# How each name of `--loss` is built from the objective's settings.
_LOSSES: dict[str, Callable[[Any], Loss]] = {
    "hinge": lambda _: HINGE,
    "squared-hinge": lambda _: PowerHinge(2.0),
    "lp": lambda objective: PowerHinge(objective.p),
    "huber": lambda objective: Huber(objective.huber_width),
    "logistic": lambda _: Logistic(),
}


def loss_of(objective: Objective) -> Loss:
    return _LOSSES[objective.loss](objective)
