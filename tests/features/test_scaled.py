"""`--scale` solves the problem of the scaled columns, and gives a model of the raw ones."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

import streamsvm
from streamsvm.blocks.shifted_products import ShiftedOperator
from streamsvm.blocks.sparse import SparseRows
from streamsvm.blocks.stacks import stacks_of
from streamsvm.readers.feature_hashing import columns_of, keys_of_texts
from tests.support import dna, kernels, reference
from tests.support.data import LAYOUTS, contents, libsvm_text, many_classes, synthetic
from tests.support.engines import cramp
from tests.support.methods import METHODS, problems_of, reach


def spread(X):
    """Columns of very different sizes, one of them empty. Powers of 2 keep float32 exact."""
    sizes = 2.0 ** np.random.default_rng(0).integers(-12, 12, X.shape[1])
    return sparse.csr_array(X * sizes * (np.arange(X.shape[1]) != 2))


@pytest.mark.parametrize("solver", ["dcd", "newton", "ocas"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_optimum_of_the_scaled_columns(layout, solver, monkeypatch):
    cramp(monkeypatch.setattr)
    X, y = synthetic(layout)
    X = X if layout == "binary-csr" else spread(X)
    store, scaler = streamsvm.convert((X, y), "data.h5", block_size="4KiB"), MaxAbsScaler().fit(X)
    result = streamsvm.train(store, solver=solver, scale="max-abs", loss="hinge")
    scaled, model = scaler.transform(X), result.model
    objective = reference.objective(model.coef[0] * scaler.scale_, model.intercept[0], scaled, y)
    assert result.objective == pytest.approx(objective, rel=1e-9)
    assert objective * (1 - 1e-3) <= result.lower_bound <= reference.optimum(scaled, y)
    assert streamsvm.evaluate(model, (X, y)).objective == pytest.approx(objective)


def test_many_classes_validate_and_resume_on_raw_columns():
    X, y = many_classes("dense")
    store, plain = (
        streamsvm.convert((spread(X), y), "data.h5"),
        MaxAbsScaler().fit_transform(spread(X)),
    )
    options = {"loss": "logistic", "validate": 0.25, "resume": True}
    expected = streamsvm.train((plain, y), tol=1e-9, output="plain.npz", **options)
    streamsvm.train(store, scale="max-abs", tol=0.1, output="m.npz", **options)
    result = streamsvm.train(store, scale="max-abs", tol=1e-9, output="m.npz", **options)
    assert result.resumed_from > 0
    assert result.validation == pytest.approx(expected.validation)
    scores = expected.model.decision_function(plain)
    assert result.model.decision_function(spread(X)) == pytest.approx(scores, abs=1e-3)


def test_dna_has_no_columns_to_scale():
    with pytest.raises(streamsvm.StreamSVMError, match="--scale is for columns"):
        streamsvm.train(dna.sequences(), scale="max-abs")


def uneven(X):
    """Add a column far from 0, one that lacks a single value, a constant one and an empty one."""
    rng, rows = np.random.default_rng(1), X.shape[0]
    far, nearly_full = 4096 + rng.integers(0, 9, (2, rows))
    nearly_full[5] = 0
    return sparse.hstack([X, np.column_stack([far, nearly_full, [7] * rows, [0] * rows])]).tocsr()


def on_standard_columns(model, X):
    """Return the standardised matrix, and a model's weights and intercepts for it."""
    scaler = StandardScaler().fit(X := X.toarray())
    intercept = model.intercept + model.coef @ scaler.mean_
    return scaler.transform(X), model.coef * scaler.scale_, intercept


