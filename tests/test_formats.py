"""The frozen samples open whole, and what is written today follows the specifications."""

import json
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
import xxhash
from sklearn.datasets import load_svmlight_file

import streamsvm
from tests.support import dna, reference
from tests.support.data import LAYOUTS, contents, many_classes, stored, synthetic
from tests.support.stores import read_by_the_book

FORMATS = Path(__file__).parents[1] / "formats"
V1, V2, V3, V4, V5, V6 = sorted((FORMATS / "samples").iterdir())  # A new folder needs new tests.
V2_FEATURES = {"wd_order": 2, "wd_weights": 5, "spectrum": [(1, 9), (12, 20)], "spectrum_order": 2}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_frozen_store_holds_its_text(layout):
    store = streamsvm.open_store(V1 / f"{layout}.zarr")
    store.verify()
    X, y = load_svmlight_file(str(V1 / f"{layout}.libsvm"))
    found_X, found_y = contents(store)
    assert np.array_equal(found_X, X.toarray())
    assert (found_y, store.info()["layout"]) == (y.tolist(), layout)


@pytest.mark.parametrize(
    "path", [*sorted(V1.glob("*.zarr")), V2 / "dna.zarr"], ids=lambda path: path.stem
)
def test_a_copy_of_an_older_store_has_version_4_and_the_same_fingerprint(path):
    frozen = json.loads((path / "zarr.json").read_text())["attributes"]["streamsvm"]
    older, copy = streamsvm.open_store(path).info(), streamsvm.convert(path, "copy.zarr").info()
    assert (older["format_version"], copy["format_version"]) == (frozen["version"], 4)
    assert older["fingerprint"] == copy["fingerprint"] == frozen["fingerprint"]


def test_a_frozen_store_holds_its_weights():
    streamsvm.export(V1 / "weighted.zarr", "text", weight_file="weights")
    assert np.array_equal(np.loadtxt("weights"), np.loadtxt(V1 / "weights.txt"))


def test_a_frozen_model_scores_as_it_did():
    model = streamsvm.load_model(V1 / "model.npz")
    X, y = load_svmlight_file(str(V1 / "csr.libsvm"))
    recorded = pytest.approx(model.meta["result"]["objective"])
    assert reference.objective_of(model, X, y) == recorded
    assert streamsvm.evaluate(model, V1 / "csr.zarr").objective == recorded


@pytest.mark.parametrize("solver", ["dcd", "alm", "ocas"])
def test_a_frozen_checkpoint_resumes(solver):
    shutil.copytree(V1 / f"{solver}.checkpoint", "run")
    saved = json.loads(Path("run/checkpoint.json").read_text())["scalars"]
    result = streamsvm.train(
        V1 / "csr.zarr", solver=solver, loss="hinge", resume=True, checkpoint="run"
    )
    optimum = reference.optimum(*load_svmlight_file(str(V1 / "csr.libsvm")))
    assert (result.converged, result.resumed_from) == (True, saved["core.iterations"])
    assert saved["core.lower_bound"] <= result.lower_bound <= optimum
    assert result.objective == pytest.approx(optimum, rel=1e-3)


def test_the_frozen_files_of_dna_open_whole():
    text = (V2 / "dna.tsv").read_text()
    y, X = np.loadtxt(V2 / "dna.tsv", str, unpack=True)
    y, matrix = y.astype(int), dna.kmer_matrix(X, **V2_FEATURES)
    store, model = streamsvm.open_store(V2 / "dna.zarr"), streamsvm.load_model(V2 / "model.npz")
    store.verify()
    assert dna.exported(store) == text
    recorded = pytest.approx(model.meta["result"]["objective"])
    assert reference.objective_of(model, matrix, y) == recorded
    assert streamsvm.evaluate(model, store).objective == recorded

    shutil.copytree(V2 / "dcd.checkpoint", "run")
    result = streamsvm.train(
        store, solver="dcd", loss="hinge", resume=True, checkpoint="run", **V2_FEATURES
    )
    assert result.resumed_from > 0
    reference.assert_certified(result, matrix, y, reference.optimum(matrix, y))


