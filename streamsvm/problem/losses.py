"""Each loss is written once here, as methods that compiled loops call for one row.

A row with the margin m and the cost c = C·s adds c·value(m) to the objective. Its dual variable
α adds the *dual term*

    g(α) = min over m of  c·value(m) + α·m

to the dual objective. That is minus the convex conjugate of c·value, at −α.

A classifier's loss falls as the margin grows, so its α is never negative. In regression the margin
is the score minus the target. That loss grows on both sides, so its α may have either sign.
"""

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from streamsvm.compiled import exp_negative, inline, log, log1p, methods
from streamsvm.options import Objective

_TINY = sys.float_info.min  # A row without cost has α = 0, and dividing by this needs no branch.
_NEARLY_ONE = 1 - sys.float_info.epsilon / 2
# Newton's method for the logistic step ends at this change of margin, and errs by about its square.
_SMALL_STEP, _MOST_ITERATIONS = 0.01, 800


class Derivatives(Protocol):
    """A Newton step needs only the first two derivatives of a loss."""

    def negative_slope(self, margin: float) -> float:
        """Return minus the first derivative. At the optimum, α is the cost times this.

        Its values at the two infinities are therefore the limits of α over the cost.
        """

    def curvature(self, margin: float) -> float:
        """Return the second derivative."""


class Loss(Derivatives, Protocol):
    """A loss also has the values that the objective and its lower bound need."""

    def value(self, margin: float) -> float: ...

    def dual_term(self, alpha: float, cost: float) -> float:
        """Return g(α), the row's term of the dual objective."""


class ProximalLoss(Loss, Protocol):
    """A proximal loss also serves the solvers that update α directly."""

    def dual_slope(self, alpha: float, cost: float) -> float:
        """Return g′(α), which is the margin at which α would not move."""

    def dual_gradient(self, margin: float, alpha: float, cost: float) -> tuple[float, int]:
        """Return G = margin − g′(α), and the sign of G that would hold α where it is.

        That sign is 0 unless α is at a limit, or at a corner of g.
        """

    def max_alpha(self, cost: float) -> float:
        """Return the largest feasible α, which Hsieh et al. call U."""

    def prox(
        self, margin: float, alpha: float, cost: float, inverse_step: float
    ) -> tuple[float, float]:
        """Return the a that maximises g(a) − a·margin − inverse_step·(a − α)²/2, and −da/dmargin.

        With inverse_step = ‖x‖², this is a step of dual coordinate descent. With inverse_step =
        1/μ, it is the multiplier update of the augmented Lagrangian, whose curvature is the second
        result.
        """


_METHODS, _PROXIMAL_METHODS = (
    [name for name in dir(kind) if not name.startswith("_")] for kind in (Loss, ProximalLoss)
)


@methods(*_PROXIMAL_METHODS)
class PowerHinge(NamedTuple):
    """This is max(0, 1 − m)ᵖ for p in [1, 2]. The hinge and its square have closed forms."""

    p: float

    def value(self, margin: float) -> float:
        shortfall = max(1.0 - margin, 0.0)
        if self.p == 2:
            return shortfall * shortfall
        return shortfall if self.p == 1 or shortfall == 0 else math.pow(shortfall, self.p)

    def negative_slope(self, margin: float) -> float:
        shortfall = max(1.0 - margin, 0.0)
        if self.p == 2:
            return 2 * shortfall
        return self.p * math.pow(shortfall, self.p - 1) if shortfall else 0.0

    def curvature(self, margin: float) -> float:
        if self.p == 2:
            return 2.0 * (margin < 1)
        return self.p * (self.p - 1) * math.pow(1.0 - margin, self.p - 2) if margin < 1 else 0.0

    def dual_term(self, alpha: float, cost: float) -> float:
        if self.p == 2:
            return alpha * (1.0 - 0.25 * alpha / max(cost, _TINY))
        shortfall = 1.0 - self.dual_slope(alpha, cost)
        return alpha * (1.0 - shortfall * (self.p - 1) / self.p)

    def dual_slope(self, alpha: float, cost: float) -> float:
        if self.p == 2:
            return 1.0 - 0.5 * alpha / max(cost, _TINY)
        if self.p == 1 or alpha == 0:
            return 1.0
        return 1.0 - math.pow(alpha / (cost * self.p), 1 / (self.p - 1))

    def dual_gradient(self, margin: float, alpha: float, cost: float) -> tuple[float, int]:
        return _from_zero_up(self, margin, alpha, cost)

    def max_alpha(self, cost: float) -> float:
        return cost if self.p == 1 or cost == 0 else math.inf

    def prox(
        self, margin: float, alpha: float, cost: float, inverse_step: float
    ) -> tuple[float, float]:
        rhs = 1.0 - margin + inverse_step * alpha
        if rhs <= 0 or cost == 0:
            return 0.0, 0.0
        if self.p == 1:
            return (
                (cost, 0.0)
                if rhs >= inverse_step * cost
                else (rhs / inverse_step, 1 / inverse_step)
            )
        if self.p == 2:
            curvature = 1 / (inverse_step + 0.5 / cost)
            return rhs * curvature, curvature
        return _power_prox(self.p, rhs, cost, inverse_step)


