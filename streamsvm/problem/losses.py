"""Each loss, once, as methods that kernels call for one row.

A row with margin m and cost c = C·s adds c·value(m) to the objective. Its dual variable α ≥ 0
adds gain(α) = min over m of c·value(m) + α·m to the dual.
"""

import math
from typing import NamedTuple, Protocol

from streamsvm.compiled import inline, methods
from streamsvm.settings import Objective


class Loss(Protocol):
    def value(self, margin: float) -> float: ...

    def descent(self, margin: float) -> float:
        """Minus the slope: at the optimum, α is the cost times this."""

    def gain(self, alpha: float, cost: float) -> float:
        """The conjugate: the row's term of the dual."""

    def balance(self, alpha: float, cost: float) -> float:
        """The slope of the gain, which is the margin at which α would not move."""

    def ceiling(self, cost: float) -> float:
        """The largest α."""

    def prox(self, margin: float, alpha: float, cost: float, give: float) -> tuple[float, float]:
        """The a that maximises gain(a) − a·margin − give·(a − α)²/2, and −da/dmargin.

        With give = ‖x‖² this is a step of dual coordinate descent. With give = 1/μ it is the
        multiplier update of the augmented Lagrangian, whose curvature is the second result.
        """


LOSS_METHODS = tuple(name for name in vars(Loss) if not name.startswith("_"))


@methods(*LOSS_METHODS)
class PowerHinge(NamedTuple):
    """max(0, 1 − m)ᵖ for p in [1, 2]. The hinge and its square have closed forms."""

    p: float

    def value(self, margin: float) -> float:
        shortfall = max(1.0 - margin, 0.0)
        if self.p == 1 or shortfall == 0:
            return shortfall
        return shortfall * shortfall if self.p == 2 else math.pow(shortfall, self.p)

    def descent(self, margin: float) -> float:
        return self.p * math.pow(1.0 - margin, self.p - 1) if margin < 1 else 0.0

    def gain(self, alpha: float, cost: float) -> float:
        shortfall = 1.0 - self.balance(alpha, cost)
        return alpha * (1.0 - shortfall * (self.p - 1) / self.p)

    def balance(self, alpha: float, cost: float) -> float:
        if self.p == 1 or alpha == 0:
            return 1.0
        slope = alpha / (cost * self.p)
        return 1.0 - (slope if self.p == 2 else math.pow(slope, 1 / (self.p - 1)))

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


def loss_of(objective: Objective) -> Loss:
    return PowerHinge(objective.p or {"hinge": 1.0, "squared-hinge": 2.0}[objective.loss])
