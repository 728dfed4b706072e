import numpy as np
import pytest
from scipy import special
from sklearn.calibration import _sigmoid_calibration
from sklearn.linear_model import LogisticRegression

import streamsvm
from streamsvm.models.calibration import ScoreSample
from tests.support.commands import command
from tests.support.data import many_classes, synthetic


def test_those_of_the_logistic_loss_are_exact():
    X, y = synthetic()
    store = streamsvm.convert((X, y), "data.zarr", block_size="4KiB")
    streamsvm.train(store, loss="logistic", intercept="free", tol=1e-10, output="m.npz")
    expected = LogisticRegression(tol=1e-10).fit(X.toarray(), y).predict_proba(X)
    lines = command("predict", "m.npz", "data.zarr", "--probabilities").out.splitlines()
    assert np.loadtxt(lines) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("data", [synthetic(rows=600), many_classes(rows=600)])
def test_others_are_platts_on_the_held_out_rows(data):
    X, y = data
    model = streamsvm.train((X[:300], y[:300]), validate=(X[300:], y[300:])).model
    scores = model.decision_function(X).reshape(600, -1)
    expected = []
    for label, own in zip(model.classes[-model.outputs :], scores.T, strict=True):
        slope, offset = _sigmoid_calibration(own[300:], y[300:] == label)
        expected.append(special.expit(-slope * own - offset))
    expected = np.array(expected if model.outputs > 1 else [1 - expected[0], *expected])
    assert model.predict_proba(X) == pytest.approx((expected / expected.sum(0)).T, abs=1e-4)


def test_a_bounded_sample_recovers_the_sigmoid_of_a_rare_class():
    rng, sample = np.random.default_rng(0), ScoreSample(1)
    for _ in range(50):
        scores = rng.normal(size=(20_000, 1))
        sample.add(scores, rng.random(20_000) < special.expit(2 * scores[:, 0] - 6))
    found = sample.fitted()
    assert [*found["slopes"], *found["offsets"]] == pytest.approx([2, -6], rel=0.03)


def test_without_held_out_scores_there_are_none():
    streamsvm.train(streamsvm.convert(synthetic(), "data.h5"), output="m.npz")
    outcome = command("predict", "m.npz", "data.h5", "--probabilities", "-o", "out")
    assert outcome.code == 2
    assert "train it with tune" in " ".join(outcome.err.split())


@pytest.mark.parametrize("job", [streamsvm.train, streamsvm.tune])
def test_held_out_rows_that_lack_a_class_give_none(job, caplog):
    X, y = many_classes()
    model = job((X, y), C=0.1, validate=(X[y != 5], y[y != 5])).model
    assert ("calibration" in model.meta, "lack a class" in caplog.text) == (False, True)


def test_resuming_adds_them_and_keeps_them():
    data, options = synthetic(), {"output": "m.npz", "resume": True}
    streamsvm.train(data, **options)
    added = streamsvm.train(data, validate=data, **options).model.meta["calibration"]
    streamsvm.train(data, tol=1e-9, **options)
    assert streamsvm.load_model("m.npz").meta["calibration"] == added
