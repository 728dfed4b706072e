"""Matrices are read as scipy, numpy and AnnData save them."""

import os
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData, read_h5ad
from scipy import sparse

import streamsvm
from streamsvm.readers.saved import reader
from tests.support.data import contents, flip_byte, synthetic

X, Y = synthetic()
OBS = pd.DataFrame(
    {"kind": np.where(Y > 0, "T cell", "B cell"), "y": Y, "w": np.arange(len(Y))}
).rename(index=str)
VAR = pd.DataFrame(index=[f"gene{k}" for k in range(X.shape[1])])


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    for name, value in (
        ("ENTRIES_PER_BATCH", 97),
        ("ROWS_PER_BATCH", 23),
        ("_MOST_BINS", 150),
        ("_MOST_GROUPED", 300),
    ):
        monkeypatch.setattr(reader, name, value)


def assert_holds(store, labels=Y):
    found_X, found_y = contents(store)
    assert np.array_equal(found_X, X.toarray())
    assert found_y == list(labels)


def shuffled_and_repeated():
    entries = X.tocoo()
    order = np.random.default_rng(0).permutation(2 * X.nnz) % X.nnz
    return sparse.coo_array(
        (entries.data[order] / 2, (entries.row[order], entries.col[order])), X.shape
    )


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    "matrix", [X, sparse.csc_matrix(X, dtype=np.float32), shuffled_and_repeated()]
)
def test_what_scipy_saves(matrix, compressed):
    sparse.save_npz("data.npz", matrix, compressed)
    np.savetxt("labels", Y, "%d")
    assert_holds(streamsvm.convert("data.npz", "data.zarr", label_file="labels"))
    with pytest.raises(streamsvm.InputError, match="Convert it with --label-file"):
        streamsvm.convert("data.npz", "other.zarr")


@pytest.mark.parametrize(
    "matrix", [X.toarray(), np.asfortranarray(X.toarray()), X.toarray().astype(">f4")]
)
def test_what_numpy_saves(matrix):
    np.savez_compressed("data.npz", X=matrix, y=Y[:, None], kind=OBS.kind.to_numpy(str), w=OBS.w)
    assert_holds(streamsvm.convert("data.npz", "a.zarr"))
    store = streamsvm.convert("data.npz", "b.zarr", label="kind", weight="w")
    assert_holds(store, OBS.kind)
    assert np.array_equal(store.block_weights(0), store.block_positions(0))
    np.save("X.npy", matrix), np.save("y.npy", Y.astype(float))
    assert_holds(streamsvm.convert("X.npy", "c.zarr", label_file="y.npy"))


def test_a_label_in_the_matrix_is_no_feature_in_scoring_either():
    sparse.save_npz("data.npz", sparse.hstack([Y[:, None], X], format="csr"))
    store = streamsvm.convert("data.npz", "data.zarr", label=1)
    assert_holds(store)
    model = streamsvm.train(store).model
    assert streamsvm.predict(model, "data.npz", scores=True) == pytest.approx(
        model.decision_function(X)
    )


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("matrix", [X.toarray(), sparse.csr_matrix(X), sparse.csc_matrix(X)])
def test_what_anndata_saves(matrix, compression):
    AnnData(matrix, OBS.astype({"w": "Int32"}), VAR).write_h5ad(
        "data.h5ad", compression=compression
    )
    assert_holds(streamsvm.convert("data.h5ad", "a.zarr"))
    store = streamsvm.convert("data.h5ad", "b.h5", label="kind", weight="w")
    assert_holds(store, OBS.kind)
    assert np.array_equal(store.block_weights(0), store.block_positions(0))
    assert store.info()["column_names"] == list(VAR.index)


def test_genes_are_matched_by_name():
    cells = AnnData(sparse.csr_matrix(X), OBS, VAR)
    cells.write_h5ad("train.h5ad")
    cells[:, ::-1].write_h5ad("reversed.h5ad")
    cells[:, 1:].write_h5ad("fewer.h5ad")
    result = streamsvm.train("train.h5ad", label="kind", weight="w")
    assert streamsvm.evaluate(result.model, "reversed.h5ad").objective == pytest.approx(
        result.objective
    )
    with pytest.raises(streamsvm.InputError, match=r"lacks the column 'gene0'.*--absent zero"):
        streamsvm.predict(result.model, "fewer.h5ad")
    scores = streamsvm.predict(result.model, "fewer.h5ad", scores=True, absent="zero")
    assert scores == pytest.approx(X[:, 1:] @ result.model.coef[0, 1:] + result.model.intercept)


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_missing_cells_and_repeated_genes():
    obs = pd.DataFrame({"kind": pd.Categorical(["a", None, "b", "a"])}).rename(index=str)
    cells = np.array([[1, 2], [3, 4], [5, np.nan], [7, 8]])
    AnnData(cells, obs, pd.DataFrame(index=["g", "g"])).write_h5ad("data.h5ad")
    for options, fault in (
        ({}, "`obs` of data.h5ad has no column named label.*Pass --label"),
        ({"label": "knid"}, "among them 'kind'"),
        ({"label": "kind"}, "row 2: the label is empty"),
        ({"label": "none"}, "row 3: the value nan of feature 'g-1' is missing"),
    ):
        with pytest.raises(streamsvm.StreamSVMError, match=fault):
            streamsvm.convert("data.h5ad", "data.zarr", **options)
    store = streamsvm.convert("data.h5ad", "data.zarr", label="kind", on_error="skip")
    assert (contents(store)[0].tolist(), store.skipped) == ([[1, 2], [7, 8]], 2)


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("indices", 9, 10**6),
        ("indices", 9, -1),
        ("indptr", 9, 10**6),
        ("indptr", -1, 2399),
        ("indptr", 0, 1),
        ("shape", 0, 3),
    ],
)
def test_offsets_and_indices_are_not_trusted(layout, name, place, value):
    sparse.save_npz("data.npz", X.asformat(layout))
    arrays = dict(np.load("data.npz"))
    arrays[name][place] = value
    np.savez("data.npz", **arrays)
    with pytest.raises(streamsvm.InputError, match=r"data\.npz is damaged"):
        streamsvm.convert("data.npz", "data.zarr", label="none")


