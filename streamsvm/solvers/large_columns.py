"""This module serves the few columns that dwarf the others, such as timestamps and prices.

Such columns are nearly parallel to each other and to the intercept's column. A Hessian squares that
ill-conditioning, so rounding destroys what tells them apart. Their weights are therefore written as
w = T·u, where T centres, scales and whitens them. The problem and the weights stay the user's. Only
two things use the whitened values z = Tᵀx: the Newton system, in `LargeColumns`, and the lower
bound, in `corrected_bound`.
"""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import scipy

from streamsvm.blocks.rows import StoredRows
from streamsvm.compiled import inline, jit
from streamsvm.engine.operations import Block, Largest, Needs, Over, Reduce, Steps, Totals
from streamsvm.options import Intercept
from streamsvm.problem.binary import BinaryProblem
from streamsvm.solvers import cholesky, hessian
from streamsvm.system.arrays import Array, Vector, best_of
from streamsvm.system.resources import MB

# These are thresholds of a column's Σ cost·x², beside which the penalty adds 1 to the Hessian.
_BEYOND_CHOLESKY = 1e15
_NOTABLE = 1e3
_BEYOND_CONJUGATE_GRADIENTS = 100.0  # for each row
_FEW, _MOST_IF_WIDE = 48, 256  # columns
_LEAST_ANGLE = 1e-12  # A column nearer than this to the span of the others counts as within it.
_SAMPLE_CELLS = 2**19
_LIBRARY_BYTES = 40 * MB  # scipy.linalg, and the sample while it is factored

_ALPHA = "unbalanced"  # row state
_PROMISING = 0.3  # A larger τ is not worth a pass.
_ROUNDING = 2.0**-48  # the error of a sum, as a share of its terms' magnitudes
# In a matrix with a unit diagonal, rounding could have made a smaller eigenvalue than this.
_LEAST_EIGENVALUE = 2.0**-40


