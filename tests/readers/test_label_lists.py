"""Every input that can hold several labels to a row gives the sets that were written."""

import json
import logging
from collections import Counter
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from anndata import AnnData
from pyarrow import feather
from scipy import sparse
from sklearn.datasets import load_svmlight_file

import streamsvm
from tests.support.commands import command
from tests.support.data import libsvm_text
from tests.support.label_sets import features, joined, label_lists, tagged, tagged_text

X, LISTS = tagged(layout="dense")
X = X.toarray()
INDICATOR = np.array([[label in labels for label in range(201)] for labels in LISTS])
WORDS = [sorted(f"tag {label}" for label in labels) for labels in LISTS]
FRAME = pd.DataFrame(X, columns=list("abcdefgh"))


def convert(data, **options):
    options = {"multilabel": True, "overwrite": True, "block_size": "8KiB"} | options
    return streamsvm.convert(data, "data.zarr", **options)


def written(name, write):
    write(name)
    return name


def text(content, name="data.txt"):
    return written(name, lambda name: Path(name).write_text(content))


def csv(cells, **options):
    return written("data.csv", lambda name: FRAME.assign(tags=cells).to_csv(name, **options))


def beside(labels):
    return text(libsvm_text(X, [7] * len(X))), {"label_file": labels}


def h5ad():
    obs = pd.DataFrame({"label": joined(WORDS, "|")}, list(map(str, range(len(X)))))
    return written("data.h5ad", AnnData(X, obs).write_h5ad), {"label_separator": "|"}


NUMBERS = {
    "libsvm": lambda: (text(tagged_text(X, LISTS)), {}),
    "libsvm with counts": lambda: (text("200 8 201\r\n" + tagged_text(X, LISTS)), {}),
    "libsvm named csv": lambda: (text(tagged_text(X, LISTS), "data.csv"), {}),
    "libsvm with bars": lambda: (
        text(libsvm_text(X, joined(LISTS, "|"))),
        {"label_separator": "|"},
    ),
    "csv": lambda: (csv(joined(LISTS)), {}),
    "tsv": lambda: (csv(joined(LISTS), sep="\t", index=False), {"label": -1}),
    "csv with decimal commas": lambda: (csv(joined(LISTS), sep=";", decimal=","), {}),
    "csv with blanks": lambda: (csv(joined(LISTS, " ")), {"label_separator": " "}),
    "csv of lists": lambda: (csv(LISTS), {}),
    "csv of arrays": lambda: (csv(list(map(np.array, LISTS))), {}),
    "parquet": lambda: (written("data.parquet", FRAME.assign(y=LISTS).to_parquet), {}),
    "arrow": lambda: (
        written("a", lambda it: feather.write_feather(FRAME.assign(y=LISTS), it)),
        {},
    ),
    "npz": lambda: (written("data.npz", lambda it: np.savez(it, X=X, y=INDICATOR)), {}),
    "label file": lambda: beside(text("\n".join(["# tags", *joined(LISTS), "", ""]), "y")),
    "npy labels": lambda: beside(written("y.npy", lambda it: np.save(it, INDICATOR.T.copy().T))),
    "npz labels": lambda: beside(
        written("y.npz", lambda it: sparse.save_npz(it, sparse.csr_array(INDICATOR)))
    ),
    "lists": lambda: ((X, LISTS), {}),
    "sets": lambda: ((X, pd.Series(list(map(set, LISTS)), range(500, 300, -1))), {}),
    "polars series": lambda: ((X, pl.Series(LISTS)), {}),
    "arrow array": lambda: ((X, pa.array(LISTS)), {}),
    "indicator": lambda: ((X, INDICATOR), {}),
    "indicator as lists": lambda: ((X, INDICATOR.astype(int).tolist()), {}),
    "sparse indicator": lambda: ((X, sparse.coo_matrix(INDICATOR)), {}),
    "dask": lambda: ((da.from_array(X, 64), sparse.csr_array(INDICATOR)), {}),
    "iterator": lambda: (((X[k : k + 1], LISTS[k : k + 1]) for k in range(len(X))), {}),
    "pandas": lambda: (FRAME.assign(labels=LISTS), {}),
    "polars": lambda: (pl.from_pandas(FRAME.assign(labels=LISTS)), {}),
    "arrow table": lambda: (pa.Table.from_pandas(FRAME.assign(labels=LISTS)), {}),
}
NAMES = {
    "csv": lambda: (csv(joined(WORDS, ", ")), {}),
    "csv of lists": lambda: (csv(WORDS), {}),
    "csv of sets": lambda: (csv(list(map(set, WORDS))), {}),
    "csv of quotes": lambda: (csv([json.dumps(labels)[1:-1] for labels in WORDS]), {}),
    "csv of json": lambda: (csv(list(map(json.dumps, WORDS))), {}),
    "parquet": lambda: (written("data.parquet", FRAME.assign(y=WORDS).to_parquet), {}),
    "parquet of text": lambda: (
        written("data.parquet", FRAME.assign(y=joined(WORDS)).to_parquet),
        {},
    ),
    "h5ad": h5ad,
    "lists": lambda: ((X, WORDS), {}),
    "indicator frame": lambda: ((X, pd.DataFrame(INDICATOR).add_prefix("tag ")), {}),
    "pandas with nulls": lambda: (FRAME.assign(y=[cell or None for cell in joined(WORDS)]), {}),
}


