"""Certificates hold for the numbers as they were written, whatever their scale."""

import logging
from decimal import Decimal

import numpy as np
import pytest
from scipy import sparse

import streamsvm
from streamsvm.features import decimals
from streamsvm.solvers import hessian
from tests.support import reference
from tests.support.exact import Exact, Written, checked_run, wild_problem


@pytest.mark.parametrize("seed", range(24))
def test_wild_problems_are_certified_and_nothing_reported_is_false(seed, tmp_path):
    assert checked_run(wild_problem(seed), tmp_path).converged


def prices(rows=40):
    """Return two columns near 9,000, whose small difference decides the class."""
    rng = np.random.default_rng(1)
    first, difference = rng.uniform(8990, 9010, rows), rng.normal(0, 0.05, rows)
    cells = [[f"{a:.2f}", f"{a + d:.2f}"] for a, d in zip(first, difference, strict=True)]
    y = np.where(difference + rng.normal(0, 0.02, rows) > 0, 1, -1).tolist()
    return Written(cells, y, 1000.0, "hinge", "penalized")


def separable():
    """Return more columns than rows, with values near 100, so that every margin ends at 1."""
    cells = np.random.default_rng(2).normal(100, 1, (10, 24))
    return Written(
        [[f"{x:.3f}" for x in row] for row in cells], [1, -1] * 5, 100.0, "hinge", "free"
    )


def ordinary():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(80, 3))
    y = np.where(X[:, 0] + rng.normal(size=80) > 0, 1, -1).tolist()
    return Written([[f"{x:.4f}" for x in row] for row in X], y, 1.0, "squared-hinge", "penalized")


@pytest.fixture
def as_large(monkeypatch):
    """Treat any store as large, since only a large one is trained on as float32."""
    monkeypatch.setattr(decimals, "_FEW_ENTRIES", 0)


@pytest.mark.parametrize("problem", [prices, separable])
@pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])
def test_decimals_that_float32_keeps_are_not_certified_as_rounded(
    problem, is_large, request, tmp_path
):
    if is_large:
        request.getfixturevalue("as_large")
    assert (
        streamsvm.convert(problem().save(tmp_path / "d.txt"), "d.zarr").info()["dtype"] == "float32"
    )
    assert checked_run(problem(), tmp_path).converged


@pytest.mark.parametrize(("tol", "needs_decimals"), [(1e-3, False), (1e-9, True)])
def test_float32_stays_where_rounding_cannot_matter(
    tol, needs_decimals, as_large, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "streamsvm")
    assert checked_run(ordinary(), tmp_path, tol=tol).converged
    assert ("as their decimals" in caplog.text) == needs_decimals


def test_a_tighter_tolerance_doubts_the_objective_of_a_saved_model(as_large, tmp_path):
    problem = ordinary()._replace(
        cells=[[f"{float(x) + 3:.2f}" for x in row] for row in ordinary().cells]
    )
    first = checked_run(problem, tmp_path, output="m.npz")
    second = checked_run(problem, tmp_path, output="m.npz", resume=True, tol=1e-11)
    assert (first.converged, second.converged, second.resumed_from) == (
        True,
        True,
        first.iterations,
    )


def test_the_budget_that_a_refusal_names_holds_the_decimals_too(as_large, tmp_path):
    store = streamsvm.convert(prices().save(tmp_path / "d.txt"), "d.zarr")
    with pytest.raises(streamsvm.BudgetError) as refusal:
        streamsvm.train(store, memory="1MB", solver="newton", tol=1e-8)
    assert streamsvm.train(store, memory=refusal.value.needed, solver="newton", tol=1e-8).converged


@pytest.mark.parametrize("sentinel", ["999999999999", "1e18"])
def test_one_huge_cell_far_from_the_margin_changes_nothing(sentinel, tmp_path):
    problem = ordinary()
    problem.cells[problem.y.index(1)][0] = sentinel
    assert checked_run(problem, tmp_path).converged


def test_times_that_differ_by_milliseconds(tmp_path):
    rng = np.random.default_rng(6)
    start, length = rng.integers(17 * 10**11, 18 * 10**11, 100), rng.integers(20, size=100)
    y = np.where(length / 5 + rng.normal(size=100) > 2, 1, -1).tolist()
    cells = np.column_stack([start, start + length]).astype(str).tolist()
    problem = Written(cells, y, 1.0, "squared-hinge", "penalized")
    result = streamsvm.train(problem.save(tmp_path / "d.txt"))
    exact, w = Exact(problem), result.model.weights
    assert result.converged
    assert result.lower_bound <= float(exact.best_objective_from(w))
    assert float(exact.objective(w)) * (1 - 1e-3) <= result.lower_bound


def test_a_run_resumes_across_the_change_to_decimals(as_large, tmp_path, caplog):
    caplog.set_level(logging.INFO, "streamsvm")
    store = streamsvm.convert(separable().save(tmp_path / "d.txt"), "d.zarr")
    settings = separable().settings | {"C": 1.0, "solver": "alm", "tol": 1e-4}
    whole = streamsvm.train(store, **settings)
    assert whole.converged
    assert "as their decimals" in caplog.text
    for passes in range(3, int(whole.passes), 9):
        streamsvm.train(store, output="m.npz", resume=True, max_passes=passes, **settings)
    resumed = streamsvm.train(store, output="m.npz", resume=True, **settings)
    assert resumed.model.weights.tobytes() == whole.model.weights.tobytes()


