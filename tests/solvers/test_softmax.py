"""Softmax is checked against a dense formula, scipy's minimum of it, and scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import streamsvm
from streamsvm.solvers.lbfgs import solver as lbfgs
from tests.support import dna, reference
from tests.support.data import folds_of, many_classes, synthetic
from tests.support.engines import cramp

SOFTMAX = {"multiclass": "softmax"}


def assert_true(result, X, y, C=1.0, intercept="penalized"):
    problem = X, np.unique(y, return_inverse=True)[1], C, intercept
    objective = reference.softmax_objective(result.model.coef, result.model.intercept, *problem)
    assert result.objective == pytest.approx(objective)
    assert 0 < result.lower_bound <= (optimum := reference.softmax_optimum(*problem))
    assert optimum <= objective * (1 + 1e-6)  # Otherwise the reference proves nothing.


@pytest.mark.parametrize("intercept", ["penalized", "free", "none"])
@pytest.mark.parametrize(
    ("layout", "features", "solver"),
    [("dense", 8, "auto"), ("csr", 30, "newton"), ("csr", 400, "lbfgs")],
    ids=["correlated", "exact", "diagonal"],
)
@pytest.mark.mostly_long(but_every=2)
def test_the_optimum_on_blocks_that_do_not_fit(layout, features, solver, intercept, monkeypatch):
    cramp(monkeypatch.setattr)
    X, y = many_classes(layout, 600, features)
    weights = np.random.default_rng(0).integers(4, size=len(y)) / 2
    store = streamsvm.convert((X, y, weights), "data.h5", block_size="2KiB")
    options = SOFTMAX | {"solver": solver, "intercept": intercept, "class_weight": {8: 2}}
    C = weights * np.where(y == 8, 2, 1)
    for limit in ({"max_passes": 4}, {"tol": 1e-5}):
        result = streamsvm.train(store, **options, **limit)
        assert_true(result, X, y, C, intercept)
    assert (result.converged, result.loss) == (True, "logistic")
    assert (intercept == "none") == (not result.model.intercept.any())


def test_a_free_intercept_gives_the_model_of_scikit_learn():
    X, y = many_classes("dense")
    theirs = LogisticRegression(tol=1e-10).fit(X.toarray(), y)
    ours = streamsvm.train((X, y), intercept="free", tol=1e-9, **SOFTMAX).model
    assert ours.coef == pytest.approx(theirs.coef_, abs=1e-3)
    assert ours.intercept == pytest.approx(theirs.intercept_, abs=1e-3)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_unscaled_columns_at_a_large_cost(solver):
    X, y = many_classes("dense", 1000)
    scales = 2.0 ** np.arange(-4, 20, 3)
    raw = (X.toarray() + 16) * scales
    result = streamsvm.train((raw, y), C=1000, solver=solver, **SOFTMAX)
    assert (result.converged, result.solver) == (True, solver.replace("auto", "newton"))
    assert_true(result, raw, y, 1000.0)


@pytest.mark.parametrize("intercept", ["penalized", "free"])
def test_the_sample_makes_a_true_bound_in_fewer_passes(intercept, monkeypatch):
    X, y = many_classes("dense", 4000)
    store = streamsvm.convert((X, y), "data.h5", block_size="16KiB")
    options = SOFTMAX | {"C": 1e4, "solver": "lbfgs", "intercept": intercept}
    monkeypatch.setattr(lbfgs, "_LEAST_SAMPLE", 500)
    sampled = streamsvm.train(store, **options)
    monkeypatch.setattr(lbfgs, "_DECADES_OF_SAMPLE", 1000)
    assert sampled.converged
    assert sampled.passes < streamsvm.train(store, **options).passes
    assert_true(sampled, X, y, 1e4, intercept)


def test_two_classes_are_the_logistic_loss():
    data = synthetic("dense")
    joint, plain = streamsvm.train(data, **SOFTMAX), streamsvm.train(data, loss="logistic")
    assert np.array_equal(joint.model.weights, plain.model.weights)
    again = streamsvm.train(data, warm_start=joint.model, **SOFTMAX)
    assert again.objective == pytest.approx(plain.objective, rel=1e-3)


def test_a_start_may_be_of_another_problem_or_far_off():
    X, y = many_classes("dense")
    cold, start = streamsvm.train((X, y), **SOFTMAX), streamsvm.train((X, y), loss="logistic").model
    assert streamsvm.train((X, y), warm_start=cold.model, **SOFTMAX).passes <= 2 < cold.passes
    for factor in (1, -1e6):
        start.coef[:] *= factor
        result = streamsvm.train((X, y), warm_start=start, **SOFTMAX)
        assert result.converged
        assert_true(result, X, y)


def test_each_fold_of_a_search_scores_as_a_run_on_its_rows():
    X, y = many_classes("dense")
    store = streamsvm.convert((X, y), "data.h5")
    found = streamsvm.tune(store, C=[0.01, 1], folds=2, tol=1e-9, intercept="free", **SOFTMAX)
    for entry in found.results:
        for fold, score in enumerate(entry["fold_scores"]):
            held = folds_of(store, 2) == fold
            theirs = LogisticRegression(C=entry["C"], tol=1e-10).fit(X[~held].toarray(), y[~held])
            assert score == pytest.approx(theirs.score(X[held].toarray(), y[held]))


def test_features_that_are_not_stored():
    strings, y = dna.sequences(rows=120, length=8)
    y, kmers = y + 2 * np.array([it[0] == "A" for it in strings]), {"wd_order": 2}
    result = streamsvm.train((strings, y), **kmers, **SOFTMAX)
    assert result.converged
    assert_true(result, dna.kmer_matrix(strings, **kmers), y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "barrier"}, "auto, newton or lbfgs"),
        ({"loss": "hinge"}, "cannot take the hinge loss"),
        ({"kernel": "rbf"}, "softmax takes a kernel only with --centers"),
        ({"rescale": "slack"}, "--rescale is an option of --multiclass crammer-singer"),
    ],
)
def test_what_it_does_not_take_is_refused_before_data_is_read(options, message):
    with pytest.raises(streamsvm.StreamSVMError, match=message):
        streamsvm.train("absent.libsvm", **options, **SOFTMAX)
