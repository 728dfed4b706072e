"""The exact kernel methods are checked against linear solvers on the kernel's own features."""

import numpy as np
import pytest
from sklearn.svm import SVC

import streamsvm
from streamsvm.training import plan
from tests.support import kernels
from tests.support.commands import command
from tests.support.data import LAYOUTS, many_classes
from tests.support.kernels import POLY, RBF, curved
from tests.support.methods import problems_of

EXACT = "newton", "cg"


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.parametrize(("loss", "intercept"), problems_of("auto"))
def test_every_loss_and_intercept(method, loss, intercept):
    X, y = curved(rows=100)
    problem = {"C": 3.0, "loss": loss, "intercept": intercept}
    shape = {"p": 1.5} if loss == "lp" else {}
    result = streamsvm.train((X, y), kernel_method=method, **RBF, **problem, **shape)
    assert (result.solver, result.summary()["gap_of"]) == (method, "the exact problem")
    kernels.assert_certified(result, X, y, RBF, **problem)


@pytest.mark.parametrize("function", [RBF, POLY], ids=["rbf", "poly"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_scores_new_rows_as_scikit_learn(layout, function):
    X, y = curved(layout, 200)
    problem = {"intercept": "free", "tol": 1e-8}
    streamsvm.train((X[:150], y[:150]), output="m.npz", loss="hinge", **function, **problem)
    expected = SVC(tol=1e-8, **function).fit(X[:150].toarray(), y[:150])
    found = streamsvm.load_model("m.npz").decision_function(X[150:])
    assert np.ravel(found) == pytest.approx(expected.decision_function(X[150:].toarray()), abs=5e-3)


@pytest.mark.parametrize("gamma", ["scale", "auto"])
def test_gamma_defaults_as_in_scikit_learn(gamma):
    X, y = curved("csr")
    model = streamsvm.train((X, y), kernel="rbf", **({"gamma": gamma} if gamma == "auto" else {}))
    expected = SVC(gamma=gamma).fit(X.toarray(), y)._gamma
    assert model.model.objective.gamma == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["hinge", "squared-hinge"])
def test_a_hard_margin_with_repeated_rows(loss):
    X, y = curved(rows=100)
    X, y = X[np.arange(130) % 100], y[np.arange(130) % 100]
    result = streamsvm.train((X, y), C=5e7, loss=loss, intercept="free", **RBF)
    hard = SVC(C=1e12, tol=1e-9, **RBF).fit(X.toarray(), y)
    half_sqnorm = 0.5 * np.abs(hard.dual_coef_).sum()
    assert result.converged
    assert result.lower_bound <= half_sqnorm * (1 + 1e-6)
    assert result.objective == pytest.approx(half_sqnorm, rel=2e-3)


@pytest.mark.parametrize(
    ("X", "function", "problem"),
    [
        ([[2.0], [-1.0]], RBF, {"intercept": "free"}),
        ([[1.0, 3.0], [2.5, 0.5]], POLY, {"C": 100.0}),
        ([[2.0], [-1.0], [2.0]], RBF, {"intercept": "free", "C": 1e-14}),
    ],
)
def test_a_direction_of_mere_rounding_spoils_no_objective(X, function, problem):
    X, y = np.array(X), np.array([1, -1, 1][: len(X)])
    result = streamsvm.train((X, y), kernel_method="cg", loss="hinge", **function, **problem)
    found = kernels.objective(result.model, X, y, function, **problem)
    assert (result.converged, result.objective) == (True, pytest.approx(found, rel=1e-9, abs=0))


def test_the_start_on_half_the_rows_with_weights_and_scaling():
    X, y = curved(rows=1100, features=4)
    X, weights = X * np.array([1, 10, 100, 0.125]), np.arange(1100) % 3
    store = streamsvm.convert((X, y, weights), "data.zarr", block_size="8kB")
    result = streamsvm.train(store, loss="squared-hinge", scale="max-abs", **POLY)
    scaled = X.toarray() / np.abs(X.toarray()).max(axis=0)
    mapped = kernels.features(scaled, scaled[:100], **POLY)  # They span all 15 monomials.
    optimum = kernels.reference.optimum(mapped, y, weights, "squared-hinge")
    assert result.lower_bound <= optimum * (1 + 1e-9) <= result.objective * (1 + 1e-6)
    assert result.converged
    assert streamsvm.evaluate(result.model, store).objective == pytest.approx(result.objective)


def test_each_class_has_its_own_optimum():
    X, y = many_classes("dense", 120)
    result = streamsvm.train((X, y), loss="hinge", **RBF)
    mapped = kernels.features(X, X, **RBF)
    for own in result.summary()["per_class"]:
        optimum = kernels.reference.optimum(mapped, np.where(y == own["class"], 1, -1))
        assert own["lower_bound"] <= optimum * (1 + 1e-9) <= own["objective"] * (1 + 1e-5)
    winners = result.model.classes[kernels.scores(result.model, X, **RBF).argmax(axis=1)]
    assert result.converged
    assert result.model.predict(X).tolist() == winners.tolist()


def test_auto_moves_to_cg_when_the_matrix_outgrows_the_budget():
    X, y = curved(rows=2400, features=4)
    store, options = streamsvm.convert((X, y), "data.zarr"), {"loss": "logistic", "C": 0.1, **RBF}
    roomy, budget = streamsvm.train(store, **options), 1
    while True:  # Raise the budget to the least with which Newton's method starts.
        try:
            streamsvm.train(store, kernel_method="newton", memory=budget, threads=1, **options)
        except streamsvm.BudgetError as refusal:
            if "matrix of 1,200 support vectors" in str(refusal):
                break
            budget = refusal.needed
        else:
            pytest.fail("The matrix never outgrew the budget.")
    cramped = streamsvm.train(store, memory=budget, threads=1, **options)
    assert (roomy.solver, cramped.solver, cramped.converged) == ("newton", "cg", True)
    assert cramped.objective == pytest.approx(roomy.objective, rel=1e-3)


def test_too_many_rows_are_refused_at_the_start(monkeypatch):
    monkeypatch.setattr(plan, "_MOST_EXACT_ROWS", 149)
    with pytest.raises(streamsvm.UsageError, match=r"150 rows .* out of reach.* --centers"):
        streamsvm.train(curved(), **RBF)
    assert streamsvm.train(curved(), kernel_method="cg", **RBF).converged


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--gamma 1", "--kernel"),
        ("--centers 10", "--kernel"),
        ("--kernel rbf --gamma 0", "--gamma"),
        ("--kernel rbf --degree 2", "--degree"),
        ("--kernel poly --coef0 -1", "--coef0"),
        ("--kernel poly --degree 9 --gamma 1e20", "could pass"),
        ("--kernel rbf --gamma 1e16", "rounding would spoil"),
        ("--kernel rbf --centers 0", "--centers"),
        ("--kernel rbf --solver dcd", "only with --centers"),
        ("--kernel rbf --workers 1", "threads only"),
        ("--kernel rbf --centers 9 --kernel-method cg", "without --centers"),
        ("--kernel rbf --memory 201MB", "--centers"),
    ],
)
def test_refusals(words, message):
    streamsvm.convert(curved(), "data.zarr")
    outcome = command("train", "data.zarr", *words.split())
    assert (outcome.code, message in " ".join(outcome.err.split())) == (2, True)