def test_the_frozen_files_of_peaks_open_whole():
    lines = (V6 / "peaks.fa").read_text().split()
    names, y, X = lines[::3], [int(it.removeprefix("label=")) for it in lines[1::3]], lines[2::3]
    store, y, matrix = (
        streamsvm.open_store(V6 / "peaks.zarr"),
        np.array(y),
        dna.gapped_matrix(X, 5, 3),
    )
    store.verify()
    assert dna.exported(store) == dna.table(X, y)
    assert store.block_names(0).tolist() == [names[k][1:] for k in store.block_positions(0)]
    model = streamsvm.load_model(V6 / "peaks.npz")
    recorded = pytest.approx(model.meta["result"]["objective"])
    assert reference.objective_of(model, matrix, y) == recorded
    assert streamsvm.evaluate(model, store).objective == recorded

    shutil.copytree(V6 / "peaks.checkpoint", "run")
    options = {"gapped": "5,3", "loss": "hinge", "resume": True, "checkpoint": "run"}
    stopped = streamsvm.train(store, max_passes=1, **options)
    assert reference.objective_of(stopped.model, matrix, y) == pytest.approx(stopped.objective)
    result = streamsvm.train(store, **options)
    assert result.resumed_from > 0
    reference.assert_certified(result, matrix, y, reference.optimum(matrix, y))


@pytest.mark.parametrize("name", ["table.h5", "compressed.h5", "compressed.zarr"])
def test_a_frozen_store_holds_its_table(name):
    store, table = streamsvm.open_store(V3 / name), pd.read_csv(V3 / "table.csv")
    store.verify()
    features = table.drop(columns=["town", "w", "kind"])
    manifest, X, y = read_by_the_book(V3 / name)
    for found_X, found_y in (contents(store), (X.toarray(), y.tolist())):
        assert (found_X.tolist(), found_y) == (features.to_numpy().tolist(), list(table.kind))
    assert store.info()["column_names"] == manifest["column_names"] == list(features)
    assert store.info()["fingerprint"] == manifest["rows_fingerprint"]


@pytest.mark.parametrize(
    ("model", "store"), [("table.npz", "table.h5"), ("hashed.npz", "hashed.zarr")]
)
def test_a_frozen_model_reads_its_table_as_it_did(model, store):
    recorded = pytest.approx(streamsvm.load_model(V3 / model).meta["result"]["objective"])
    for data in (V3 / store, V3 / "table.csv", pd.read_csv(V3 / "table.csv").iloc[:, ::-1]):
        assert streamsvm.evaluate(V3 / model, data).objective == recorded


def test_a_frozen_checkpoint_falls_back_and_suits_any_store_of_its_rows(caplog):
    shutil.copytree(V3 / "dcd.checkpoint", "run")
    Path("run/checkpoint.json").write_text("")
    result = streamsvm.train(
        V3 / "compressed.zarr", solver="dcd", loss="hinge", resume=True, checkpoint="run"
    )
    assert (result.resumed_from > 0, "Falling back" in caplog.text) == (True, True)
    recorded = streamsvm.load_model(V3 / "table.npz").meta["result"]["objective"]
    assert result.objective == pytest.approx(recorded, rel=2e-3)


@pytest.mark.parametrize("name", ["tuned", "joint", "imported"])
def test_a_frozen_model_of_many_classes_predicts_as_it_did(name):
    model, data = streamsvm.load_model(V4 / f"{name}.npz"), V4 / "classes.libsvm"
    assert streamsvm.predict(model, data).tolist() == np.loadtxt(V4 / f"{name}.labels").tolist()
    recorded = model.meta["result"].get("objective")
    assert streamsvm.evaluate(model, data).objective == pytest.approx(recorded)
    if name == "tuned":
        found = streamsvm.predict(model, data, probabilities=True)
        scores = streamsvm.predict(model, data, scores=True)
        frozen, chosen = np.loadtxt(V4 / "tuned.probabilities"), model.choose(scores)
        agreed = frozen.argmax(axis=1) == chosen
        assert found[agreed] == pytest.approx(frozen[agreed])
        assert (np.array_equal(found.argmax(axis=1), chosen), agreed.mean() > 0.9) == (True, True)


@pytest.mark.parametrize(
    ("name", "job", "options"),
    [
        ("tuned", streamsvm.tune, {"C": [0.1, 1], "folds": 2, "scale": "max-abs", "loss": "hinge"}),
        ("joint", streamsvm.train, {"multiclass": "crammer-singer", "cost_matrix": V4 / "costs"}),
    ],
)
def test_a_frozen_checkpoint_of_many_classes_resumes(name, job, options, caplog):
    caplog.set_level("INFO", "streamsvm")
    shutil.copytree(V4 / f"{name}.checkpoint", "run")
    model = job(V4 / "classes.libsvm", resume=True, checkpoint="run", **options).model
    assert "Resuming run at iteration" in caplog.text
    ours, recorded = (it.meta["result"] for it in (model, streamsvm.load_model(V4 / f"{name}.npz")))
    assert ours["converged"]
    assert ours["objective"] == pytest.approx(recorded["objective"], rel=1e-3)


