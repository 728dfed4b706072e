"""Columns of vectors, in Parquet, Arrow and frames, and in folders of shards."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

import streamsvm
from streamsvm.readers.tables import cells
from streamsvm.readers.tables.ipc import IpcReader
from tests.support.data import contents, flip_byte

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 6)).astype(np.float16).astype(np.float32)
X[5, 2] = 0
Y = (X[:, 0] + RNG.normal(size=300) > 0).astype(int)
NAMES = [f"v[{k}]" for k in range(6)]


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(cells, "CELLS_PER_PART", 400)


def table(vectors=X, kind=None, rows=slice(None), **others):
    column = pa.array(list(vectors), kind or pa.list_(pa.from_numpy_dtype(X.dtype)))
    return pa.table({"v": column, "label": Y, **others})[rows]


def as_parquet(data, name="data.parquet"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(data, name, row_group_size=170)
    return name


def as_feather(data, compression="lz4"):
    feather.write_feather(data, "data.feather", compression=compression, chunksize=170)
    return "data.feather"


def as_stream(data):
    with pa.ipc.new_stream("data.arrow", data.schema) as file:
        file.write_table(data, max_chunksize=7)
    return "data.arrow"


def by_polars(data):
    pl.from_arrow(data).write_ipc("data.arrow")
    return "data.arrow"


FILES = as_parquet, as_feather, as_stream, by_polars
FRAMES = (
    pa.Table.combine_chunks,
    pa.Table.to_pandas,
    pl.from_arrow,
    lambda data: data.to_pandas(types_mapper=pd.ArrowDtype),
)


def convert(data, **options):
    return streamsvm.convert(data, "data.zarr", overwrite=True, **options)


@pytest.mark.parametrize("form", [*FILES, *FRAMES])
@pytest.mark.parametrize(
    ("dtype", "kind"),
    [
        ("float32", pa.list_),
        ("float64", pa.large_list),
        ("float16", pa.list_),
        ("float16", lambda items: pa.list_(items, 6)),
    ],
)
def test_each_place_is_a_feature(form, dtype, kind):
    data = table(X.astype(dtype), kind(pa.from_numpy_dtype(np.dtype(dtype))), w=1.0 + Y)
    store = convert(form(data), weight="w")
    found_X, found_y = contents(store)
    assert np.array_equal(found_X, X)
    assert found_y == Y.tolist()
    assert [store.info()[key] for key in ("column_names", "dtype")] == [NAMES, dtype]


@pytest.mark.parametrize("form", [as_parquet, pa.Table.to_pandas, pl.from_arrow])
def test_vectors_keep_their_places_among_other_columns(form):
    counts = RNG.integers(-9, 9, (300, 2), np.int8)
    data = table(id=np.arange(300), age=X[:, 1] * 2, n=list(counts), rest=[[1] * k for k in Y])
    store = convert(form(data), label=2, drop=["id", -1])
    assert store.info()["column_names"] == [*NAMES, "age", "n[0]", "n[1]"]
    assert np.array_equal(contents(store)[0], np.column_stack([X, X[:, 1] * 2, counts]))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"v": X.tolist()}),
        pl.DataFrame({"v": X}),
        pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(X)}),
    ],
)
def test_a_lone_column_of_vectors_may_be_x(frame):
    store = convert((frame, Y))
    assert np.array_equal(contents(store)[0], X)
    assert store.info()["column_names"] == NAMES


@pytest.mark.parametrize("form", [as_parquet, as_feather, pa.Table.to_pandas, pl.from_arrow])
@pytest.mark.parametrize("row", [0, 250])
@pytest.mark.parametrize(
    ("vector", "fault"),
    [
        ([1.0] * 5, "column 'v' has a vector of 5 values, but 6 are expected"),
        (None, "column 'v' has no vector"),
        ([1, 2, None, 4, 5, 6], "place 2 of column 'v' is empty"),
        ([1, 2, 3, np.inf, 5, 6], "'inf' in place 3 of column 'v' is not finite"),
    ],
)
def test_a_bad_vector_is_refused_with_its_row_or_skipped(form, row, vector, fault):
    vectors = X.tolist()
    vectors[row] = vector
    data = form(table(vectors))
    where = f"{data}, row {row + 1}" if isinstance(data, str) else f"Row {row} of the data"
    with pytest.raises(streamsvm.InputError, match=f"{where}: {fault}"):
        convert(data)
    assert np.array_equal(contents(convert(data, on_error="skip"))[0], np.delete(X, row, 0))


@pytest.mark.parametrize("form", [as_parquet, pa.Table.to_pandas])
def test_missing_vectors_may_be_zeros(form):
    store = convert(form(table([None] * 280 + X[280:].tolist())), missing="zero")
    assert np.array_equal(contents(store)[0], X * (np.arange(300) >= 280)[:, None])


@pytest.mark.parametrize("options", [{}, {"hash_bits": 10}])
def test_a_model_matches_vectors_by_name_and_length(options):
    model = streamsvm.train(as_parquet(table(age=X[:, 1] ** 2)), **options).model
    both = np.column_stack([X, X[:, 1] ** 2])
    expected = model.decision_function(pd.DataFrame(both, columns=[*NAMES, "age"]))
    if not options:
        assert np.allclose(expected, both @ model.coef[0] + model.intercept)
    moved = table(age=X[:, 1] ** 2, other=[[1] * k for k in Y]).select(["age", "other", "v"])
    for data in (as_feather(moved), moved.to_pandas(), convert("data.parquet", **options)):
        assert np.allclose(streamsvm.predict(model, data, scores=True).ravel(), expected)
    longer = as_parquet(table(both, age=Y))
    with pytest.raises(streamsvm.InputError, match=r"row 1: .* 7 values, but 6 are expected"):
        streamsvm.predict(model, longer)


def test_a_folder_is_its_shards_in_order_without_its_markers():
    for k, part in enumerate((2, 10, 11)):
        as_parquet(table(rows=slice(100 * k, 100 * k + 100)), f"shards/part-{part}.parquet")
    as_parquet(table(rows=slice(0)), "shards/part-1.parquet")
    as_parquet(table(), "shards/_temporary/0/part-0.parquet")
    for name in ("_SUCCESS", "_metadata", ".part-2.parquet.crc", "README.md", "state.json"):
        Path("shards", name).write_text("{}")
    assert np.array_equal(contents(convert("shards"))[0], X)
    model = streamsvm.train("shards").model
    assert np.array_equal(streamsvm.predict(model, "shards"), model.predict(X))

    as_parquet(table(X[:, :5]), "shards/part-12.parquet")
    with pytest.raises(streamsvm.InputError, match=r"part-12.parquet, row 1: .* 5 values, but 6"):
        convert("shards")


def test_a_folder_of_partitions_gives_their_columns():
    parquet.write_to_dataset(table(), "hive", ["label"])
    found_X, found_y = contents(convert("hive"))
    assert np.array_equal(found_X, X[np.argsort(Y, kind="stable")])
    assert found_y == sorted(Y)


def test_folders_that_would_be_misread_are_refused(caplog):
    Path("shards").mkdir()
    with pytest.raises(streamsvm.InputError, match="shards is a folder with no data files"):
        convert("shards")
    for name in ("train", "test"):
        as_parquet(table(), f"shards/{name}-0.parquet")
    with pytest.raises(streamsvm.UsageError, match="would change the input shards"):
        streamsvm.convert("shards", "shards/data.zarr")
    convert("shards")
    assert "both training and test data" in caplog.text
    as_parquet(table(), "shards/v1/part-0.parquet")
    Path("shards/latest").symlink_to("v1")
    with pytest.raises(streamsvm.InputError, match="latest and shards/v1 are one folder"):
        convert("shards")
    Path("shards/_delta_log").mkdir()
    with pytest.raises(streamsvm.InputError, match="rows that were deleted"):
        convert("shards")


def test_a_damaged_arrow_file_is_refused():
    path = Path(as_feather(table(), "uncompressed"))
    whole = path.read_bytes()
    flip_byte(path, whole.index(np.arange(0, 60, 6, np.int32).tobytes()) + 7)
    for content in (path.read_bytes(), whole[:-40], b""):
        path.write_bytes(content)
        with pytest.raises(streamsvm.InputError, match=r"data\.feather cannot be read as Arrow"):
            convert(path, format="arrow")


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("compression", ["zstd", None])
def test_memory_is_judged_by_the_largest_compressed_batch_of_any_file(writer, compression):
    words = pa.DictionaryArray.from_arrays(np.zeros(2**18, np.int32), ["a" * 2**20])
    large = pa.record_batch({"x": np.zeros(2**18), "label": words})
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with writer("late.arrow", large.schema, options=options) as file:
        for batch in (large[:1], large, large[:1]):
            file.write_batch(batch)
    plain = Path(as_feather(table(), "uncompressed"))
    least, found = (
        IpcReader.footprint(paths).fixed_bytes for paths in ([plain], [plain, Path("late.arrow")])
    )
    assert found - least == pytest.approx(2.5 * large.nbytes * bool(compression), rel=0.01)
