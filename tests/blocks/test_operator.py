"""The products and copies of rows in every layout agree with dense formulas."""

import numpy as np
import pytest

from streamsvm.blocks.dense import DenseRows
from streamsvm.blocks.layout import Layout
from streamsvm.blocks.operator import StoredOperator
from streamsvm.blocks.rows import take
from streamsvm.blocks.sparse import SparseRows
from streamsvm.blocks.stacks import OneByOne, stacks_of
from streamsvm.solvers.dcd.damping import DampedRows
from streamsvm.solvers.few_rows import FewRows
from tests.support.data import LAYOUTS, as_csr, synthetic


@pytest.fixture(params=LAYOUTS)
def case(request):
    """Return rows that start in the middle of their arrays, their layout, and their matrix.

    The matrix has a column of ones added, for the intercept.
    """
    X, _ = synthetic(request.param, rows=90)
    values = None if request.param == "binary-csr" else X.data.astype(np.float32)
    if request.param == "dense":
        rows, index_dtype = DenseRows(X.toarray().astype(np.float32)), None
    else:
        rows = SparseRows(X.indptr.astype(np.uint64), X.indices.astype(np.uint16), values)
        index_dtype = "uint16"
    layout = Layout(X.shape[1], index_dtype, None if values is None else "float32")
    return rows.slice(10, 80), layout, np.column_stack([X.toarray()[10:80], np.ones(70)])


def test_products_equal_the_dense_formulas(case):
    rows, layout, X = case
    features, rng = StoredOperator(layout.features), np.random.default_rng(0)
    w, scales = rng.normal(size=X.shape[1]), np.maximum(rng.normal(size=len(X)), 0)
    sums, squares, gram = features.new_sum(), features.new_sum(), np.zeros((len(w), len(w)))
    features.add_rows(rows, scales, sums)
    features.add_squares(rows, scales, squares)
    features.add_gram(rows, scales, gram)

    assert features.dot(rows, features.prepare(w)) == pytest.approx(X @ w)
    assert features.finish(sums) == pytest.approx(X.T @ scales)
    assert features.finish(squares) == pytest.approx((X**2).T @ scales)
    assert np.triu(gram) == pytest.approx(np.triu(X.T @ (scales[:, None] * X)))


@pytest.mark.parametrize("kind", [stacks_of, OneByOne])
def test_products_with_a_stack_equal_the_dense_formulas(case, kind):
    rows, layout, X = case
    stacks, rng = kind(StoredOperator(layout.features)), np.random.default_rng(0)
    W, scales = rng.normal(size=(3, X.shape[1])), rng.normal(size=(len(X), 3))
    sums, squares = stacks.new_sum(3), stacks.new_sum(3)
    stacks.add_rows(rows, scales, sums)
    stacks.add_squares(rows, scales, squares)

    assert stacks.dot(rows, stacks.prepare(W)) == pytest.approx(X @ W.T, abs=1e-12)
    assert stacks.finish(sums) == pytest.approx(scales.T @ X, abs=1e-12)
    assert stacks.finish_squares(squares) == pytest.approx(scales.T @ X**2, abs=1e-12)


def test_damped_rows_are_those_with_scaled_columns(case):
    rows, _, X = case
    rng, picks = np.random.default_rng(0), np.array([5, 0, 69])
    shares, w = rng.random(X.shape[1]).astype(np.float32), rng.normal(size=X.shape[1])
    damped = DampedRows(rows, shares)
    few = FewRows(damped, picks, np.ones(3), 0.0)
    assert few.dot(w) == pytest.approx(X[picks, :-1] @ w[:-1])
    assert few.added_to(w, w[:3])[:-1] == pytest.approx((w + shares * (w[:3] @ X[picks]))[:-1])


def test_take_packs_rows_and_can_close_its_own_gaps(case):
    rows, layout, X = case
    picks = np.array([69, 3, 3, 40, 0])
    taken = layout.allocate(len(picks), int(rows.lengths()[picks].sum()))
    take(rows, picks, taken, 0)
    assert np.array_equal(as_csr(taken, layout.features).toarray(), X[picks, :-1])

    take(taken, np.array([3, 4]), taken, 1)
    assert np.array_equal(as_csr(taken.slice(0, 3), layout.features).toarray(), X[[69, 40, 0], :-1])


@pytest.mark.parametrize(
    ("features", "nonzeros_per_row", "value_dtype", "expected"),
    [
        (2**16, 10, "float32", Layout(2**16, "uint16", "float32")),
        (2**16 + 1, 10, None, Layout(2**16 + 1, "uint32", None)),
        (28, 28, "float64", Layout(28, None, "float64")),
        (100, 50, None, Layout(100, "uint16", None)),
        (0, 0, None, Layout(0, "uint16", None)),
    ],
)
def test_the_narrowest_layout_is_chosen(features, nonzeros_per_row, value_dtype, expected):
    assert Layout.narrowest(1000, features, 1000 * nonzeros_per_row, value_dtype) == expected
