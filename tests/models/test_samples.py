"""The frozen models of version 6 mean what the specification says, to a reader of their arrays."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file

import streamsvm

FORMATS = Path(__file__).parents[2] / "formats"
V6 = FORMATS / "samples/v6"


@pytest.mark.parametrize(
    ("name", "text"),
    [("softmax", "../v4/classes.libsvm"), ("tags", "tags.libsvm"), ("sparse", "tags.libsvm")],
)
def test_a_frozen_model_scores_as_it_did(name, text):
    arrays, model = np.load(V6 / f"{name}.npz"), streamsvm.load_model(V6 / f"{name}.npz")
    meta, coef = json.loads(arrays["meta"].item()), arrays["coef"]
    jsonschema.validate(meta, json.loads((FORMATS / "schemas/model.schema.json").read_text()))
    if name == "sparse":
        parts = coef, arrays["coef_indices"], arrays["coef_indptr"]
        coef = sparse.csr_array(parts, tuple(arrays["coef_shape"]))
    X = load_svmlight_file(str(V6 / text), multilabel=True)[0].toarray()
    scores = streamsvm.predict(model, V6 / text, scores=True)
    assert scores == pytest.approx(X @ coef.T + arrays["intercept"])
    probabilities = streamsvm.predict(model, V6 / text, probabilities=True)[:20]
    assert probabilities == pytest.approx(np.loadtxt(V6 / f"{name}.probabilities"))
    objective = streamsvm.evaluate(model, V6 / text).objective
    assert (meta["version"], objective) == (6, pytest.approx(meta["result"]["objective"]))
