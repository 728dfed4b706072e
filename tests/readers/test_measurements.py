"""Labels that are measurements reach a store with every digit, from every kind of input."""

import json
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamsvm
from streamsvm import InputError, UsageError
from streamsvm.readers import labels as label_module
from streamsvm.readers import libsvm
from tests.support import dna
from tests.support.commands import command, forked, signal_at
from tests.support.data import libsvm_text
from tests.support.regression import SQUARED, measured
from tests.support.stores import KINDS

X, Y = measured("dense", rows=400)
Y[:5] = 3, -0.1, 1e-300, 2.0**70, 1 + 2**-52
FRAME = pd.DataFrame(X.toarray(), columns=list("abcdefgh")).assign(y=Y)


def numbers_of(store):
    """The measurements, in the input's order."""
    assert (store.measurements, store.classes) == (True, [])
    blocks = range(len(store.blocks))
    order = np.argsort(np.concatenate([store.block_positions(k) for k in blocks]))
    return np.concatenate([store.block_labels(k) for k in blocks])[order].tolist()


def written(kind):
    """Return the data of this kind, and the options that it needs."""
    lines, sequences = "".join(f"{y!r}\n" for y in Y.tolist()), dna.sequences(len(Y))[0]
    match kind:
        case "libsvm":
            Path("data").write_text(libsvm_text(X, Y))
        case "csv":
            FRAME.to_csv("data", index=False)
        case "commas":
            FRAME.to_csv("data", index=False, sep=";", decimal=",")
        case "parquet":
            FRAME.to_parquet("data")
        case "npz":
            np.savez("data.npz", X=X.toarray(), y=Y)
            return "data.npz", {}
        case "dna":
            Path("data").write_text("".join(map("{}\t{}\n".format, Y.tolist(), sequences)))
        case "label-file":
            Path("labels").write_text(lines)
            return (X, None), {"label_file": "labels"}
        case "npy-labels":
            np.save("labels.npy", Y)
            return (X, None), {"label_file": "labels.npy"}
        case "frame":
            return FRAME, {}
        case "batches":
            return ((X[k : k + 20], Y[k : k + 20]) for k in range(0, len(Y), 20)), {}
    return "data", {}


@pytest.mark.parametrize("label_type", [None, "measurement"])
@pytest.mark.parametrize(
    "kind",
    [
        *("libsvm", "csv", "commas", "parquet", "npz", "dna"),
        *("label-file", "npy-labels", "frame", "batches"),
    ],
)
def test_every_reader_keeps_every_digit(kind, label_type):
    data, options = written(kind)
    store = streamsvm.convert(data, "data.zarr", label_type=label_type, **options)
    assert numbers_of(store) == Y.tolist()


def test_a_store_does_not_depend_on_where_the_labels_stop_looking_like_classes(monkeypatch):
    """The first chunks have a few whole numbers, which are read as classes."""
    y = np.append(np.arange(300) % 3, Y[300:])
    Path("data").write_text(libsvm_text(X, y))
    stated = streamsvm.convert("data", "stated.zarr", label_type="measurement")
    monkeypatch.setattr(libsvm.LibsvmReader.__init__, "__defaults__", (2048,))
    found = streamsvm.convert("data", "found.zarr", threads=2)
    assert numbers_of(found) == y.tolist()
    assert found.manifest.fingerprint == stated.manifest.fingerprint


def test_whole_numbers_are_classes_until_they_are_too_many(monkeypatch):
    y = 7 * np.arange(len(Y))
    assert streamsvm.convert((X, y), "few.zarr").classes == y.tolist()
    monkeypatch.setattr(label_module, "MAX_CLASSES", 300)
    assert numbers_of(streamsvm.convert((X, y), "many.zarr")) == y.tolist()


def test_a_measurement_may_be_written_in_two_ways_but_a_class_may_not():
    Path("data").write_text("1.5 1:1\n1.50 1:2\n" + libsvm_text(X, Y))
    assert numbers_of(streamsvm.convert("data", "data.zarr"))[:2] == [1.5, 1.5]
    Path("data").write_text("1.5 1:1\n1.50 1:2\n2 1:3\n")
    with pytest.raises(InputError, match="which are one number"):
        streamsvm.convert("data", "classes.zarr")
    assert streamsvm.train("data", loss=SQUARED).converged


