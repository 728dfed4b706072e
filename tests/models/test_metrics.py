"""These tests cover which class is positive, how row weights count, and what many classes cost."""

import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import streamsvm
from tests.support.commands import command
from tests.support.data import libsvm_text, many_classes, synthetic

X, Y = synthetic("dense")
WORDS = np.where(Y > 0, "good", "bad")  # The rarer word sorts first.


def without(model, key):
    return replace(model, meta={name: value for name, value in model.meta.items() if name != key})


def test_of_two_words_the_rarer_in_training_is_positive():
    result = streamsvm.train((X, WORDS), validate=(X, WORDS), output="m.npz")
    scores = result.model.decision_function(X)
    of_bad = pytest.approx(metrics.average_precision_score(Y < 0, -scores))
    found = streamsvm.evaluate("m.npz", (X, WORDS))
    assert (found.positive, found.auprc, result.validation["auprc"]) == ("bad", of_bad, of_bad)
    assert found.auroc == pytest.approx(metrics.roc_auc_score(Y, scores))
    assert streamsvm.evaluate("m.npz", (X, WORDS, 1 + 9 * (Y < 0))).positive == "bad"
    assert streamsvm.evaluate(without(result.model, "rarer_class"), (X, WORDS)) == found
    assert streamsvm.train((X, WORDS, 1 + 9 * (Y < 0))).model.positive == "good"

    tuning = streamsvm.tune((X, WORDS), C=1, metric="auprc", validate=(X, WORDS), tol=1e-8)
    assert tuning.score == pytest.approx(streamsvm.evaluate(tuning.model, (X, WORDS)).auprc)
    assert tuning.summary()["positive"] == "bad"


def test_of_two_numbers_the_larger_is_positive_unless_another_is_chosen():
    Path("text").write_text(libsvm_text(X, Y))
    scores = streamsvm.train("text", output="m.npz").model.decision_function(X)
    for flags, label in (((), 1), (("--positive", "-1"), -1)):
        found = command("evaluate", "m.npz", "text", "--json", *flags).json
        expected = metrics.average_precision_score(label == Y, label * scores)
        assert (found["positive"], found["auprc"]) == (label, pytest.approx(expected))
    assert "are -1, 1" in command("evaluate", "m.npz", "text", "--positive", "0").err


def test_more_classes_have_null_areas():
    data = many_classes()
    model = streamsvm.train(data).model
    found = streamsvm.evaluate(model, data)
    assert (found["auroc"], found["auprc"], found["positive"]) == (None, None, None)
    with pytest.raises(streamsvm.UsageError, match="one of two classes"):
        streamsvm.evaluate(model, data, positive=3)


@pytest.mark.parametrize("data", [(X, Y), many_classes("dense")], ids=["two", "four"])
def test_a_weight_counts_as_that_many_rows(data):
    X, y = data
    weights = np.random.default_rng(0).choice([0, 1, 9], len(y))
    rows = np.repeat(np.arange(len(y)), weights)
    weighted, repeated = (X, y, weights), (X[rows], y[rows])
    ours, theirs = (streamsvm.train(data, validate=held) for held in (weighted, repeated))
    assert ours.validation == pytest.approx(theirs.validation)
    assert ours.model.predict_proba(X) == pytest.approx(theirs.model.predict_proba(X), abs=1e-4)
    for source in (weighted, streamsvm.convert(weighted, "data.h5")):
        found, expected = (streamsvm.evaluate(ours.model, held) for held in (source, repeated))
        assert (found.pop("rows"), expected.pop("rows")) == (len(y), len(rows))
        for key in ("classes", "confusion"):
            assert found.pop(key) == expected.pop(key)
        assert found == pytest.approx(expected)
    ours, theirs = (streamsvm.tune(data, C=1, validate=held) for held in (weighted, repeated))
    assert ours.score == pytest.approx(theirs.score)


@pytest.mark.parametrize("held_out", [{"folds": 2}, {"validate": 0.5}])
def test_the_training_rows_own_weights_count_when_they_are_held_out(held_out):
    y = np.arange(1000) % 2
    data = np.ones((1000, 1)), y, np.where(y, 9, 1)
    tuning = streamsvm.tune(data, C=1, metric="accuracy", **held_out)
    assert tuning.score == pytest.approx(0.9, abs=0.02)
    assert tuning.model.predict_proba([[1]])[0, 1] == pytest.approx(0.9, abs=0.02)


