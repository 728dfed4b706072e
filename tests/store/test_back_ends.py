"""Every command treats a store alike, whether it is Zarr or HDF5, and compressed or not."""

import os
import resource
from pathlib import Path

import h5py
import numpy as np
import pytest

import streamsvm
from streamsvm import UsageError
from tests.support import dna
from tests.support.commands import command, forked
from tests.support.data import LAYOUTS, contents, libsvm_text, snapshot, stored, synthetic
from tests.support.stores import KINDS, read_by_the_book

X, Y = synthetic()


@KINDS
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_formats_own_library_reads_a_store(name, compress, layout):
    X, y = synthetic(layout)
    streamsvm.convert((X, y), name, compress=compress, block_size="16KiB")
    manifest, found_X, found_y = read_by_the_book(name)
    assert np.array_equal(found_X.toarray(), X.toarray())
    assert np.array_equal(found_y, y)
    assert (manifest["rows"], manifest["layout"]) == (len(y), layout)


@KINDS
def test_every_command_gives_the_same(name, compress):
    Path("text").write_text(libsvm_text(X, Y))

    def results(store, *flags):
        converted = command("convert", "text", store, "--block-size", "8KiB", *flags, "--json").json
        assert converted.items() >= command("info", store, "--json").json.items()
        assert command("verify", store).code == command("export", store, "out").code == 0
        model = command("train", store, "--json").json["model"]
        assert model == f"{Path(store).stem}.model.npz"
        return converted["bytes"], (
            converted["fingerprint"],
            Path("out").read_text(),
            streamsvm.load_model(model).weights.tolist(),
            command("predict", model, store, "--scores").out,
            command("evaluate", model, store, "--json").json,
        )

    (plain_size, expected), (size, found) = (
        results("plain.zarr"),
        results(name, *["--compress"] * compress),
    )
    assert found == expected
    assert size < 0.7 * plain_size if compress else size == plain_size


@KINDS
def test_sequences_weights_and_empty_arrays(name, compress):
    sequences, y = dna.sequences()
    for data in ((sequences, y, np.arange(len(y))), (np.zeros((3, 2)), [1, 2, 1])):
        store = streamsvm.convert(data, name, compress=compress, overwrite=True)
        plain = streamsvm.convert(data, "plain.zarr", overwrite=True)
        store.verify()
        for group in plain.manifest.groups:
            np.testing.assert_equal(dict(store.arrays(group)), dict(plain.arrays(group)))


@pytest.mark.parametrize("name", ["data.zarr", "data.hdf5"])
def test_blocks_are_mapped_with_no_copy(name):
    rows = streamsvm.convert(synthetic("dense", rows=5000), name).block_rows(0)
    lines = Path("/proc/self/maps").read_text().splitlines()
    starts = [int(line.split("-")[0], 16) for line in lines if str(Path(name).resolve()) in line]
    assert starts == [rows.values.ctypes.data]


@KINDS
def test_a_store_converts_to_the_same_blocks_and_checkpoints_follow(name, compress):
    source = streamsvm.convert(
        (X, Y), "source.h5", seed=7, block_size="8KiB", compress=not compress
    )
    stopped = streamsvm.train(source, output="m.npz", max_passes=2)
    assert command("convert", "source.h5", name, *["--compress"] * compress).code == 0
    copy = streamsvm.open_store(name)
    copy.verify()
    assert (copy.blocks, bool(copy.info()["compression"])) == (source.blocks, compress)
    assert streamsvm.train(copy, output="m.npz", resume=True).resumed_from == stopped.iterations


