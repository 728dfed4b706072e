"""Each method of each loss is checked against the loss's formula, minimised numerically."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar
from scipy.special import entr, expit, log_softmax, softmax

from streamsvm.options import Objective
from streamsvm.problem.losses import loss_of
from streamsvm.problem.softmax import softmax_losses, to_residuals
from tests.support.reference import loss_and_slope

PROXIMAL = [
    {"loss": "hinge"},
    {"loss": "squared-hinge"},
    *({"loss": "lp", "p": p} for p in (1.1, 1.7)),
]
ALL = [*PROXIMAL, {"loss": "logistic"}, *({"loss": "huber", "huber_width": h} for h in (0.1, 2))]


@numba.njit
def compiled(loss, margin, alpha, cost):
    return (
        loss.value(margin),
        -loss.negative_slope(margin),
        loss.curvature(margin),
        loss.dual_term(alpha, cost),
    )


@numba.njit
def prox(loss, margin, alpha, cost, inverse_step):
    return loss.prox(margin, alpha, cost, inverse_step)


def draws():
    rng = np.random.default_rng(0)
    for _ in range(100):
        cost, inverse_step = 10 ** rng.uniform(-1, 1, 2)
        yield rng.uniform(-2, 3), cost * rng.random(), cost, inverse_step


def least(function):
    return minimize_scalar(function, bounds=(-60, 60), options={"xatol": 1e-11})


@pytest.mark.parametrize("settings", ALL, ids=str)
def test_value_slope_and_curvature(settings):
    loss = loss_of(Objective(**settings))
    for margin, alpha, cost, _ in [*draws(), (-800.0, 0.0, 0.0, 1), (800.0, 1.0, 1.0, 1)]:
        value, slope = map(float, loss_and_slope(margin, **settings))
        curvature = (loss_and_slope(margin + 1e-7, **settings)[1] - slope) / 1e-7
        found = compiled(loss, margin, alpha, cost)
        assert found[:2] == pytest.approx((value, slope))
        assert found[2] == pytest.approx(curvature, abs=1e-4)


@pytest.mark.parametrize("settings", ALL, ids=str)
def test_the_dual_term_is_the_conjugate(settings):
    loss = loss_of(Objective(**settings))
    for margin, alpha, cost, _ in [*draws(), (0.0, 0.0, 0.0, 1), (0.0, 2.0, 2.0, 1)]:
        found = least(lambda m, a=alpha, c=cost: c * loss_and_slope(m, **settings)[0] + a * m)
        assert compiled(loss, margin, alpha, cost)[3] == pytest.approx(found.fun, abs=1e-6)


@pytest.mark.parametrize("settings", PROXIMAL, ids=str)
def test_prox_is_the_multiplier_update_and_its_derivative(settings):
    loss = loss_of(Objective(**settings))
    for margin, alpha, cost, inverse_step in draws():

        def lagrangian(z, m=margin, a=alpha, c=cost, g=inverse_step):
            return c * loss_and_slope(z, **settings)[0] + a * (z - m) + (z - m) ** 2 / (2 * g)

        updated, curvature = prox(loss, margin, alpha, cost, inverse_step)
        nudged = prox(loss, margin + 1e-7, alpha, cost, inverse_step)[0]
        assert updated == pytest.approx(
            alpha + (least(lagrangian).x - margin) / inverse_step, abs=1e-5
        )
        assert curvature == pytest.approx((updated - nudged) / 1e-7, abs=1e-4)


def test_softmax_agrees_with_scipy_and_keeps_the_digits_of_tiny_losses():
    rng = np.random.default_rng(0)
    scores, classes = (
        rng.normal(size=(50, 4)) * 10 ** rng.uniform(-1, 3, (50, 1)),
        np.arange(50) % 4,
    )
    residuals = scores.copy()
    losses, entropies = to_residuals(residuals, classes.astype(np.uint16))
    assert entropies == pytest.approx(entr(softmax(scores, axis=1)).sum(axis=1))
    assert losses == pytest.approx(-log_softmax(scores, axis=1)[np.arange(50), classes])
    assert residuals == pytest.approx(softmax(scores, axis=1) - np.eye(4)[classes])
    tiny = softmax_losses(np.array([[0.0, 60.0, 0.0]]), np.array([1]))
    assert tiny == pytest.approx(2 * np.exp(-60), rel=1e-13, abs=0)


def test_the_logistic_step_finds_its_root_at_any_scale():
    loss, rng = loss_of(Objective(loss="logistic")), np.random.default_rng(0)
    for _ in range(300):
        cost, inverse_step, size = 10 ** rng.uniform([-3, -3, -1], [5, 3, 2])
        margin, alpha = size * rng.normal(), cost * rng.choice([0, rng.random(), 1])
        least, span = margin - inverse_step * alpha, inverse_step * cost
        z = brentq(lambda z, a=least, b=span: a + b * expit(-z) - z, least - 1, least + span + 1)
        found = prox(loss, margin, alpha, cost, inverse_step)[0]
        assert found == pytest.approx(cost * expit(-z), rel=1e-4, abs=1e-290)


def test_the_logistic_loss_is_right_to_the_last_digits():
    loss = loss_of(Objective(loss="logistic"))
    for margin in np.geomspace(1e-9, 700, 200) * np.resize([1, -1], 200):
        share, rest = expit(-abs(margin)), expit(abs(margin))
        entropy = -share * np.log(share) - rest * np.log1p(-share)
        expected = np.logaddexp(0, -margin), -expit(-margin), share * rest, entropy
        error = 1e-15 * (2 + abs(margin))
        assert compiled(loss, margin, share, 1.0) == pytest.approx(expected, rel=error, abs=0)


def test_an_unknown_loss_is_an_error_and_not_the_squared_hinge():
    with pytest.raises(ValueError, match="no loss named 'cubic'"):
        loss_of(SimpleNamespace(loss="cubic", p=None, huber_width=None))