def assert_standard_optimum(result, X, y, tol=1e-3, **problem):
    Z, (w,), (b,) = on_standard_columns(result.model, X)
    if problem.get("intercept") == "none":
        assert b == pytest.approx(0, abs=1e-9)
        b = 0
    objective = reference.objective(w, b, Z, y, **problem)
    assert result.objective == pytest.approx(objective, rel=1e-9)
    assert objective * (1 - tol) <= result.lower_bound
    assert result.lower_bound <= reference.optimum(Z, y, **problem) * (1 + 1e-12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.mostly_long(but=["auto", "dcd", "alm", "newton", "lbfgs"])
def test_every_solver_finds_the_optimum_of_standardised_sparse_rows(method, monkeypatch):
    cramp(monkeypatch.setattr)
    X, y = synthetic(rows=200, features=40)
    store, tol = streamsvm.convert((X := uneven(X), y), "a.zarr", block_size="4KiB"), reach(method)
    assert store.layout.name == "csr"
    for loss, intercept in problems_of(method):
        if loss == METHODS[method]["loss"]:
            problem = {"C": 0.02, "loss": loss, "intercept": intercept}
            options = METHODS[method] | problem | {"tol": tol, "max_passes": 20_000}
            result = streamsvm.train(store, scale="standard", **options)
            assert_standard_optimum(result, X, y, tol, **problem)


@pytest.mark.parametrize(("layout", "features"), [("dense", 8), ("binary-csr", 60), ("csr", 1100)])
def test_other_layouts_are_standardised_and_resume_from_their_model(layout, features):
    X, y = synthetic(layout, 150, features)
    problem = {"C": 0.1, "loss": "squared-hinge", "intercept": "none"}
    options = problem | {"scale": "standard", "solver": "newton", "output": "m", "resume": True}
    streamsvm.train((X, y), tol=0.1, **options)
    result = streamsvm.train((X, y), tol=1e-6, **options)
    assert result.resumed_from > 0
    assert_standard_optimum(result, X, y, 1e-6, **problem)
    assert streamsvm.evaluate("m", (X, y)).objective == pytest.approx(result.objective)
    streamsvm.export("m", "m.txt")  # Centring has given the model an intercept.
    scores = streamsvm.load_model("m.txt").decision_function(X)
    assert scores == pytest.approx(result.model.decision_function(X))


@pytest.mark.parametrize("multiclass", ["softmax", "crammer-singer"])
def test_all_classes_together_are_standardised(multiclass):
    X, y = many_classes(rows=120, features=40)
    X, truth = uneven(X), np.unique(y, return_inverse=True)[1]
    result = streamsvm.train((X, y), scale="standard", multiclass=multiclass, C=0.05)
    Z, coef, intercept = on_standard_columns(result.model, X)
    if multiclass == "softmax":
        objective = reference.softmax_objective(coef, intercept, Z, truth, 0.05)
    else:
        objective = reference.joint_objective(coef, intercept, Z, truth, 0.05, 1 - np.eye(4))
    dense = streamsvm.train((Z, y), multiclass=multiclass, C=0.05, tol=1e-5)
    assert result.objective == pytest.approx(objective)
    assert objective * (1 - 1e-3) <= result.lower_bound <= dense.objective


def test_the_products_of_shifted_rows_equal_the_dense_formulas():
    X, rng = synthetic(rows=50)[0], np.random.default_rng(0)
    operator = ShiftedOperator(shifts := rng.normal(size=60))
    rows = SparseRows(X.indptr.astype(np.uint64), X.indices.astype(np.uint16), X.data).slice(5, 45)
    Z = np.column_stack([X.toarray()[5:45] - shifts, np.ones(40)])
    W, R = rng.normal(size=(3, 61)), rng.normal(size=(40, 3))
    for products, w, r in ((operator, W[0], R[:, 0].copy()), (stacks_of(operator), W, R)):
        sums, squares = (products.new_sum(*r.shape[1:]) for _ in range(2))
        products.add_rows(rows, r, sums)
        products.add_squares(rows, r, squares)
        assert products.dot(rows, products.prepare(w)) == pytest.approx(Z @ w.T)
        assert products.finish(sums) == pytest.approx(r.T @ Z)
        assert products.finish_squares(squares) == pytest.approx(r.T @ Z**2)
    operator.add_gram(rows, R[:, 0].copy(), gram := np.zeros((61, 61)))
    assert np.triu(gram) == pytest.approx(np.triu(Z.T * R[:, 0] @ Z))


@pytest.mark.parametrize(("start", "is_certified"), [(1_700_000_000_000, True), (2**54, False)])
def test_the_bound_is_true_of_timestamps_as_they_are_written(start, is_certified):
    """Doubles hold only every fourth of the larger ones, so no honest gap is small there."""
    X, y = synthetic(rows=200)
    ticks = np.random.default_rng(0).integers(0, 40, 200) + 20 * y + 20
    lines = libsvm_text(X, y).splitlines()
    Path("a.txt").write_text(
        "".join(f"{it} 61:{start + t}\n" for it, t in zip(lines, ticks, strict=True))
    )
    result = streamsvm.train("a.txt", scale="standard", C=0.1, max_passes=100)
    Z = StandardScaler().fit_transform(np.column_stack([X.toarray(), ticks]))
    assert result.lower_bound <= reference.optimum(Z, y, C=0.1, loss="squared-hinge")
    assert result.converged == is_certified
    if is_certified:  # The first model's own score of a row, in exact arithmetic, is the one meant.
        coef, b = result.model.coef[0], Fraction(result.model.intercept[0])
        far = [float(Fraction(coef[-1]) * (start + int(t)) + b) for t in ticks]
        scores, w = X @ coef[:-1] + far, coef * np.append(X.toarray().std(axis=0), ticks.std())
        losses = np.maximum(1 - y * scores, 0) ** 2
        objective = 0.5 * (w @ w + scores.mean() ** 2) + 0.1 * losses.sum()
        assert objective * (1 - 1e-3) <= result.lower_bound


@pytest.mark.parametrize("function", [kernels.RBF, kernels.POLY])
@pytest.mark.parametrize("layout", ["dense", "csr"])
def test_a_kernel_sees_standardised_rows(layout, function):
    X, y = kernels.curved(layout, rows=80)
    X = sparse.hstack([X, 1e12 + np.arange(80)[:, None]]).tocsr()
    scaler, function = StandardScaler().fit(X.toarray()), function | {"gamma": "scale"}
    Z = scaler.transform(X.toarray())
    result = streamsvm.train((X, y), scale="standard", output="m", **function)
    function["gamma"] = (model := streamsvm.load_model("m")).objective.gamma
    assert function["gamma"] == pytest.approx(1 / (Z.shape[1] * Z.var()))
    values = kernels.values(Z, scaler.transform(model.centers), **function)
    assert model.decision_function(X) == pytest.approx(values @ model.coef[0] + model.intercept)
    optimum = reference.optimum(kernels.features(Z, Z, **function), y, loss="squared-hinge")
    assert result.lower_bound * (1 - 1e-9) <= optimum <= result.objective * (1 + 1e-6)
    assert result.converged


def test_hashed_categories_are_left_as_they_are():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(18, 90, 200), "town": rng.choice([*"abc"], 200)})
    frame["label"] = (frame.age + 30 * (frame.town == "a") + rng.normal(0, 20, 200)) > 60
    store = streamsvm.convert(frame, "a.zarr", hash_bits=8)
    (X, y), (age,) = contents(store), columns_of(keys_of_texts(["age"]), 8)
    X[:, age] = (X[:, age] - X[:, age].mean()) / X[:, age].std()
    optimum = reference.optimum(X, 2 * np.array(y) - 1, loss="squared-hinge")
    assert streamsvm.train(store, scale="standard", tol=1e-8).objective == pytest.approx(optimum)


