import pytest

import streamsvm
from tests.support import reference
from tests.support.data import libsvm_text, synthetic
from tests.support.methods import METHODS, loss_of, reach

X, Y = synthetic()


@pytest.mark.parametrize("method", METHODS)
def test_a_model_of_another_problem_is_only_a_start(method):
    start, tol = streamsvm.train((X[:300], Y[:300]), C=3, loss="logistic").model, reach(method)
    problem = loss_of(method) | {"intercept": "none"}
    options = METHODS[method] | problem | {"tol": tol, "max_passes": 5000}
    result = streamsvm.train((X, Y), warm_start=start, **options)
    reference.assert_certified(result, X, Y, reference.optimum(X, Y, **problem), tol, **problem)
    assert result.resumed_from is None


@pytest.mark.parametrize("solver", ["alm", "newton", "ocas"])
def test_a_near_start_saves_passes(solver):
    options = {"solver": solver, "loss": "hinge" if solver == "ocas" else "squared-hinge"}
    cold = streamsvm.train((X, Y), tol=1e-4, **options)
    assert streamsvm.train((X, Y), tol=1e-4, warm_start=cold.model, **options).passes < cold.passes


def test_columns_align_by_index_and_the_result_is_never_worse_than_the_start(convert_text):
    best = streamsvm.train(convert_text(libsvm_text(X, Y)), loss="hinge", tol=1e-7, output="m.npz")
    wider = convert_text(libsvm_text(X, Y) + "# The same rows, from index 0 to 70:\n1 0:0 70:0\n")
    result = streamsvm.train(wider, warm_start="m.npz", solver="pegasos", max_passes=1)
    assert result.model.coef[0, 1:61].tolist() == best.model.coef[0].tolist()
