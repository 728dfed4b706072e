"""The frozen samples open whole, and what is written today follows the specifications."""

import json
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import xxhash
from sklearn.datasets import load_svmlight_file

import streamsvm
from tests.support import reference
from tests.support.data import LAYOUTS, contents, stored, synthetic

FORMATS = Path(__file__).parents[1] / "formats"
every_version = pytest.mark.parametrize(
    "samples", sorted((FORMATS / "samples").iterdir()), ids=lambda path: path.name
)


@every_version
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_frozen_store_holds_its_text(samples, layout):
    store = streamsvm.open_store(samples / f"{layout}.zarr")
    store.verify()
    X, y = load_svmlight_file(str(samples / f"{layout}.libsvm"))
    found_X, found_y = contents(store)
    assert np.array_equal(found_X, X.toarray())
    assert (found_y, store.info()["layout"]) == (y.tolist(), layout)


@every_version
def test_a_frozen_store_holds_its_weights(samples):
    streamsvm.export(samples / "weighted.zarr", "text", weight_file="weights")
    assert np.array_equal(np.loadtxt("weights"), np.loadtxt(samples / "weights.txt"))


@every_version
def test_a_frozen_model_scores_as_it_did(samples):
    model = streamsvm.load_model(samples / "model.npz")
    X, y = load_svmlight_file(str(samples / "csr.libsvm"))
    recorded = pytest.approx(model.meta["result"]["objective"])
    assert reference.objective_of(model, X, y) == recorded
    assert streamsvm.evaluate(model, samples / "csr.zarr").objective == recorded


@every_version
@pytest.mark.parametrize("solver", ["dcd", "alm", "ocas"])
def test_a_frozen_checkpoint_resumes(samples, solver):
    shutil.copytree(samples / f"{solver}.checkpoint", "run")
    saved = json.loads(Path("run/checkpoint.json").read_text())["scalars"]
    result = streamsvm.train(samples / "csr.zarr", solver=solver, resume=True, checkpoint="run")
    optimum = reference.optimum(*load_svmlight_file(str(samples / "csr.libsvm")))
    assert (result.converged, result.resumed_from) == (True, saved["core.iterations"])
    assert saved["core.lower_bound"] <= result.lower_bound <= optimum
    assert result.objective == pytest.approx(optimum, rel=1e-3)


def test_new_files_follow_their_schemas():
    store = streamsvm.convert(synthetic(), "data.zarr")
    streamsvm.train(
        store, output="m.npz", solver="ocas", max_passes=6, validate=0.2, class_weight={1: 2}
    )
    documents = {
        "store": json.loads(Path("data.zarr/zarr.json").read_text())["attributes"]["streamsvm"],
        "model": json.loads(np.load("m.npz")["meta"].item()),
        "checkpoint": json.loads(Path("m.checkpoint/checkpoint.json").read_text()),
    }
    for name, document in documents.items():
        schema = json.loads((FORMATS / f"schemas/{name}.schema.json").read_text())
        jsonschema.validate(document, schema)
        assert document.keys() <= schema["properties"].keys()


def test_order_checksums_and_fingerprint_are_as_specified():
    def mix(seed, k):
        z = (seed + (k + 1) * 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    store = streamsvm.convert(synthetic(), "data.zarr", seed=7)
    assert stored(store)[2].tolist() == sorted(range(400), key=lambda k: mix(mix(7, 0), k))

    manifest = json.loads(Path("data.zarr/zarr.json").read_text())["attributes"]["streamsvm"]
    chunk = Path("data.zarr/blocks/000000/values/c/0").read_bytes()
    assert manifest["blocks"][0]["checksums"]["values"] == xxhash.xxh3_64_hexdigest(chunk)
    fingerprint = manifest.pop("fingerprint")
    canonical = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    assert fingerprint == xxhash.xxh3_128_hexdigest(canonical.encode())
