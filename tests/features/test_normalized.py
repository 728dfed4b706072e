"""`--normalize` gives scikit-learn's unit rows or scanpy's log counts, in every front end."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
from anndata import read_h5ad
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, StandardScaler, normalize

import streamsvm
from tests.support import dna, kernels, reference
from tests.support.data import libsvm_text
from tests.support.stores import read_by_the_book


def counts(rate=0.15, rows=150, genes=40):
    """Synthetic counts of cells of uneven depth. The first cell has none."""
    rng = np.random.default_rng(0)
    y = rng.choice([-1, 1], rows)
    rates = rate * np.exp(0.3 * y[:, None] * rng.normal(size=genes) + rng.normal(0, 0.5, (rows, 1)))
    return rng.poisson(rates) * (np.arange(rows) > 0)[:, None] * 1.0, y


def log_counts(X):
    """This is `normalize_total(target_sum=1e4)` and then `log1p`."""
    return np.log1p(X * 1e4 / np.maximum(X.sum(axis=1, keepdims=True), 1))


MAPS = {"l2": normalize, "log-counts": log_counts}
SCALERS = {"none": None, "max-abs": MaxAbsScaler, "standard": StandardScaler}


@pytest.mark.parametrize("scale", SCALERS)
@pytest.mark.parametrize("rate", [0.15, 4])
@pytest.mark.parametrize("method", MAPS)
def test_the_optimum_is_that_of_the_mapped_rows_and_scaling_comes_after(method, rate, scale):
    X, y = counts(rate)
    store = streamsvm.convert((X, y), "a.zarr", block_size="4KiB")
    assert store.layout.name == ("csr" if rate < 1 else "dense")
    options = {"normalize": method, "scale": scale, "solver": "newton"}
    result = streamsvm.train(store, C=0.1, tol=1e-9, **options)
    Z = SCALERS[scale]().fit_transform(MAPS[method](X)) if SCALERS[scale] else MAPS[method](X)
    assert result.objective == pytest.approx(reference.optimum(Z, y, 0.1, "squared-hinge"))
    assert streamsvm.evaluate(result.model, store).objective == pytest.approx(result.objective)


@pytest.mark.parametrize("method", MAPS)
def test_every_front_end_takes_the_total_over_the_models_genes(method):
    X, y = counts()
    frame = pd.DataFrame(X).add_prefix("gene")
    streamsvm.train((frame, y), normalize=method, output="m.npz")
    model = streamsvm.load_model("m.npz")
    expected = pytest.approx(MAPS[method](X) @ model.coef[0] + model.intercept)
    wider = frame.assign(new=50.0, other=-3.0, label=y).iloc[:, ::-1]
    wider.to_csv("wider.csv", index=False)
    Path("wider.libsvm").write_text(libsvm_text(np.column_stack([X, np.full(len(X), 50.0)]), y))
    dense = wider.assign(**{f"full{k}": 2.0 for k in range(60)})
    for data in (X, sparse.csr_array(X), wider.drop(columns="label")):
        assert model.decision_function(data) == expected
    for data in ("wider.csv", streamsvm.convert(wider, "a.h5"), streamsvm.convert(dense, "b.h5")):
        assert streamsvm.predict(model, data, scores=True) == expected
    assert streamsvm.predict(model, "wider.libsvm", scores=True, index_base=1) == expected
    assert streamsvm.StreamSVC(normalize=method).fit(X, y).decision_function(X) == expected

    fewer = MAPS[method](X[:, 5:]) @ model.coef[0, 5:] + model.intercept
    assert model.decision_function(frame.iloc[:, 5:], absent="zero") == pytest.approx(fewer)


def test_a_kernel_compares_normalised_rows():
    X, y = counts(rows=80)
    result = streamsvm.train((X, y), normalize="l2", loss="hinge", output="m", **kernels.RBF)
    kernels.assert_certified(result, normalize(X), y, kernels.RBF)
    expected = kernels.scores(result.model, normalize(X), **kernels.RBF)[:, 0]
    wider = streamsvm.convert((pd.DataFrame(X), y), "a.zarr")
    assert streamsvm.predict("m", wider, scores=True) == pytest.approx(expected)
    assert streamsvm.load_model("m").decision_function(X) == pytest.approx(expected)


def test_rows_of_any_size_get_unit_length():
    X, y = counts()
    model = streamsvm.train((X, y), normalize="l2").model
    for factor in (1e-200, 1e90):
        assert model.decision_function(factor * X) == pytest.approx(model.decision_function(X))


def test_what_are_not_counts_is_refused_or_warned_of(caplog):
    X, y = counts()
    frame = pd.DataFrame(X).add_prefix("gene")
    model = streamsvm.train((frame, y), normalize="log-counts").model
    assert not caplog.messages
    streamsvm.train((log_counts(X), y), normalize="log-counts")
    assert "not whole" in caplog.text
    frame.loc[70, "gene3"] = -2
    for use in (model.predict, lambda it: streamsvm.train((it, y), normalize="log-counts")):
        with pytest.raises(streamsvm.InputError, match="a row has -2 for feature 'gene3'"):
            use(frame)


def test_what_cannot_apply_the_map_says_so():
    X, y = counts()
    model = streamsvm.train((X, y), normalize="l2", output="m.npz").model
    for name in ("m.txt", "m.safetensors"):
        with pytest.raises(streamsvm.InputError, match="applies --normalize l2"):
            streamsvm.export(model, name)
    for options in ({"warm_start": model}, {"output": "m.npz", "resume": True}):
        with pytest.raises(streamsvm.InputError, match="--normalize was l2, now none"):
            streamsvm.train((X, y), **options)
    with pytest.raises(streamsvm.UsageError, match="--normalize is for columns"):
        streamsvm.train(dna.sequences(), normalize="l2")
    hashed = streamsvm.train((X, y), normalize="l2", hash_bits=4).model
    with pytest.raises(streamsvm.InputError, match="with --hash-bits 4"):
        streamsvm.predict(hashed, streamsvm.convert((X, y), "a.zarr"))


@pytest.mark.parametrize("name", ["cells", "cells-poly"])
def test_the_frozen_samples_mean_what_the_specification_says(name):
    formats = Path(__file__).parents[2] / "formats"
    folder = formats / "samples/v6"
    (manifest, X, y), arrays = (
        read_by_the_book(folder / "appended.h5"),
        np.load(folder / f"{name}.npz"),
    )
    meta = json.loads(arrays["meta"].item())
    for kind, document in (("store", manifest), ("model", meta)):
        jsonschema.validate(
            document, json.loads((formats / f"schemas/{kind}.schema.json").read_text())
        )
    parts = [read_h5ad(folder / f"cells{k}.h5ad") for k in (0, 1)]
    assert [part["rows"] for part in manifest["parts"]] == [len(part) for part in parts]
    assert (sparse.vstack([part.layers["counts"] for part in parts]) != X).nnz == 0
    assert y.tolist() == [label for part in parts for label in part.obs.cell_type]

    Z = log_counts(X.toarray().astype(float))
    if name == "cells":
        assert arrays["spreads"] == pytest.approx(Z.std(axis=0)[arrays["spread_indices"]])
    else:
        Z, C = ((it - arrays["kernel_means"]) / arrays["divisors"] for it in (Z, arrays["centers"]))
        Z = (meta["settings"]["gamma"] * Z @ C.T + 1) ** 2
    scores, model = Z @ arrays["coef"].T + arrays["intercept"], folder / f"{name}.npz"
    assert streamsvm.predict(model, folder / "appended.h5", scores=True) == pytest.approx(scores)
    assert streamsvm.predict(model, folder / "cells1.h5ad", scores=True) == pytest.approx(
        scores[20:]
    )
