"""Each kind of model predicts and measures as dense formulas and scikit-learn say it should."""

import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn import metrics

import streamsvm
from streamsvm.features.coefficients import by_feature
from tests.support.commands import command
from tests.support.data import synthetic

X = synthetic("dense", rows=300)[0].toarray()
WEIGHTS = np.random.default_rng(1).choice([0, 1, 2.5], len(X))


def scores_of(model, X=X):
    return X @ sparse.csr_array(model.coef).toarray().T + model.intercept


def noisy(scores):
    return scores + np.random.default_rng(2).normal(0, 2, scores.shape)


def as_lists(model, indicators):
    return [model.classes[row].tolist() for row in indicators]


def shuffled(data, **options):
    return streamsvm.convert(data, "data.h5", block_size=4096, overwrite=True, **options)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("kind", ["binary", "softmax", "labels", "two labels", "one label"])
def test_a_saved_model_predicts_alike_on_arrays_and_stores(make_model, kind, is_sparse):
    make_model(kind, is_sparse=is_sparse).save("m.npz")
    model, store = streamsvm.load_model("m.npz"), shuffled((X, None))
    assert sparse.issparse(model.coef) == is_sparse
    scores = by_class = scores_of(model)
    if kind == "binary":
        scores, by_class = scores[:, 0], np.hstack([-scores, scores])
    order = np.argsort(-by_class, axis=1)
    labels = as_lists(model, scores > 0) if "label" in kind else list(model.classes[order[:, 0]])

    assert model.decision_function(sparse.csr_array(X)) == pytest.approx(scores)
    assert model.predict(X).tolist() == labels
    assert np.array_equal(model.predict(X, top=3), model.classes[order[:, :3]])
    for data in ((X, None), store):
        assert streamsvm.predict(model, data).tolist() == labels
        np.testing.assert_allclose(streamsvm.predict(model, data, scores=True), scores, atol=1e-12)
        best = streamsvm.predict(model, data, top=99, scores=True)
        assert np.array_equal(best["labels"], model.classes[order])
        np.testing.assert_allclose(best["scores"], -np.sort(-by_class), atol=1e-12)


def test_a_sparse_model_finds_its_columns_by_name(make_model):
    model, names = make_model("softmax", is_sparse=True), list("abcdefgh")
    replace(model, meta=model.meta | {"column_names": names}).save("m.npz")
    frame = pd.DataFrame(X, columns=names).assign(other=1.0)[[*"hcafbge", "other"]]
    expected = scores_of(model, X * (np.array(names) != "d"))
    for data in (frame, shuffled(frame, label="none")):
        found = streamsvm.predict("m.npz", data, scores=True, absent="zero")
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("places", "columns"),
    [(slice(1, 6), slice(3, 8)), (slice(0, 0), slice(9, 9)), (slice(None), np.arange(9) % 4)],
)
def test_sparse_coefficients_move_to_other_columns_as_dense_ones_do(make_model, places, columns):
    coef, expected = make_model("labels").coef, np.zeros((9, 7))
    expected[places] = coef.T[columns]
    assert np.array_equal(by_feature(coef, 9, places, columns), expected)
    found = by_feature(sparse.csr_array(coef), 9, places, columns)
    assert np.array_equal(found.toarray(), expected)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("coef_indices", lambda it: it + 1),
        ("coef_indices", lambda it: it - 1),
        ("coef_indices", lambda it: it + 0.5),
        ("coef_indptr", lambda it: it[[0, 2, 1, 3, 4, 5, 6, 7]]),
        ("coef_indptr", np.zeros_like),
        ("coef_shape", lambda it: it[:1]),
        ("coef", lambda it: it * np.inf),
    ],
)
def test_sparse_coefficients_that_make_no_matrix_are_refused(make_model, name, change):
    make_model("labels", is_sparse=True).save("m.npz")
    arrays = dict(np.load("m.npz"))
    np.savez("m.npz", **arrays | {name: change(arrays[name])})
    with pytest.raises(streamsvm.DamagedError):
        streamsvm.load_model("m.npz")


