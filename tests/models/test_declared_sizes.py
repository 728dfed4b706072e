"""A small file that declares something huge is refused before any memory is taken for it."""

import tracemalloc
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from numpy.lib import format as npy

import streamsvm


def add_strings(path, name, count, width):
    """Add an array of short strings of a very wide type, which compresses to almost nothing."""
    header = {"descr": f"<U{width}", "fortran_order": False, "shape": (count,)}
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive,
        archive.open(f"{name}.npy", "w") as file,
    ):
        npy.write_array_header_1_0(file, header)
        file.write(np.array(["a", "b"] * (count // 2), header["descr"]).tobytes())


def stop_at_once(event):
    pytest.fail(f"The conversion began: {event}")


@pytest.mark.parametrize(
    "arrays",
    [
        {"format": "coo", "shape": [10**8, 2], "row": [0], "col": [1], "data": [1.0]},
        {"format": "csc", "shape": [10**8, 1], "indptr": [0, 1], "indices": [0], "data": [1.0]},
        {"X": np.zeros((10**8, 0))},
    ],
)
def test_rows_that_the_file_does_not_hold(arrays):
    np.savez("data.npz", **arrays)
    with pytest.raises(streamsvm.InputError, match="declares 100,000,000 rows"):
        streamsvm.convert("data.npz", "data.h5", label="none", listener=stop_at_once)


def test_a_matrix_that_was_never_written():
    AnnData(np.eye(2), pd.DataFrame(index=["a", "b"])).write_h5ad("data.h5ad")
    with h5py.File("data.h5ad", "a") as file:
        del file["X"]
        file.create_dataset("X", (10**11, 2), "f4", chunks=(100, 2))
    with pytest.raises(streamsvm.InputError, match="declares 800,000,000,000 bytes, and holds 0"):
        streamsvm.convert("data.h5ad", "data.h5", label="none", listener=stop_at_once)


def test_labels_of_a_wide_type_are_narrowed_or_refused():
    for name, count, width in (("huge.npz", 2, 10**6), ("wide.npz", 2000, 5000)):
        np.savez(name, X=np.ones((count, 1)))
        add_strings(name, "y", count, width)
    with pytest.raises(streamsvm.InputError, match="<U1000000, too long for labels"):
        streamsvm.convert("huge.npz", "data.h5")
    model = streamsvm.train("wide.npz", max_passes=1).model
    tracemalloc.start()
    found = streamsvm.evaluate(model, "wide.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.classes, peak < 4 * 2000 * 5000) == (["a", "b"], True)


def test_a_model_may_be_compressed_but_not_hide_huge_strings():
    streamsvm.train((np.eye(2), ["a", "b"]), output="m.npz")
    arrays = dict(np.load("m.npz"))
    np.savez_compressed("packed.npz", **arrays)
    assert streamsvm.load_model("packed.npz").predict(np.eye(2)).tolist() == ["a", "b"]
    del arrays["classes"]
    np.savez("huge.npz", **arrays)
    add_strings("huge.npz", "classes", 2, 4 * 10**6)
    with pytest.raises(streamsvm.DamagedError):
        streamsvm.load_model("huge.npz")