def test_damaged_and_foreign_files_are_refused():
    np.savez("flipped", X=X.toarray(), y=Y)
    flip_byte(Path("flipped.npz"), 5000)
    AnnData(X.toarray(), OBS).write_h5ad("cut.h5ad")
    os.truncate("cut.h5ad", 9000)
    h5py.File("other.hdf", "w").close()
    sparse.save_npz("diagonals", sparse.eye_array(3))
    sparse.save_npz("wide", sparse.csr_array((2, 2**33)))
    for name, fault in (
        ("flipped.npz", "truncated or damaged"),
        ("cut.h5ad", "truncated or damaged"),
        ("other.hdf", "has no `X` and `obs`"),
        ("diagonals.npz", r"after `\.tocsr\(\)`"),
        ("wide.npz", "above the limit.*--hash-bits"),
    ):
        with pytest.raises(streamsvm.InputError, match=fault):
            streamsvm.convert(name, "data.zarr", label="none")


def layered(form=sparse.csr_matrix):
    """X has other values than the layer, and `raw` has one more gene, and the others reversed."""
    data = AnnData(form(X.toarray() * 2), OBS.copy(), VAR, layers={"counts": form(X.toarray())})
    names = pd.DataFrame(index=["extra", *VAR.index[::-1]])
    data.raw = AnnData(form(np.column_stack([Y, X.toarray()[:, ::-1]])), var=names)
    return data


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_an_object_is_read_as_its_file_is(form):
    (data := layered(form)).write_h5ad("data.h5ad")
    backed = read_h5ad("data.h5ad", backed="r")
    for layer, first in ((None, 2 * X[:, [0]]), ("counts", X[:, [0]]), ("raw", Y[:, None])):
        options = {"layer": layer, "label": "kind", "weight": "w", "overwrite": True}
        stores = [streamsvm.convert(it, "a.zarr", **options) for it in ("data.h5ad", backed, data)]
        assert len({(it.manifest.fingerprint, it.manifest.columns) for it in stores}) == 1
        found, labels = contents(stores[-1])
        assert np.array_equal(found[:, :1], sparse.csr_array(first).toarray())
        assert labels == list(OBS.kind)
    with pytest.raises(streamsvm.InputError, match="view of a backed one"):
        streamsvm.convert(backed[:10], "b.zarr")
    backed.file.close()
    assert streamsvm.convert(data[data.obs.y > 0], "b.zarr").rows == (Y > 0).sum()


def test_a_model_remembers_its_layer():
    (data := layered()).write_h5ad("data.h5ad")
    streamsvm.train(data, label="kind", layer="counts", output="m.npz")
    model = streamsvm.load_model("m.npz")
    expected = pytest.approx(model.decision_function(X))
    assert model.decision_function(data) == expected
    for given in (data, "data.h5ad"):
        for layer in (None, "raw"):
            assert streamsvm.predict(model, given, scores=True, layer=layer) == expected
        assert streamsvm.evaluate(model, given).accuracy == np.mean(model.predict(X) == OBS.kind)
    plain = AnnData(X, var=VAR)
    with pytest.raises(streamsvm.InputError, match=r"layer 'counts', but .* has only 'X'\."):
        model.predict(plain)
    assert streamsvm.predict(model, plain, scores=True, layer="X") == expected
    with pytest.raises(streamsvm.InputError, match="only 'X', 'counts', 'raw'"):
        streamsvm.convert("data.h5ad", "a.zarr", layer="count")


def test_a_store_of_x_does_not_pass_for_a_layer():
    counts, unasked, named = (
        streamsvm.convert(layered(), f"{layer}.zarr", label="kind", layer=layer)
        for layer in ("counts", None, "X")
    )
    model = streamsvm.train(counts).model
    with pytest.raises(streamsvm.InputError, match=r"has the matrix X .* the layer 'counts'"):
        streamsvm.predict(model, unasked)
    scores = streamsvm.predict(model, named, scores=True)
    assert scores == pytest.approx(model.decision_function(2 * X))
    with pytest.raises(streamsvm.InputError, match="differ in --layer"):
        streamsvm.convert([counts, unasked], "both.zarr")
    assert streamsvm.convert([named, unasked], "both.zarr").rows == 2 * len(Y)


def test_a_cell_of_an_object_may_lack_its_label():
    data = layered()
    data.obs["kind"] = data.obs.kind.astype("category").mask(data.obs.w == 3)
    with pytest.raises(streamsvm.InputError, match="the AnnData object, row 4: "):
        streamsvm.convert(data, "a.zarr", label="kind")
    assert streamsvm.convert(data, "a.zarr", label="kind", on_error="skip").skipped == 1
