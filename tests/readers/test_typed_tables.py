"""Parquet files and data frames give the same rows, whatever the types of their columns."""

import datetime
import os
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamsvm
from streamsvm.readers.tables import parquet, typed
from tests.support.data import contents, synthetic

X, Y = synthetic("dense", rows=700)
FRAME = pd.DataFrame(X.toarray()).add_prefix("x").assign(y=np.where(Y > 0, "yes", "no"))
FEATURES = FRAME.drop(columns="y")


def saved(table, **options):
    pq.write_table(pa.table(table), "data", **options)
    return "data"


def with_index():
    FRAME.set_axis(pd.Index(np.arange(700) ** 2, name="id")).to_parquet("data")
    return "data"


@pytest.mark.parametrize(
    "data",
    [
        lambda: saved(FRAME),
        lambda: saved(FRAME.astype({"y": "category"}), row_group_size=99, compression="zstd"),
        lambda: saved(FRAME.astype({"x1": np.float32, "x2": str, "y": "string"})),
        with_index,
        lambda: FRAME,
        lambda: FRAME.astype({"x1": "Float64", "x2": str, "y": "category"}).set_axis(
            range(700, 0, -1)
        ),
        lambda: (FEATURES, FRAME.y),
        lambda: (FEATURES.astype({"x1": object}), FRAME.y),
        lambda: [FRAME[:300], FRAME[300:][FRAME.columns[::-1]]],
        lambda: [(FEATURES[:300], FRAME.y[:300]), (FEATURES[300:].iloc[:, ::-1], FRAME.y[300:])],
        lambda: pa.table(FRAME),
        lambda: pa.table(FRAME).to_reader(100),
        lambda: dd.from_pandas(FRAME, 3),
        lambda: (dd.from_pandas(FEATURES, 3), dd.from_pandas(FRAME.y, 5).clear_divisions()),
        lambda: (dd.from_pandas(FEATURES, 3), FRAME.y),
    ],
)
def test_forms_of_the_same_table(data):
    store = streamsvm.convert(data(), "data.zarr")
    found_X, found_y = contents(store)
    assert np.array_equal(found_X, X.toarray())
    assert (found_y, store.info()["column_names"]) == (list(FRAME.y), list(FEATURES))
    arrays = streamsvm.convert((X, FRAME.y), "arrays.zarr")
    assert store.manifest.fingerprint == arrays.manifest.fingerprint


@pytest.fixture(params=[saved, pd.DataFrame, pa.table])
def source(request):
    return request.param


def test_types_of_cells(source):
    columns = {
        "truth": [True, False],
        "small": np.array([-3, 4], np.int8),
        "large": [2**40 + 1, 0],
        "price": [Decimal("0.10"), Decimal("-7.25")],
        "gap": [None, 1.5],
        "w": [2, 0],
        "class": [2**60 + 1, 2**60],
    }
    store = streamsvm.convert(
        source(columns), "data.zarr", weight="w", missing="zero", shuffle=False
    )
    X, y = contents(store)
    assert X.tolist() == [[1, -3, 2**40 + 1, 0.1, 0], [0, 4, 0, -7.25, 1.5]]
    assert (y, store.block_weights(0).tolist()) == (columns["class"], [2, 0])


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        ([1.0, None], "column 'x' is empty. Pass --missing zero"),
        ([1.0, np.inf], "'inf' in column 'x' is not finite"),
        ([datetime.date(2024, 1, 2)] * 2, "2024-01-02.*--drop"),
        ([[1, 2], [3]], "column 'x'.*--drop"),
    ],
)
def test_a_cell_that_is_no_number_is_named(source, cells, fault):
    data = source({"x": cells, "z": [1, 2], "y": ["a", "b"]})
    with pytest.raises(
        streamsvm.InputError, match=f"^(data, row [12]|Row [01] of the data): .*{fault}"
    ):
        streamsvm.convert(data, "data.zarr")
    with pytest.raises(streamsvm.InputError, match=fault):
        streamsvm.convert(data, "data.zarr", hash_bits=4)
    assert streamsvm.convert(data, "data.zarr", drop="x").features == 1


def test_rows_without_labels_are_skipped_on_request(source):
    data = source({"x": [1, 2, 3], "y": pd.Categorical(["a", None, "b"])})
    with pytest.raises(streamsvm.InputError, match="the label is empty"):
        streamsvm.convert(data, "data.zarr")
    assert contents(streamsvm.convert(data, "data.zarr", on_error="skip"))[0].tolist() == [[1], [3]]


