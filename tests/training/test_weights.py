from pathlib import Path

import numpy as np
import pytest
from sklearn.utils.class_weight import compute_sample_weight

import streamsvm
from tests.support import reference
from tests.support.commands import command
from tests.support.data import libsvm_text, synthetic
from tests.support.engines import cramp
from tests.support.methods import MAIN_METHODS, METHODS, loss_of, reach

X, Y = synthetic()
COUNTS = np.random.default_rng(0).choice([0, 1, 1, 2, 2, 3], len(Y))
REPEATED = np.repeat(np.arange(len(Y)), COUNTS)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.mostly_long(but=MAIN_METHODS)
def test_a_row_of_weight_k_is_that_row_written_k_times(method, monkeypatch):
    cramp(monkeypatch.setattr, share=0.5)
    store, tol = streamsvm.convert((X, Y, COUNTS), "data.zarr", block_size="8KiB"), reach(method)
    result = streamsvm.train(store, tol=tol, max_passes=5000, **METHODS[method])
    repeated, loss = (X[REPEATED], Y[REPEATED]), loss_of(method)
    reference.assert_certified(result, *repeated, reference.optimum(*repeated, **loss), tol, **loss)


@pytest.mark.parametrize("method", METHODS)
def test_class_weights_multiply_row_weights(method):
    C, tol = 0.5 * COUNTS * np.where(Y > 0, 0.25, 3), reach(method)
    options = {"C": 0.5, "class_weight": "+1=0.25, -1=3", "tol": tol} | METHODS[method]
    result = streamsvm.train((X, Y, COUNTS), max_passes=5000, **options)
    problem = loss_of(method) | {"C": C}
    reference.assert_certified(result, X, Y, reference.optimum(X, Y, **problem), tol, **problem)
    assert streamsvm.evaluate(result.model, (X, Y, COUNTS)).objective == pytest.approx(
        result.objective
    )


def test_balanced_is_scikit_learns_on_the_two_sides_and_counts_row_weights():
    labels = np.where(Y > 0, "yes", np.where(np.arange(len(Y)) % 2, "no", "never"))
    result = streamsvm.train(
        (X, labels, COUNTS), positive="yes", class_weight="balanced", loss="hinge"
    )
    repeated, C = (X[REPEATED], Y[REPEATED]), compute_sample_weight("balanced", Y[REPEATED])
    reference.assert_certified(result, *repeated, reference.optimum(*repeated, C), C=C)


def test_other_class_weights_are_another_objective():
    options = {"output": "m.npz", "resume": True, "max_passes": 2}
    first = streamsvm.train((X, Y), class_weight={1: 2}, **options)
    same = streamsvm.train((X, Y), class_weight="-1=1,1.0=2", **options)
    assert same.resumed_from == first.iterations
    with pytest.raises(streamsvm.InputError, match="--class-weight was"):
        streamsvm.train((X, Y), class_weight={1: 3}, **options)


def test_a_weight_file_follows_its_rows_through_the_shuffle_and_back():
    Path("data.libsvm").write_text(libsvm_text(X, Y))
    weights = COUNTS / 3
    Path("weights").write_text("# note\r\n" + "".join(f" {w!r}\r\n" for w in weights.tolist()))
    words = "convert", "data.libsvm", "data.zarr", "--weight-file", "weights", "--json"
    assert command(*words, "--block-size", "8KiB").json["weighted"]
    exported = command("export", "data.zarr", "text", "--weight-file", "again", "--quiet")
    assert (exported.code, exported.err) == (0, "")
    assert np.array_equal(np.loadtxt("again"), weights)
    assert "--weight-file writes them" in command("export", "data.zarr", "text").err


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("1\n", "ends after 1 weights"),
        ("1\n2\n3\n", "more weights than the 2 rows"),
        ("1\n\n-2\n", "weights, line 3: '-2' is not a weight"),
        ("1\nnan\n", "line 2: 'nan'"),
        ("0,5\n1\n", "line 1: '0,5'"),
        ("1 " * 10**5, "line 1: the line has no end"),
    ],
    ids=range(6),
)
def test_a_bad_weight_file_is_refused(convert_text, text, fault):
    Path("weights").write_text(text)
    with pytest.raises(streamsvm.InputError, match=fault):
        convert_text("1 1:1\n-1 2:1\n", weight_file="weights")


@pytest.mark.parametrize(
    ("weights", "fault"),
    [([1], "must be 2 numbers"), ([1, np.nan], "row 1 is nan"), ([-1, 1], "row 0")],
)
def test_bad_weights_from_python_are_refused(weights, fault):
    with pytest.raises(streamsvm.InputError, match=fault):
        streamsvm.convert((np.eye(2), [0, 1], weights), "data.zarr")