@pytest.mark.parametrize(
    ("make", "lists"),
    [
        *(pytest.param(make, LISTS, id=name) for name, make in NUMBERS.items()),
        *(pytest.param(make, WORDS, id=f"{name}, words") for name, make in NAMES.items()),
    ],
)
def test_every_input_gives_its_sets(make, lists):
    data, options = make()
    store = convert(data, **options)
    assert label_lists(store) == lists
    assert np.array_equal(features(store), X)
    counts = Counter(label for labels in lists for label in labels)
    found = dict(zip(store.classes, store.info()["class_counts"], strict=True))
    assert found == {label: counts[label] for label in found} | counts
    assert store.classes == sorted(found)
    assert len(found) in (len(counts), INDICATOR.shape[1])
    assert (store.multilabel, store.block_labels(1).any()) == (True, False)


@pytest.mark.parametrize("kind", ["indicator", "npz", "npy labels", "npz labels"])
def test_a_column_that_no_row_has_is_a_label_too(kind):
    assert not INDICATOR.any(axis=0).all()
    data, options = NUMBERS[kind]()
    store = convert(data, **options)
    for found in (store, streamsvm.convert(store, "again.zarr", seed=1)):
        assert found.classes == list(range(INDICATOR.shape[1]))
        assert found.info()["class_counts"] == INDICATOR.sum(axis=0).tolist()


def test_a_frame_names_its_labels_by_numbers_too():
    y = pd.DataFrame({17: [True, False], 3: [1, 1], 40: [0, 0]}).convert_dtypes()
    store = convert((X[:2], y))
    assert (store.classes, label_lists(store)) == ([3, 17, 40], [[3, 17], [3]])


@pytest.mark.parametrize("kind", ["libsvm", "csv", "lists"])
def test_hashing_keeps_the_sets(kind):
    assert label_lists(convert(NUMBERS[kind]()[0], hash_bits=4)) == LISTS


@pytest.mark.parametrize(
    "content",
    ["b,a\tACGT\n\tCCGT\nb\tACGA\n", ">1 label=b,a\nACGT\n>2 label=\nCCGT\n>3 label=b\nACGA\n"],
)
def test_sequences_have_sets_and_are_exported_with_them(content):
    store = convert(text(content))
    assert label_lists(store) == [["a", "b"], [], ["b"]]
    streamsvm.export(store, "again.tsv")
    assert label_lists(convert("again.tsv")) == [["a", "b"], [], ["b"]]


def test_a_shard_may_have_no_labels_at_all():
    for name, lists in (("a", [[], []]), ("b", [["x"], None]), ("c", [None, None])):
        FRAME[:2].assign(y=lists).to_parquet(name)
    assert label_lists(convert(["a", "b", "c"])) == [[], [], ["x"], [], [], []]


def test_odd_lines_are_read_as_scikit_learn_reads_them():
    many = ",".join(map(str, range(2000)))
    content = f"3,3,1 2:1\n 1:2\n2:1 # 4\n+1,2.0\n{many} 1:1\n5,4 qid:3 1:1e400\n"
    store = convert(text(content), on_error="skip")
    _, expected = load_svmlight_file("data.txt", multilabel=True)
    assert label_lists(store) == [sorted(set(labels)) for labels in expected[:-1]]


