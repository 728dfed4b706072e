"""A regression's model, metrics and search agree with scikit-learn and with other runtimes."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import Ridge

import streamsvm
from streamsvm import InputError, UsageError
from streamsvm.engine.folds import Folds
from tests.support import dna
from tests.support.commands import command
from tests.support.data import libsvm_text, synthetic
from tests.support.regression import ABSOLUTE, SQUARED, assert_certified, measured, objective

FORMATS = Path(__file__).parents[2] / "formats"
X, Y = measured()
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(Y)) / 2


@pytest.fixture
def model():
    return streamsvm.train((X, Y), loss=ABSOLUTE, epsilon=0.1, output="m.npz").model


def test_the_file_has_one_row_and_no_classes(model):
    arrays = np.load("m.npz")
    assert set(arrays) == {"coef", "intercept", "meta", "spreads", "spread_indices"}
    assert arrays["coef"].shape == (1, X.shape[1])
    expected = X @ arrays["coef"][0] + arrays["intercept"]
    assert streamsvm.load_model("m.npz").predict(X) == pytest.approx(expected)
    assert "classes" not in command("info", "m.npz", "--json").json


def test_predictions_keep_their_order_and_digits_in_every_format(model):
    Path("data").write_text(libsvm_text(X, ["?"] * len(Y)))
    streamsvm.convert((X, Y), "data.zarr")
    readers = {"p.txt": np.loadtxt, "p.npy": np.load}
    readers["p.parquet"] = lambda name: pd.read_parquet(name)["prediction"].to_numpy()
    for data in ("data", "data.zarr"):
        for name, read in readers.items():
            assert command("predict", "m.npz", data, "-o", name).code == 0
            assert read(name) == pytest.approx(model.predict(X), rel=1e-13)
    for option in (["--top", 2], ["--probabilities"]):
        assert "is for classes" in command("predict", "m.npz", "data", *option).err


@pytest.mark.parametrize("shift", [0, 1e9])
def test_metrics_are_those_of_scikit_learn(shift):
    y, problem = Y + shift, {"loss": SQUARED, "epsilon": 0.1, "intercept": "free"}
    store = streamsvm.convert((X, y, WEIGHTS), "data.zarr", block_size="8KiB")
    model = streamsvm.train(store, **problem).model
    pair, weighted = (y, model.predict(X)), {"sample_weight": WEIGHTS}
    expected = {
        "rows": len(y),
        "rmse": metrics.root_mean_squared_error(*pair, **weighted),
        "mae": metrics.mean_absolute_error(*pair, **weighted),
        "r2": metrics.r2_score(*pair, **weighted),
        "objective": objective(model.coef[0], model.intercept[0], X, y, C=WEIGHTS, **problem),
    }
    for data in (store, (X, y, WEIGHTS)):
        assert streamsvm.evaluate(model, data) == pytest.approx(expected)
    assert streamsvm.evaluate(model, (X, 0 * y)).r2 is None


def test_the_command_prints_and_draws_an_evaluation(model):
    streamsvm.convert((X, Y), "data.zarr")
    outcome = command("evaluate", "m.npz", "data.zarr", "--plot", "errors.svg")
    assert (outcome.code, "rmse" in outcome.out) == (0, True)
    assert "mean absolute error" in Path("errors.svg").read_text()


def test_classes_and_numbers_are_not_mixed_up(model):
    classifier, store = streamsvm.train(synthetic()).model, streamsvm.convert((X, Y), "data.zarr")
    with pytest.raises(InputError, match="are measurements, but the model gives each row one"):
        streamsvm.evaluate(classifier, store)
    with pytest.raises(InputError, match=r"gives each row one class, but .* has a number"):
        streamsvm.train(store, loss=SQUARED, warm_start=classifier)
    with pytest.raises(InputError, match="labels are missing"):
        streamsvm.evaluate(model, (X, None))
    with pytest.raises(UsageError, match="is for two classes"):
        streamsvm.tune(store, loss=SQUARED, metric="auroc")


def test_validation_follows_the_error_on_other_rows():
    result = streamsvm.train((X[:200], Y[:200]), epsilon=0, validate=(X[200:], Y[200:]))
    rmse = metrics.root_mean_squared_error(Y[200:], result.model.predict(X[200:]))
    assert (result.loss, list(result.validation)) == (SQUARED, ["rmse", "mae", "r2"])
    assert result.validation["rmse"] == result.history[-1]["validation"]["rmse"]
    assert result.validation["rmse"] == pytest.approx(rmse)
    assert 0.5 < streamsvm.train((X, Y), epsilon=0, validate=0.3).validation["rmse"] < 0.8


@pytest.mark.parametrize("y", [Y * 1e-15, np.round(Y)], ids=["measurements", "classes"])
def test_a_search_has_the_errors_of_ridge_on_its_folds(y):
    store = streamsvm.convert((X, y, WEIGHTS), "data.zarr", shuffle=False)
    costs, rows = [1e-3, 0.3, 100], X.toarray()
    tuning = streamsvm.tune(store, loss=SQUARED, intercept="free", C=costs, folds=3, tol=1e-9)
    folds = Folds.of(store, 3, 0, by_class=False).of_block(0, store.block_labels(0))

    def error(C, held):
        ridge = Ridge(0.5 / C).fit(rows, y, WEIGHTS * ~held)
        return np.average((ridge.predict(rows) - y) ** 2, weights=WEIGHTS * held) ** 0.5

    expected = np.array([[error(C, folds == k) for k in range(3)] for C in costs])
    found = np.array([entry["fold_scores"] for entry in tuning.results])
    assert found == pytest.approx(expected, rel=1e-6, abs=0)
    assert (tuning.metric, tuning.best) == ("rmse", {"C": costs[expected.mean(axis=1).argmin()]})


def test_a_search_takes_a_list_of_epsilons():
    streamsvm.convert((X, Y), "data.zarr")
    words = "--loss", ABSOLUTE, "--epsilon", "0,0.1,3", "--metric", "mae", "--folds", 2, "--json"
    found = command("tune", "data.zarr", *words).json
    scores = [entry["score"] for entry in found["results"]]
    assert found["score"] == min(scores) < 0.8 * scores[-1]
    model = streamsvm.load_model("data.model.npz")
    assert model.objective.epsilon == found["best"]["epsilon"]


def test_sequences_have_the_optimum_of_their_k_mers():
    sequences = dna.sequences(60)[0]
    y = np.array([it.count("GC") + 0.01 * k for k, it in enumerate(sequences)])
    result = streamsvm.train((sequences, y), loss=SQUARED, **dna.SMALL)
    assert_certified(result, dna.kmer_matrix(sequences, **dna.SMALL), y, loss=SQUARED)


def test_other_runtimes_predict_the_same(model):
    onnxruntime = pytest.importorskip("onnxruntime")
    load_file = pytest.importorskip("safetensors.numpy").load_file
    streamsvm.export(model, "m.onnx"), streamsvm.export(model, "m.safetensors")
    rows, tensors = X.toarray().astype(np.float32), load_file("m.safetensors")
    found = onnxruntime.InferenceSession("m.onnx").run(["scores", "label"], {"input": rows})
    for predicted in (*found, rows @ tensors["weight"][0] + tensors["bias"]):
        assert predicted == pytest.approx(model.predict(X), abs=1e-5)


def test_the_frozen_store_and_model_hold_their_text():
    samples = FORMATS / "samples/v6"
    rows, y = load_svmlight_file(str(samples / "measured.libsvm"))
    store, arrays = streamsvm.open_store(samples / "measured.zarr"), np.load(samples / "ridge.npz")
    store.verify()
    assert store.block_labels(0).tolist() == y[store.block_positions(0)].tolist()
    predicted = streamsvm.predict(samples / "ridge.npz", store)
    assert predicted == pytest.approx(Ridge(0.5).fit(rows.toarray(), y).predict(rows.toarray()))
    documents = {"model": json.loads(arrays["meta"].item()), "store": store.manifest.to_document()}
    for name, document in documents.items():
        schema = json.loads((FORMATS / f"schemas/{name}.schema.json").read_text())
        jsonschema.validate(document, schema)
        assert document.keys() <= schema["properties"].keys()
