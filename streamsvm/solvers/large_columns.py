"""A change of variables for the few columns that dwarf the others, such as timestamps and prices.

Such columns are nearly parallel to each other and to the intercept's, and a Hessian squares that,
so rounding destroys what tells them apart. Their weights are therefore written as w = T·u, where T
centres, scales and whitens them. The problem and the weights stay the user's: only the Newton
system, and the bound of `balancing`, use the whitened values z = Tᵀx.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import scipy

from streamsvm.blocks.rows import StoredRows
from streamsvm.compiled import inline, jit
from streamsvm.engine.operations import Block, Needs, Totals
from streamsvm.options import Intercept
from streamsvm.problem.binary import BinaryProblem
from streamsvm.solvers import cholesky, curvature
from streamsvm.system.arrays import Array, Vector, best_of
from streamsvm.system.resources import MB

# These are values of Σ cost·x² for a column, which its penalty meets with a 1.
_BEYOND_CHOLESKY = 1e15
_NOTABLE = 1e3
_BEYOND_CONJUGATE_GRADIENTS = 100.0  # for each row
_FEW, _MOST_IF_WIDE = 48, 256  # columns
_LEAST_ANGLE = 1e-12  # A column nearer than this to the span of the others counts as within it.
_SAMPLE_CELLS = 2**19
_LIBRARY_BYTES = 40 * MB  # scipy.linalg, and the sample while it is factored


class LargeColumns(NamedTuple):
    places: Array  # in a weight vector, with the intercept's if there is one
    basis: Array  # T, which is upper triangular

    @classmethod
    def of(
        cls, places: Array, squares: Vector, sample: StoredRows, cost: float, intercept: Intercept
    ) -> "LargeColumns":
        """Find T from some rows, for a problem whose rows cost `cost` in all.

        `squares` has Σ cost·x² for every column. T only has to be near a whitening.
        """
        sizes = np.append(squares[places], cost)
        places = np.append(places, len(squares))
        sample = sample.slice(0, min(sample.size(), max(_SAMPLE_CELLS // len(places), len(places))))
        values = np.ones((sample.size(), len(places)))
        _read(sample, places[:-1], values)
        floors, units = _LEAST_ANGLE**2 * sizes, np.ones(len(places))
        penalties = np.append(np.ones(len(places) - 1), intercept != "free")
        if intercept == "free":  # It goes first, which centres the others.
            units[-1] = np.sqrt((1 + sizes.sum()) / cost) / _LEAST_ANGLE
        stacked = np.vstack(
            [values * np.sqrt(cost / len(values)), np.diag(np.sqrt(penalties + floors))]
        )
        count = len(places) - (intercept == "none")
        upper, order = scipy.linalg.qr((stacked * units)[:, :count], mode="r", pivoting=True)
        basis = units[order, None] * scipy.linalg.solve_triangular(upper[:count], np.eye(count))
        return cls(places[order], np.ascontiguousarray(basis))

    def whitened(self, block: Block, dimension: int) -> Array:
        """Each row's z, right to the last digit however much its terms cancel."""
        z = np.empty((len(block.numbers), len(self.places)))
        _whiten(
            cast(StoredRows, block.rows),
            self.places,
            dimension,
            self.basis,
            np.empty(len(self.places)),
            z,
        )
        return z

    def penalty_hessian(
        self, problem: BinaryProblem, dimension: int, floors: Vector | float = 0.0
    ) -> Array:
        """That of the penalty, in terms of u."""
        is_penalized = (self.places < dimension) | (problem.intercept == "penalized")
        hessian: Array = (self.basis.T * (is_penalized + floors)) @ self.basis
        return hessian

    def add_hessian(self, block: Block, z: Array, h: Vector, dimension: int) -> None:
        """Add the whitened columns' products with each other, and if it is kept, with the rest."""
        block.add("large hessian", (z.T * h) @ z)
        for k in range(z.shape[1] if curvature.is_explicit(dimension) else 0):
            block.add_rows(f"large products {k}", h * z[:, k])

    def solve(self, problem: BinaryProblem, totals: Totals, rhs: Vector) -> Vector:
        """H⁻¹·rhs, from the explicit Hessian with these columns whitened."""
        places, matrix = self.places, totals.pop("hessian")
        own = self._own_hessian(problem, totals, matrix.diagonal())
        np.fill_diagonal(matrix, curvature.diagonal_of(problem, matrix.diagonal()))
        for k, place in enumerate(places):
            matrix[place] = matrix[:, place] = totals.pop(f"large products {k}")
        matrix[np.ix_(places, places)] = own
        size = len(rhs) - (problem.intercept == "none")
        rhs = rhs.copy()
        rhs[places] = rhs[places] @ self.basis
        solution = cholesky.solve(cholesky.factor(matrix, matrix.diagonal()[:size]), rhs)
        solution[places] = self.basis @ solution[places]
        return solution

    def inverse_root(self, problem: BinaryProblem, totals: Totals, squares: Vector) -> Array:
        """A matrix B, such that BBᵀ is the inverse of these columns' block of H."""
        hessian = self._own_hessian(problem, totals, squares)
        root: Array = self.basis @ np.linalg.inv(cholesky.factor(hessian, hessian.diagonal()))
        return root

    def _own_hessian(self, problem: BinaryProblem, totals: Totals, squares: Vector) -> Array:
        """Each weight gets a little of its column's Σ h·x², so that no step follows rounding."""
        floors = _LEAST_ANGLE**2 * squares[self.places]
        hessian: Array = totals["large hessian"] + self.penalty_hessian(
            problem, len(squares) - 1, floors
        )
        return hessian


