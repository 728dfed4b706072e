"""Each method is checked against an independent solver: bound ≤ optimum ≤ objective, all close."""

import functools
import itertools
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer

import streamsvm
from streamsvm.solvers import hessian
from streamsvm.solvers.newton import PrimalNewton
from streamsvm.training.state import Record
from tests.support import reference
from tests.support.data import LAYOUTS, synthetic
from tests.support.engines import cramp
from tests.support.methods import METHODS, problems_of, reach
from tests.support.reference import assert_certified

CASES = [(method, *problem) for method in METHODS for problem in problems_of(method)]

BLOCK_SIZES = "8KiB", "16MiB"  # many blocks, and one
COMBINATIONS = [
    (layout, block_size, method, problem)
    for method in METHODS
    for problem in problems_of(method)
    for layout in LAYOUTS
    for block_size in BLOCK_SIZES
]


def all_pairs(combinations):
    """Choose few combinations that have every pair of values, by taking the most new pairs next."""
    pairs_of = {case: set(itertools.combinations(case, 2)) for case in combinations}
    missing, chosen = set().union(*pairs_of.values()), []
    while missing:
        chosen.append(max(combinations, key=lambda case: len(pairs_of[case] & missing)))
        missing -= pairs_of[chosen[-1]]
    return chosen


PAIRWISE_CASES = [(*others, *problem) for *others, problem in all_pairs(COMBINATIONS)]


@pytest.fixture(scope="module")
def store_of(tmp_path_factory):
    @functools.cache
    def convert(layout, block_size):
        path = tmp_path_factory.mktemp("stores") / "data.zarr"
        return streamsvm.convert(synthetic(layout), path, block_size=block_size)

    return convert


@functools.cache
def optimum_of(layout, **problem):
    return reference.optimum(*synthetic(layout), **problem)


@contextmanager
def offered_bounds():
    """Collect every bound that a solver offers, whatever the loop then makes of it."""
    with mock.patch.object(Record, "after", autospec=True, side_effect=Record.after) as after:
        bounds = []
        yield bounds
        bounds.extend(call.args[1].lower_bound for call in after.call_args_list)


def assert_reaches(store, layout, method, threads, **problem):
    tol = reach(method)
    with offered_bounds() as bounds:
        result = streamsvm.train(store, threads=threads, tol=tol, **METHODS[method] | problem)
    assert max(bounds) <= optimum_of(layout, **problem) * (1 + 1e-12)
    assert_certified(result, *synthetic(layout), optimum_of(layout, **problem), tol, **problem)


def test_the_pairwise_cases_have_every_valid_pair():
    cases = [(*others, (loss, intercept)) for *others, loss, intercept in PAIRWISE_CASES]
    assert set(cases) <= set(COMBINATIONS)
    for i, j in itertools.combinations(range(4), 2):
        assert {(case[i], case[j]) for case in cases} == {
            (case[i], case[j]) for case in COMBINATIONS
        }


@pytest.mark.parametrize(("layout", "block_size", "method", "loss", "intercept"), PAIRWISE_CASES)
def test_the_optimum_is_reached(store_of, layout, block_size, method, loss, intercept):
    store = store_of(layout, block_size)
    assert_reaches(store, layout, method, 2, loss=loss, intercept=intercept)


@pytest.mark.parametrize(("method", "loss", "intercept"), CASES)
@pytest.mark.mostly_long(but_every=4)
def test_it_is_reached_when_nothing_fits(store_of, monkeypatch, method, loss, intercept):
    """There is no room for a Hessian, a block or a row vector, and little for rows or planes."""
    cramp(monkeypatch.setattr)
    monkeypatch.setattr(hessian, "_MOST_EXPLICIT_FEATURES", 0)
    assert_reaches(store_of("csr", "8KiB"), "csr", method, 1, loss=loss, intercept=intercept)


