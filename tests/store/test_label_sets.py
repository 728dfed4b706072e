"""A store keeps the sets of labels through the shuffle, in any format, and gives them back."""

import json
from pathlib import Path

import h5py
import jsonschema
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file

import streamsvm
from streamsvm.blocks.label_sets import LabelSets
from streamsvm.store import external_sort
from tests.support.commands import command
from tests.support.data import flip_byte
from tests.support.label_sets import features, label_lists, tagged
from tests.support.stores import KINDS, stretch_of

X, LISTS = tagged()
SAMPLES = Path(__file__).parents[2] / "formats/samples/v6"


def convert(name="data.zarr", data=(X, LISTS), **options):
    return streamsvm.convert(data, name, **{"multilabel": True, "block_size": "8KiB"} | options)


@KINDS
def test_every_kind_of_store_holds_the_sets_and_shows_damage_to_them(name, compress):
    store = convert(name, compress=compress)
    assert label_lists(store) == LISTS
    assert command("info", name, "--json").json["multilabel"] is True
    assert command("verify", name).code == 0
    copy = streamsvm.convert(store, "copy.zarr")
    assert copy.info()["fingerprint"] == convert("plain.zarr").info()["fingerprint"]
    flip_byte(*stretch_of(name, "blocks/000001/label_codes")[:2])
    with pytest.raises(streamsvm.DamagedError, match="blocks/000001/label_codes"):
        streamsvm.open_store(name).block_rows(1)


def test_the_sets_survive_a_shuffle_that_splits_its_buckets(monkeypatch):
    whole = convert()
    monkeypatch.setattr(external_sort, "LOAD_BYTES", 256)
    monkeypatch.setattr(external_sort, "_BYTES_PER_LOADED_BYTE", 2**40)
    assert convert("split.zarr").info()["fingerprint"] == whole.info()["fingerprint"]
    assert label_lists(convert("plain.zarr", shuffle=False)) == LISTS


def test_a_row_may_have_every_label():
    lists = [list(range(2**16)), [5]]
    assert label_lists(convert(data=(np.eye(2), lists))) == lists


def test_stores_are_joined_by_their_labels():
    other = convert("other.zarr", (X[:2], [[1, 300], []]))
    single = streamsvm.convert((X[:2], [17, 2]), "single.zarr")
    joined = streamsvm.convert([convert(), other, single], "joined.zarr")
    assert label_lists(joined) == [*LISTS, [1, 300], [], [17], [2]]


def test_export_writes_what_scikit_learn_and_convert_read_back():
    rows = X.toarray() * (np.arange(X.shape[0]) != 1)[:, None]  # Row 1 has no labels either.
    store = convert(data=(rows, LISTS))
    streamsvm.export(store, "text")
    found_X, found = load_svmlight_file("text", multilabel=True, zero_based=False)
    assert (np.array_equal(found_X.toarray(), rows), list(map(list, found))) == (True, LISTS)
    again = convert("again.zarr", Path("text"))
    assert (np.array_equal(features(again), rows), label_lists(again)) == (True, LISTS)


@pytest.mark.parametrize(
    ("indptr", "codes", "is_sound"),
    [
        ([0, 2, 2, 3], [1, 4, 0], True),
        ([0, 0], [], True),
        ([0, 2, 2, 3], [4, 1, 0], False),
        ([0, 2, 2, 3], [1, 1, 0], False),
        ([0, 2, 2, 3], [1, 5, 0], False),
        ([0, 9, 2, 3], [1, 4, 0], False),
        ([1, 2, 2, 3], [1, 4, 0], False),
        ([0, 2, 2, 2], [1, 4, 0], False),
    ],
)
def test_sets_that_would_mislead_a_compiled_loop_are_unsound(indptr, codes, is_sound):
    assert LabelSets(np.array(indptr, "u8"), np.array(codes, "u2")).is_sound(5) is is_sound


def test_the_frozen_stores_hold_their_inputs_as_specified():
    text_X, text_lists = load_svmlight_file(str(SAMPLES / "tags.libsvm"), multilabel=True)
    table = pd.read_parquet(SAMPLES / "halves.parquet")
    words = [sorted(filter(None, cell.split("|"))) for cell in table["tags"]]
    schema = json.loads((SAMPLES.parents[1] / "schemas/store.schema.json").read_text())
    with h5py.File(SAMPLES / "halves.h5") as file:
        manifest, block = json.loads(file["streamsvm"][()]), file["blocks/000001"]
        jsonschema.validate(manifest, schema)
        labels = np.array(manifest["classes"])[block["label_codes"][...]]
        lists = np.split(labels, block["label_indptr"][1:-1].astype(int))
        assert list(map(list, lists)) == [words[row] for row in block["positions"]]
        assert block["values"].dtype == manifest["value_dtype"] == "float16"
    for name, rows, lists in (
        ("tags.zarr", text_X.toarray(), list(map(list, text_lists))),
        ("halves.h5", np.stack(table["embedding"]), words),
    ):
        store = streamsvm.open_store(SAMPLES / name)
        store.verify()
        assert (np.array_equal(features(store), rows), label_lists(store)) == (True, lists)
    again = streamsvm.convert(SAMPLES / "tags.libsvm", "tags.zarr", multilabel=True)
    assert again.manifest == streamsvm.open_store(SAMPLES / "tags.zarr").manifest