class LargeColumns(NamedTuple):
    """These are the large columns, with the change of variables that whitens them."""

    places: Array  # in a weight vector, with the intercept's if there is one
    basis: Array  # T, which is upper triangular

    @classmethod
    def of(
        cls, places: Array, squares: Vector, sample: StoredRows, cost: float, intercept: Intercept
    ) -> "LargeColumns":
        """Find T from a sample of the rows, for a problem whose rows cost `cost` in all.

        `squares` has Σ cost·x² for every column. T only has to be near a whitening.
        """
        sizes = np.append(squares[places], cost)
        places = np.append(places, len(squares))
        sample = sample.slice(0, min(sample.size(), max(_SAMPLE_CELLS // len(places), len(places))))
        values = np.ones((sample.size(), len(places)))
        _read(sample, places[:-1], values)
        floors, units = _LEAST_ANGLE**2 * sizes, np.ones(len(places))
        penalties = np.append(np.ones(len(places) - 1), intercept != "free")
        if intercept == "free":  # Pivoting then takes it first, which centres the others.
            units[-1] = np.sqrt((1 + sizes.sum()) / cost) / _LEAST_ANGLE
        stacked = np.vstack(
            [values * np.sqrt(cost / len(values)), np.diag(np.sqrt(penalties + floors))]
        )
        count = len(places) - (intercept == "none")
        upper, order = scipy.linalg.qr((stacked * units)[:, :count], mode="r", pivoting=True)
        basis = units[order, None] * scipy.linalg.solve_triangular(upper[:count], np.eye(count))
        return cls(places[order], np.ascontiguousarray(basis))

    def whitened(self, block: Block, dimension: int) -> Array:
        """Return each row's z, which is right to the last digit however much its terms cancel."""
        z = np.empty((len(block.numbers), len(self.places)))
        rows, errors = cast(StoredRows, block.rows), np.empty(len(self.places))
        _whiten(rows, self.places, dimension, self.basis, errors, z)
        return z

    def penalty_hessian(
        self, problem: BinaryProblem, dimension: int, floors: Vector | float = 0.0
    ) -> Array:
        """Return the Hessian of the penalty in terms of u, with `floors` added for each weight."""
        is_penalized = (self.places < dimension) | (problem.intercept == "penalized")
        matrix: Array = (self.basis.T * (is_penalized + floors)) @ self.basis
        return matrix

    def add_hessian(self, block: Block, z: Array, h: Vector, dimension: int) -> None:
        """Add the whitened columns' products with each other and, if H is explicit, the rest."""
        block.add("large hessian", (z.T * h) @ z)
        for k in range(z.shape[1] if hessian.is_explicit(dimension) else 0):
            block.add_rows(f"large products {k}", h * z[:, k])

    def solve(self, problem: BinaryProblem, totals: Totals, rhs: Vector) -> Vector:
        """Return H⁻¹·rhs, from the explicit Hessian with these columns whitened."""
        places, matrix = self.places, totals.pop("hessian")
        own = self._own_hessian(problem, totals, matrix.diagonal())
        np.fill_diagonal(matrix, hessian.diagonal_of(problem, matrix.diagonal()))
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
        """Return a matrix B such that BBᵀ is the inverse of these columns' block of H."""
        matrix = self._own_hessian(problem, totals, squares)
        root: Array = self.basis @ np.linalg.inv(cholesky.factor(matrix, matrix.diagonal()))
        return root

    def _own_hessian(self, problem: BinaryProblem, totals: Totals, squares: Vector) -> Array:
        """Return these columns' block of H, in terms of u.

        Each weight is also penalized by a little of its column's Σ h·x², so that no step follows
        mere rounding.
        """
        floors = _LEAST_ANGLE**2 * squares[self.places]
        matrix: Array = totals["large hessian"] + self.penalty_hessian(
            problem, len(squares) - 1, floors
        )
        return matrix


def choose(squares: Vector, cost: float, rows: int, is_last_resort: bool) -> Array | None:
    """Return the columns to whiten, given their Σ x² and a row's cost, or None if none need it."""
    if hessian.is_explicit(len(squares)):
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


def add_needs(needs: Needs, count: int, dimension: int) -> Needs:
    """Add the memory that `count` large columns take to the needs of a Newton method."""
    sums = 8 * (count + 1) * (4 * (count + 1) + hessian.is_explicit(dimension) * (dimension + 1))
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
    """Compute z = Tᵀx by dot products in twice the precision (Ogita, Rump and Oishi, 2005)."""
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
    """Return the rounded sum, and what rounding took from it (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@inline
def _exact_product(a: float, b: float) -> tuple[float, float]:
    """Return the rounded product, and what rounding took from it (Dekker)."""
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


@inline
def _halves(number: float) -> tuple[float, float]:
    """Split a double into two halves whose products are exact."""
    spread = (2.0**27 + 1) * number
    high = spread - (spread - number)
    return high, number - high


def add_bound_sums(block: Block, z: Array, alpha: Vector, signs: Vector) -> None:
    """Store α, and add the sums that `corrected_bound` starts from to the totals of a reduce."""
    block.write(_ALPHA)[:] = alpha
    _add_correction_sums(block, z, alpha, signs)


def corrected_bound(
    problem: BinaryProblem, large: LargeColumns, target: Vector, totals: Totals, over: Over
) -> Steps[float]:
    """Return a lower bound that stays tight beside large columns, or 0 if α is too far off.

    The dual subtracts the penalty's conjugate of the image Σ αᵢyᵢxᵢ. In a column of 10¹⁸, the last
    digit of one α moves that by more than the whole objective, so no α that floating point can hold
    proves anything. But a proof only needs some α to exist. The `target` v is the image that would
    suit the weights, which for an L2 penalty is the weights themselves.

    With G = Σ αᵢzᵢzᵢᵀ, the corrected variables

        α′ᵢ = αᵢ·(1 − yᵢzᵢ·t) / (1 + τ),    where (G + TᵀT)·t = Σ αᵢyᵢzᵢ − Tᵀv and τ ≥ |zᵢ·t|,

    have exactly the image (v + T·t) / (1 + τ) in those columns, and 0 for a free intercept. Each α′
    is a fraction of its α, so it is feasible, and the dual term falls by at most 2τ of itself.
    Where α is negative, its sign goes with y.

    The first correction also moves the image of the other columns, so one more pass applies it and
    adds them up again. The second correction is then as small as rounding, and its effect on the
    other columns is bounded instead.
    """
    dimension = len(target) - 1
    first = _Correction.of(problem, dimension, large, target[large.places], totals)
    if first.tau > _PROMISING:
        return 0.0

    def visit(block: Block) -> None:
        (signs, costs), z = problem.targets.of(block), large.whitened(block, dimension)
        alpha, offsets = block.read(_ALPHA), problem.targets.offsets(block)
        alpha = alpha * (1 - np.sign(alpha) * signs * (z @ first.t)) / (1 + first.tau)
        _add_correction_sums(block, z, alpha, signs)
        block.add("dual term", problem.total_dual_term(alpha, costs, offsets))
        if offsets is not None:
            block.add("offset terms", np.abs(alpha * offsets).sum())
        block.add_rows("image", alpha * signs)
        block.add_squares("squares", np.abs(alpha))

    totals = yield from Reduce(visit, over=over, name="balance")
    second = _Correction.of(problem, dimension, large, first.image / (1 + first.tau), totals)
    if (tau := second.tau) > _PROMISING:
        return 0.0
    dual_term, total = float(totals["dual term"]), float(totals["alpha"])
    sizes = np.abs(totals["image"]) + tau * np.sqrt(total * np.abs(totals["squares"]))
    sizes[large.places] = np.abs(second.image) + second.image_error
    # Only a power of the hinge has negative dual terms, and each of them is at most its α.
    # In regression, only the offsets' terms can be positive.
    magnitudes = float(totals.get("offset terms", dual_term + 2 * max(total - dual_term, 0)))
    return problem.penalty.bound(dual_term - 2 * tau * magnitudes, sizes)


class _Correction(NamedTuple):
    """This is one correction of α. Its τ is infinite if G + TᵀT is too near to singular."""

    t: Vector
    tau: float  # with room for the rounding in t
    image: Vector  # v + T·t, in the large columns
    image_error: Vector

    @classmethod
    def of(
        cls,
        problem: BinaryProblem,
        dimension: int,
        large: LargeColumns,
        target: Vector,
        totals: Totals,
    ) -> "_Correction":
        is_penalized = (large.places < dimension) | (problem.intercept == "penalized")
        target = is_penalized * target
        matrix = totals["large gram"] + large.penalty_hessian(problem, dimension)
        if not (matrix.diagonal() > 0).all():
            return cls(target, math.inf, target, target)
        scales = matrix.diagonal() ** -0.5
        values, vectors = np.linalg.eigh(matrix * scales * scales[:, None])
        if values[0] < _LEAST_EIGENVALUE:
            return cls(target, math.inf, target, target)
        inverse = (vectors / values) @ vectors.T * scales * scales[:, None]
        t = inverse @ (totals["large image"] - target @ large.basis)
        terms = np.sqrt(totals["alpha"] * totals["large gram"].diagonal())
        terms += np.abs(target) @ np.abs(large.basis) + np.abs(t / scales).sum() / scales
        error = _ROUNDING * np.abs(inverse) @ terms
        tau = float(totals["large peaks"].value @ (np.abs(t) + error))
        image_error = is_penalized * (np.abs(large.basis) @ error)
        return cls(t, tau, is_penalized * (target + large.basis @ t), image_error)


def _add_correction_sums(block: Block, z: Array, alpha: Vector, signs: Vector) -> None:
    sizes = np.abs(alpha)
    block.add("alpha", sizes.sum())
    block.add("large image", (alpha * signs) @ z)
    block.add("large gram", (z.T * sizes) @ z)
    block.add("large peaks", Largest(np.abs(z).max(axis=0, initial=0, where=sizes[:, None] > 0)))
