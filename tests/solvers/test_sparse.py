"""The elastic net, against the optima of clarabel and of L-BFGS-B."""

from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.preprocessing import MaxAbsScaler, StandardScaler, normalize

import streamsvm
from streamsvm import UsageError
from streamsvm.features import coefficients, decimals
from streamsvm.problem.penalty import L2, ElasticNet
from streamsvm.solvers.proximal import solver
from tests.support import dna
from tests.support.data import LAYOUTS, libsvm_text, many_classes, synthetic
from tests.support.engines import cramp
from tests.support.sparse import Reference

LOSSES = {
    "hinge": {"loss": "hinge"},
    "squared-hinge": {"loss": "squared-hinge"},
    "lp": {"loss": "lp", "p": 1.3},
    "huber": {"loss": "huber"},
    "narrow-huber": {"loss": "huber", "huber_width": 0.01},
    "logistic": {"loss": "logistic"},
    "softmax": {"loss": "logistic", "multiclass": "softmax"},
    "absolute": {"loss": "epsilon-insensitive", "epsilon": 0.1},
    "squared": {"loss": "squared-epsilon-insensitive", "epsilon": 0.0},
}
INTERCEPTS = "penalized", "free", "none"


def data_for(name, layout="csr", seed=0, **sizes):
    if name == "softmax":
        return many_classes(layout, classes=(0, 1, 2), seed=seed, **sizes)
    X, y = synthetic(layout, seed=seed, **sizes)
    if "epsilon" in LOSSES[name]:
        y = 3 + y + X @ np.random.default_rng(seed).normal(size=X.shape[1])
    return X, y


def assert_certified(result, reference, tol):
    optimum = reference.objective(reference.weights())
    assert result.converged
    assert result.objective == pytest.approx(reference.objective(result.model.weights))
    assert result.objective * (1 - tol) <= result.lower_bound <= optimum * (1 + 1e-12)
    assert optimum <= result.objective * (1 + 1e-5)  # Otherwise the reference proves nothing.


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.mostly_long(but_every=2)
def test_no_bound_is_above_the_optimum(name, seed, monkeypatch):
    """The seeds meet every intercept, with and without a matrix, in memory and out of core."""
    rng = np.random.default_rng([seed, len(name)])
    X, y = data_for(name, seed=seed, rows=240, features=25)
    ratio = 1.0 if seed < 3 else rng.choice([0.01, 0.5, 0.99])
    problem = LOSSES[name] | {"l1_ratio": ratio, "intercept": INTERCEPTS[seed % 3]}
    problem["C"] = 10 ** rng.uniform(-1.3, 0.7)
    if seed % 2:
        monkeypatch.setattr(solver, "_LARGEST_MATRIX", 0)
    if seed in (1, 2, 5):
        cramp(monkeypatch.setattr, 0.5)
    store = streamsvm.convert((X, y), "data.zarr", block_size="4KiB")
    result = streamsvm.train(store, tol=1e-4, threads=1, **problem)
    assert_certified(result, Reference(X, y, **problem), 1e-4)  # It has the best of all bounds.


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["logistic", "softmax"])
def test_the_zeros_are_those_of_the_optimum(name, layout):
    X, y = data_for(name, layout)
    problem = LOSSES[name] | {"l1_ratio": 1, "C": 0.03 if layout == "dense" else 0.5}
    problem["C"] *= 4 if layout == "binary-csr" else 1
    result, reference = streamsvm.train((X, y), tol=1e-8, **problem), Reference(X, y, **problem)
    assert_certified(result, reference, 1e-8)
    assert np.array_equal(result.model.weights == 0, reference.weights() == 0)
    assert (
        0 < result.nonzero_weights == np.count_nonzero(result.model.coef) < result.model.coef.size
    )


@pytest.mark.parametrize("name", ["hinge", "logistic", "softmax"])
def test_unscaled_columns(name):
    X, y = data_for(name, "dense")
    X = X.toarray() * 10.0 ** np.arange(-2, 6) + [0, 0, 0, 0, 1e3, 0, 0, 1e6]
    problem = LOSSES[name] | {"l1_ratio": 1, "C": 1.0, "intercept": "free"}
    assert_certified(streamsvm.train((X, y), **problem), Reference(X, y, **problem), 1e-3)