def test_a_label_that_training_never_saw_is_not_negative(caplog):
    X, y = many_classes()
    model, other = streamsvm.train((X, y), positive=3).model, (X, np.where(y == 5, 6, y))
    with pytest.raises(streamsvm.InputError, match="label 6, but the model knows 3, 5, 8, 13"):
        streamsvm.evaluate(model, other)
    for job in (streamsvm.train, streamsvm.tune):
        with pytest.raises(streamsvm.InputError, match="label 6"):
            job((X, y), positive=3, validate=other)
    assert streamsvm.evaluate(model, (X, y), positive=3).positive == 1
    older = without(model, "training_classes")
    assert streamsvm.evaluate(older, other) == streamsvm.evaluate(model, (X, y))
    assert "label 6 counts as negative" in caplog.text


def test_labels_are_read_as_they_were_in_training():
    Path("test.csv").write_text("x,y\n1,007\n-1,7\n")
    data = [[1], [-1]], ["007", "7"]
    result = streamsvm.train(data, validate="test.csv")
    assert (
        result.validation["accuracy"] == streamsvm.evaluate(result.model, "test.csv").accuracy == 1
    )


def test_flags_can_name_labels_with_commas():
    data = many_classes(classes=("low", "low, or none", "<=5,000", "high"))
    flags = {"positive": "low, or none,<=5,000", "class_weight": "low, or none=2,<=5,000=3,low=4"}
    objective = streamsvm.train(data, **flags).model.objective
    assert set(objective.positive) == {"low, or none", "<=5,000"}
    assert dict(objective.class_weight) == {"low, or none": 2, "<=5,000": 3, "low": 4}


@pytest.mark.parametrize("is_stored", [False, True])
def test_thousands_of_classes_are_scored_in_little_memory(is_stored):
    count, rng = 3000, np.random.default_rng(0)
    X = rng.integers(-9, 9, (count, 8)) / 8
    model = streamsvm.train(many_classes("dense"), loss="hinge").model
    coef, intercept = X + rng.normal(0, 0.2, X.shape), -(X**2).sum(axis=1) / 2
    model = replace(model, classes=np.arange(count), coef=coef, intercept=intercept)
    y, scores = np.arange(count), X @ coef.T + intercept
    data = streamsvm.convert((X, y), "data.h5") if is_stored else (X, y)
    assert np.array_equal(streamsvm.predict(model, data, memory="400MB"), scores.argmax(axis=1))

    tracemalloc.start()
    found = streamsvm.evaluate(model, data, memory="400MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * count**2
    assert found.accuracy == np.mean(scores.argmax(axis=1) == y)
    assert found.taken_for == [[[label, 1]] for label in scores.argmax(axis=1).tolist()]
    losses = np.maximum(1 - np.where(np.eye(count), scores, -scores), 0).sum()
    assert found.objective == pytest.approx(losses + (model.weights**2).sum() / 2)


def test_the_most_frequent_confusions_are_those_of_the_matrix(monkeypatch):
    X, y = many_classes(classes=range(9))
    streamsvm.train((X, y), C=0.01, output="m.npz")
    store = streamsvm.convert((X, y, np.random.default_rng(0).random(len(y))), "data.h5")
    matrix = np.array(streamsvm.evaluate("m.npz", store).confusion)
    monkeypatch.setattr("streamsvm.models.metrics._MOST_IN_MATRIX", 8)
    for row, taken in zip(matrix, streamsvm.evaluate("m.npz", store).taken_for, strict=True):
        most = [label for label in np.argsort(-row)[:5] if row[label]]
        assert taken == [[label, pytest.approx(row[label])] for label in most]
    outcome = command("evaluate", "m.npz", "data.h5", "--plot", "confusions.png")
    assert (outcome.code, f" as {matrix[0].argmax()}," in outcome.out) == (0, True)


def test_tune_prefers_the_least_log_loss_and_needs_probabilities_for_it():
    options = {"C": [1e-4, 1], "metric": "log-loss", "validate": (X, Y), "tol": 1e-8}
    tuning = streamsvm.tune((X, Y), loss="logistic", **options)
    expected = metrics.log_loss(Y, tuning.model.predict_proba(X))
    assert (tuning.best, tuning.score) == ({"C": 1}, pytest.approx(expected, rel=1e-3))
    with pytest.raises(streamsvm.UsageError, match="log-loss needs probabilities"):
        streamsvm.tune((X, Y), **options)
    with pytest.raises(streamsvm.UsageError, match="for several labels to a row, but"):
        streamsvm.tune((X, Y), metric="micro-f1")
