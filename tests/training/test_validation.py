from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import streamsvm
from streamsvm.problem.targets import Holdout
from tests.support import reference
from tests.support.commands import command
from tests.support.data import libsvm_text, stored, synthetic
from tests.support.methods import METHODS, loss_of, reach

X, Y = synthetic(rows=1000)


def expected_metrics(model, X, y):
    scores, labels = model.decision_function(X), model.predict(X)
    return pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, labels),
            "balanced_error": 1 - metrics.balanced_accuracy_score(y, labels),
            "auroc": metrics.roc_auc_score(y, scores),
            "auprc": metrics.average_precision_score(y, scores),
        }
    )


def test_other_data_adds_metrics_and_changes_nothing_else():
    Path("train.libsvm").write_text(libsvm_text(X[:600], Y[:600]))
    Path("test.libsvm").write_text(libsvm_text(X[600:], Y[600:]) + "-1 99:1\n")
    outcome = command("train", "train.libsvm", "--validate", "test.libsvm", "--json")
    model = streamsvm.load_model("train.model.npz")
    test = np.vstack([X[600:].toarray(), np.zeros(60)]), np.append(Y[600:], -1)
    history = [entry["validation"] for entry in model.meta["history"]]
    assert history[0] != history[-1] == outcome.json["validation"] == expected_metrics(model, *test)
    assert outcome.err.count("Ignored 1 value") == 1
    assert "held-out accuracy" in outcome.err

    alone = streamsvm.train("train.libsvm")
    assert (alone.objective, alone.passes) == (outcome.json["objective"], outcome.json["passes"])


@pytest.mark.parametrize("method", METHODS)
def test_a_fraction_trains_on_the_rest_and_scores_the_held_rows(method):
    store, tol = streamsvm.convert((X, Y), "data.zarr", block_size="32KiB"), reach(method, 0.01)
    result = streamsvm.train(store, validate=0.25, seed=3, tol=tol, **METHODS[method])
    stored_X, stored_y, _ = stored(store)
    held = Holdout(0.25, 3).holds(np.arange(1000))
    rest, loss = (stored_X[~held], stored_y[~held]), loss_of(method)
    reference.assert_certified(result, *rest, reference.optimum(*rest, **loss), tol, **loss)
    assert result.validation == expected_metrics(result.model, stored_X[held], stored_y[held])


def test_the_held_rows_are_a_seeded_share():
    first, second = (Holdout(0.2, seed).holds(np.arange(100_000)) for seed in (0, 1))
    assert first.mean() == pytest.approx(0.2, abs=0.005)
    assert (first & second).mean() == pytest.approx(0.04, abs=0.003)


def test_metrics_survive_a_resume_but_other_held_rows_do_not():
    options = {"output": "m.npz", "resume": True, "validate": 0.2, "solver": "ocas"}
    streamsvm.train((X, Y), max_passes=12, **options)
    with pytest.raises(streamsvm.InputError, match="--validate was"):
        streamsvm.train((X, Y), seed=1, **options)
    resumed, whole = (
        streamsvm.train((X, Y), **options),
        streamsvm.train((X, Y), validate=0.2, solver="ocas"),
    )
    metrics_of = [[entry["validation"] for entry in run.history] for run in (resumed, whole)]
    assert metrics_of[0] == metrics_of[1]
    tighter = streamsvm.train((X, Y), tol=1e-5, **options)
    assert tighter.history[0] == resumed.history[0]


@pytest.mark.parametrize("limit", [{}, {"max_passes": 3}], ids=["finished", "stopped"])
def test_a_resume_measures_the_data_that_it_is_given(limit):
    options = {"output": "m.npz", "resume": True} | limit
    streamsvm.train((X, Y), validate=(X, Y), **options)
    result = streamsvm.train((X, Y), validate=(X, -Y), **options)
    assert result.validation == expected_metrics(result.model, X, -Y)
