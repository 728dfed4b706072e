"""The reduced expansion, under every solver and every way to train."""

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score

import streamsvm
from streamsvm.features.kernel.whitened import KernelValues, WhitenedOperator
from tests.support import kernels
from tests.support.data import LAYOUTS, folds_of, many_classes
from tests.support.engines import cramp
from tests.support.kernels import POLY, RBF, curved
from tests.support.methods import METHODS, loss_of, reach


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.mostly_long(but=["auto", "dcd", "lbfgs", "ocas"])
def test_every_solver_certifies_the_reduced_problem(method):
    X, y = curved(rows=300)
    tol = reach(method)
    result = streamsvm.train((X, y), centers=30, tol=tol, **RBF, **METHODS[method])
    assert (result.model.coef.shape, result.summary()["gap_of"]) == ((1, 30), "the reduced problem")
    kernels.assert_certified(result, X, y, RBF, result.model.centers, tol, **loss_of(method))


@pytest.mark.parametrize("function", [RBF, POLY], ids=["rbf", "poly"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_row_as_a_centre_gives_the_exact_optimum(layout, function):
    X, y = curved(layout)
    exact, reduced = (
        streamsvm.train((X, y), tol=1e-7, loss="hinge", **function, **more)
        for more in ({}, {"centers": 150})
    )
    kernels.assert_certified(reduced, X, y, function, tol=1e-7)
    assert reduced.objective == pytest.approx(exact.objective, rel=1e-6)


def test_a_working_set_that_holds_some_rows(monkeypatch):
    X, y = curved(rows=2000)
    store = streamsvm.convert((X, y), "data.zarr", block_size="4kB")
    cramp(monkeypatch.setattr)
    result = streamsvm.train(store, solver="dcd", centers=20, loss="hinge", **RBF)
    kernels.assert_certified(result, X, y, RBF, result.model.centers)


def test_a_ridge_that_shows_in_the_objective_is_told(caplog):
    options = {"kernel": "poly", "coef0": 1, "loss": "squared-hinge", "centers": 150}
    streamsvm.train(curved(features=4), degree=2, **options)
    assert "ridge" not in caplog.text
    streamsvm.train(curved(features=4), degree=30, max_passes=30, **options)
    assert "ridge" in caplog.text


def test_centres_are_rows_that_the_seed_draws():
    X, y = curved()
    drawn = [
        {tuple(row) for row in streamsvm.train((X, y), centers=9, seed=seed, **RBF).model.centers}
        for seed in (0, 0, 1)
    ]
    assert drawn[0] == drawn[1] != drawn[2]
    assert len(drawn[0]) == 9
    assert drawn[0] < {tuple(row) for row in X.toarray()}


@pytest.mark.parametrize("multiclass", ["ovr", "crammer-singer"])
def test_many_classes_equal_a_linear_model_of_the_mapped_rows(multiclass):
    X, y = many_classes("dense")
    result = streamsvm.train((X, y), centers=25, multiclass=multiclass, **RBF)
    mapped = kernels.features(X, result.model.centers, **RBF)
    linear = streamsvm.train((mapped, y), multiclass=multiclass)
    assert result.objective == pytest.approx(linear.objective, rel=2e-3)
    assert streamsvm.evaluate(result.model, (X, y)).objective == pytest.approx(result.objective)


@pytest.mark.parametrize("centers", [None, 150])
def test_tuning_gamma_gives_the_scores_of_separate_runs(centers):
    X, y = curved()
    store, problem = streamsvm.convert((X, y), "data.zarr"), {"loss": "squared-hinge", "tol": 1e-8}
    gammas, costs = [0.01, 0.1], [1, 10]
    search = streamsvm.tune(
        store,
        kernel="rbf",
        gamma=gammas,
        C=costs,
        folds=3,
        metric="accuracy",
        centers=centers,
        **problem,
    )
    folds = folds_of(store, 3)
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(3)]
    results = search.summary()["results"]
    assert len(results) == 4
    for entry in results:
        separate = streamsvm.StreamSVC(kernel="rbf", gamma=entry["gamma"], C=entry["C"], **problem)
        assert entry["fold_scores"] == pytest.approx(cross_val_score(separate, X, y, cv=splits))
    assert search.model.objective.gamma == search.best["gamma"]


@pytest.mark.parametrize("options", [{}, {"centers": 30, "solver": "newton"}])
def test_a_warm_start_at_the_optimum_ends_sooner(options):
    X, y = curved()
    problem = {"loss": "squared-hinge", "C": 10, **RBF, **options}
    cold = streamsvm.train((X, y), tol=1e-8, **problem)
    warm = streamsvm.train((X, y), tol=1e-6, warm_start=cold.model, **problem)
    assert warm.iterations < cold.iterations
    assert warm.objective == pytest.approx(cold.objective)
    with pytest.raises(streamsvm.StreamSVMError, match="centres"):
        streamsvm.train(curved(seed=1), warm_start=cold.model, **problem)


@pytest.mark.parametrize("centers", [20, 131])
def test_a_rows_features_do_not_depend_on_the_rows_picked_with_it(centers):
    """A resumed run reads its working set again, and must go on to the same weights."""
    rng = np.random.default_rng(0)
    features = WhitenedOperator(rng.normal(size=(centers, centers)))
    rows = KernelValues(rng.random((500, centers)))
    whole = features.explicit(rows).values
    assert whole == pytest.approx(rows.values @ features.matrix)
    for count in (1, 2, 7, 50, 333):
        picks = np.sort(rng.permutation(500)[:count])
        assert np.array_equal(features.explicit(rows, picks).values[picks], whole[picks])