def test_the_first_line_gives_the_width_and_counts_the_rows(caplog):
    assert convert(text("2 9 5\n1,2 0:1\n3 2:1\n")).features == 9
    assert not [record for record in caplog.records if record.levelno > logging.INFO]
    convert(text("3 9 5\n1,2 0:1\n3 2:1\n"))
    assert "data.txt has 2 rows, but its first line counts 3" in caplog.text


@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        ("1,,2", "'1,,2' has an empty label"),
        ("1,", "'1,' has an empty label"),
        (",1", "',1' has an empty label"),
        ("1,x", "the label is 'x', but other rows have numbers"),
        ("1,NA", "the label is 'NA'"),
        ("1,inf", "the label 'inf' is not a finite number"),
        ("0,1,0,0", "'0,1,0,0' looks like a 0 or a 1 for each label"),
        ("[a,b]", r"'\[a,b\]' is not a list of labels"),
        ("{a,b}", "'{a,b}' is not a list of labels"),
        ("(a,b)", r"'\(a,b\)' is not a list of labels"),
        ('"a,b', "has a stray quote"),
        ("[1,2", r"'\[1,2' is not a list of labels"),
    ],
)
def test_a_bad_list_is_refused_with_its_line_or_skipped(cell, fault):
    cells = joined(LISTS)
    cells[150] = cell
    for data, line in ((text(libsvm_text(X, cells)), 151), (csv(cells), 152)):
        with pytest.raises(streamsvm.InputError, match=f"{data}, line {line}: .*{fault}"):
            convert(data)
        assert label_lists(convert(data, on_error="skip")) == LISTS[:150] + LISTS[151:]


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda: ((X[:2], [[1], [2, None]]), {}), "y, row 1: the list has an empty label"),
        (lambda: ((X[:2], [[1], [[2]]]), {}), "y, row 1: .* is no label"),
        (lambda: ((X[:2], [[1], ["a"]]), {}), "all numbers, all strings"),
        (lambda: ((X[:2], np.array([[0, 1], [3, 17]])), {}), "y, row 1: 3 is neither 0 nor 1"),
        (lambda: ((X[:1], pd.DataFrame([[0, 1]], columns=[*"aa"])), {}), "several columns for 'a'"),
        (lambda: ((X[:1], sparse.eye_array(1, 70_000)), {}), "70,000 labels, above the limit"),
        (lambda: ([(X[:1], [[]]), (X[:1], None)], {}), "Only some parts of the input have labels"),
        (lambda: (text("1, 2 1:1\n"), {}), "line 1: .*no blank between"),
        (lambda: (text("1;2 1:1\n"), {}), "line 1: '1;2' is not a label"),
        (lambda: (text("a 1:1\na|b 1:1\n"), {}), "line 2: .*Pass --label-separator"),
        (lambda: ((X[:2], [[0, 1], [1, 0]]), {}), "a 0 or a 1 for each of two labels"),
        (lambda: (text("1 1:1\n"), {"label_separator": ":"}), "cannot have ':'"),
        (lambda: beside(text("1\n1,,2\n", "y")), "y, line 2: '1,,2' has an empty label"),
        (lambda: beside(text("1\n\n", "y")), "y ends after 2 label sets"),
        (lambda: beside(text("1\n" * 200 + "\n2\n", "y")), "y has more label sets"),
        (
            lambda: (written("p", FRAME[:2].assign(y=[["a"], ["b", None]]).to_parquet), {}),
            "p, row 2: in column 'y', the list has an empty label",
        ),
    ],
)
def test_other_faults_say_where_they_are(make, fault):
    data, options = make()
    with pytest.raises(streamsvm.StreamSVMError, match=fault):
        convert(data, **options)


@pytest.mark.parametrize(
    "kind",
    [
        *("libsvm", "libsvm with counts", "parquet", "npz", "label file", "npy labels"),
        *("npz labels", "lists", "indicator", "sparse indicator", "libsvm with bars"),
    ],
)
def test_without_the_flag_the_message_names_it(kind):
    data, options = NUMBERS[kind]()
    with pytest.raises(streamsvm.StreamSVMError, match="multilabel"):
        convert(data, multilabel=False, **options)


def test_a_separator_that_was_not_named_is_pointed_out():
    outcome = command(
        "convert", csv(joined(LISTS, "a|")), "d.zarr", "--multilabel", "--label-type=text"
    )
    assert "is several, pass --label-separator" in outcome.err