def test_probabilities_follow_their_formulas_and_agree_with_the_predictions(make_model):
    softmax, labels = make_model("softmax"), make_model("labels")
    assert np.allclose(softmax.predict_proba(X), special.softmax(scores_of(softmax), axis=1))
    assert np.allclose(labels.predict_proba(X), special.expit(scores_of(labels)))
    for scale in (1e-20, 1, 1e6):  # Probabilities round to a tie at either end.
        for model in (softmax, labels, make_model("labels", is_calibrated=True)):
            model = replace(model, coef=scale * model.coef, intercept=scale * model.intercept)
            found, scores = model.predict_proba(X), scores_of(model)
            if model.objective.multilabel:
                assert np.array_equal(found > 0.5, scores > 0)
            else:
                assert np.array_equal(found.argmax(axis=1), scores.argmax(axis=1))


@pytest.mark.parametrize("kind", ["ovr", "softmax"])
def test_the_metrics_of_many_classes_are_scikit_learns(make_model, kind):
    model = make_model(kind)
    scores = scores_of(model)
    truth = noisy(scores).argmax(axis=1)
    y, options = model.classes[truth], {"sample_weight": WEIGHTS, "labels": model.classes}
    is_own = truth[:, None] == np.arange(7)
    if kind == "softmax":
        chances, losses = special.softmax(scores, 1), -special.log_softmax(scores, 1)[is_own]
    else:
        chances = special.expit(scores) / special.expit(scores).sum(axis=1, keepdims=True)
        losses = np.logaddexp(0, np.where(is_own, -scores, scores)).sum(axis=1)
    for data in ((X, y, WEIGHTS), shuffled((X, y, WEIGHTS))):
        found = streamsvm.evaluate(model, data)
        assert found.log_loss == pytest.approx(metrics.log_loss(y, chances, **options))
        top5 = metrics.top_k_accuracy_score(y, scores, k=5, **options)
        assert found.top5_accuracy == pytest.approx(top5)
        assert found.objective == pytest.approx(2 * WEIGHTS @ losses + (model.weights**2).sum() / 2)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_metrics_of_label_sets_are_scikit_learns(make_model, is_sparse, caplog):
    model = make_model("labels", is_sparse=is_sparse)
    model.intercept[-1] = -99  # No row has this label or gets it.
    scores = scores_of(model)
    Y, predicted = noisy(scores) > 0, scores > 0
    y = [labels + ["new"] * (k % 9 == 0) for k, labels in enumerate(as_lists(model, Y))]
    hits, weighted = np.take_along_axis(Y, np.argsort(-scores), 1), {"sample_weight": WEIGHTS}
    losses = np.logaddexp(0, np.where(Y, -scores, scores)).sum(axis=1)
    chances, of_cells = special.expit(scores).ravel(), WEIGHTS.repeat(7)
    for data in ((X, y, WEIGHTS), shuffled((X, y, WEIGHTS), multilabel=True)):
        found = streamsvm.evaluate(model, data)
        assert found.pop("classes") == model.classes.tolist()
        assert found.pop("precision_at") == pytest.approx(
            {str(k): np.average(hits[:, :k].mean(axis=1), weights=WEIGHTS) for k in (1, 3, 5)}
        )
        assert found == pytest.approx(
            {
                "rows": len(X),
                "accuracy": metrics.accuracy_score(Y, predicted, **weighted),
                "log_loss": metrics.log_loss(Y.ravel(), chances, sample_weight=of_cells),
                "objective": 2 * WEIGHTS @ losses + (model.weights**2).sum() / 2,
            }
            | {
                f"{it}_f1": metrics.f1_score(Y, predicted, average=it, zero_division=0, **weighted)
                for it in ("micro", "macro")
            }
        )
    assert caplog.text.count("never saw, 1 in all: 'new'") == 2


def test_labels_that_cannot_be_compared_are_refused(make_model):
    labels, classes, ants = make_model("labels"), make_model("softmax"), ["ant"] * len(X)
    for model, data, options, message in (
        (labels, (X, None), {}, "labels are missing"),
        (labels, (X, [[7]] * len(X)), {}, "the model knows only 'ant'"),
        (labels, (X, ants), {"plot": "a.png"}, "--plot is for one class"),
        (labels, (X, ants), {"positive": "ant"}, "--positive is for one class"),
        (labels, streamsvm.convert((X, ants), "a.h5"), {}, "Convert it with --multilabel"),
        (classes, shuffled((X, ants), multilabel=True), {}, "Convert it without --multilabel"),
        (classes, (X, ants), {"multilabel": True}, "--multilabel needs a model"),
    ):
        with pytest.raises(streamsvm.StreamSVMError, match=message):
            streamsvm.evaluate(model, data, **options)


