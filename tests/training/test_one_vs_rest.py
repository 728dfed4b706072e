"""Each class's row of the model is the optimum of its own binary problem."""

import functools
import re

import numpy as np
import pytest
from sklearn import metrics

import streamsvm
from streamsvm.engine.backend import Threads
from streamsvm.training import plan
from tests.support import dna, reference
from tests.support.commands import command
from tests.support.data import libsvm_text, many_classes
from tests.support.engines import cramp
from tests.support.methods import MAIN_METHODS, METHODS, loss_of, reach


def against_the_rest(y):
    return [np.where(y == label, 1, -1) for label in np.unique(y)]


@functools.cache
def optima(layout="csr", **problem):
    X, y = many_classes(layout)
    return [reference.optimum(X, signs, **problem) for signs in against_the_rest(y)]


def assert_each_certified(result, X, y, optima, tol=1e-3, **problem):
    model = result.model
    assert result.converged
    assert [own["class"] for own in result.per_class] == model.classes.tolist() == sorted(set(y))
    rows = model.coef, model.intercept, against_the_rest(y), result.per_class, optima
    for w, b, signs, own, optimum in zip(*rows, strict=True):
        assert own["objective"] == pytest.approx(reference.objective(w, b, X, signs, **problem))
        assert own["objective"] * (1 - tol) <= own["lower_bound"] <= optimum * (1 + 1e-12)
    for key in ("objective", "lower_bound"):
        assert getattr(result, key) == pytest.approx(sum(own[key] for own in result.per_class))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.mostly_long(but=MAIN_METHODS)
def test_every_method_on_blocks_that_do_not_fit(method, monkeypatch):
    cramp(monkeypatch.setattr)
    X, y = many_classes()
    store, tol = streamsvm.convert((X, y), "data.h5", block_size="4KiB"), reach(method, 0.02)
    result = streamsvm.train(store, C=0.3, tol=tol, **METHODS[method])
    problem = loss_of(method) | {"C": 0.3}
    assert_each_certified(result, X, y, optima(**problem), tol, **problem)


@pytest.mark.parametrize(
    ("layout", "loss", "intercept"),
    [("csr", "logistic", "none"), ("binary-csr", "lp", "penalized"), ("dense", "hinge", "free")],
)
def test_other_layouts_and_objectives(layout, loss, intercept):
    X, y = many_classes(layout)
    problem = {"loss": loss, "intercept": intercept}
    result = streamsvm.train((X, y), **problem)
    assert_each_certified(result, X, y, optima(layout, **problem), **problem)


def test_a_row_weighs_as_its_own_class_does_in_every_problem():
    X, y = many_classes()
    weights = np.random.default_rng(0).integers(4, size=len(y)) / 2
    C = weights * np.where(y == 5, 3, 1)
    result = streamsvm.train((X, y, weights), class_weight={5: 3}, loss="hinge")
    found = [reference.optimum(X, signs, C) for signs in against_the_rest(y)]
    assert_each_certified(result, X, y, found, C=C)


def test_dna_with_named_classes():
    X, signs = dna.sequences(rows=150)
    y = np.where(signs > 0, "site", np.where([row[0] in "AC" for row in X], "left", "right"))
    result, matrix = (
        streamsvm.train((X, y), loss="hinge", **dna.SMALL),
        dna.kmer_matrix(X, **dna.SMALL),
    )
    found = [reference.optimum(matrix, signs) for signs in against_the_rest(y)]
    assert_each_certified(result, matrix, y, found)
    scores = matrix @ result.model.coef.T + result.model.intercept
    assert result.model.decision_function(X) == pytest.approx(scores)


@pytest.mark.parametrize("solver", ["newton", "ocas"])
def test_classes_share_passes_and_drop_out(solver):
    store = streamsvm.convert(many_classes(), "data.h5")
    alone = [streamsvm.train(store, solver=solver, positive=label) for label in store.classes]
    result = streamsvm.train(store, solver=solver)
    assert result.passes <= 1.5 * max(own.passes for own in alone)
    steps = [own["iterations"] for own in result.per_class]
    assert steps == pytest.approx([own.iterations for own in alone], rel=0.15)
    assert len(set(steps)) > 1


