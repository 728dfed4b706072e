"""Sparse centres give the dense formula's kernel values, in whatever order rows have entries."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import polynomial_kernel, rbf_kernel

from streamsvm.features.kernel.centers import Centers
from streamsvm.options.objective import Kernel


@pytest.mark.parametrize("is_standard", [False, True])
@pytest.mark.parametrize("degree", [None, 2])
def test_unsorted_entries_and_several_large_means(is_standard, degree):
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(12, 30)) * (rng.random((12, 30)) < 0.1)
    cells[:, :3] = rng.normal([40, 7, -9], 2, (12, 3))
    means, divisors = (cells.mean(0), cells.std(0) + 0.1) if is_standard else (None, None)
    seen = (cells - means) / divisors if is_standard else cells
    expected = (
        polynomial_kernel(seen, degree=2, gamma=0.02, coef0=1)
        if degree
        else rbf_kernel(seen, gamma=0.02)
    )
    function = Kernel(0.02, degree, degree and 1.0)
    centers, flipped = (sparse.csr_array(it) for it in (cells, cells[:, ::-1]))
    unsorted = sparse.csr_array((flipped.data, 29 - flipped.indices, flipped.indptr), cells.shape)
    for rows in (centers, unsorted):
        assert Centers(function, centers, divisors, means).values(rows) == pytest.approx(expected)
