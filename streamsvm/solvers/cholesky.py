"""This module computes Cholesky factors, and solves systems with them.

It is written out here, and not taken from a library, for reasons measured on one thread:

- Importing scipy.linalg adds 0.2 s and 13 MB to a small run that takes 1 s without it. Its factor
  saves only 0.2 ms of 0.6 ms at 300 rows, and 19 ms of 30 ms at 1,025 rows.
- numpy has a factor but no triangular solve, and two of its general solves take 45 ms at 1,025
  rows, against 0.6 ms here.
- LAPACK rounds differently, so a checkpoint would not resume to the same bits as before.
"""

import math

import numpy as np

from streamsvm.compiled import jit
from streamsvm.system.arrays import Array, Vector


def factor(matrix: Array, diagonal: Vector) -> Array:
    """Return the upper triangular U for which UᵀU is `matrix` with its diagonal replaced.

    Only the upper triangle is read, and only as many rows as `diagonal` has. If that matrix is not
    positive definite, its diagonal is inflated until it is. The last resort is the diagonal alone.
    """
    upper = np.zeros((len(diagonal), len(diagonal)))
    # With huge or collinear columns, rounding can outweigh the penalty that keeps it definite.
    for inflation in 10.0 ** np.arange(-15, 1):
        if _factor(matrix, diagonal * (1 + inflation), upper):
            return upper
    return np.diag(np.sqrt(diagonal))


def solve(upper: Array, rhs: Vector) -> Vector:
    """Solve UᵀU·x = rhs. Entries of x beyond the factor's size are 0."""
    solution = np.zeros(len(rhs))
    solution[: len(upper)] = rhs[: len(upper)]
    _substitute(upper, solution)
    return solution


@jit
def _factor(matrix: Array, diagonal: Vector, upper: Array) -> bool:
    """Fill `upper` row by row, and tell whether the matrix was positive definite.

    The earlier rows are subtracted four at a time, which saves loads and stores of the new row.
    """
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
    """Solve in place, by forward and then backward substitution."""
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
