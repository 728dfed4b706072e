"""`--scale max-abs` solves the problem of the scaled columns, and gives a model of the raw ones."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler

import streamsvm
from tests.support import dna, reference
from tests.support.data import LAYOUTS, many_classes, synthetic
from tests.support.engines import cramp


def spread(X):
    """Columns of very different sizes, one of them empty. Powers of 2 keep float32 exact."""
    sizes = 2.0 ** np.random.default_rng(0).integers(-12, 12, X.shape[1])
    return sparse.csr_array(X * sizes * (np.arange(X.shape[1]) != 2))


@pytest.mark.parametrize("solver", ["dcd", "newton", "ocas"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_optimum_of_the_scaled_columns(layout, solver, monkeypatch):
    cramp(monkeypatch.setattr)
    X, y = synthetic(layout)
    X = X if layout == "binary-csr" else spread(X)
    store, scaler = streamsvm.convert((X, y), "data.h5", block_size="4KiB"), MaxAbsScaler().fit(X)
    result = streamsvm.train(store, solver=solver, scale="max-abs", loss="hinge")
    scaled, model = scaler.transform(X), result.model
    objective = reference.objective(model.coef[0] * scaler.scale_, model.intercept[0], scaled, y)
    assert result.objective == pytest.approx(objective, rel=1e-9)
    assert objective * (1 - 1e-3) <= result.lower_bound <= reference.optimum(scaled, y)
    assert streamsvm.evaluate(model, (X, y)).objective == pytest.approx(objective)


def test_many_classes_validate_and_resume_on_raw_columns():
    X, y = many_classes("dense")
    store, plain = (
        streamsvm.convert((spread(X), y), "data.h5"),
        MaxAbsScaler().fit_transform(spread(X)),
    )
    options = {"loss": "logistic", "validate": 0.25, "resume": True}
    expected = streamsvm.train((plain, y), tol=1e-9, output="plain.npz", **options)
    streamsvm.train(store, scale="max-abs", tol=0.1, output="m.npz", **options)
    result = streamsvm.train(store, scale="max-abs", tol=1e-9, output="m.npz", **options)
    assert result.resumed_from > 0
    assert result.validation == pytest.approx(expected.validation)
    scores = expected.model.decision_function(plain)
    assert result.model.decision_function(spread(X)) == pytest.approx(scores, abs=1e-3)


def test_dna_has_no_columns_to_scale():
    with pytest.raises(streamsvm.StreamSVMError, match="--scale is for columns"):
        streamsvm.train(dna.sequences(), scale="max-abs")