@inline
def _from_zero_up(
    loss: ProximalLoss, margin: float, alpha: float, cost: float
) -> tuple[float, int]:
    """Return the `dual_gradient` of a loss whose α lies between 0 and `max_alpha`."""
    holding = 1 if alpha == 0 else -1 if alpha == loss.max_alpha(cost) else 0
    return margin - loss.dual_slope(alpha, cost), holding


@inline
def _power_prox(p: float, rhs: float, cost: float, inverse_step: float) -> tuple[float, float]:
    """Solve e + inverse_step·a = rhs, where e is the shortfall that goes with a = cost·p·e^(p−1).

    This is equation 11 of Nie et al. in terms of yᵢeᵢ, which restores the factor yᵢ that it drops.
    In u = e^(p−1) the left side is convex, so Newton's method descends to the root from any point
    above it.
    """
    power, stiffness = 1 / (p - 1), inverse_step * cost * p
    u = min(math.pow(rhs, p - 1), rhs / stiffness)
    rate = stiffness
    for _ in range(100):
        shortfall_over_u = math.pow(u, power - 1)
        rate = stiffness + power * shortfall_over_u
        step = ((shortfall_over_u + stiffness) * u - rhs) / rate
        u -= step
        if step <= 1e-14 * u:
            break
    return cost * p * u, cost * p / rate


@methods(*_METHODS, "prox")
class Huber(NamedTuple):
    """This is the hinge with a parabola within `width` of its corner (Chapelle, equation 2.18)."""

    width: float

    def value(self, margin: float) -> float:
        if margin < 1 - self.width:
            return 1.0 - margin
        return self.width * self.negative_slope(margin) ** 2

    def negative_slope(self, margin: float) -> float:
        return min(max(0.5 + (1.0 - margin) / (2 * self.width), 0.0), 1.0)

    def curvature(self, margin: float) -> float:
        return 1 / (2 * self.width) if abs(1.0 - margin) <= self.width else 0.0

    def dual_term(self, alpha: float, cost: float) -> float:
        return alpha * (1.0 + self.width * (1.0 - alpha / cost)) if alpha else 0.0

    def prox(
        self, margin: float, alpha: float, cost: float, inverse_step: float
    ) -> tuple[float, float]:
        curvature = cost / (inverse_step * cost + 2 * self.width)
        best = (1.0 + self.width - margin + inverse_step * alpha) * curvature
        return min(max(best, 0.0), cost), curvature * (0 < best < cost)


@methods(*_PROXIMAL_METHODS)
class Logistic(NamedTuple):
    """This is log(1 + e⁻ᵐ)."""

    unused: float = 0.0  # numba cannot pass a tuple without fields.

    def value(self, margin: float) -> float:
        return max(-margin, 0.0) + log1p(exp_negative(-abs(margin)))

    def negative_slope(self, margin: float) -> float:
        small = exp_negative(-abs(margin))
        return (small if margin > 0 else 1.0) / (1.0 + small)

    def curvature(self, margin: float) -> float:
        small = exp_negative(-abs(margin))
        return small / (1.0 + small) ** 2

    def dual_term(self, alpha: float, cost: float) -> float:
        share = alpha / max(cost, _TINY)
        entropy = -(share * log(share) + (1.0 - share) * log1p(-min(share, _NEARLY_ONE)))
        return cost * entropy if (share > 0) & (share < 1) else 0.0

    def dual_slope(self, alpha: float, cost: float) -> float:
        return log(cost - alpha) - log(alpha)

    def dual_gradient(self, margin: float, alpha: float, cost: float) -> tuple[float, int]:
        return _from_zero_up(self, margin, alpha, cost)

    def max_alpha(self, cost: float) -> float:
        return cost

    def prox(
        self, margin: float, alpha: float, cost: float, inverse_step: float
    ) -> tuple[float, float]:
        """Solve z = margin + inverse_step·(a − α) for the margin z that goes with a.

        Yu, Huang and Lin (2011) solve for a itself. In z, the equation is convex on one side of 0
        and concave on the other, so Newton's method converges from between 0 and the root.
        """
        at_zero = margin + inverse_step * (0.5 * cost - alpha)  # It has the root's sign.
        least = margin - inverse_step * alpha
        z = max(least, 0.0) if at_zero > 0 else min(least + inverse_step * cost, 0.0)
        a = h = 0.0
        for _ in range(_MOST_ITERATIONS):
            a, h = cost * self.negative_slope(z), cost * self.curvature(z)
            step = (least + inverse_step * a - z) / (1.0 + inverse_step * h)
            z, a = z + step, a - h * step
            if abs(step) < _SMALL_STEP:
                break
        return min(max(a, 0.0), cost), h / (1.0 + inverse_step * h)