def test_several_labels_are_joined_by_commas_and_stay_text(make_model):
    model = make_model("two labels", features=2)
    classes = np.array(["=1+1", "a,\x1bb"])
    replace(model, classes=classes, coef=np.eye(2), intercept=np.zeros(2)).save("m.npz")
    Path("text").write_text("x,y 1:2 2:1\n 1:-1 2:-2\nx 2:0.5\n")

    def lines(*flags):
        return command("predict", "m.npz", "text", *flags).out.splitlines()

    assert lines() == ['=1+1,"a,\\x1bb"', "", '"a,\\x1bb"']
    assert lines("--top", 1, "--scores") == ["=1+1:2", "=1+1:-1", '"a,\\x1bb":0.5']
    assert command("predict", "m.npz", "text", "--json").json["predictions"][1:] == [
        [],
        ["a,\x1bb"],
    ]
    lines("-o", "sets.csv"), lines("--top", 2, "-o", "top.csv")
    sets, top = (pd.read_csv(it, header=None, na_filter=False) for it in ("sets.csv", "top.csv"))
    assert sets[0].tolist() == ['\'=1+1,"a,\\x1bb"', "", '"a,\\x1bb"']
    assert top.iloc[0].tolist() == ["'=1+1", "a,\\x1bb"]
    assert "from 1 up" in command("predict", "m.npz", "text", "--top", 0).err


@pytest.mark.parametrize("kind", ["binary", "ovr", "labels"])
def test_parquet_and_npy_files_hold_the_predictions(make_model, kind, monkeypatch):
    monkeypatch.setattr("streamsvm.models.prediction._VALUES_PER_CHUNK", 100)
    monkeypatch.setattr("streamsvm.models.table_files._GROUP_BYTES", 5000)
    monkeypatch.setattr("streamsvm.models.sorting._PAIRS_PER_CHUNK", 33)
    (model := make_model(kind)).save("m.npz")
    shuffled((X, None))
    for flags, columns in {
        "": {"labels" if kind == "labels" else "label": model.predict(X)},
        "--scores": {"scores": model.decision_function(X)},
        "--top 2 --probabilities": {
            "labels": model.predict(X, top=2),
            "probabilities": -np.sort(-model.predict_proba(X))[:, :2],
        },
    }.items():
        for name in ("p.parquet", "p.npy"):
            line = f"predict m.npz data.h5 -o {name} {flags} --overwrite --json"
            assert command(*line.split()).json["rows"] == len(X)
        frame, array = pd.read_parquet("p.parquet"), np.load("p.npy")
        assert list(frame) == list(columns)
        for name, expected in columns.items():
            if expected.dtype == object:
                assert list(map(list, frame[name])) == as_lists(model, array) == list(expected)
                continue
            for found in (np.stack(frame[name]), array[name] if array.dtype.names else array):
                assert (np.allclose if name[0] != "l" else np.array_equal)(found, expected)


def test_parquet_and_npy_files_of_data_are_kept(make_model):
    make_model("binary").save("m.npz")
    shuffled((X, None))
    np.save("X.npy", X)
    pd.DataFrame({"label": ["ant"]}).to_parquet("X.parquet")
    for name in ("X.npy", "X.parquet"):
        before = Path(name).read_bytes()
        assert command("predict", "m.npz", "data.h5", "-o", name).code == 2
        assert Path(name).read_bytes() == before


def test_thousands_of_sparse_labels_are_never_dense(make_model):
    labels, features, rng = 4000, 50_000, np.random.default_rng(0)  # 1.6 GB if they were
    coef = sparse.random_array((labels, features), density=4e-4, format="csr", rng=rng)
    model = make_model("labels", features)
    replace(model, classes=np.arange(labels), coef=coef, intercept=-np.ones(labels)).save("m")
    own = rng.integers(labels, size=200)
    rows, y = coef[own], [[label] for label in own]
    tracemalloc.start()
    for data in ((rows, y), streamsvm.convert((rows, y), "data.h5", multilabel=True)):
        tracemalloc.reset_peak()
        assert streamsvm.evaluate("m", data, memory="400MB").precision_at["1"] == 1
        predicted = streamsvm.predict("m", data, memory="400MB")
        assert tracemalloc.get_traced_memory()[1] < 40e6
    tracemalloc.stop()
    expected = (rows @ coef.T).toarray() > 1
    assert predicted.tolist() == [np.flatnonzero(row).tolist() for row in expected]
