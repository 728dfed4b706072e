"""The problem of Crammer and Singer is checked against a reference solver and LIBLINEAR."""

import numpy as np
import pytest
from sklearn.svm import LinearSVC

import streamsvm
from tests.support import reference
from tests.support.data import LAYOUTS, many_classes, synthetic
from tests.support.engines import cramp

JOINT = {"multiclass": "crammer-singer"}
PLAIN = 1 - np.eye(4)
UNEVEN = np.array([[0, 1, 2, 3], [0.5, 0, 1, 4], [2, 2, 0, 0.25], [1, 3, 1, 0]])


def assert_certified(result, X, y, C=1.0, deltas=PLAIN, rescale="margin", tol=1e-3, **intercept):
    model, truth = result.model, np.unique(y, return_inverse=True)[1]
    problem = X, truth, C, deltas, rescale
    optimum = reference.joint_optimum(*problem, **intercept)
    assert result.converged
    objective = reference.joint_objective(model.coef, model.intercept, *problem)
    assert result.objective == pytest.approx(objective)
    assert result.objective * (1 - tol) <= result.lower_bound <= optimum <= objective * (1 + 1e-6)


@pytest.mark.parametrize("solver", ["auto", "cpa"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_optimum_on_blocks_that_do_not_fit(layout, solver, monkeypatch):
    cramp(monkeypatch.setattr)
    X, y = many_classes(layout, rows=150, features=12)
    store = streamsvm.convert((X, y), "data.h5", block_size="2KiB")
    result = streamsvm.train(store, C=0.2, solver=solver, tol=0.01, **JOINT)
    assert_certified(result, X, y, C=0.2, tol=0.01)
    assert streamsvm.evaluate(result.model, store).objective == pytest.approx(result.objective)


@pytest.mark.parametrize(("rescale", "intercept"), [("margin", "none"), ("slack", "penalized")])
def test_costs_of_confusions_and_weights(rescale, intercept):
    X, y = many_classes("dense", rows=150)
    weights = np.random.default_rng(0).integers(4, size=len(y)) / 2
    options = {"cost_matrix": UNEVEN, "rescale": rescale, "intercept": intercept, **JOINT}
    result = streamsvm.train((X, y, weights), class_weight={8: 2}, **options)
    C = weights * np.where(y == 8, 2, 1)
    assert_certified(result, X, y, C, UNEVEN, rescale, intercept=intercept)
    assert (intercept == "none") == (not result.model.intercept.any())
    found = streamsvm.evaluate(result.model, (X, y, weights))
    assert found.objective == pytest.approx(result.objective)


def test_it_is_the_problem_of_liblinear():
    X, y = many_classes("dense")
    theirs = LinearSVC(multi_class="crammer_singer", tol=1e-8).fit(X.toarray(), y)
    ours = streamsvm.train((X, y), tol=1e-6, **JOINT).model
    assert ours.coef == pytest.approx(theirs.coef_, abs=0.02)
    assert ours.intercept == pytest.approx(theirs.intercept_, abs=0.02)


def test_two_classes_have_one_row_and_the_hinge_at_twice_the_cost():
    X, y = synthetic("dense")
    joint = streamsvm.train((X, y), tol=1e-5, **JOINT)
    optimum = reference.optimum(X, y, C=2.0)
    assert joint.lower_bound <= optimum / 2 <= joint.objective * (1 + 1e-6)
    assert reference.objective_of(joint.model, X, y, C=2.0) == pytest.approx(2 * joint.objective)
    assert streamsvm.evaluate(joint.model, (X, y)).objective == pytest.approx(joint.objective)


def test_the_line_search_saves_iterations():
    data = many_classes("dense", rows=600)
    ocas, cpa = (streamsvm.train(data, solver=it, tol=0.01, **JOINT) for it in ("ocas", "cpa"))
    assert 2 * ocas.iterations < cpa.iterations


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (JOINT | {"solver": "dcd"}, "ocas"),
        (JOINT | {"loss": "logistic"}, "hinge"),
        (JOINT | {"intercept": "free"}, "penalized"),
        ({"cost_matrix": UNEVEN}, "--cost-matrix is an option of --multiclass crammer-singer"),
        ({"rescale": "slack"}, "--rescale"),
    ],
)
def test_what_it_does_not_take_is_refused_before_data_is_read(options, message):
    with pytest.raises(streamsvm.StreamSVMError, match=message):
        streamsvm.train("absent.libsvm", **options)
