"""Cholesky factors, and systems solved by them.

Importing scipy's takes a fifth of a short run, and numpy's takes three times as long at 300 rows.
"""

import math

import numpy as np

from streamsvm.compiled import jit
from streamsvm.system.arrays import Array, Vector


def factor(matrix: Array, diagonal: Vector) -> Array:
    """The U with UᵀU = a matrix's upper triangle, cut to the size of the diagonal that it gets."""
    upper = np.zeros((len(diagonal), len(diagonal)))
    # With huge or collinear columns, rounding in the matrix can outweigh what makes it regular.
    for inflation in 10.0 ** np.arange(-15, 1):
        if _factor(matrix, diagonal * (1 + inflation), upper):
            return upper
    return np.diag(np.sqrt(diagonal))


def solve(upper: Array, rhs: Vector) -> Vector:
    """Entries beyond the factor's size are 0."""
    solution = np.zeros(len(rhs))
    solution[: len(upper)] = rhs[: len(upper)]
    _substitute(upper, solution)
    return solution


@jit
def _factor(matrix: Array, diagonal: Vector, upper: Array) -> bool:
    """Row by row, less the earlier rows four at a time. False if it is not positive definite."""
    size = np.uint64(len(upper))
    for i in range(len(upper)):
        row, first = upper[i], np.uint64(i)
        for j in range(first, size):
            row[j] = matrix[i, j]
        row[i] = diagonal[i]
        for k in range(i % 4):
            a, p = upper[k], upper[k, i]
            for j in range(first, size):
                row[j] -= p * a[j]
        for k in range(i % 4, i, 4):
            a, b, c, d = upper[k], upper[k + 1], upper[k + 2], upper[k + 3]
            p, q, r, s = a[i], b[i], c[i], d[i]
            for j in range(first, size):
                row[j] -= (p * a[j] + q * b[j]) + (r * c[j] + s * d[j])
        if not row[i] > 0:
            return False
        scale = 1 / math.sqrt(row[i])
        for j in range(first, size):
            row[j] *= scale
    return True


@jit
def _substitute(upper: Array, x: Vector) -> None:
    """Forwards and backwards."""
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