@pytest.mark.parametrize("label_type", [None, "text"])
def test_classes_that_are_numbers_serve(label_type):
    y = np.round(Y.clip(-3, 3) * 4) / 4
    Path("data").write_text(libsvm_text(X, y))
    store = streamsvm.convert("data", "data.zarr", label_type=label_type)
    assert store.classes
    expected, found = (streamsvm.train(it, loss=SQUARED) for it in ((X, y), store))
    assert found.model.weights == pytest.approx(expected.model.weights)
    assert streamsvm.evaluate(found.model, store).objective == pytest.approx(found.objective)
    again = streamsvm.convert(store, "numbers.zarr", label_type="measurement")
    assert numbers_of(again) == y.tolist()


@KINDS
def test_export_and_conversion_of_a_store_keep_them(name, compress):
    store = streamsvm.convert((X, Y), name, compress=compress, block_size="16KiB")
    streamsvm.export(store, "text")
    classes = streamsvm.convert((X[:3], [1, 2, 1]), "classes.zarr")
    assert numbers_of(streamsvm.convert("text", "text.zarr")) == Y.tolist()
    assert numbers_of(streamsvm.convert(store, "copy.zarr")) == Y.tolist()
    assert numbers_of(streamsvm.convert([classes, store], "joined.zarr")) == [1, 2, 1, *Y.tolist()]
    with pytest.raises(UsageError, match="are measurements"):
        streamsvm.convert(store, "sets.zarr", multilabel=True)


@pytest.mark.parametrize("label", ["high", "NA", "inf", "1_0", "1e60", "2x"])
@pytest.mark.parametrize("kind", ["libsvm", "csv"])
def test_a_label_that_is_no_number_is_refused_with_its_line(kind, label):
    written(kind)
    lines = Path("data").read_text().splitlines()
    lines[299] = f"{label} 1:1" if kind == "libsvm" else "1," * 8 + label
    Path("data").write_text("\n".join(lines))
    for words in (("convert", "data", "data.zarr"), ("train", "data", "--loss", SQUARED)):
        outcome = command(*words)
        assert (outcome.code, "line 300" in outcome.err) == (2, True)
    store = streamsvm.convert("data", "data.zarr", on_error="skip")
    assert (len(numbers_of(store)), store.skipped) == (len(Y) - 1, 1)


def test_python_names_the_row_and_a_store_the_class():
    for bad in (np.nan, None, "high"):
        with pytest.raises(InputError, match="y, row 7: the label"):
            streamsvm.train((X, [*Y[:7], bad, *Y[8:]]), loss=SQUARED)
    with pytest.raises(InputError, match="'high' is not a finite number"):
        streamsvm.train(streamsvm.convert((X[:2], ["high", "1"]), "data.zarr"), loss=SQUARED)
    with pytest.raises(InputError, match="labels are missing"):
        streamsvm.train((X, None), loss=SQUARED)


def test_a_classifier_says_which_loss_to_use(caplog):
    for data in ((X, Y), streamsvm.convert((X, Y), "data.zarr")):
        with pytest.raises(InputError, match=f"--loss {SQUARED}"):
            streamsvm.train(data)
    streamsvm.train((X, 1000 * (np.arange(len(Y)) % 51)), max_passes=1)
    assert f"If they are measurements, pass --loss {SQUARED}" in caplog.text


def test_a_killed_conversion_resumes_to_the_same_store():
    Path("data").write_text(libsvm_text(X, np.append(np.arange(100) % 3, Y[100:])))
    small = "from streamsvm.readers import libsvm\n"
    small += "libsvm.LibsvmReader.__init__.__defaults__ = (2048,)\n"
    small += "from streamsvm.store.journal import Journal; Journal.is_due = lambda *_: True\n"
    words = "convert", "data", "data.zarr", "--resume", "--block-size", "16KiB", "--json"
    for call in (3, 6):
        trap = signal_at(call, signal.SIGKILL, names=("replace",))
        assert forked(*words, prelude=small + trap).code == -signal.SIGKILL
    outcome = forked(*words, prelude=small)
    assert "Resuming" in outcome.err
    whole = streamsvm.convert("data", "whole.zarr", block_size="16KiB")
    assert json.loads(outcome.out)["fingerprint"] == whole.manifest.fingerprint
