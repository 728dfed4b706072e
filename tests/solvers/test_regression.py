"""Every solver of regression certifies the optimum that an interior point method finds."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import StandardScaler

import streamsvm
from streamsvm.problem.losses import Insensitive, RoundedTube
from tests.support import dna, regression
from tests.support.data import libsvm_text
from tests.support.engines import cramp
from tests.support.regression import ABSOLUTE, LOSSES, SQUARED, assert_certified, measured

INTERCEPTS = "penalized", "free", "none"
WAYS = [
    *({"solver": name} for name in ("auto", "dcd", "newton", "alm", "barrier", "lbfgs")),
    {"shrinking": False},
    {"alm_step": "exact"},
]


def ways_for(loss):
    return [way for way in WAYS if loss == SQUARED or way != {"solver": "lbfgs"}]


@pytest.mark.parametrize(
    "loss",
    [Insensitive(p, epsilon) for p in (1.0, 2.0) for epsilon in (0.0, 0.4)]
    + [RoundedTube(epsilon, 0.3) for epsilon in (0.0, 0.1, 0.5)],
    ids=repr,
)
def test_a_loss_agrees_with_its_definitions_on_a_grid(loss):
    grid, cost = np.linspace(-4, 4, 4001), 1.7
    values = np.array([loss.value(margin) for margin in grid])
    for margin in (-2.21, -0.45, -0.03, 0.25, 0.61, 1.3):
        slope = (loss.value(margin - 1e-6) - loss.value(margin + 1e-6)) / 2e-6
        bend = (loss.negative_slope(margin - 1e-6) - loss.negative_slope(margin + 1e-6)) / 2e-6
        assert (loss.negative_slope(margin), loss.curvature(margin)) == pytest.approx((slope, bend))
    for alpha in (-1.7, -0.5, 0.0, 0.9):
        least = (cost * values + alpha * grid).min()
        assert loss.dual_term(alpha, cost) == pytest.approx(least, abs=1e-5)
    if isinstance(loss, Insensitive):
        alphas = grid[abs(grid) <= loss.max_alpha(cost)]
        terms = np.array([loss.dual_term(alpha, cost) for alpha in alphas])
        for margin, alpha in ((-1.0, 0.0), (0.3, 0.1), (0.2, -0.9), (2.5, -1.0)):
            best = alphas[np.argmax(terms - alphas * margin - 0.4 * (alphas - alpha) ** 2)]
            assert loss.prox(margin, alpha, cost, 0.8)[0] == pytest.approx(best, abs=3e-3)


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("loss", LOSSES)
def test_every_solver_certifies_weighted_rows(loss, intercept):
    (X, y), weights = measured(), np.random.default_rng(0).integers(0, 4, 300) / 2
    store = streamsvm.convert((X, y, weights), "data.zarr", block_size="16KiB")
    problem = {"loss": loss, "intercept": intercept, "epsilon": 0.2}
    for way in ways_for(loss):
        result = streamsvm.train(store, C=0.3, **problem, **way)
        assert_certified(result, X, y, C=0.3 * weights, **problem)


@pytest.mark.parametrize("loss", LOSSES)
def test_wide_rows_that_do_not_fit_in_the_working_set(loss, monkeypatch):
    X, y = measured(rows=1200, features=1100)
    store = streamsvm.convert((X, y), "data.zarr", block_size="16KiB")
    cramp(monkeypatch.setattr)
    for solver in ("dcd", "lbfgs" if loss == SQUARED else "alm"):
        result = streamsvm.train(store, loss=loss, intercept="free", C=0.1, tol=0.01, solver=solver)
        assert_certified(result, X, y, 0.01, loss=loss, intercept="free", C=0.1)


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("loss", LOSSES)
def test_sparse_rows_under_standard_scaling(loss, intercept):
    (X, y), problem = measured(features=12), {"loss": loss, "intercept": intercept, "epsilon": 0.1}
    scaled = sparse.csr_array(StandardScaler().fit_transform(X.toarray()))
    best = regression.optimum(scaled, y, **problem)
    result = streamsvm.train((X, y), scale="standard", **problem)
    assert best * (1 - 1.1e-3) <= result.lower_bound <= best * (1 + 1e-12)
    assert streamsvm.evaluate(result.model, (X, y)).objective == pytest.approx(result.objective)


@pytest.mark.parametrize("loss", LOSSES)
def test_gapped_k_mers(loss):
    X, _ = dna.peaks(80)
    explicit = sparse.csr_array(dna.gapped_matrix(X, 4, 2))
    problem = {"loss": loss, "intercept": "free", "C": 3.0}
    y = 7 + explicit @ np.random.default_rng(0).normal(0, 5, explicit.shape[1])
    assert_certified(streamsvm.train((X, y), gapped=(4, 2), **problem), explicit, y, **problem)


def test_a_free_intercept_settles_over_many_blocks_without_shrinking():
    (X, y), problem = measured(rows=1200), {"loss": ABSOLUTE, "intercept": "free", "C": 0.02}
    store = streamsvm.convert((X, y), "data.zarr", block_size="16KiB")
    assert_certified(streamsvm.train(store, shrinking=False, **problem), X, y, **problem)


@pytest.mark.parametrize("seed", range(16))
def test_a_bound_is_true_wherever_a_run_stops(seed):
    """Labels have any scale and mean, columns any scale, and some runs start from a poor model."""
    rng = np.random.default_rng(seed)
    X, y = measured(rows=int(rng.integers(30, 150)), features=20, seed=seed)
    X = sparse.csr_array(X @ sparse.diags(2.0 ** rng.integers(-3, 4, 20)))
    unit, loss = 10.0 ** rng.integers(-9, 10), LOSSES[seed % 2]
    y, C = unit * (y + rng.choice([0, 30])), 10 ** rng.uniform(-2, 1) * unit ** (loss == ABSOLUTE)
    problem = {"loss": loss, "intercept": INTERCEPTS[seed % 3], "C": C}
    problem["epsilon"] = unit * rng.choice([0, 0.1, 1])
    store, best = streamsvm.convert((X, y), "data.zarr"), regression.optimum(X, y, **problem)
    start = None
    for way in ways_for(loss):
        passes = int(rng.integers(1, 12))
        result = streamsvm.train(store, max_passes=passes, warm_start=start, **problem, **way)
        assert result.lower_bound <= best * (1 + 1e-12)
        start = result.model if rng.random() < 0.5 else None
    assert_certified(streamsvm.train(store, **problem), X, y, **problem)


@pytest.mark.parametrize("loss", LOSSES)
def test_labels_of_a_billion_keep_their_last_digits(loss):
    X, y = measured()
    problem = {"loss": loss, "intercept": "free", "epsilon": 0.1}
    store = streamsvm.convert((X, y := y + 1e9), "data.zarr")
    for solver in ("dcd", "newton", "alm"):
        assert_certified(streamsvm.train(store, solver=solver, **problem), X, y, **problem)


@pytest.mark.parametrize("loss", LOSSES)
def test_labels_whose_digits_are_too_few_for_a_proof_get_none(loss):
    X, y = measured()
    y, problem = y + 1e14, {"loss": loss, "intercept": "free"}
    for solver in ("dcd", "newton"):
        result = streamsvm.train((X, y), solver=solver, max_passes=20, **problem)
        assert result.lower_bound <= regression.optimum(X, y, **problem)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_timestamp_needs_no_scaling(loss):
    """The optimum barely differs from that of a column in days, whose weight has no penalty."""
    X, y = measured("dense")
    days = np.random.default_rng(0).integers(0, 1024, len(y)) / 512 - 1
    y, problem = y + days, {"loss": loss, "intercept": "free", "epsilon": 0.1}
    stamped = sparse.hstack([X, (2.0**40 + 2.0**30 * days)[:, None]], "csr")
    result = streamsvm.train((stamped, y), **problem)
    best = regression.optimum(sparse.hstack([X, 1e3 * days[:, None]], "csr"), y, **problem)
    assert result.converged
    assert best * (1 - 2e-3) <= result.lower_bound <= best


def test_decimals_in_float32_are_certified_as_written(monkeypatch):
    """Rounding the values would change errors of 1e-5 by a visible share."""
    monkeypatch.setattr("streamsvm.features.decimals._FEW_ENTRIES", 0)
    rng = np.random.default_rng(0)
    X = np.round(rng.uniform(100, 999, (200, 4)), 2)
    y = X @ [1, -2, 0.5, 1] + rng.normal(0, 1e-5, 200)
    Path("data").write_text(libsvm_text(X, y))
    assert streamsvm.convert("data", "data.zarr").manifest.is_rounded
    result = streamsvm.train("data.zarr", loss=SQUARED, C=1e10, intercept="none")
    w = np.linalg.lstsq(np.vstack([X, np.eye(4) / 2e10**0.5]), np.append(y, np.zeros(4)))[0]
    best = regression.objective(w, 0, X, y, SQUARED, C=1e10)
    assert result.converged
    assert result.lower_bound <= best * (1 + 1e-7) <= result.objective * (1 + 1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_labels_that_fit_in_the_tube_cost_nothing(loss):
    X, y = measured()
    for labels, intercept, expected in ((y / 10, "none", 0), (0 * y + 7.25, "free", 7.25)):
        result = streamsvm.train((X, labels), loss=loss, epsilon=0.9, intercept=intercept)
        assert (result.converged, result.objective) == (True, 0)
        assert result.model.predict(X).tolist() == [expected] * len(y)


def test_centres_make_it_kernel_ridge_regression():
    from sklearn.kernel_ridge import KernelRidge

    X = measured("dense", rows=80)[0].toarray()
    y, kernel = np.sin(X[:, 0]) * X[:, 1], {"kernel": "rbf", "gamma": 0.2}
    ours = streamsvm.train((X, y), loss=SQUARED, intercept="none", centers=80, C=5, **kernel)
    theirs = KernelRidge(alpha=0.1, **kernel).fit(X, y)
    assert ours.model.predict(X) == pytest.approx(theirs.predict(X), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "ocas"}, "Use --solver auto, alm, dcd, newton"),
        ({"solver": "lbfgs"}, "does not take the epsilon-insensitive loss"),
        ({"kernel": "rbf"}, "only with --centers"),
        ({"class_weight": "balanced"}, "--class-weight is for classes"),
        ({"positive": 1}, "--positive is for classes"),
        ({"multilabel": True}, "--multilabel is for classes"),
        ({"epsilon": -1}, "--epsilon must be"),
        ({"epsilon": 1, "loss": "hinge"}, "--epsilon needs --loss"),
    ],
)
def test_what_does_not_suit_is_refused(options, message):
    with pytest.raises(streamsvm.UsageError, match=message):
        streamsvm.train(measured(), **{"loss": ABSOLUTE} | options)