@pytest.mark.parametrize("options", [{}, {"scale": "standard"}, {"normalize": "l2"}])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_model_keeps_the_spreads_of_its_features(layout, options):
    X, y = synthetic(layout)
    X = (X if layout == "binary-csr" else uneven(X)).toarray()
    streamsvm.train((X, y), output="m", tol=0.5, **options)
    spreads = streamsvm.load_model("m").spreads
    if "normalize" in options:
        X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-300)
    assert spreads.at(np.arange(X.shape[1])) == pytest.approx(X.std(axis=0))
    assert len(spreads.values) == np.count_nonzero(X.std(axis=0))


def test_the_spreads_of_a_large_store_are_estimated(monkeypatch):
    monkeypatch.setattr("streamsvm.features.spreads._SAMPLE_ENTRIES", 4000)
    X, y = synthetic(rows=3000)
    store = streamsvm.convert((X := uneven(X), y), "a.zarr", block_size="32KiB")
    found = streamsvm.train(store, tol=0.9).model.spreads.at(np.arange(64))
    assert found == pytest.approx(X.toarray().std(axis=0), rel=0.1)


def test_a_kernel_sees_the_means_of_missing_numbers():
    X, y = synthetic("dense", rows=60)
    X, kernel = X.toarray()[:, :3].astype(float), {"kernel": "rbf", "gamma": 0.2, "tol": 1e-8}
    table = pd.DataFrame(X, columns=list("abc")).mask(np.arange(180).reshape(60, 3) % 9 == 0)
    streamsvm.train((table, y), missing="mean", scale="standard", output="m.npz", **kernel)
    numbers = StandardScaler().fit_transform(table.fillna(table.mean()))
    features = np.column_stack([numbers, table["a"].isna()])
    expected = streamsvm.train((features, y), **kernel).model.decision_function(features)
    found = streamsvm.load_model("m.npz").decision_function(table)
    assert found == pytest.approx(expected, abs=1e-3)