def choose(squares: Vector, cost: float, rows: int, is_last_resort: bool) -> Array | None:
    """The columns to whiten, by their Σ x² and a row's cost, or None if there is no need to."""
    if curvature.is_explicit(len(squares)):
        too_large = int(np.count_nonzero(squares > _BEYOND_CHOLESKY / cost))
        places = best_of(squares, max(too_large, _FEW) if too_large or is_last_resort else 0)
    else:
        places = np.flatnonzero(squares > _BEYOND_CONJUGATE_GRADIENTS * rows / cost)
        too_large = int(np.count_nonzero(squares[places] > _BEYOND_CHOLESKY / cost))
        places = places[best_of(squares[places], min(max(too_large, _FEW), _MOST_IF_WIDE))]
        if len(places) and squares[places].sum() < squares.sum() / 2:
            return None  # Where every column is large, none is large beside the others.
    places = places[squares[places] > _NOTABLE / cost]
    return places if len(places) else None


def with_own(needs: Needs, count: int, dimension: int) -> Needs:
    """The needs of a Newton method, and what so many large columns add to them."""
    sums = 8 * (count + 1) * (4 * (count + 1) + curvature.is_explicit(dimension) * (dimension + 1))
    return replace(
        needs,
        fixed_bytes=needs.fixed_bytes + _LIBRARY_BYTES + 2 * sums,
        passing_bytes=needs.passing_bytes + _LIBRARY_BYTES,
        thread_bytes=needs.thread_bytes + sums,
        row_vectors=needs.row_vectors + 1,
        visit_row_bytes=needs.visit_row_bytes + 24 * (count + 1),
    )


@jit
def _read(rows: StoredRows, places: Array, out: Array) -> None:
    for i in range(len(out)):
        for k in range(len(places)):
            out[i, k] = rows.row_entry(np.uint64(i), places[k])


@jit
def _whiten(
    rows: StoredRows, places: Array, dimension: int, basis: Array, errors: Vector, z: Array
) -> None:
    """A dot product in twice the working precision (Ogita, Rump and Oishi, 2005)."""
    for i in range(len(z)):
        sums = z[i]
        for k in range(len(sums)):
            sums[k] = errors[k] = 0.0
        for j in range(len(places)):
            x = 1.0 if places[j] == dimension else rows.row_entry(np.uint64(i), places[j])
            for k in range(np.uint64(j), np.uint64(len(sums) if x else 0)):
                product, product_error = _exact_product(x, basis[j, k])
                sums[k], sum_error = _exact_sum(sums[k], product)
                errors[k] += product_error + sum_error
        for k in range(len(sums)):
            sums[k] += errors[k]


@inline
def _exact_sum(a: float, b: float) -> tuple[float, float]:
    """The rounded sum, and what rounding took from it (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inline
def _exact_product(a: float, b: float) -> tuple[float, float]:
    """The same for a product (Dekker)."""
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


@inline
def _halves(number: float) -> tuple[float, float]:
    spread = (2.0**27 + 1) * number
    high = spread - (spread - number)
    return high, number - high
