"""`--file-labels` gives what the same labels would give on each row."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import streamsvm
from tests.support.commands import command
from tests.support.data import libsvm_text

X = np.random.default_rng(0).integers(1, 9, (30, 3)).astype(float)
Y = np.repeat([1, -1], [12, 18])
WRITERS = {
    "txt": lambda X, path: Path(path).write_text(libsvm_text(sparse.csr_array(X), [7] * len(X))),
    "csv": lambda X, path: pd.DataFrame(X, columns=[*"abc"]).to_csv(path, index=False),
    "parquet": lambda X, path: pd.DataFrame(X, columns=[*"abc"]).to_parquet(path),
    "npy": lambda X, path: np.save(path, X),
    "zarr": lambda X, path: streamsvm.convert((X, np.arange(len(X))), path),
}


def written(ending):
    names = [f"pos.{ending}", f"neg.{ending}"]
    for name, label in zip(names, (1, -1), strict=True):
        WRITERS[ending](X[label == Y], name)
    return names


@pytest.mark.parametrize("ending", WRITERS)
def test_any_format_takes_a_label_for_each_file(ending):
    expected, words = streamsvm.train((X, Y), tol=1e-9), (*written(ending), "--file-labels", "1,-1")
    trained = command("train", *words, "--tol", 1e-9, "-o", "m.npz", "--json").json
    assert trained["objective"] == pytest.approx(expected.objective)
    found = command("evaluate", "m.npz", *words, "--json").json
    assert found["confusion"] == streamsvm.evaluate(expected.model, (X, Y)).confusion


@pytest.mark.parametrize("ending", WRITERS)
def test_the_labels_of_files_may_be_measurements(ending):
    numbers, labels = np.where(Y == 1, 0.5, -7.25), {"file_labels": "0.5,-7.25"}
    expected, names = streamsvm.train((X, numbers), epsilon=0, tol=1e-9), written(ending)
    trained = streamsvm.train(names, epsilon=0, tol=1e-9, **labels)
    assert trained.objective == pytest.approx(expected.objective)
    rmse = np.sqrt(np.mean((expected.model.predict(X) - numbers) ** 2))
    assert streamsvm.evaluate(trained.model, names, **labels).rmse == pytest.approx(rmse)


def test_a_folder_has_one_label_and_held_out_data_has_its_own():
    Path("bound").mkdir()
    WRITERS["txt"](X[:5], "bound/a.txt")
    WRITERS["txt"](X[5:12], "bound/b.txt")
    data, labels = ["bound", written("txt")[1]], ["peak", "background"]
    store = streamsvm.convert(data, "s.zarr", file_labels=labels)
    assert (store.classes, store.manifest.class_counts) == (["background", "peak"], [18, 12])
    Path("held.txt").write_text(libsvm_text(sparse.csr_array(X), Y))
    tuning = streamsvm.tune(data, file_labels="1,-1", validate="held.txt", C=[1])
    assert tuning.results[0]["score"] == pytest.approx(
        streamsvm.evaluate(tuning.model, (X, Y)).auroc
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("1", "1 label for 2 inputs"),
        ("1,", "a list of labels"),
        ("1,peak", "both numbers and text"),
        ("1,NA", "a missing value"),
        ("1,inf", "not a finite number"),
        ("1,2 --multilabel", "one label"),
        ("1,2 --label-file pos.txt", "Pass one"),
    ],
)
def test_unsuitable_labels_are_refused(words, message):
    outcome = command("convert", *written("txt"), "s.zarr", "--file-labels", *words.split())
    assert outcome.code == 2
    assert message in " ".join(outcome.err.split())