@pytest.mark.parametrize("name", ["hinge", "logistic", "squared"])
def test_a_timestamp_in_nanoseconds_is_certified(name):
    """The optimum barely differs from that of a column in days, whose weight has no penalty."""
    X, y = data_for(name, "dense")
    days = np.random.default_rng(0).integers(0, 1024, len(y)) / 512 - 1 + np.sign(y - y.mean()) / 4
    problem = LOSSES[name] | {"l1_ratio": 1, "C": 1.0, "intercept": "free"}
    stamped = np.column_stack([X.toarray(), 2.0**60 + 2.0**50 * days])
    result = streamsvm.train((stamped, y), **problem)
    reference = Reference(np.column_stack([X.toarray(), days]), y, **problem)
    reference.penalized[-2] = 0
    optimum = reference.objective(reference.weights())
    assert result.converged
    assert optimum * (1 - 1e-3) <= result.lower_bound <= optimum


@pytest.mark.parametrize("intercept", INTERCEPTS)
@pytest.mark.parametrize("name", ["hinge", "softmax", "squared"])
def test_sparse_rows_under_standard_scaling(name, intercept):
    X, y = data_for(name, rows=200, features=12)
    problem = LOSSES[name] | {"l1_ratio": 1, "C": 0.3, "intercept": intercept}
    result = streamsvm.train((X, y), scale="standard", tol=1e-4, **problem)
    reference = Reference(StandardScaler().fit_transform(X.toarray()), y, **problem)
    optimum = reference.objective(reference.weights())
    assert optimum * (1 - 2e-4) <= result.lower_bound <= optimum * (1 + 1e-12)
    assert streamsvm.evaluate(result.model, (X, y)).objective == pytest.approx(result.objective)


@pytest.mark.parametrize("centres", [False, True])
def test_products_alone_cope_with_a_singular_hessian(centres, monkeypatch):
    """Among the rows with curvature, a rare or a dominant column is parallel to the intercept."""
    monkeypatch.setattr(solver, "_LARGEST_MATRIX", 0)
    rng = np.random.default_rng(0)
    X = rng.poisson(3, (300, 14)) * (rng.random((300, 14)) < 0.25) * 1.0
    X[:, 0] = rng.poisson(50, 300) + 1
    standard = StandardScaler().fit_transform(X)
    y = np.sign(standard @ rng.normal(size=14) / 3 + rng.normal(size=300) / 2)
    X = standard if centres else MaxAbsScaler().fit_transform(normalize(X))
    problem = {"loss": "hinge", "l1_ratio": 1, "C": 1.0, "intercept": "free"}
    assert_certified(streamsvm.train((X, y), tol=1e-4, **problem), Reference(X, y, **problem), 1e-4)


def test_a_model_of_normalised_rows_stays_sparse(monkeypatch):
    monkeypatch.setattr(coefficients, "MOST_DENSE_WEIGHTS", 0)
    (X, y), problem = synthetic(), {"loss": "logistic", "l1_ratio": 1, "C": 1.0}
    result = streamsvm.train((X, y), normalize="l2", output="m.npz", **problem)
    assert_certified(result, Reference(normalize(X.astype(float)), y, **problem), 1e-3)
    assert sparse.issparse((model := streamsvm.load_model("m.npz")).coef)
    assert streamsvm.evaluate(model, (X, y)).objective == pytest.approx(result.objective)


@pytest.mark.parametrize("name", ["logistic", "squared-hinge", "softmax"])
def test_a_sample_tightens_the_bound(name, monkeypatch):
    X, y = data_for(name, rows=6000, features=40)
    problem = LOSSES[name] | {"l1_ratio": 1, "C": 0.1, "intercept": "free"}
    store = streamsvm.convert((X, y), "data.zarr", block_size="16KiB")
    monkeypatch.setattr(solver, "_LARGEST_MATRIX", 0)
    monkeypatch.setattr(solver, "_LEAST_ROWS", 1000)
    cramp(monkeypatch.setattr)
    result = streamsvm.train(store, **problem)
    assert_certified(result, Reference(X, y, **problem), 1e-3)
    monkeypatch.setattr(solver.Bounds, "is_worth_correcting", lambda *_: False)
    assert result.passes < streamsvm.train(store, **problem).passes


