"""Kernel models survive their files, and score rows in other forms than they were trained on."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import streamsvm
from tests.support import kernels
from tests.support.data import libsvm_text
from tests.support.kernels import RBF, curved


def test_text_stores_and_arrays_score_alike():
    X, y = curved("csr")
    model = streamsvm.train((X, y), output="m.npz", **RBF).model
    Path("text").write_text(libsvm_text(X, y))
    expected = kernels.scores(model, X, **RBF)[:, 0]
    for data in ((X, y), (X.toarray(), y), "text", streamsvm.convert("text", "data.zarr")):
        assert np.ravel(streamsvm.predict("m.npz", data, scores=True)) == pytest.approx(expected)


def test_wide_centres_stay_sparse():
    X, y = curved("csr")
    wide = sparse.csr_array((X.data, X.indices * 10_000, X.indptr), (len(y), 600_000))
    narrow = streamsvm.train((X, y), tol=1e-8, **RBF).model
    streamsvm.train((wide, y), output="m.npz", tol=1e-8, **RBF)
    assert Path("m.npz").stat().st_size < 100_000
    found = np.ravel(streamsvm.predict("m.npz", (wide, y), scores=True))
    assert found == pytest.approx(kernels.scores(narrow, X, **RBF)[:, 0], abs=1e-3)


@pytest.mark.parametrize(
    "damage", [lambda X: X[1:], lambda X: X[:, 1:], lambda X: X * np.nan, np.ravel]
)
def test_centres_that_do_not_fit_are_damage(damage):
    streamsvm.train(curved(), output="m.npz", **RBF)
    arrays = dict(np.load("m.npz"))
    np.savez("m.npz", **arrays | {"centers": damage(arrays["centers"])})
    with pytest.raises(streamsvm.DamagedError):
        streamsvm.load_model("m.npz")


def test_liblinear_cannot_express_one():
    with pytest.raises(streamsvm.StreamSVMError, match="kernel"):
        streamsvm.export(streamsvm.train(curved(), **RBF).model, "text")
    assert not Path("text").exists()