@pytest.mark.parametrize(
    "options", [{"seed": 3}, {"shuffle": False}, {"block_size": 5000}, {"dtype": "float64"}]
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_with_other_settings_it_is_as_if_the_input_were_converted(options, layout):
    X, y = synthetic(layout)
    Path("text").write_text(libsvm_text(X if layout == "binary-csr" else X * 0.8, y, base=0))
    source = streamsvm.convert("text", "source.h5", seed=1, block_size="8KiB")
    expected = streamsvm.convert("text", "expected.zarr", **options)
    assert streamsvm.convert(source, "data.zarr", **options).manifest == expected.manifest


def test_stores_are_joined_and_relabelled():
    parts = [streamsvm.convert((X[k::2], Y[k::2]), f"{k}.zarr") for k in range(2)]
    order = np.r_[0 : len(Y) : 2, 1 : len(Y) : 2]
    assert np.array_equal(contents(streamsvm.convert(parts, "both.h5"))[0], X[order].toarray())
    np.save("y.npy", np.arange(len(Y)) % 3)
    relabelled = streamsvm.convert("both.h5", "three.zarr", label_file="y.npy")
    assert contents(relabelled)[1] == np.load("y.npy").tolist()

    streamsvm.convert(dna.sequences(), "dna.zarr")
    with pytest.raises(streamsvm.InputError, match="other columns"):
        streamsvm.convert(["0.zarr", "dna.zarr"], "mixed.zarr")
    assert dna.exported(streamsvm.convert("dna.zarr", "dna.h5", seed=1)) == dna.exported("dna.zarr")


def test_only_an_hdf5_store_is_replaced(tmp_path):
    with h5py.File("other.h5", "w") as file:
        file["streamsvm/results"], file["blocks"] = [1, 2], 3
    Path("text.h5").write_text("years of work")
    streamsvm.convert((X, Y), "data.h5")
    before = snapshot(tmp_path)
    for name in ("other.h5", "text.h5"):
        with pytest.raises(UsageError, match="is not a store"):
            streamsvm.convert((X, Y), name, overwrite=True)
    with pytest.raises(UsageError, match="would delete an input"):
        streamsvm.convert("data.h5", "data.h5", overwrite=True, compress=True)
    assert snapshot(tmp_path) == before
    os.truncate("data.h5", 2000)
    assert streamsvm.convert((X[:9], Y[:9]), "data.h5", overwrite=True).rows == 9


def test_text_and_models_with_a_stores_ending_are_read():
    Path("text.h5").write_text(libsvm_text(X, Y))
    assert command("train", "text.h5", "-o", "m").code == 0
    Path("m").rename("m.h5")
    assert command("info", "m.h5", "--json").json["kind"] == "model"


@KINDS
def test_a_read_only_store_trains(name, compress):
    Path("shelf").mkdir()
    store = streamsvm.convert(synthetic(rows=4000), Path("shelf", name), compress=compress)
    before = snapshot(Path("shelf"))
    # Permissions do not bind root, so the process gives up the capability to override them.
    bound = "import ctypes; ctypes.CDLL(None).capset((ctypes.c_int * 2)(0x20080522), bytes(24))"
    paths = [Path("shelf"), *before]
    for path in paths:
        path.chmod(0o555)
    refused = forked("train", store.path, prelude=bound)
    trained = forked("train", store.path, "-o", "m.npz", "--checkpoint-every", 0, prelude=bound)
    for path in paths:
        path.chmod(0o755)
    assert (refused.code, "is read-only" in refused.err, trained.code) == (2, True, 0)
    assert snapshot(Path("shelf")) == before


@pytest.mark.parametrize("name", ["data.zarr", "data.h5"])
def test_more_mapped_blocks_than_open_files(name):
    X, y = synthetic("dense", rows=18_000, features=256)
    X = np.ascontiguousarray(X.toarray())
    store = streamsvm.convert((X, y), name, block_size="80KiB")
    assert len(store.blocks) > 200
    few = f"import resource; resource.setrlimit({resource.RLIMIT_NOFILE}, (100, 100))"
    assert forked("train", name, "--max-passes", 3, prelude=few).code in (0, 3)
    scores = forked("predict", "data.model.npz", name, "--scores", prelude=few).out.split()
    assert np.array(scores, float) == pytest.approx(
        streamsvm.load_model("data.model.npz").decision_function(X)
    )
    assert len(stored(store)[1]) == len(scores)