def test_classes_go_in_groups_where_room_is_short(monkeypatch, caplog):
    X, y = many_classes()
    together = streamsvm.train((X, y), solver="newton", loss="hinge")
    monkeypatch.setattr(plan, "LARGEST_GROUP", 3)
    with caplog.at_level("INFO"):
        result = streamsvm.train((X, y), solver="newton", loss="hinge")
    assert "Of the 4 problems, up to 3 share passes" in caplog.text
    assert_each_certified(result, X, y, optima())
    assert together.passes < result.passes <= 2 * together.passes


def test_a_checkpoints_group_resumes_whole_though_a_smaller_one_would_be_chosen(monkeypatch):
    store, options = streamsvm.convert(many_classes(), "data.h5"), {"solver": "ocas", "tol": 0.02}
    whole = streamsvm.train(store, **options)
    streamsvm.train(store, output="m.npz", max_passes=6, **options)
    monkeypatch.setattr(Threads, "cost", lambda self, view, group, alone: group.problems)
    resumed = streamsvm.train(store, output="m.npz", resume=True, **options)
    assert resumed.model.weights.tobytes() == whole.model.weights.tobytes()
    assert streamsvm.train(store, **options).passes > 2 * whole.passes


@pytest.mark.parametrize("seats", [2, 4])
def test_a_limit_gives_true_bounds_and_the_run_goes_on_from_there(seats, monkeypatch):
    monkeypatch.setattr(plan, "LARGEST_GROUP", seats)
    X, y = many_classes()
    store, options = streamsvm.convert((X, y), "data.h5"), {"solver": "ocas", "resume": True}
    stopped = streamsvm.train(store, output="m.npz", max_passes=9, **options)
    assert (stopped.converged, stopped.stop_reason) == (False, "max_passes")
    for own, optimum in zip(stopped.per_class, optima(), strict=True):
        assert own["lower_bound"] <= optimum <= own["objective"]

    resumed = streamsvm.train(store, output="m.npz", **options)
    assert resumed.resumed_from == stopped.iterations
    assert_each_certified(resumed, X, y, optima())
    tighter = streamsvm.train(
        store, output="m.npz", resume=True, solver="alm", loss="hinge", tol=1e-6
    )
    assert_each_certified(tighter, X, y, optima(), 1e-6)


def test_a_warm_start_from_the_optimum_needs_few_steps():
    X, y = many_classes()
    cold = streamsvm.train((X, y), loss="logistic", tol=1e-8)
    warm = streamsvm.train((X, y), loss="logistic", tol=1e-6, warm_start=cold.model)
    assert warm.iterations <= 4 < cold.iterations
    with pytest.raises(streamsvm.StreamSVMError, match="classes"):
        streamsvm.train((X[y > 3], y[y > 3]), warm_start=cold.model)


def test_the_commands_score_many_classes(convert_text):
    X, y = many_classes()
    convert_text(libsvm_text(X, y), block_size="4KiB")
    trained = command("train", "data.zarr", "-o", "m.npz", "--json").json
    with np.load("m.npz") as model:
        scores = X @ model["coef"].T + model["intercept"]
        labels = model["classes"][scores.argmax(axis=1)]
    for data in ("data.zarr", "data.libsvm"):
        assert command("predict", "m.npz", data).out.split() == list(map(str, labels))
        lines = command("predict", "m.npz", data, "--scores").out.splitlines()
        assert np.loadtxt(lines) == pytest.approx(scores)
        found = command("evaluate", "m.npz", data, "--json").json
        assert found["accuracy"] == pytest.approx(metrics.accuracy_score(y, labels))
        assert found["balanced_error"] == pytest.approx(
            1 - metrics.balanced_accuracy_score(y, labels)
        )
        assert found["confusion"] == metrics.confusion_matrix(y, labels).tolist()
        assert found["objective"] == pytest.approx(trained["objective"])
    assert command("evaluate", "m.npz", "data.zarr", "--plot", "confusion.svg").code == 0
    assert re.search(r"^class 13 +objective=", command("info", "m.npz").out, re.MULTILINE)
