"""Other runtimes give a model's own results from the files that `export` writes."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from safetensors import safe_open

import streamsvm
from tests.support.commands import command
from tests.support.data import synthetic

X, Y = synthetic("dense")
X = X.toarray()


def run_onnx(model, X=X):
    streamsvm.export(model, "m.onnx")
    onnx.checker.check_model("m.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("m.onnx", options)
    found = session.run(None, {"input": X.astype(np.float32)})
    return {output.name: it for output, it in zip(session.get_outputs(), found, strict=True)}


def assert_same_results(model):
    found, predicted = run_onnx(model), model.predict(X).tolist()
    np.testing.assert_allclose(found["scores"], model.decision_function(X), atol=1e-5)
    np.testing.assert_allclose(found["probabilities"], model.predict_proba(X), atol=1e-5)
    if model.objective.multilabel:
        assert [model.classes[row].tolist() for row in found["label"]] == predicted
        assert np.array_equal(found["probabilities"] > 0.5, found["label"])
    else:
        likeliest = model.classes[found["probabilities"].argmax(axis=1)]
        assert found["label"].tolist() == likeliest.tolist() == predicted


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in ("binary", "ovr", "softmax", "labels", "one label")),
        *((kind, {"is_calibrated": True}) for kind in ("binary", "ovr", "labels")),
        ("labels", {"is_sparse": True}),
    ],
)
def test_onnxruntime_gives_the_models_results(make_model, kind, options):
    assert_same_results(make_model(kind, **options))


def test_a_trained_model_keeps_its_scaling_its_calibration_and_its_empty_cells():
    frame = pd.DataFrame(X * np.arange(1, 9), columns=list("abcdefgh")).assign(y=Y)
    model = streamsvm.train(frame, scale="max-abs", validate=0.3, missing="zero").model
    assert_same_results(model)
    holes = np.where(X > 1, np.nan, X)
    assert run_onnx(model, holes)["scores"] == pytest.approx(
        model.decision_function(np.nan_to_num(holes)), abs=1e-5
    )


@pytest.mark.parametrize(("kind", "order"), [("binary", [1, 0]), ("ovr", [3, 0, 1, 2, 4, 5, 6])])
def test_ties_go_as_in_a_model_without_probabilities(make_model, kind, order):
    model = make_model(kind, is_calibrated=True)
    del model.meta["calibration"]
    model = replace(model, intercept=0 * model.intercept, meta=model.meta | {"tie_order": order})
    found = run_onnx(model, np.zeros((1, 8)))
    assert (list(found), found["label"][0]) == (["scores", "label"], model.classes[order[0]])


@pytest.mark.parametrize(("kind", "is_sparse"), [("binary", False), ("labels", True)])
def test_safetensors_has_the_tensors_of_a_linear_layer(make_model, kind, is_sparse):
    (model := make_model(kind, is_sparse=is_sparse)).save("m.npz")
    for _ in range(2):  # The second export replaces the first.
        assert command("export", "m.npz", "m.safetensors").code == 0
    with safe_open("m.safetensors", "numpy") as file:
        assert sorted(file.keys()) == ["bias", "weight"]
        scores = X @ file.get_tensor("weight").T + file.get_tensor("bias")
        assert json.loads(file.metadata()["classes"]) == model.classes.tolist()
    np.testing.assert_allclose(scores, model.decision_function(X).reshape(len(X), -1), atol=1e-5)


@pytest.mark.parametrize("name", ["m.onnx", "m.safetensors"])
def test_what_cannot_be_written_is_refused_with_its_cause(make_model, name, monkeypatch):
    model, samples = make_model("softmax"), Path(__file__).parents[2] / "formats/samples"
    for source, message in (
        (samples / "v5/exact.npz", "it has a kernel"),
        (samples / "v3/hashed.npz", "features are hashed"),
        (samples / "v2/model.npz", "k-mers of DNA"),
        (replace(model, coef=1e50 * model.coef), "too large for float32"),
    ):
        with pytest.raises(streamsvm.InputError, match=message):
            streamsvm.export(source, name)
    with pytest.raises(streamsvm.BudgetError):
        streamsvm.export(model, name, memory="10MB")
    assert not Path(name).exists()

    Path(name).write_bytes(b"\x08\x07\x12\x07pytorch")
    with pytest.raises(streamsvm.UsageError, match="so it is kept"):
        streamsvm.export(model, name)
    monkeypatch.setitem(sys.modules, name[2:], None)
    with pytest.raises(streamsvm.UsageError, match=f"pip install {name[2:]}"):
        streamsvm.export(model, name)


def test_liblinear_gets_a_softmax_without_probabilities_and_no_label_sets(make_model, caplog):
    model = replace(make_model("softmax"), classes=np.arange(7))
    streamsvm.export(model, "text")
    exported = streamsvm.load_model("text")
    assert np.array_equal(exported.predict(X), model.predict(X))
    assert (exported.imported_type, exported.has_probabilities) == ("MCSVM_CS", False)
    assert "no place for the model's probabilities" in caplog.text
    with pytest.raises(streamsvm.InputError, match="several labels"):
        streamsvm.export(make_model("two labels"), "text")