@pytest.mark.parametrize("method", ["dcd", "alm", "auto"])
def test_a_tight_tolerance_on_wide_indices_and_doubles(method):
    X, y = synthetic("csr")
    X = sparse.csr_array((X.data / 3, X.indices * 1200, X.indptr), (len(y), 72_000))
    store = streamsvm.convert((X, y), "data.zarr", block_size="16KiB")
    assert (store.layout.index_dtype, store.layout.value_dtype) == ("uint32", "float64")
    result = streamsvm.train(store, C=5, tol=1e-8, **METHODS[method])
    assert_certified(result, X, y, reference.optimum(X, y, C=5), tol=1e-8, C=5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_badly_scaled_real_data_is_solved_by_alm_and_never_misreported():
    X, y = load_breast_cancer(return_X_y=True)
    y = 2 * y - 1
    solved = streamsvm.train((X, y), solver="alm", intercept="free", tol=1e-6, loss="hinge")
    assert solved.converged
    assert solved.objective <= reference.optimum(X, y, intercept="free") * (1 + 1e-6)

    result = streamsvm.train((X, y), solver="dcd", intercept="free", max_passes=20, loss="hinge")
    assert result.objective == pytest.approx(
        reference.objective_of(result.model, X, y, intercept="free")
    )
    assert result.lower_bound <= solved.objective
    assert result.converged == (result.gap <= 1e-3)


def test_dcd_needs_few_passes_even_on_rows_sorted_by_label(monkeypatch):
    cramp(monkeypatch.setattr, share=0.1)
    X, y = synthetic("binary-csr", rows=20_000, features=300)
    order = np.argsort(y)
    store = streamsvm.convert((X[order], y[order]), "data.zarr", block_size="50kB")
    assert streamsvm.train(store, solver="dcd", max_passes=12).converged
    assert not streamsvm.train(store, solver="dcd", shrinking=False, max_passes=12).converged


def test_a_false_bound_fails_any_test_and_certifies_nothing(monkeypatch):
    def boastful(self, context, state, step=PrimalNewton.step):
        return replace((yield from step(self, context, state)), lower_bound=1e6)

    monkeypatch.setattr(PrimalNewton, "step", boastful)
    with pytest.raises(RuntimeWarning, match="above the objective"):
        streamsvm.train(synthetic(), solver="newton")
    with pytest.warns(RuntimeWarning):
        result = streamsvm.train(synthetic(), solver="newton", max_passes=5)
    assert (result.converged, result.lower_bound) == (False, 0)


def awkward_problem(rng):
    """Draw a few rows, some repeated, empty or weightless, perhaps separable, at any scale."""
    X = rng.normal(size=(rng.integers(4, 40), rng.integers(1, 8)))
    X = (X * (rng.random(X.shape) < 0.7) * 10 ** rng.uniform(-1, 1)).astype(np.float32)
    X[rng.random(len(X)) < 0.1] = 0
    y = np.where(
        X @ rng.normal(size=X.shape[1]) + rng.choice([0, 1]) * rng.normal(size=len(X)) > 0, 1, -1
    )
    y[:2] = 1, -1
    rows = np.append(np.arange(len(X)), rng.integers(len(X), size=len(X) // 2))
    weights = rng.choice([0, 0.5, 1, 1, 7], len(rows)) if rng.random() < 0.5 else np.ones(len(rows))
    weights[:2] = 1
    return X[rows].astype(np.float64), y[rows], weights


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(it, marks=pytest.mark.long) for it in range(8, 40))]
)
def test_no_bound_is_above_any_models_objective(seed):
    rng = np.random.default_rng(seed)
    X, y, weights = awkward_problem(rng)
    store = streamsvm.convert((X, y, weights), "data.zarr", block_size="2KiB")
    # Every other problem is one that all the solvers take.
    loss, intercept = rng.permutation(problems_of("auto" if seed % 2 else "ocas"))[0].tolist()
    C, problem = 10 ** rng.uniform(-4, 4), {"loss": loss, "intercept": intercept}
    objectives, bounds = [reference.optimum(X, y, C * weights, **problem)], []
    for method, options in METHODS.items():
        if (loss, intercept) in problems_of(method):
            with offered_bounds() as offered:
                result = streamsvm.train(store, C=C, tol=1e-9, max_passes=40, **options | problem)
            objectives.append(reference.objective_of(result.model, X, y, C=C * weights, **problem))
            bounds += [result.lower_bound, *offered]
            assert result.objective == pytest.approx(objectives[-1])
    assert 0 < max(bounds) <= min(objectives) * (1 + 1e-10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("is_warm", [False, True], ids=["cold", "from-a-poor-model"])
@pytest.mark.mostly_long(but_every=3)
def test_reports_stay_true_where_the_optimum_is_tiny_beside_the_costs(method, is_warm):
    rng = np.random.default_rng(0)
    X, y = (1000 * rng.normal(size=(30, 1100))).round(), np.arange(30) % 2 * 2 - 1
    # Every row is a support vector here, so the optimum is the least w with all margins at 1.
    alpha = y * np.linalg.solve(X @ X.T + 1, y)
    assert (alpha > 0).all()
    poor = streamsvm.train((X / 1000, rng.permutation(y)), solver="dcd").model if is_warm else None
    problem = {"C": 100, "loss": "squared-hinge" if "dcd" in method else METHODS[method]["loss"]}
    result = streamsvm.train((X, y), warm_start=poor, max_passes=60, **METHODS[method] | problem)
    actual = reference.objective_of(result.model, X, y, **problem)
    assert result.objective == pytest.approx(actual, rel=1e-4, abs=0)
    assert result.lower_bound <= alpha.sum() / 2 * (1 + 1e-9)


@pytest.mark.parametrize("text", ["1\n-1\n1\n", "1 1:0\n-1 2:0\n1\n"])
def test_rows_without_values_train_the_intercept(text, tmp_path):
    (path := tmp_path / "empty.libsvm").write_text(text)
    assert streamsvm.train(path, tol=1e-9).objective == pytest.approx(19 / 7)
