"""A store that is exported as text gives its input back."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

import streamsvm
from tests.support.data import LAYOUTS, synthetic


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scikit_learn_reads_the_input_back(layout):
    X, y = synthetic(layout)
    streamsvm.export(streamsvm.convert((X, y), "data.zarr", block_size=4096), "out")
    found_X, found_y = load_svmlight_file("out", dtype=np.float32, zero_based=False)
    assert np.array_equal(found_X.toarray(), X.toarray())
    assert np.array_equal(found_y, y)


@pytest.mark.parametrize(
    "text",
    [
        "1 1:0.1 3:-2500\n-1\n0.5 2:1.2345678e-20\n",
        "1 0:0.30000000000000004 7:16777217\n",
        "spam 1:1\nham 70000:1\n",
        "1:2\n1:0\n2:3\n",
        "1 0:0 2:1 9:0\n-1 3:1\n",
    ],
)
def test_tidy_text_comes_back_as_it_was(convert_text, text):
    streamsvm.export(convert_text(text), "out")
    assert Path("out").read_text() == text


def test_any_float32_survives_the_round_trip():
    bits = np.random.default_rng(0).integers(1, 0x7F800000, (5000, 4), np.uint32)
    first = streamsvm.convert((bits.view(np.float32), np.ones(5000)), "first.zarr")
    streamsvm.export(first, "out")
    assert streamsvm.convert("out", "second.zarr").blocks == first.blocks


def test_a_label_that_text_cannot_hold_is_refused():
    store = streamsvm.convert(([[1], [2]], ["a b", "c"]), "data.zarr")
    with pytest.raises(streamsvm.InputError, match="'a b'"):
        streamsvm.export(store, "out")
    assert not Path("out").exists()
