"""Every form of a matrix from Python gives the same rows, and bad ones are refused."""

import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import sparse

import streamsvm
from tests.support.data import contents, synthetic

X, Y = synthetic()


@pytest.mark.parametrize(
    "data",
    [
        lambda: (X, Y),
        lambda: (X.toarray(), Y.tolist()),
        lambda: (np.asfortranarray(X.toarray()), Y.astype(float)),
        lambda: (sparse.coo_matrix(X), Y),
        lambda: (da.from_array(X.toarray(), (90, 25)), da.from_array(Y, 111)),
        lambda: (da.from_array(sparse.csr_matrix(X), (90, -1), asarray=False), Y.tolist()),
        lambda: (da.from_array(X.toarray(), 90)[da.from_array(Y, 90) < 9], Y),
        lambda: (zarr.array(X.toarray()), Y),
        lambda: ((X[k : k + 70], Y[k : k + 70]) for k in range(0, len(Y), 70)),
    ],
)
def test_forms_of_the_same_rows(data):
    found_X, found_y = contents(streamsvm.convert(data(), "data.zarr"))
    assert np.array_equal(found_X, X.toarray())
    assert found_y == Y.tolist()


def test_duplicates_are_summed_without_touching_the_callers_matrix():
    matrix = sparse.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3]), (1, 4))
    found, _ = contents(streamsvm.convert((matrix, ["a"]), "data.zarr"))
    assert found.tolist() == [[2, 0, 5, 0]]
    assert matrix.indices.tolist() == [2, 0, 2]


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (([[1, 2], [3, np.nan]], [0, 1]), r"X\[1, 1\] is nan"),
        (([[1, 2], [3, 4]], [0]), "X has 2 rows"),
        (([[1, 2], [3, 4]], [0, np.nan]), "finite numbers"),
        (([1, 2], [0, 1]), "matrix of real numbers"),
        ((np.zeros((0, 2)), []), "no rows"),
        (np.eye(2), r"as \(X, y\)"),
        ([([[1]], [0]), ([[1]], ["a"])], "all numbers, all strings"),
    ],
)
def test_bad_data_is_refused(data, fault):
    with pytest.raises(streamsvm.InputError, match=fault):
        streamsvm.convert(data, "data.zarr")


def test_a_dask_array_is_computed_once_and_a_chunk_at_a_time():
    computed, seen = [], []

    def note(block):
        computed.append(len(block))
        return block

    lazy = da.from_array(X.toarray(), (100, -1)).map_blocks(note, meta=np.zeros((0, 0)))
    streamsvm.convert(
        (lazy, Y), "data.zarr", shuffle=False, listener=lambda _: seen.append(len(computed))
    )
    assert (computed, seen[:4]) == ([100] * 4, [1, 2, 3, 4])


def test_rows_that_are_not_finite_are_skipped_or_filled_on_request():
    data = [[1, np.nan], [np.inf, 2], [3, 4]], [0, 1, 2], [5, 6, 7]
    store = streamsvm.convert(data, "data.zarr", on_error="skip", missing="zero", shuffle=False)
    X, y = contents(store)
    assert (X.tolist(), y, store.block_weights(0).tolist()) == ([[1, 0], [3, 4]], [0, 2], [5, 7])


def test_words_are_no_dna_unless_they_are_said_to_be():
    data = ["bad", "sad", "yay", "mad"], [0, 0, 1, 0]
    with pytest.raises(streamsvm.InputError, match="Pass format='dna'"):
        streamsvm.convert(data, "data.zarr")
    assert streamsvm.convert(data, "data.zarr", format="dna").info()["length"] == 3