@methods(*_PROXIMAL_METHODS)
class Insensitive(NamedTuple):
    """This is max(0, |m| − ε)ᵖ, for p of 1 or 2. The margins within ε of 0 are the *tube*."""

    p: float
    epsilon: float

    def value(self, margin: float) -> float:
        excess = max(abs(margin) - self.epsilon, 0.0)
        return excess * excess if self.p == 2 else excess

    def negative_slope(self, margin: float) -> float:
        excess = max(abs(margin) - self.epsilon, 0.0)
        return math.copysign(2 * excess if self.p == 2 else 1.0 * (excess > 0), -margin)

    def curvature(self, margin: float) -> float:
        return 2.0 * ((self.p == 2) & (abs(margin) >= self.epsilon))

    def dual_term(self, alpha: float, cost: float) -> float:
        quadratic = 0.25 * alpha * (alpha / max(cost, _TINY)) if self.p == 2 else 0.0
        return -self.epsilon * abs(alpha) - quadratic

    def dual_slope(self, alpha: float, cost: float) -> float:
        edge = -math.copysign(self.epsilon, alpha) if alpha else 0.0
        return edge - 0.5 * alpha / max(cost, _TINY) if self.p == 2 else edge

    def dual_gradient(self, margin: float, alpha: float, cost: float) -> tuple[float, int]:
        if alpha == 0:  # g has a corner here, and the tube's nearer edge counts.
            return (margin + self.epsilon, 1) if margin < 0 else (margin - self.epsilon, -1)
        limit = self.max_alpha(cost)
        return margin - self.dual_slope(alpha, cost), int(alpha == -limit) - int(alpha == limit)

    def max_alpha(self, cost: float) -> float:
        return cost if self.p == 1 or cost == 0 else math.inf

    def prox(
        self, margin: float, alpha: float, cost: float, inverse_step: float
    ) -> tuple[float, float]:
        pull = inverse_step * alpha - margin
        excess = abs(pull) - self.epsilon
        if excess < 0 or cost == 0:
            return 0.0, 0.0
        if self.p == 1 and excess >= inverse_step * cost:
            return math.copysign(cost, pull) if excess else 0.0, 0.0
        curvature = 1 / (inverse_step + (0.5 / cost if self.p == 2 else 0.0))
        return math.copysign(excess * curvature, pull), curvature


@methods(*_METHODS)
class RoundedTube(NamedTuple):
    """This is max(0, |m| − ε), with a parabola within `width` of each corner, as `Huber` has.

    The parabolas of a narrow tube end at 0, where they would otherwise overlap.
    """

    epsilon: float
    width: float

    def value(self, margin: float) -> float:
        beyond = max(abs(margin) - self.epsilon - self.width, 0.0)
        return beyond + 0.5 * _parabola_span(self) * self.negative_slope(margin) ** 2

    def negative_slope(self, margin: float) -> float:
        inside = abs(margin) - max(self.epsilon - self.width, 0.0)
        return math.copysign(min(max(inside / _parabola_span(self), 0.0), 1.0), -margin)

    def curvature(self, margin: float) -> float:
        is_near = abs(abs(margin) - self.epsilon) <= self.width
        return 1 / _parabola_span(self) if is_near else 0.0

    def dual_term(self, alpha: float, cost: float) -> float:
        share = abs(alpha) / max(cost, _TINY)
        start = max(self.epsilon - self.width, 0.0)
        return -abs(alpha) * (start + 0.5 * _parabola_span(self) * share)


@inline
def _parabola_span(loss: RoundedTube) -> float:
    return loss.width + min(loss.epsilon, loss.width)


HINGE = PowerHinge(1.0)


def has_corner(loss: Loss) -> bool:
    """Tell whether a loss is piecewise linear, so that it has no curvature to go by."""
    return isinstance(loss, PowerHinge | Insensitive) and loss.p == 1


def rounded(loss: Loss, width: float) -> Loss:
    """Return a loss with a parabola within `width` of each corner that it has."""
    if not has_corner(loss):
        return loss
    return RoundedTube(loss.epsilon, width) if isinstance(loss, Insensitive) else Huber(width)


# This table builds the loss for each name of `--loss` from the objective's settings.
_LOSSES: dict[str, Callable[[Any], Loss]] = {
    "hinge": lambda _: HINGE,
    "squared-hinge": lambda _: PowerHinge(2.0),
    "lp": lambda objective: PowerHinge(objective.p),
    "huber": lambda objective: Huber(objective.huber_width),
    "logistic": lambda _: Logistic(),
    "epsilon-insensitive": lambda objective: Insensitive(1.0, objective.epsilon),
    "squared-epsilon-insensitive": lambda objective: Insensitive(2.0, objective.epsilon),
}


def loss_of(objective: Objective) -> Loss:
    if objective.loss not in _LOSSES:
        raise ValueError(f"There is no loss named {objective.loss!r}.")
    return _LOSSES[objective.loss](objective)
