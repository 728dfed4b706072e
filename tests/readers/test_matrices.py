import numpy as np
import pytest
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