@pytest.mark.parametrize("name", ["exact", "reduced", "wide"])
def test_a_frozen_kernel_model_scores_as_it_did(name):
    data = V5 / ("wide.libsvm" if name == "wide" else "curved.libsvm")
    found = streamsvm.predict(V5 / f"{name}.npz", data, scores=True)
    assert found == pytest.approx(np.loadtxt(V5 / f"{name}.scores"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("exact", {"kernel": "rbf"}),
        ("reduced", {"kernel": "poly", "coef0": 1, "centers": 8, "scale": "max-abs"}),
    ],
)
def test_a_frozen_checkpoint_of_a_kernel_resumes(name, options):
    shutil.copytree(V5 / f"{name}.checkpoint", "run")
    result = streamsvm.train(
        V5 / "curved.libsvm", loss="hinge", resume=True, checkpoint="run", **options
    )
    recorded = streamsvm.load_model(V5 / f"{name}.npz").meta["result"]["objective"]
    assert (result.converged, result.resumed_from) == (True, 1)
    assert result.objective == pytest.approx(recorded, rel=1e-3)


def assert_follows_schema(name, document):
    schema = json.loads((FORMATS / f"schemas/{name}.schema.json").read_text())
    jsonschema.validate(document, schema)
    assert document.keys() <= schema["properties"].keys()


def test_files_of_a_search_and_of_an_import_follow_their_schemas():
    options = {"scale": "max-abs", "folds": 2, "solver": "ocas", "max_passes": 6}
    streamsvm.export(streamsvm.tune(many_classes(), output="m.npz", **options).model, "text")
    for name in ("m.npz", "text"):
        assert_follows_schema("model", streamsvm.load_model(name).meta)
    checkpoint = json.loads(Path("m.checkpoint/checkpoint.json").read_text())
    assert_follows_schema("checkpoint", checkpoint)


@pytest.mark.parametrize(
    ("data", "options", "features"),
    [
        (synthetic(), {}, {}),
        (dna.sequences(), {}, dna.SMALL),
        (synthetic(), {"hash_bits": 4, "compress": True}, {}),
        (V1 / "csr.libsvm", {"hash_bits": 4}, {}),
        (V1 / "csr.libsvm", {"index_base": 1}, {"positive": 1}),
        ((synthetic()[0].astype(np.float32) / 3, ["a", "b"] * 200), {}, {}),
        (synthetic(), {}, {"kernel": "poly", "centers": 9}),
        (pd.DataFrame(synthetic("dense")[0].toarray()).assign(y=np.arange(400) % 2), {}, {}),
    ],
)
def test_new_files_follow_their_schemas(data, options, features):
    store = streamsvm.convert(data, "data.zarr", **options)
    problem = {"validate": 0.2, "class_weight": {store.classes[-1]: 2}}
    streamsvm.train(store, output="m.npz", solver="ocas", max_passes=6, **problem, **features)
    documents = {
        "store": json.loads(Path("data.zarr/zarr.json").read_text())["attributes"]["streamsvm"],
        "model": json.loads(np.load("m.npz")["meta"].item()),
        "checkpoint": json.loads(Path("m.checkpoint/checkpoint.json").read_text()),
    }
    for name, document in documents.items():
        assert_follows_schema(name, document)
    versions = {name: document["version"] for name, document in documents.items()}
    assert versions == {"store": 4, "model": 6, "checkpoint": 4}


def fingerprint_of(document):
    canonical = json.dumps(document, sort_keys=True, separators=(",", ":"))
    return xxhash.xxh3_128_hexdigest(canonical.encode())


def test_order_checksums_and_fingerprint_are_as_specified():
    mix = reference.mix
    store = streamsvm.convert(synthetic(), "data.zarr", seed=7)
    assert stored(store)[2].tolist() == sorted(range(400), key=lambda k: mix(mix(7, 0), k))

    manifest = json.loads(Path("data.zarr/zarr.json").read_text())["attributes"]["streamsvm"]
    chunk = Path("data.zarr/blocks/000000/values/c/0").read_bytes()
    assert manifest["blocks"][0]["checksums"]["values"] == xxhash.xxh3_64_hexdigest(chunk)
    assert manifest.pop("fingerprint") == fingerprint_of(manifest)

    added = "compression", "rows_fingerprint", "exact_values"
    of_rows = {key: value for key, value in manifest.items() if key not in added} | {"version": 1}
    assert store.info()["fingerprint"] == manifest["rows_fingerprint"] == fingerprint_of(of_rows)
