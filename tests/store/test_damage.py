"""A damaged store gives exit code 2 and the block's name, and never a crash or a wrong model."""

import json
import os
import random
from pathlib import Path

import h5py
import numpy as np
import pytest

import streamsvm
from streamsvm.files.checksums import checksum, seal
from tests.support.commands import command, forked
from tests.support.data import flip_byte, synthetic
from tests.support.stores import KINDS, stretch_of

BLOCK = Path("data.zarr/blocks/000002")


@pytest.fixture(autouse=True)
def _store():
    streamsvm.convert(synthetic(), "data.zarr", block_size="8KiB").verify()


def rewrite_manifest(change, reseal=True):
    path = Path("data.zarr/zarr.json")
    metadata = json.loads(path.read_text())
    manifest = metadata["attributes"]["streamsvm"]
    change(manifest)
    metadata["attributes"]["streamsvm"] = seal(manifest) if reseal else manifest
    path.write_text(json.dumps(metadata))


def flip(name, array):
    file, offset, size = stretch_of(name, array)
    flip_byte(file, offset + size // 2)


def truncate(name, array):
    file, offset, size = stretch_of(name, array)
    os.truncate(file, offset + size - 1)


def remove(name, array):
    if name.endswith(".zarr"):
        stretch_of(name, array)[0].unlink()
    else:
        with h5py.File(name, "r+") as file:
            del file[array]


@KINDS
@pytest.mark.parametrize("damage", [flip, truncate, remove])
@pytest.mark.mostly_long(but_every=3)
def test_damage_to_any_array_names_its_block(name, compress, damage):
    streamsvm.train("data.zarr", output="m.npz")
    for array in ("indptr", "indices", "values", "labels", "positions", "weights"):
        data = *synthetic(), np.arange(400)
        streamsvm.convert(data, name, block_size="16KiB", compress=compress, overwrite=True)
        damage(name, f"blocks/000002/{array}")
        for line in (
            "verify {}",
            "train {}",
            "predict m.npz {}",
            "export {} out --weight-file weights",
            "convert {} out.h5",
        ):
            outcome = command(*line.format(name).split(), "--quiet")
            assert (outcome.code, outcome.out) == (2, "")
            assert "is damaged: blocks/000002/" in outcome.err
    assert {path.name for path in Path().iterdir()} == {"data.zarr", name, "m.npz"}


@pytest.mark.parametrize("name", ["data.zarr", "data.h5"])
def test_a_map_beyond_the_end_of_its_file_is_never_touched(name):
    streamsvm.convert(synthetic("dense", rows=9000), name, block_size="400kB", overwrite=True)
    file, offset, size = stretch_of(name, "blocks/000001/values")
    cut_after_opening = f"""
import os
from streamsvm.store.reading import Store
def block_rows(store, index, load=Store.block_rows):
    os.truncate({str(file)!r}, {offset + size // 2})
    return load(store, 1)
Store.block_rows = block_rows
"""
    outcome = forked("train", name, "--threads", 1, prelude=cut_after_opening)
    assert (outcome.code, "blocks/000001/" in outcome.err, size > 2**16) == (2, True, True)


@pytest.mark.parametrize("name", ["data.zarr", "data.h5"])
def test_a_store_that_is_replaced_during_a_run_is_noticed(name):
    store = streamsvm.convert(synthetic("dense"), name, overwrite=True)
    store.block_rows(0)
    streamsvm.convert(synthetic("dense"), name, seed=1, overwrite=True)
    with pytest.raises(streamsvm.DamagedError, match="blocks/000000"):
        store.block_rows(0)


@pytest.mark.parametrize("compress", [False, True])
def test_any_byte_of_an_hdf5_file_is_either_checked_or_unused(compress):
    store = streamsvm.convert(synthetic(rows=60), "data.h5", block_size="5KiB", compress=compress)
    content, rng, refused = Path("data.h5").read_bytes(), random.Random(0), 0
    expected = {group: dict(store.arrays(group)) for group in store.manifest.groups}
    for place in [*range(0, 400, 7), *rng.sample(range(len(content)), 200)]:
        for damaged in (
            content[:place],
            bytes([*content[:place], content[place] ^ 1 << place % 8]) + content[place + 1 :],
        ):
            Path("data.h5").write_bytes(damaged)
            try:
                store = streamsvm.open_store("data.h5")
                found = {group: dict(store.arrays(group)) for group in expected}
            except streamsvm.StreamSVMError:
                refused += 1
            else:
                np.testing.assert_equal(found, expected)
    assert refused > 400


@pytest.mark.parametrize("way", ["link", "linked group", "storage", "virtual"])
def test_an_hdf5_store_cannot_point_outside_itself(way):
    for name in ("data.h5", "outside.h5"):
        streamsvm.convert(synthetic(), name)
    path = "blocks/000000" + "/values" * (way != "linked group")
    _, offset, size = stretch_of("outside.h5", "blocks/000000/values")
    with h5py.File("data.h5", "r+") as file:
        shape = file["blocks/000000/values"].shape
        del file[path]
        if way == "storage":
            file.create_dataset(path, shape, "float32", external=[("outside.h5", offset, size)])
        elif way == "virtual":
            layout = h5py.VirtualLayout(shape, "float32")
            layout[:] = h5py.VirtualSource("outside.h5", path, shape)
            file.create_virtual_dataset(path, layout)
        else:
            file[path] = h5py.ExternalLink("outside.h5", path)
    with pytest.raises(streamsvm.DamagedError, match=r"blocks/000000/\w+ is not stored as"):
        streamsvm.open_store("data.h5")


@pytest.mark.parametrize(
    "change",
    [
        {"index_dtype": "int16"},
        {"value_dtype": "object"},
        {"value_dtype": "../../outside"},
        {"features": -1},
        {"features": 2**40},
        {"blocks": []},
        {"blocks": [{"rows": "../..", "entries": 0, "checksums": {}}]},
        {"classes": [[1], [2]]},
        {"compression": "pickle"},
        {"column_names": ["one"]},
        {"hash_bits": 3},
    ],
)
def test_a_sealed_manifest_must_still_make_sense(change):
    rewrite_manifest(lambda manifest: manifest.update(change))
    with pytest.raises(streamsvm.DamagedError, match="no valid store"):
        streamsvm.open_store("data.zarr")


def test_names_in_a_manifest_are_never_paths():
    Path("secret").write_bytes(b"12345678")
    rewrite_manifest(lambda it: it["blocks"][0]["checksums"].update({"../../../secret": "0" * 16}))
    copy = streamsvm.convert("data.zarr", "copy.h5")
    assert b"12345678" not in Path("copy.h5").read_bytes()
    assert copy.bytes == streamsvm.open_store("data.zarr").bytes


def test_an_index_out_of_range_is_caught_even_with_a_right_checksum():
    indices = np.fromfile(BLOCK / "indices/c/0", np.uint16)
    indices[-1] = 60
    indices.tofile(BLOCK / "indices/c/0")
    rewrite_manifest(lambda it: it["blocks"][2]["checksums"].update(indices=checksum(indices)))
    with pytest.raises(streamsvm.DamagedError, match=r"blocks/000002 has .* out of range"):
        streamsvm.train("data.zarr")


def test_verify_sees_metadata_that_would_mislead_the_zarr_library():
    path = BLOCK / "values/zarr.json"
    path.write_text(path.read_text().replace("float32", "int32"))
    with pytest.raises(streamsvm.DamagedError, match="does not describe its array"):
        streamsvm.open_store("data.zarr").verify()


def test_an_edited_manifest_is_damage():
    rewrite_manifest(lambda manifest: manifest["classes"].reverse(), reseal=False)
    with pytest.raises(streamsvm.DamagedError, match="fingerprint"):
        streamsvm.open_store("data.zarr")


def test_a_later_format_asks_for_an_upgrade():
    rewrite_manifest(lambda manifest: manifest.update(version=99))
    with pytest.raises(streamsvm.InputError, match=r"version 99.*Upgrade"):
        streamsvm.open_store("data.zarr")


@pytest.mark.parametrize("path", ["absent.zarr", ".", "data.zarr/blocks", "data.zarr/zarr.json"])
def test_what_is_not_a_store_is_refused(path):
    with pytest.raises(streamsvm.InputError, match=r"no such store|not a streamsvm store"):
        streamsvm.open_store(path)
