"""Each label's row of the model is the optimum of its own binary problem."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics

import streamsvm
from streamsvm.engine import view
from streamsvm.solvers import stacked
from streamsvm.training import modelling, sparse_scores
from tests.support import reference
from tests.support.data import folds_of, many_classes
from tests.support.engines import cramp
from tests.support.many_labels import assert_each_certified, rows_of, many_labels
from tests.support.methods import METHODS, loss_of, reach

X, Y = many_labels()
FEW = Y[:, ::6]


def store_of(*data, **options):
    return streamsvm.convert(data, "data.h5", multilabel=True, overwrite=True, **options)


@pytest.fixture
def pruned(monkeypatch):
    monkeypatch.setattr(modelling, "MOST_DENSE_WEIGHTS", 0)
    monkeypatch.setattr(sparse_scores, "_STRIP_WEIGHTS", 200)
    monkeypatch.setattr(sparse_scores, "_TILE_SCORES", 1000)


@pytest.mark.parametrize("method", ["dcd", "alm", "newton", "lbfgs", "ocas", "hyperpass"])
def test_sets_reach_a_working_set_that_holds_few_rows(method, monkeypatch):
    cramp(monkeypatch.setattr)
    monkeypatch.setattr(view, "_MOST_EXTRA_CODES", 5)
    tol, store = reach(method, 0.02), store_of(X, FEW, block_size="4KiB")
    result = streamsvm.train(store, C=0.3, tol=tol, **METHODS[method])
    assert_each_certified(result, X, FEW, 0.3, tol, **loss_of(method))


def test_the_room_for_sets_holds_any_rows(monkeypatch):
    monkeypatch.setattr(view, "_MOST_EXTRA_CODES", 20)
    per_row, extra = view.LabelRoom.of(store_of(X, Y, block_size="4KiB"))
    over = [np.maximum(Y.sum(axis=1) - room, 0).sum() for room in (per_row, per_row - 1)]
    assert over[0] == extra <= 20 < over[1]


@pytest.mark.parametrize(("layout", "intercept"), [("csr", "none"), ("dense", "penalized")])
def test_stacks_with_weights_of_rows_and_labels(layout, intercept):
    X, Y = many_labels(layout)
    weights = np.random.default_rng(0).integers(4, size=len(Y)) / 2
    result = streamsvm.train(
        store_of(X, Y, weights, block_size="4KiB"),
        C=0.1,
        intercept=intercept,
        class_weight={17: 3},
        tol=1e-5,
    )
    assert (result.solver, result.passes, type(result.model.coef)) == ("stacked-dcd", 1, np.ndarray)
    costs = 0.1 * weights[:, None] * np.where(Y & (np.arange(18) == 17), 3, 1)
    assert_each_certified(result, X, Y, costs, 1e-5, stride=17, intercept=intercept)


def test_what_stacks_leave_goes_to_the_next_solver(monkeypatch):
    monkeypatch.setattr(stacked, "_MOST_EPOCHS", 2)
    result = streamsvm.train((X, Y), multilabel=True, C=0.3)
    assert result.solver != "stacked-dcd"
    assert_each_certified(result, X, Y, 0.3, stride=6)


def test_balanced_weights_even_out_each_label():
    result = streamsvm.train(store_of(X, FEW), class_weight="balanced", loss="logistic")
    costs = np.where(FEW, (~FEW).sum(axis=0) / FEW.sum(axis=0), 1)
    assert_each_certified(result, X, FEW, costs, loss="logistic")
    assert streamsvm.evaluate(result.model, "data.h5").objective == pytest.approx(result.objective)


@pytest.mark.parametrize("intercept", ["penalized", "none", "free"])
@pytest.mark.parametrize("loss", ["squared-hinge", "huber", "logistic"])
def test_labels_that_every_row_or_no_row_has(loss, intercept):
    # The only row that has the second label, and the only one that lacks the first, weighs 0.
    weights, is_first = np.append(0, np.linspace(0.1, 1, 299)), np.arange(300) == 0
    sides = np.column_stack([~is_first, is_first])
    result = streamsvm.train(store_of(X, sides, weights), loss=loss, intercept=intercept)
    if intercept == "free":
        assert (result.converged, result.objective, result.lower_bound) == (True, 0, 0)
        assert result.model.predict(X).tolist() == [[0]] * 300
        assert streamsvm.evaluate(result.model, "data.h5").objective == 0
    else:
        assert_each_certified(result, X, sides, weights[:, None], loss=loss, intercept=intercept)


def test_a_kernel_and_a_lone_label():
    X, Y = many_labels("dense", rows=80, labels=1)
    ours = streamsvm.train((X, Y), multilabel=True, kernel="rbf", tol=1e-6)
    binary = streamsvm.train((X, Y[:, 0].astype(int)), kernel="rbf", tol=1e-6)
    assert ours.objective == pytest.approx(binary.objective, rel=1e-6)
    assert ours.model.decision_function(X).shape == (80, 1)


@pytest.mark.parametrize("options", [{"C": 0.3}, {"solver": "dcd", "scale": "max-abs"}])
def test_the_pruned_model_is_the_certified_one(options, monkeypatch):
    X, Y = many_labels(features=400)
    options |= {"multilabel": True, "tol": 0.01}
    whole = streamsvm.train((X, Y), **options).model
    monkeypatch.setattr(modelling, "MOST_DENSE_WEIGHTS", 0)
    result = streamsvm.train((X, Y), output="m.npz", **options)
    model = streamsvm.load_model("m.npz")
    assert sparse.issparse(model.coef)
    assert model.coef.nnz < 0.85 * np.count_nonzero(whole.coef)
    assert np.array_equal(rows_of(model), rows_of(result.model))
    assert streamsvm.evaluate(model, (X, Y)).objective == pytest.approx(result.objective)
    if "scale" not in options:
        assert_each_certified(result, X, Y, 0.3, 0.01, stride=6)


@pytest.mark.usefixtures("pruned")
def test_a_pruned_model_is_a_start_and_is_kept_when_replaced():
    store, options = store_of(X, Y), {"solver": "newton", "output": "m.npz"}
    cold = streamsvm.train(store, tol=1e-6, **options)
    streamsvm.train(store, tol=1e-6, **options)
    assert not Path("m.previous.npz").exists()
    warm = streamsvm.train(store, solver="newton", warm_start="m.npz")
    assert warm.iterations < cold.iterations / 2
    tighter = streamsvm.train(store, tol=1e-8, resume=True, **options)
    assert tighter.resumed_from == cold.iterations
    assert_each_certified(tighter, X, Y, tol=1e-8, stride=9)
    assert np.array_equal(rows_of(streamsvm.load_model("m.previous.npz")), rows_of(cold.model))


def precision_at_1(scores, truth):
    return truth[np.arange(len(truth)), scores.argmax(axis=1)].mean()


@pytest.mark.parametrize("is_pruned", [False, True])
def test_held_out_rows(is_pruned, request):
    if is_pruned:
        request.getfixturevalue("pruned")
    store = store_of(X[:200], Y[:200], block_size="4KiB")
    result = streamsvm.train(store, C=0.3, validate=(X[200:], Y[200:]))
    scores, found = result.model.decision_function(X[200:]), result.validation
    assert found["precision_at_1"] == pytest.approx(precision_at_1(scores, Y[200:]))
    assert found["micro_f1"] == pytest.approx(metrics.f1_score(Y[200:], scores > 0, average="micro"))
    assert result.model.predict_proba(X).shape == Y.shape

    result = streamsvm.train(store, C=0.3, validate=0.3)
    positions = np.concatenate([store.block_positions(k) for k in range(len(store.blocks))])
    is_held = [reference.mix(reference.mix(0, 1), k) < 0.3 * 2**64 for k in range(200)]
    held, kept = positions[is_held], positions[np.logical_not(is_held)]
    assert_each_certified(result, X[kept], Y[kept], 0.3, stride=9)
    scores = result.model.decision_function(X[held])
    assert result.validation["precision_at_1"] == pytest.approx(precision_at_1(scores, Y[held]))


@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_search_scores_each_fold_as_its_own_run_would(is_pruned, request):
    if is_pruned:
        request.getfixturevalue("pruned")
    sets = np.column_stack([FEW, np.arange(300) == 7])  # One fold never sees the last label.
    store, options = store_of(X, sets, block_size="4KiB"), {"intercept": "free", "tol": 1e-8}
    tuning = streamsvm.tune(store, C=[0.001, 1], folds=2, **options)
    assert (tuning.metric, tuning.best, tuning.converged) == ("precision-at-1", {"C": 1}, True)
    folds = folds_of(store, 2)
    for fold, score in enumerate(tuning.results[1]["fold_scores"]):
        held = folds == fold
        alone = streamsvm.train((X, sets, 1.0 * ~held), multilabel=True, **options).model
        assert score == pytest.approx(precision_at_1(alone.decision_function(X[held]), sets[held]))
    assert_each_certified(tuning.final, X, sets, tol=1e-8, stride=9, intercept="free")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"multiclass": "softmax"}, "softmax gives each row one class"),
        ({"multiclass": "crammer-singer"}, "crammer-singer gives each row one class"),
        ({"positive": 1}, "--positive merges classes"),
        ({"class_weight": {99: 2}}, "names 99"),
    ],
)
def test_what_has_no_meaning_is_refused(options, cause):
    with pytest.raises(streamsvm.UsageError, match=cause):
        streamsvm.train(store_of(X, FEW), **options)


def test_classes_and_sets_do_not_mix():
    classes = streamsvm.convert(many_classes(classes=(0, 1, 2)), "classes.h5")
    store, model = store_of(X, FEW), streamsvm.train(classes).model
    with pytest.raises(streamsvm.InputError, match="gives each row one class"):
        streamsvm.train(store, warm_start=model)
    with pytest.raises(streamsvm.StreamSVMError, match="--multilabel"):
        streamsvm.train(store, validate=classes)
    with pytest.raises(streamsvm.StreamSVMError, match="--multilabel"):
        streamsvm.train(classes, multilabel=True)
    with pytest.raises(streamsvm.InputError, match="weighs 0"):
        streamsvm.train(store_of(X, FEW, np.zeros(300)))