@pytest.mark.parametrize("ratio", [1, 0.5])
@pytest.mark.parametrize(("digits", "tol"), [(0, 1e-3), (6, 1e-7)])
def test_the_bound_holds_for_decimals_that_a_store_rounds(digits, tol, ratio, monkeypatch, caplog):
    """With six digits before the point, float32 keeps little of what tells the classes apart."""
    monkeypatch.setattr(decimals, "_FEW_ENTRIES", 0)
    caplog.set_level("INFO", "streamsvm")
    X, y = synthetic("dense")
    X = np.round(X.toarray() + 0.1 + 10.0 ** (digits - 1), 1 if digits else 4)
    Path("data").write_text(libsvm_text(X, y))
    problem = {"loss": "logistic", "l1_ratio": ratio, "C": 1.0, "intercept": "free"}
    result = streamsvm.train("data", tol=max(tol, 1e-4), **problem)
    reference = Reference(X - X.mean(axis=0), y, **problem)
    assert result.converged
    assert result.lower_bound <= reference.objective(reference.weights())
    assert ("as their decimals" in caplog.text) == bool(digits)


def test_k_mers():
    X, y = dna.sequences(rows=150)
    problem = {"loss": "squared-hinge", "l1_ratio": 1, "C": 1.0}
    result = streamsvm.train((X, y), **dna.SMALL, **problem)
    assert_certified(result, Reference(dna.kmer_matrix(X, **dna.SMALL), y, **problem), 1e-3)
    assert 0 < result.nonzero_weights < 100


def test_row_and_class_weights():
    (X, y), weights = synthetic(), np.arange(400) % 3
    problem = {"loss": "hinge", "l1_ratio": 0.7}
    result = streamsvm.train((X, y, weights), class_weight={-1: 2}, C=0.3, **problem)
    assert_certified(result, Reference(X, y, 0.3 * weights * (1 + (y < 0)), **problem), 1e-3)


def test_each_label_of_a_set_has_its_own_optimum():
    X, _ = synthetic(rows=200, features=20)
    has = X @ np.random.default_rng(1).normal(size=(20, 9)) > 0.5
    problem = {"loss": "squared-hinge", "l1_ratio": 1, "C": 0.1}
    result = streamsvm.train((X, sparse.csr_array(has)), multilabel=True, **problem)
    references = [Reference(X, 2 * column - 1, **problem) for column in has.T]
    optimum = sum(it.objective(it.weights()) for it in references)
    assert result.lower_bound <= optimum * (1 + 1e-12) <= result.lower_bound * 1.002


def test_scaled_columns_are_penalized_as_scaled():
    X, y = synthetic("dense")
    X, problem = X.toarray() * 10.0 ** np.arange(8), {"loss": "logistic", "l1_ratio": 1, "C": 0.2}
    result = streamsvm.train((X, y), scale="max-abs", **problem)
    reference = Reference(X / np.abs(X).max(axis=0), y, **problem)
    assert result.lower_bound <= reference.objective(reference.weights()) <= result.objective + 1e-6
    assert streamsvm.evaluate(result.model, (X, y)).objective == pytest.approx(result.objective)


@pytest.mark.parametrize("ratio", [0.1, 0.9, 1.0])
def test_the_penalty_scales_a_dual_point_as_well_as_can_be(ratio):
    image = np.random.default_rng(0).normal(size=30) * 3

    def dual(scale):
        excess = np.maximum(scale * np.abs(image[:-1]) - ratio, 0)
        return 20 * scale - excess @ excess / (2 * max(1 - ratio, 1e-12))

    best = optimize.minimize_scalar(lambda it: -dual(it), bounds=(0, 1), options={"xatol": 1e-12})
    assert ElasticNet(L2("free"), ratio).bound(20, image) == pytest.approx(-best.fun, rel=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"l1_ratio": 1, "solver": "dcd"},
            "not take an L1 penalty. Use --solver auto or prox-newton",
        ),
        ({"solver": "prox-newton"}, "without --l1-ratio. Use --solver auto, alm"),
        ({"l1_ratio": 1, "kernel": "rbf", "centers": 9}, "the rbf kernel has no such weights"),
        ({"l1_ratio": 1, "multiclass": "crammer-singer"}, "Use --multiclass softmax or ovr"),
        ({"l1_ratio": 1.5}, "from 0 to 1"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(UsageError, match=message):
        streamsvm.train(synthetic(), **options)
