"""The Cholesky factor is checked against LAPACK, and on a matrix that is barely indefinite."""

import numpy as np
import pytest

from streamsvm.solvers import cholesky


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 8, 37])
def test_it_solves_as_lapack_does_from_the_upper_triangle(size):
    rng = np.random.default_rng(size)
    A, rhs = rng.normal(size=(size + 1, size + 1)), rng.normal(size=size + 1)
    gram = A @ A.T
    upper = cholesky.factor(np.triu(gram), gram.diagonal()[:size] + 1)
    expected = np.linalg.solve(gram[:size, :size] + np.eye(size), rhs[:size])
    np.testing.assert_allclose(cholesky.solve(upper, rhs), [*expected, 0], rtol=1e-9)


def test_a_matrix_that_rounding_left_indefinite_is_inflated_a_little():
    gram = np.full((6, 6), 1e20)
    upper = cholesky.factor(gram, gram.diagonal() * (1 - 1e-13))
    assert (upper.diagonal() > 0).all()
    np.testing.assert_allclose(upper.T @ upper, gram, rtol=1e-11)
