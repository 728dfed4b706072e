"""The kinds of store, and a reader of them that follows `formats/` with zarr and h5py alone."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from scipy import sparse

KINDS = pytest.mark.parametrize(
    ("name", "compress"),
    [("data.zarr", False), ("data.zarr", True), ("data.h5", False), ("data.h5", True)],
)


def read_by_the_book(path):
    """The manifest, X as a CSR matrix in the input's order, and y."""
    if Path(path).is_dir():
        root = zarr.open_group(path, mode="r")
        return _rows(root.attrs["streamsvm"], root)
    with h5py.File(path, "r") as root:
        return _rows(json.loads(root["streamsvm"][()]), root)


def _rows(manifest, root):
    parts, labels, positions = [], [], []
    for number, entry in enumerate(manifest["blocks"]):
        block = root[f"blocks/{number:06d}"]
        if manifest["layout"] == "dense":
            parts.append(sparse.csr_array(block["values"][...]))
        else:
            has_values = manifest["layout"] == "csr"
            values = block["values"][...] if has_values else np.ones(entry["entries"])
            arrays = values, block["indices"][...], block["indptr"][...]
            parts.append(sparse.csr_array(arrays, (entry["rows"], manifest["features"])))
        labels.append(block["labels"][...])
        positions.append(block["positions"][...])
    order = np.argsort(np.concatenate(positions))
    y = np.array(manifest["classes"])[np.concatenate(labels)]
    return manifest, sparse.vstack(parts, format="csr")[order], y[order]


def stretch_of(path, array):
    """The file that holds an array's bytes, their offset and their size."""
    if Path(path).is_dir():
        (chunk,) = (it for it in Path(path, array, "c").rglob("*") if it.is_file())
        return chunk, 0, chunk.stat().st_size
    with h5py.File(path, "r") as file:
        dataset = file[array].id
        offset = dataset.get_offset() or dataset.get_chunk_info(0).byte_offset
        return Path(path), offset, dataset.get_storage_size()
