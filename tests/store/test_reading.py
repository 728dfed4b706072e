import json
from pathlib import Path

import numpy as np
import pytest

import streamsvm
from streamsvm.hashing import checksum, seal
from tests.support.data import flip_byte, synthetic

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


@pytest.mark.parametrize("name", ["indptr", "indices", "values", "labels", "positions"])
@pytest.mark.parametrize(
    "damage", [flip_byte, Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-1])]
)
def test_damage_to_any_array_names_its_block(name, damage):
    damage(BLOCK / name / "c/0")
    with pytest.raises(streamsvm.DamagedError, match=f"blocks/000002/{name}"):
        streamsvm.open_store("data.zarr").verify()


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