@pytest.mark.parametrize(
    "frame",
    [
        saved,
        pa.table,
        pl.DataFrame,
        lambda it: pd.DataFrame(it, dtype="Int64"),
        lambda it: saved(it | {"y": [label and Decimal(label) for label in it["y"]]}),
    ],
    ids=["parquet", "arrow", "polars", "pandas", "decimals"],
)
def test_large_labels_stay_apart_beside_an_empty_one(frame):
    data = frame({"x": [1, 2, 3], "y": [2**60, None, 2**60 + 1]})
    assert streamsvm.convert(data, "data.zarr", on_error="skip").classes == [2**60, 2**60 + 1]


def test_integers_that_numpy_lacks():
    frame = pl.DataFrame({"x": [3, 2**100], "y": [1, 2]}, dict.fromkeys("xy", pl.Int128))
    for data in (frame, (frame.drop("y"), [1, 2])):
        X, y = contents(streamsvm.convert(data, "data.zarr", overwrite=True))
        assert (X.tolist(), y) == ([[3], [2.0**100]], [1, 2])


@pytest.mark.parametrize("write", [pd.DataFrame.to_parquet, pd.DataFrame.to_csv])
def test_the_names_of_partitions_are_columns(write):
    frame = pd.DataFrame({"x": [1, 2, 3], "year": [2023, 2024, 2024], "label": ["a b", "a b", "c"]})
    paths = []
    for (year, label), part in frame.groupby(["year", "label"]):
        paths.append(Path(f"run=7/year={year}/label={label.replace(' ', '%20')}/part"))
        paths[-1].parent.mkdir(parents=True)
        write(part[["x"]], paths[-1], index=False)
    store = streamsvm.convert(paths, "data.zarr", format=write.__name__.removeprefix("to_"))
    X, y = contents(store)
    assert (X.tolist(), y) == (frame[["x", "year"]].to_numpy().tolist(), list(frame.label))
    model = streamsvm.train(store).model
    assert streamsvm.predict(model, paths[-1], scores=True) == pytest.approx(
        model.decision_function(X[-1:])
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False},
        {"use_dictionary": False, "column_encoding": {"note": "DELTA_BYTE_ARRAY"}},
    ],
    ids=["dictionary", "plain", "delta"],
)
def test_long_cells_are_read_a_few_at_a_time(options, monkeypatch):
    sizes, cells_of = [], typed.cells_of
    monkeypatch.setattr(
        typed, "cells_of", lambda part, *it: sizes.append(part.nbytes) or cells_of(part, *it)
    )
    notes = ["a", "b"] * 3000 + ["c" * 5000, "d" * 5000] * 3000
    data = saved({"note": notes, "y": [0, 1] * 6000}, compression="zstd", **options)
    X, y = contents(streamsvm.convert(data, "data.zarr", hash_bits=4))
    short = streamsvm.convert(pd.DataFrame({"note": notes, "y": y}), "short.zarr", hash_bits=4)
    assert np.array_equal(X, contents(short)[0])
    assert max(sizes) < 8 * 2**20 < sum(sizes) / 3


def test_a_small_file_of_huge_labels_is_refused_at_once():
    labels = pa.DictionaryArray.from_arrays([0, 1] * 20_000, ["a" * 10**5, "b" * 10**5])
    data = saved({"x": np.ones(40_000), "y": labels}, store_schema=False)
    with pytest.raises(streamsvm.InputError, match=r"row 1: .* has over 256 characters"):
        streamsvm.convert(data, "data.zarr", memory="400MB")


def test_a_truncated_file_is_refused():
    os.truncate(saved(FRAME), 5000)
    with pytest.raises(streamsvm.InputError, match="data cannot be read as Parquet"):
        streamsvm.convert("data", "data.zarr")


def test_the_budget_counts_the_pages_that_the_writer_chose(tmp_path):
    column, plain = (
        {"x": np.random.default_rng(0).random(10**6), "y": np.zeros(10**6)},
        {"use_dictionary": False},
    )
    small = parquet.bytes_held([tmp_path / saved(column, data_page_size=2**14, **plain)])
    large = parquet.bytes_held(
        [tmp_path / saved(column, data_page_size=2**30, max_rows_per_page=10**6, **plain)]
    )
    assert small < 10**6 < 24 * 10**6 < large


def test_batches_of_other_columns_are_refused():
    batches = [(FEATURES[:1], [0]), (FEATURES[1:2].assign(more=7), [1])]
    with pytest.raises(streamsvm.InputError, match="'more', but earlier parts"):
        streamsvm.convert(batches, "data.zarr")
