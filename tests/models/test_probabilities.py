from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.calibration import _sigmoid_calibration
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import streamsvm
from streamsvm.models.calibration import ScoreSample
from tests.support.commands import command
from tests.support.data import many_classes, synthetic


def test_the_logistic_loss_gives_exact_probabilities():
    X, y = synthetic()
    store = streamsvm.convert((X, y), "data.zarr", block_size="4KiB")
    streamsvm.train(store, loss="logistic", intercept="free", tol=1e-10, output="m.npz")
    expected = LogisticRegression(tol=1e-10).fit(X.toarray(), y).predict_proba(X)
    lines = command("predict", "m.npz", "data.zarr", "--probabilities").out.splitlines()
    assert np.loadtxt(lines) == pytest.approx(expected, abs=1e-4)


def test_two_classes_have_platts_up_to_the_boundary():
    X, y = synthetic(rows=600)
    options = {"validate": (X[300:], y[300:]), "class_weight": {-1: 9}}
    model = streamsvm.train((X[:300], y[:300]), **options).model
    scores, found = model.decision_function(X), model.predict_proba(X)
    slope, offset = _sigmoid_calibration(scores[300:], y[300:] > 0)
    platts = special.expit(-slope * scores - offset)
    expected = np.where(scores > 0, np.maximum(platts, 0.5), np.minimum(platts, 0.5))
    assert found == pytest.approx(np.c_[1 - expected, expected], abs=1e-4)
    assert (expected != platts).any()
    assert np.array_equal(model.classes[found.argmax(axis=1)], model.predict(X))
    assert np.array_equal(stats.rankdata(found[:, 1]), stats.rankdata(scores))


def test_many_classes_agree_with_their_labels_and_do_as_well_as_any_softmax():
    X, y = many_classes(rows=900, classes=range(12))
    model = streamsvm.train((X[:400], y[:400]), validate=(X[400:], y[400:])).model
    scores, found = model.decision_function(X[400:]), model.predict_proba(X[400:])
    assert np.array_equal(found.argmax(axis=1), scores.argmax(axis=1))
    best = optimize.minimize_scalar(
        lambda slope: log_loss(y[400:], special.softmax(slope * scores, axis=1)), (0.5, 2)
    )
    assert log_loss(y[400:], found) <= best.fun + 1e-3


def test_sigmoids_that_disagree_are_moved_no_further_than_they_must():
    X, y = many_classes("dense")
    model = streamsvm.train((X, y)).model
    slopes, offsets = [1, 3, 0.5, 2], [1, 0, -2, 0.5]  # Earlier releases fitted each class alone.
    model = replace(
        model, meta=model.meta | {"calibration": {"slopes": slopes, "offsets": offsets}}
    )
    scores, found = model.decision_function(X), streamsvm.predict(model, (X, y), probabilities=True)
    plain = special.expit(scores * slopes + offsets)
    plain /= plain.sum(axis=1, keepdims=True)
    agrees = plain.argmax(axis=1) == scores.argmax(axis=1)
    assert np.array_equal(found.astype(np.float32).argmax(axis=1), scores.argmax(axis=1))
    assert found[agrees] == pytest.approx(plain[agrees])
    for row in np.flatnonzero(~agrees)[:9]:
        leads = np.eye(4)[scores[row].argmax()] - np.eye(4)
        nearest = optimize.minimize(
            lambda chances, row=row: -plain[row] @ np.log(chances),
            np.full(4, 0.25),
            bounds=[(1e-9, 1)] * 4,
            constraints=[
                optimize.LinearConstraint(leads, 0),
                optimize.LinearConstraint([1] * 4, 1, 1),
            ],
            tol=1e-12,
        )
        assert found[row] == pytest.approx(nearest.x, abs=1e-4)


def test_sigmoids_that_saturate_still_tell_the_class():
    X, y = many_classes("dense")
    fitted = streamsvm.StreamSVC(loss="logistic").fit(X, y)
    chances = fitted.predict_proba(1e4 * X)
    assert np.array_equal(fitted.classes_[chances.argmax(axis=1)], fitted.predict(1e4 * X))


def test_a_bounded_sample_recovers_the_sigmoid_of_a_rare_class():
    rng, sample = np.random.default_rng(0), ScoreSample(1)
    for _ in range(50):
        scores = rng.normal(size=(20_000, 1))
        sample.add(scores, rng.random(20_000) < special.expit(2 * scores[:, 0] - 6), None)
    found = sample.fitted()
    assert [*found["slopes"], *found["offsets"]] == pytest.approx([2, -6], rel=0.03)


def test_without_held_out_scores_there_are_no_probabilities():
    streamsvm.train(streamsvm.convert(synthetic(), "data.h5"), output="m.npz")
    outcome = command("predict", "m.npz", "data.h5", "--probabilities", "-o", "out")
    assert outcome.code == 2
    assert "train it with tune" in " ".join(outcome.err.split())


@pytest.mark.parametrize("job", [streamsvm.train, streamsvm.tune])
def test_held_out_rows_that_lack_a_class_give_no_probabilities(job, caplog):
    X, y = many_classes()
    model = job((X, y), C=0.1, validate=(X[y != 5], y[y != 5])).model
    assert ("calibration" in model.meta, "lack a class" in caplog.text) == (False, True)


def test_resuming_adds_probabilities_and_keeps_them():
    data, options = synthetic(), {"output": "m.npz", "resume": True}
    streamsvm.train(data, **options)
    added = streamsvm.train(data, validate=data, **options).model.meta["calibration"]
    streamsvm.train(data, tol=1e-9, **options)
    assert streamsvm.load_model("m.npz").meta["calibration"] == added