@pytest.mark.parametrize("options", [{}, {"scale": "max-abs"}, {"kernel": "rbf", "gamma": 100.0}])
def test_a_float32_store_trains_and_scores_as_one_of_doubles(options, tmp_path):
    text = prices().save(tmp_path / "d.txt")
    singles, doubles = (
        streamsvm.convert(text, "a.zarr"),
        streamsvm.convert(text, "b.zarr", dtype="float64"),
    )
    ours, theirs = (
        streamsvm.train(it, C=10, tol=1e-9, loss="squared-hinge", **options)
        for it in (singles, doubles)
    )
    assert ours.objective == pytest.approx(theirs.objective, rel=2e-9)
    for data in (singles, text):
        assert streamsvm.evaluate(ours.model, data).objective == pytest.approx(
            ours.objective, rel=1e-8
        )


def test_a_float32_array_is_its_own_numbers_beside_batches_of_decimals():
    problem = prices()
    decimals, y = np.array(problem.cells, float), np.array(problem.y)
    singles = decimals.astype(np.float32)
    for batches in ([singles], [singles, decimals], [decimals, singles]):
        result = streamsvm.train(iter([(X, y) for X in batches]), **problem.settings)
        X, labels = np.vstack(batches, dtype=float), np.tile(y, len(batches))
        actual = reference.objective_of(result.model, X, labels, **problem.settings)
        assert result.objective == pytest.approx(actual, rel=1e-9)


def test_every_short_decimal_is_recovered():
    rng = np.random.default_rng(0)
    digits, exponents = rng.integers(-(10**6), 10**6, 20_000), rng.integers(-30, 25, 20_000)
    written = np.array(
        [float(Decimal(int(d)).scaleb(int(e))) for d, e in zip(digits, exponents, strict=True)]
    )
    longer = np.array([float(str(it)) for it in rng.normal(size=2000).astype(np.float32)])
    written = np.concatenate([written, longer, [0.0, 1e-5, 1000.0, 999999.0]])
    assert np.array_equal(decimals.decimals_of(written.astype(np.float32)), written)


@pytest.mark.parametrize("loss", ["hinge", "squared-hinge", "logistic"])
def test_large_columns_among_too_many_for_a_hessian(loss, monkeypatch, tmp_path):
    monkeypatch.setattr(hessian, "_MOST_EXPLICIT_FEATURES", 0)
    rng = np.random.default_rng(4)
    hour, kind = 24030100 + rng.integers(24, size=60), rng.integers(6, size=60)
    start = rng.integers(1_700_000_000_000, 1_730_000_000_000, 60)
    end = start + rng.integers(60_000, size=60)
    cells = np.column_stack([hour, start, end, np.eye(6, dtype=int)[kind]]).astype(str).tolist()
    y = np.where((end - start) / 20_000 + kind % 2 + rng.normal(size=60) > 2, 1, -1).tolist()
    assert checked_run(Written(cells, y, 1.0, loss, "free"), tmp_path).converged


def test_columns_that_are_exact_sums_of_others(tmp_path):
    rng = np.random.default_rng(5)
    start, length = rng.integers(17 * 10**11, 18 * 10**11, 50), rng.integers(10**5, size=50)
    cells = np.column_stack([start, start + length, length, start]).astype(str).tolist()
    y = np.where(length / 3e4 + rng.normal(size=50) > 1.5, 1, -1).tolist()
    assert checked_run(Written(cells, y, 1e4, "squared-hinge", "penalized"), tmp_path).converged


@pytest.mark.parametrize("solver", ["alm", "newton", "ocas", "dcd"])
def test_an_objective_far_below_the_costs_is_true_too(solver, tmp_path):
    problem = separable()._replace(C=1e14, intercept="penalized")
    result = streamsvm.train(
        problem.save(tmp_path / "d.txt"), **problem.settings, solver=solver, max_passes=60
    )
    assert result.objective == pytest.approx(
        float(Exact(problem).objective(result.model.weights)), rel=1e-4
    )


@pytest.mark.parametrize(
    ("loss", "solver"), [("huber", "auto"), ("huber", "newton"), ("hinge", "newton")]
)
def test_a_free_intercept_leaves_zero_with_one_positive_row(loss, solver):
    X, y = np.random.default_rng(0).normal(size=(10_000, 5)), np.append(1, -np.ones(9999))
    result = streamsvm.train((X, y), loss=loss, intercept="free", solver=solver)
    assert (result.converged, result.solver) == (True, "newton")
    assert (
        result.objective
        <= reference.objective(np.zeros(5), -1.5, X, y, loss=loss, intercept="free") * 1.001
    )


@pytest.mark.parametrize("intercept", ["free", "penalized"])
@pytest.mark.parametrize("positive_share", [0, 0.5, 0.9])
def test_dcd_is_quick_where_half_the_rows_are_empty(intercept, positive_share):
    rng = np.random.default_rng(0)
    X = 0.01 * rng.normal(size=(300, 3))
    y = np.where(X @ rng.normal(size=3) + 0.003 * rng.normal(size=300) > 0, 1, -1)
    X[::2], y[::2] = 0, np.where(rng.random(150) < positive_share, 1, -1)
    problem = {"loss": "hinge", "intercept": intercept}
    result = streamsvm.train((sparse.csr_array(X), y), solver="dcd", max_passes=10, **problem)
    reference.assert_certified(result, X, y, reference.optimum(X, y, **problem), **problem)
