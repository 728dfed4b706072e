"""Linear systems H·p = r, for H = R + Xᵀ·diag(h)·X, where R is the penalty's Hessian.

With few features, a pass builds H and it is factored. With many, the system is solved in the space
of the rows that have curvature, if those are few. The rest is for `conjugate_gradients`.
"""

import math

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.rows import Rows
from streamsvm.compiled import kernel
from streamsvm.problem.binary import Problem
from streamsvm.solvers.few_rows import FewRows, sqnorms

_MOST_EXPLICIT_FEATURES = 1024  # The matrix then takes 8 MB, and 20 ms to factor.
_FREE_BIAS = 10  # times the rows' length
_REFINEMENTS = 3
FREE_RIDGE = 1e-8  # keeps H regular when the intercept is free and no row has curvature


def is_explicit(dimension: int) -> bool:
    return dimension <= _MOST_EXPLICIT_FEATURES


def matrix_bytes(dimension: int) -> int:
    return 8 * (dimension + 1) ** 2 if is_explicit(dimension) else 0


def factor(problem: Problem, gram: Array) -> Array:
    """The Cholesky factor of H, from the upper triangle of Xᵀ·diag(h)·X, which is overwritten."""
    size = len(gram) - (problem.intercept == "none")
    return _cholesky(gram, diagonal_of(problem, gram.diagonal()), size)


def _cholesky(gram: Array, diagonal: Vector, size: int) -> Array:
    # With huge or collinear columns, rounding in the sum can outweigh the penalty.
    for inflation in 10.0 ** np.arange(-15, 1):
        np.fill_diagonal(gram, diagonal * (1 + inflation))
        try:
            return np.ascontiguousarray(np.linalg.cholesky(gram[:size, :size], upper=True))
        except np.linalg.LinAlgError:
            continue
    return np.diag(np.sqrt(diagonal[:size]))


def solve_factored(upper: Array, rhs: Vector) -> Vector:
    solution = np.zeros(len(rhs))
    solution[: len(upper)] = rhs[: len(upper)]
    _substitute(upper, solution)
    return solution


def solve_in_row_space(problem: Problem, rows: Rows, h: Vector, rhs: Vector) -> Vector:
    """By (I + AᵀA)⁻¹ = I − Aᵀ(I + AAᵀ)⁻¹A, for A = diag(√h)·X. Scale does not matter to it."""
    # A free intercept is taken for the weight of a large constant, which is barely penalized.
    is_free, picks = problem.intercept == "free", np.flatnonzero(h)
    bias = _FREE_BIAS * math.sqrt(1 + sqnorms(rows)[picks].mean()) if is_free else problem.bias
    few = FewRows(rows, picks, np.sqrt(h[picks]), bias)
    gram = few.upper_gram(len(rhs) - 1)
    upper = _cholesky(gram, 1 + gram.diagonal(), len(gram))
    rhs, solution = np.append(rhs[:-1], bias * rhs[-1]), np.zeros(len(rhs))
    for _ in range(_REFINEMENTS):  # The identity subtracts large numbers, and so loses digits.
        residual = few.added_to(rhs - solution, -few.dot(solution))
        solution += few.added_to(residual, -solve_factored(upper, few.dot(residual)))
    solution[-1] *= bias
    return solution


def diagonal_of(problem: Problem, squares: Vector) -> Vector:
    return squares + np.maximum(problem.penalized(np.ones(len(squares))), FREE_RIDGE)


@kernel
def _substitute(upper: Array, x: Vector) -> None:
    """Forwards and backwards. scipy has this too, but importing it takes a fifth of a short run."""
    size = np.uint64(len(upper))
    for i in range(len(upper)):
        x[i] = found = x[i] / upper[i, i]
        for j in range(np.uint64(i + 1), size):
            x[j] -= found * upper[i, j]
    for i in range(len(upper) - 1, -1, -1):
        rest = x[i]
        for j in range(np.uint64(i + 1), size):
            rest -= upper[i, j] * x[j]
        x[i] = rest / upper[i, i]
