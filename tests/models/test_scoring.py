"""`predict` and `evaluate` give the same results on stores and on text."""

from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import streamsvm
from tests.support import reference
from tests.support.data import LAYOUTS, libsvm_text, synthetic


@pytest.fixture(params=["text", "store"])
def source(request):
    """Return a function that turns text into something to score."""

    def make(text):
        Path("test.libsvm").write_text(text)
        if request.param == "text":
            return "test.libsvm"
        return streamsvm.convert("test.libsvm", "test.zarr", block_size=4096, overwrite=True)

    return make


@pytest.mark.parametrize("layout", LAYOUTS)
def test_predictions_come_in_input_order_and_metrics_are_scikit_learns(source, layout):
    X, y = synthetic(layout, rows=2000)
    X, y = X[np.arange(2500) % 2000], np.append(y, -y[:500])  # These rows tie across classes.
    model = streamsvm.train((X[:300], y[:300]), C=0.5, loss="hinge").model
    data, scores = source(libsvm_text(X, y)), X @ model.coef[0] + model.intercept[0]
    labels = np.where(scores > 0, 1, -1)

    assert streamsvm.predict(model, data, scores=True) == pytest.approx(scores)
    assert np.array_equal(streamsvm.predict(model, data), labels)
    assert np.array_equal(model.predict(X), labels)
    assert streamsvm.evaluate(model, data) == {
        "rows": 2500,
        "accuracy": pytest.approx(metrics.accuracy_score(y, labels)),
        "balanced_error": pytest.approx(1 - metrics.balanced_accuracy_score(y, labels)),
        "auroc": pytest.approx(metrics.roc_auc_score(y, scores)),
        "auprc": pytest.approx(metrics.average_precision_score(y, scores)),
        "positive": 1,
        "objective": pytest.approx(reference.objective_of(model, X, y, C=0.5)),
        "classes": [-1, 1],
        "confusion": metrics.confusion_matrix(y, labels).tolist(),
    }


@pytest.mark.parametrize("base", [0, 1])
@pytest.mark.parametrize("test", ["2:1", "0:5 2:1", "1:1 9:5", "3:2 4:7", "1:1"])
def test_features_align_by_the_index_as_written(convert_text, source, caplog, base, test):
    model = streamsvm.train(convert_text(f"1 {base}:1 2:1\n-1 1:-2 3:1\n-1 3:2\n")).model
    weights = dict(enumerate(model.coef[0], base))
    pairs = {int(pair[0]): float(pair[2:]) for pair in test.split()}
    expected = model.intercept[0] + sum(weights.get(j, 0) * value for j, value in pairs.items())

    assert streamsvm.predict(model, source(f"{test}\n"), scores=True) == pytest.approx([expected])
    assert ("Ignored 1 value of features" in caplog.text) == (not pairs.keys() <= weights.keys())


def test_text_labels_and_one_class_against_the_rest(convert_text, source):
    text = "cat 1:1\ndog 2:1\neel 3:1\n" * 3
    model = streamsvm.train(convert_text(text), positive="cat,eel").model
    assert streamsvm.predict(model, source(text)).tolist() == [1, -1, 1] * 3
    assert streamsvm.evaluate(model, source(f"{text}dog 1:1\n")).confusion == [[3, 1], [0, 6]]
    with pytest.raises(
        streamsvm.InputError, match="'fox', but the model knows 'cat', 'dog', 'eel'"
    ):
        streamsvm.evaluate(model, source("cat 1:1\nfox 1:1\n"))
    assert streamsvm.evaluate(model, source(f"{text}fox 1:1\n")).confusion == [[3, 1], [0, 6]]
    with pytest.raises(streamsvm.InputError, match="'Cat', but the model knows"):
        streamsvm.evaluate(model, source(f"{text}Cat 1:1\n"))

    model = streamsvm.train(convert_text("spam 1:1\nham 2:1\n")).model
    assert streamsvm.predict(model, source("2:1\n1:1\n")).tolist() == ["ham", "spam"]


def test_evaluation_needs_the_models_labels(convert_text, source):
    model = streamsvm.train(convert_text("1 1:1\n-1 2:1\n")).model
    with pytest.raises(streamsvm.InputError, match="the label 0, but the model knows -1, 1"):
        streamsvm.evaluate(model, source("1 1:1\n0 2:1\n"))
    with pytest.raises(streamsvm.InputError, match="labels are missing"):
        streamsvm.evaluate(model, source("1:1\n"))
    result = streamsvm.evaluate(model, source("-1 2:1\n"))
    assert (result.accuracy, result.auroc, result.auprc) == (1, None, None)
