"""The frozen models of version 6 mean what the specification says, to a reader of their arrays."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file

import streamsvm

FORMATS = Path(__file__).parents[2] / "formats"
V6 = FORMATS / "samples/v6"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("softmax", "../v4/classes.libsvm"),
        ("lasso", "../v4/classes.libsvm"),
        ("tags", "tags.libsvm"),
        ("sparse", "tags.libsvm"),
    ],
)
def test_a_frozen_model_scores_as_it_did(name, text):
    arrays, model = np.load(V6 / f"{name}.npz"), streamsvm.load_model(V6 / f"{name}.npz")
    meta, coef = json.loads(arrays["meta"].item()), arrays["coef"]
    jsonschema.validate(meta, json.loads((FORMATS / "schemas/model.schema.json").read_text()))
    if name in ("sparse", "lasso"):
        parts = coef, arrays["coef_indices"], arrays["coef_indptr"]
        coef = sparse.csr_array(parts, tuple(arrays["coef_shape"]))
    X = load_svmlight_file(str(V6 / text), multilabel=True)[0].toarray()
    scores = streamsvm.predict(model, V6 / text, scores=True)
    assert scores == pytest.approx(X @ coef.T + arrays["intercept"])
    probabilities = streamsvm.predict(model, V6 / text, probabilities=True)[:20]
    assert probabilities == pytest.approx(np.loadtxt(V6 / f"{name}.probabilities"))
    objective = streamsvm.evaluate(model, V6 / text).objective
    assert (meta["version"], objective) == (6, pytest.approx(meta["result"]["objective"]))


def test_a_frozen_table_has_the_features_that_the_specification_gives():
    def mixed(key):
        z = (key + 1) * 0x9E3779B97F4A7C15 % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    def bucket(words):
        key = 0
        for word in words:
            state = 0xCBF29CE484222325
            for character in word:
                state = (state ^ ord(character)) * 0x100000001B3 % 2**64
            key = (key * 0x9E3779B97F4A7C15 + mixed(state)) % 2**64
        return mixed(key) >> 58

    arrays, store = np.load(V6 / "notes.npz"), streamsvm.open_store(V6 / "notes.zarr")
    meta, frame = json.loads(arrays["meta"].item()), pd.read_csv(V6 / "notes.csv")
    for name, document in (("model", meta), ("store", store.manifest.to_document())):
        schema = json.loads((FORMATS / f"schemas/{name}.schema.json").read_text())
        jsonschema.validate(document, schema)
    scores = []
    for age, town, note, _ in frame.itertuples(index=False):
        words = note.lower().split()
        grams = [words[k : k + n] for n in (1, 2) for k in range(len(words) + 1 - n)]
        text = np.bincount(list(map(bucket, grams)), minlength=64) * arrays["idf"]
        values = [np.isnan(age) if it is None else it == town for it in meta["design"]["values"]]
        x = [arrays["means"][0] if np.isnan(age) else age, *text / np.linalg.norm(text), *values]
        scores.append(arrays["coef"][0] @ x + arrays["intercept"][0])
    for data in (V6 / "notes.csv", store):
        assert streamsvm.predict(V6 / "notes.npz", data, scores=True) == pytest.approx(scores)
