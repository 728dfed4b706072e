"""Each method of each loss against the loss's formula, minimised numerically."""

import numba
import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from streamsvm.problem.losses import loss_of
from streamsvm.settings import Objective
from tests.support.reference import loss_and_slope

pytestmark = pytest.mark.parametrize(
    "settings",
    [{"loss": "hinge"}, {"loss": "squared-hinge"}, *({"loss": "lp", "p": p} for p in (1.1, 1.7))],
    ids=str,
)


@numba.njit
def compiled(loss, margin, alpha, cost, give):
    return (
        loss.value(margin),
        loss.descent(margin),
        loss.gain(alpha, cost),
        *loss.prox(margin, alpha, cost, give),
    )


def draws():
    rng = np.random.default_rng(0)
    for _ in range(100):
        cost, give = 10 ** rng.uniform(-1, 1, 2)
        yield rng.uniform(-2, 3), cost * rng.random(), cost, give


def least(function):
    return minimize_scalar(function, bounds=(-60, 60), options={"xatol": 1e-11})


def test_value_and_slope(settings):
    loss = loss_of(Objective(**settings))
    for point in draws():
        value, descent, *_ = compiled(loss, *point)
        assert (value, -descent) == pytest.approx(loss_and_slope(point[0], **settings))


def test_gain_is_the_conjugate(settings):
    loss = loss_of(Objective(**settings))
    for margin, alpha, cost, give in draws():
        found = least(lambda m, a=alpha, c=cost: c * loss_and_slope(m, **settings)[0] + a * m)
        assert compiled(loss, margin, alpha, cost, give)[2] == pytest.approx(found.fun, abs=1e-6)


def test_prox_is_the_multiplier_update_and_its_derivative(settings):
    loss = loss_of(Objective(**settings))
    for margin, alpha, cost, give in draws():

        def lagrangian(z, m=margin, a=alpha, c=cost, g=give):
            return c * loss_and_slope(z, **settings)[0] + a * (z - m) + (z - m) ** 2 / (2 * g)

        *_, updated, curvature = compiled(loss, margin, alpha, cost, give)
        nudged = compiled(loss, margin + 1e-7, alpha, cost, give)[3]
        assert updated == pytest.approx(alpha + (least(lagrangian).x - margin) / give, abs=1e-5)
        assert curvature == pytest.approx((updated - nudged) / 1e-7, abs=1e-4)
