"""Folded passes and row operations agree with an explicit matrix of k-mers."""

import numba
import numpy as np
import pytest
from scipy import sparse

from streamsvm.blocks.operator import column_squares
from streamsvm.blocks.sequences import bare
from streamsvm.features.kmers import folded
from streamsvm.features.kmers.folded import KmerOperator
from streamsvm.features.kmers.index import KmerIndex
from streamsvm.features.kmers.spectra import measured
from streamsvm.options import Kmers
from streamsvm.readers.dna.strings import packed
from streamsvm.solvers.dcd.damping import DampedRows
from streamsvm.solvers.few_rows import FewRows, sqnorms
from tests.support.dna import SMALL, kmer_matrix, sequences

PAPER = {"spectrum": [(1, 59), (62, 141)]}
CASES = {
    "the paper's": (141, PAPER),
    "small": (20, SMALL),
    "one base": (1, {"wd_order": 2, "spectrum": [(1, 1)], "spectrum_order": 3}),
    "shorter than the order": (5, {"spectrum": [(2, 4)]}),
    "one whole word": (16, {"wd_order": 8, "wd_weights": 8}),
    "one past two words": (33, {"wd_order": 5, "spectrum": [(16, 33), (1, 33), (17, 17)]}),
    "spectrum alone": (300, {"wd_order": 0, "spectrum": [(3, 299)], "spectrum_order": 6}),
    "a range too long for pairs": (
        520,
        {"wd_order": 0, "spectrum": [(2, 515)], "spectrum_order": 4},
    ),
    "order 1": (47, {"wd_order": 1, "spectrum": [(10, 47)], "spectrum_order": 1}),
}


def case(length, settings):
    """Return an operator, rows that start in the middle of their arrays, and their matrix.

    The matrix has a column of ones added, for the intercept.
    """
    X = [
        *sequences(24, length, ambiguous=0)[0],
        *sequences(24, length, ambiguous=0.08, seed=1)[0],
        *((unit * length)[:length] for unit in ("N", "T", "AC", "AN", "NACGTACGT")),
        "A" * (length - 1) + "N",
    ]
    np.random.default_rng(0).shuffle(X)
    kmers = KmerIndex(length, Kmers(**settings))
    rows = measured(kmers, bare(packed(X[:3] + X, 0))).slice(3, 3 + len(X))
    matrix = sparse.hstack([kmer_matrix(X, **settings), np.ones((len(X), 1))], format="csr")
    return KmerOperator(kmers), rows, matrix


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() < 1e-11


@pytest.mark.parametrize(("length", "settings"), CASES.values(), ids=CASES)
def test_products_and_norms_equal_those_of_the_matrix(length, settings, monkeypatch):
    monkeypatch.setattr(folded, "_SPECTRUM_ROWS", 7)  # This gives several tiles, the last short.
    features, rows, X = case(length, settings)
    rng = np.random.default_rng(0)
    w = rng.normal(size=X.shape[1])
    scales = rng.normal(size=X.shape[0]) * (rng.random(X.shape[0]) < 0.8)
    sums, squares = features.new_sum(), features.new_sum()
    features.add_rows(rows, scales, sums)
    features.add_squares(rows, scales, squares)
    assert_close(features.dot(rows, features.prepare(w)), X @ w)
    assert_close(features.finish(sums), X.T @ scales)
    assert_close(features.finish_squares(squares), (X * X).T @ scales)

    row_by_row = FewRows(rows, np.arange(X.shape[0]), np.ones(X.shape[0]), 1.0)
    assert_close(row_by_row.dot(w), X @ w)
    assert_close(row_by_row.added_to(w, scales), w + X.T @ scales)
    assert_close(sqnorms(rows) + 1, (X * X).sum(axis=1))


def test_spectra_have_length_one_in_every_tile():
    X = sequences(600, 40, ambiguous=0.02)[0]
    settings = {"wd_order": 0, "spectrum": [(3, 38)]}
    rows = measured(kmers := KmerIndex(40, Kmers(**settings)), bare(packed(X, 0)))
    features, w = KmerOperator(kmers), np.random.default_rng(0).normal(size=kmers.dimension + 1)
    assert_close(
        features.dot(rows, features.prepare(w)), kmer_matrix(X, **settings) @ w[:-1] + w[-1]
    )


def test_the_gram_matrix_equals_that_of_the_matrix():
    features, rows, X = case(20, SMALL | {"wd_order": 2})
    scales, gram = np.linspace(0, 2, X.shape[0]), np.zeros((X.shape[1],) * 2)
    features.add_gram(rows, scales, gram)
    assert_close(np.triu(gram), np.triu((X.T * scales @ X).toarray()))


def test_the_papers_settings_give_its_dimension():
    assert KmerIndex(141, Kmers(**PAPER)).dimension == 12_495_340


@pytest.mark.parametrize(("length", "settings"), CASES.values(), ids=CASES)
def test_damped_steps_equal_those_of_the_matrix(length, settings):
    _, rows, X = case(length, settings)
    X, ones = X[:, :-1], np.ones(X.shape[0])
    squares = column_squares(rows, ones, X.shape[1])
    is_short = squares > 0
    assert_close(squares[is_short], (ones @ X.power(2))[is_short])
    assert squares.sum() > 0.4 * X.power(2).sum()

    shares = np.ones(X.shape[1], np.float32)
    shares[is_short] = np.random.default_rng(0).uniform(size=is_short.sum())
    total, norms = np.zeros(X.shape[1]), np.zeros(X.shape[0])
    add_and_measure(DampedRows(rows, shares), total, norms)
    assert_close(total, shares * (ones @ X))
    assert_close(norms, X.power(2) @ shares)


@numba.njit
def add_and_measure(rows, total, norms):
    for i in range(np.uint64(len(norms))):
        rows.row_add(i, 1.0, total)
        norms[i] = rows.row_sqnorm(i)
