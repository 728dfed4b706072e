"""Models with an L1 penalty: their files, LIBLINEAR's, and the path that `tune` follows."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import streamsvm
from streamsvm.features import coefficients
from tests.models.test_liblinear import liblinear, needs_liblinear, their_labels, write_data
from tests.support.commands import command
from tests.support.data import folds_of, many_classes, synthetic
from tests.support.sparse import Reference

SAMPLES = Path(__file__).parents[2] / "formats/samples"
LASSO = {"loss": "logistic", "l1_ratio": 1}


@pytest.mark.parametrize("most_dense", [0, coefficients.MOST_DENSE_WEIGHTS])
@pytest.mark.parametrize("classes", [(1, 2), (1, 2, 3)])
def test_a_file_has_only_the_weights_that_are_not_zero(classes, most_dense, monkeypatch):
    monkeypatch.setattr(coefficients, "MOST_DENSE_WEIGHTS", most_dense)
    X, y = many_classes(classes=classes)
    store = streamsvm.convert((X, y), "data.zarr")
    result = streamsvm.train(store, C=0.3, output="m.npz", **LASSO)
    arrays, model = np.load("m.npz"), streamsvm.load_model("m.npz")
    parts = arrays["coef"], arrays["coef_indices"], arrays["coef_indptr"]
    coef = sparse.csr_array(parts, tuple(arrays["coef_shape"])).toarray()
    assert 0 < len(arrays["coef"]) == np.count_nonzero(coef) == result.nonzero_weights < coef.size
    assert sparse.issparse(model.coef) == sparse.issparse(result.model.coef) == (not most_dense)

    scores = pytest.approx((X @ coef.T + model.intercept).squeeze())
    assert model.decision_function(X) == scores
    assert streamsvm.predict(model, store, scores=True) == scores
    assert streamsvm.evaluate(model, (X, y)).objective == pytest.approx(result.objective)
    again = streamsvm.train(store, C=0.3, warm_start="m.npz", **LASSO)
    assert again.iterations < result.iterations


def test_a_certified_model_is_kept_when_a_rough_one_replaces_it():
    streamsvm.train(synthetic(), output="m.npz", **LASSO)
    certified = Path("m.npz").read_bytes()
    assert not streamsvm.train(synthetic(), output="m.npz", max_passes=1, **LASSO).converged
    assert Path("m.previous.npz").read_bytes() == certified


@needs_liblinear
@pytest.mark.parametrize(("solver", "loss"), [(5, "squared-hinge"), (6, "logistic")])
def test_liblinear_finds_the_same_model_and_reads_ours(solver, loss):
    write_data((7, 2))
    liblinear("train", "-s", solver, "-B", 1, "-c", 0.2, "-e", 1e-7, "train", "theirs")
    theirs = streamsvm.load_model("theirs")
    ours = streamsvm.train("train", loss=loss, l1_ratio=1, C=0.2, tol=1e-8).model
    assert (theirs.objective.loss, theirs.objective.l1_ratio) == (loss, 1)
    assert ours.weights == pytest.approx(theirs.weights, abs=1e-3)
    streamsvm.export(ours, "ours")
    assert Path("ours").read_text().split()[:2] == Path("theirs").read_text().split()[:2]
    assert their_labels("ours") == list(map(str, streamsvm.predict(ours, "test")))


@pytest.mark.parametrize(
    "problem",
    [
        {"loss": "logistic", "intercept": "none"},
        {"loss": "logistic", "multiclass": "softmax", "intercept": "free"},
        {"loss": "squared-epsilon-insensitive", "intercept": "free"},
    ],
)
def test_the_path_starts_where_the_first_weight_leaves_zero(problem):
    X, y = many_classes(features=12, classes=(1, 2, 3) if "multiclass" in problem else (1, 2))
    problem = problem | {"l1_ratio": 1}
    tuning = streamsvm.tune((X, y), folds=2, **problem)
    costs = [entry["C"] for entry in tuning.results]
    assert (tuning.converged, len(costs)) == (True, 9)
    assert streamsvm.train((X, y), C=costs[0], tol=1e-9, **problem).nonzero_weights > 0
    assert streamsvm.train((X, y), C=costs[0] / 3.4, tol=1e-9, **problem).nonzero_weights == 0


def test_tune_counts_the_weights_of_each_ratio():
    X, y = synthetic(features=20)
    store = streamsvm.convert((X, y), "data.zarr")
    words = "tune", "data.zarr", "--loss", "logistic", "--l1-ratio", "0,0.5,1", "-C", "0.1,0.3"
    words += "--folds", 2, "--tol", 1e-7
    results, folds = command(*words, "--json").json["results"], folds_of(store, 2)
    assert [(it["l1_ratio"], it["C"]) for it in results[1:3]] == [(0, 0.3), (0.5, 0.1)]
    for entry in results:
        setting = entry["C"], entry["l1_ratio"]
        by_fold = (Reference(X[folds != k], y[folds != k], *setting).weights() for k in range(2))
        count = np.mean([np.count_nonzero(w[:-1]) for w in by_fold])
        assert entry["nonzero_weights"] == round(count)
    assert re.match(r"l1 ratio +C +auroc +std +gap +nonzero weights", command(*words).out)
    assert json.loads(np.load("data.model.npz")["meta"].item())["search"]["result"]["converged"]


def test_a_frozen_checkpoint_resumes():
    shutil.copytree(SAMPLES / "v6/lasso.checkpoint", "saved")
    text = SAMPLES / "v4/classes.libsvm"
    result = streamsvm.train(
        text, multiclass="softmax", l1_ratio=1, checkpoint="saved", resume=True
    )
    frozen = streamsvm.load_model(SAMPLES / "v6/lasso.npz")
    assert result.resumed_from == 2
    assert result.model.weights == pytest.approx(frozen.weights, abs=1e-6)


def test_a_solver_must_take_every_ratio_of_a_list():
    with pytest.raises(streamsvm.UsageError, match="dcd does not take an L1 penalty"):
        streamsvm.tune(synthetic(), l1_ratio=[0, 1], solver="dcd")
