"""Linear systems H·p = r, for H = R + Xᵀ·diag(h)·X, where R is the penalty's Hessian.

With few features, a pass builds H and it is factored. With many, the system is solved in the space
of the rows that have curvature, if those are few. The rest is for `conjugate_gradients`.
"""

import math

import numpy as np

from streamsvm.blocks.rows import Rows
from streamsvm.problem.binary import BinaryProblem
from streamsvm.solvers import cholesky
from streamsvm.solvers.few_rows import FewRows, sqnorms
from streamsvm.system.arrays import Array, Vector

_MOST_EXPLICIT_FEATURES = 1024  # The matrix then takes 8 MB, and 30 ms to factor.
_FREE_BIAS = 10  # times the rows' length
_REFINEMENTS = 3
FREE_RIDGE = 1e-8  # keeps H regular when the intercept is free and no row has curvature


def is_explicit(dimension: int) -> bool:
    return dimension <= _MOST_EXPLICIT_FEATURES


def matrix_bytes(dimension: int) -> int:
    return 8 * (dimension + 1) ** 2 if is_explicit(dimension) else 0


def factor(problem: BinaryProblem, gram: Array) -> Array:
    """The Cholesky factor of H, from the upper triangle of Xᵀ·diag(h)·X."""
    size = len(gram) - (problem.intercept == "none")
    return cholesky.factor(gram, diagonal_of(problem, gram.diagonal())[:size])


def solve_in_row_space(problem: BinaryProblem, rows: Rows, h: Vector, rhs: Vector) -> Vector:
    """By (I + AᵀA)⁻¹ = I − Aᵀ(I + AAᵀ)⁻¹A, for A = diag(√h)·X. Scale does not matter to it."""
    # A free intercept is taken for the weight of a large constant, which is barely penalized.
    is_free, picks = problem.intercept == "free", np.flatnonzero(h)
    bias = _FREE_BIAS * math.sqrt(1 + sqnorms(rows)[picks].mean()) if is_free else problem.bias
    few = FewRows(rows, picks, np.sqrt(h[picks]), bias)
    gram = few.upper_gram(len(rhs) - 1)
    upper = cholesky.factor(gram, 1 + gram.diagonal())
    rhs, solution = np.append(rhs[:-1], bias * rhs[-1]), np.zeros(len(rhs))
    for _ in range(_REFINEMENTS):  # The identity subtracts large numbers, and so loses digits.
        residual = few.added_to(rhs - solution, -few.dot(solution))
        solution += few.added_to(residual, -cholesky.solve(upper, few.dot(residual)))
    solution[-1] *= bias
    return solution


def diagonal_of(problem: BinaryProblem, squares: Vector) -> Vector:
    return squares + np.maximum(problem.penalty.gradient(np.ones(len(squares))), FREE_RIDGE)
