"""A linear model's file needs only numpy to be read, and damage to it never gives a wrong model."""

import json
from pathlib import Path

import numpy as np
import pytest

import streamsvm
from tests.support.data import synthetic

X, Y = synthetic()


@pytest.fixture
def model():
    return streamsvm.train((X, np.where(Y > 0, "yes", "no")), output="m.npz").model


def test_numpy_alone_can_use_the_file(model):
    arrays = np.load("m.npz", allow_pickle=False)
    scores = X @ arrays["coef"].T + arrays["intercept"]
    assert np.array_equal(arrays["classes"][(scores[:, 0] > 0) * 1], model.predict(X))
    assert json.loads(arrays["meta"].item()) == model.meta == streamsvm.load_model("m.npz").meta


def test_no_damage_gives_a_wrong_model(model):
    content, refused = Path("m.npz").read_bytes(), 0
    for place in range(0, len(content), 37):
        flipped = content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :]
        for damaged in (flipped, content[:place]):
            Path("m.npz").write_bytes(damaged)
            try:
                loaded = streamsvm.load_model("m.npz")
            except streamsvm.DamagedError:
                refused += 1
            else:  # The archive has bytes that mean nothing, such as dates.
                assert (loaded.weights.tolist(), loaded.meta) == (
                    model.weights.tolist(),
                    model.meta,
                )
    assert refused > 1.8 * len(content) / 37


def test_a_matrix_that_cannot_be_scored_is_refused(model):
    with pytest.raises(streamsvm.InputError, match="Row 1 of X"):
        model.predict(np.tile([[0.0, 1.0], [np.nan, 1.0]], 30))
