"""float16 stays float16 on disk, and is float32 for everything that loads it."""

import numpy as np
import pandas as pd
import pytest

import streamsvm
from streamsvm.blocks.halves import from_halves, to_halves
from tests.support.data import contents, synthetic
from tests.support.stores import KINDS

X, Y = synthetic("dense")
X = (X.toarray() / 3).astype(np.float16)


def test_every_float16_is_converted_as_numpy_does_it():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert np.array_equal(from_halves(halves), halves.astype(np.float32), equal_nan=True)
    finite = halves[np.isfinite(halves)]
    assert np.array_equal(to_halves(finite.astype(np.float32)), finite)


@KINDS
def test_a_store_of_halves_gives_the_model_of_its_singles(name, compress):
    store = streamsvm.convert((X, Y), name, compress=compress, block_size="8KiB")
    singles = streamsvm.convert((X.astype(np.float32), Y), "singles.zarr", block_size="8KiB")
    store.verify()
    assert store.block_rows(0).values.dtype == np.float32
    assert singles.plain_bytes - store.plain_bytes == X.nbytes
    assert np.array_equal(*(streamsvm.train(it).model.coef for it in (store, singles)))


def saved(name, save, *arrays, **named):
    save(name, *arrays, **named)
    return name


@pytest.mark.parametrize(
    ("make", "options", "dtype"),
    [
        (lambda X: (X, Y), {}, "float16"),
        (lambda X: saved("a.npz", np.savez, X=X, y=Y), {}, "float16"),
        (lambda X: saved("a.npy", np.save, X.astype(">f2", "F")), {"label": "none"}, "float16"),
        (lambda X: pd.DataFrame(X).add_prefix("x").assign(y=Y), {}, "float16"),
        (
            lambda X: saved("p", pd.DataFrame(X).add_prefix("x").assign(y=Y).to_parquet),
            {},
            "float16",
        ),
        (lambda X: streamsvm.convert((X, Y), "first.zarr"), {"seed": 1}, "float16"),
        (lambda X: streamsvm.convert((X, Y), "first.zarr"), {}, "float16"),
        (lambda X: (X, Y), {"dtype": "float32"}, "float32"),
        (lambda X: [(X[:9], Y[:9]), (X[9:].astype(np.float32), Y[9:])], {}, "float32"),
    ],
)
@pytest.mark.parametrize("X", [X, X * (X > 0.4)], ids=["dense", "sparse"])
def test_the_store_has_halves_if_all_its_input_had(X, make, options, dtype):
    store = streamsvm.convert(make(X), "data.zarr", **options)
    assert store.info()["dtype"] == dtype
    assert np.array_equal(contents(store)[0], X)
