"""These estimates of the Hessian come from the sums of a pass, and are cheap to invert.

Let h be the rows' curvatures in one output. Its block of the Hessian is I + Xᵀ·diag(h)·X. Every
estimate leaves out the blocks between outputs, which for softmax can at most double the curvature.

The `Moments` of the rows give the part M of a block that comes from the columns' means, and the
diagonal D of what centring leaves. The estimates differ in what they put around that diagonal:

    `Diagonal`     I + M + D, for any number of features.
    `Correlated`   M + E·(ρR + (1 − ρ)·I)·E, where E² = I + D, and ρ is the mean of D/E². R has the
                   columns' correlations, so all outputs and all problems share one d × d matrix.
    `Exact`        The block itself, which takes a d × d matrix for each output.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from streamsvm.engine.operations import Block, Needs, Totals
from streamsvm.options import Intercept
from streamsvm.solvers import cholesky
from streamsvm.system.arrays import Array, Vector

Inverse = Callable[[Array], Array]  # It takes and gives a weight vector, or a stack of them.
AddMoments = Callable[[Block, Array, slice | None], None]  # It takes the curvatures of a span.

_NEGLIGIBLE = 1e-12  # as a sum of curvatures
_ROWS_PER_COLUMN, _LEAST_ROWS = 24, 2**13  # that the correlations are measured on
_CONSTANT = 1e-12  # A column's variance is rounding below this share of its mean square.
# A class that seldom meets a column would take wild steps in it. So each class is also given this
# much of the spread that all classes have on average.
_POOLED = 0.3
_EIGENVECTOR_MATRICES = 6  # LAPACK and numpy hold so many d × d matrices while they find them.


@dataclass(frozen=True)
class Moments:
    """These are some rows' Σ h·x and Σ h·x², entry by entry. The last entry of both is Σ h.

    With several outputs, each has a row of them. For `Exact`, the squares are whole matrices.
    """

    sums: Array
    squares: Array

    @classmethod
    def none(cls) -> "Moments":
        return cls(np.zeros(1), np.zeros(1))

    def times(self, factor: float) -> "Moments":
        return Moments(factor * self.sums, factor * self.squares)

    def plus(self, totals: Totals, factor: float = 1.0) -> "Moments":
        """Add the moments among some totals, and remove them there."""
        sums, squares = factor * totals.pop("sums", 0), factor * totals.pop("squares", 0)
        return Moments(np.add(self.sums, sums, order="C"), np.add(self.squares, squares, order="C"))

    @property
    def total(self) -> Array:
        """Σ h, or 1 if there is no curvature, since a free intercept would have no step then."""
        return np.where(self.sums[..., -1:] > _NEGLIGIBLE, self.sums[..., -1:], 1.0)

    def spread(self) -> Array:
        """Return D, the diagonal of the centred Hessian. It is 0 for the intercept."""
        spread: Array = np.maximum(self.squares - self.sums**2 / self.total, 0)
        spread[..., -1] = 0
        return spread

    def mean_part(self, vector: Vector) -> Vector:
        """Multiply a vector by M, the part of one output's block that centring takes away."""
        means = np.append(self.sums[:-1] / self.total, 1.0)
        part: Vector = means * (self.total * float(means @ vector))
        return part

    def inverse(self, intercept: Intercept, centred: Inverse) -> Inverse:
        """Extend the inverse of the centred blocks by M, with Sherman and Morrison's formula."""
        means = self.sums[..., :-1] / self.total
        scaled = centred(means)
        pivot = 1 / self.total + _products(scaled, means)

        def solve(rhs: Array) -> Array:
            shift, solution = _products(scaled, rhs[..., :-1]), np.zeros(rhs.shape)
            b = solution[..., -1:]
            if intercept != "none":
                b += (rhs[..., -1:] * pivot - shift) / (1 + pivot * (intercept == "penalized"))
            np.multiply(scaled, -(shift + b) / pivot, out=solution[..., :-1])
            solution[..., :-1] += centred(rhs[..., :-1])
            return solution

        return solve


class Estimate(Protocol):
    """An estimate says which sums a pass adds up, and inverts the matrix that they give."""

    @property
    def add(self) -> AddMoments:
        """The function that adds some rows' moments. It is sent to workers, without the rest."""

    def inverse(self, moments: Moments, intercept: Intercept) -> Inverse: ...

    def needs(self, dimension: int, outputs: int) -> Needs:
        """Return its memory, beyond a few weight vectors."""


class Diagonal:
    """This estimate takes the centred columns to be uncorrelated."""

    @staticmethod
    def add(block: Block, h: Array, span: slice | None) -> None:
        block.add_rows("sums", h, span)
        block.add_squares("squares", h, span)

    def inverse(self, moments: Moments, intercept: Intercept) -> Inverse:
        scales = 1 / (1 + moments.spread()[..., :-1])
        return moments.inverse(intercept, lambda rhs: scales * rhs)

    def needs(self, dimension: int, outputs: int) -> Needs:
        return Needs()


@dataclass(eq=False)
class Correlated:
    """This estimate takes the columns' correlations from the first blocks, on its first use."""

    first_gram: Callable[[int], Array]  # It gives XᵀX for so many first rows.
    _eigen: tuple[Vector, Array] | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    add = staticmethod(Diagonal.add)

    def inverse(self, moments: Moments, intercept: Intercept) -> Inverse:
        with self._lock:
            self._eigen = values, vectors = self._eigen or self._decomposed(
                moments.sums.shape[-1] - 1
            )
        spread, total = moments.spread()[..., :-1], moments.total
        if spread.ndim > 1:
            spread = spread + _POOLED * total / total.sum() * spread.sum(axis=0)
        scales = 1 / np.sqrt(1 + spread)
        rest = np.square(scales).mean(axis=-1, keepdims=True)  # 1 − ρ
        eigenvalues = (1 - rest) * values + rest

        def centred(rhs: Array) -> Array:
            solution: Array = scales * (((scales * rhs) @ vectors / eigenvalues) @ vectors.T)
            return solution

        return moments.inverse(intercept, centred)

    def needs(self, dimension: int, outputs: int) -> Needs:
        shared = _EIGENVECTOR_MATRICES * 8 * (dimension + 1) ** 2
        return Needs(shared, shared_bytes=shared)

    def _decomposed(self, dimension: int) -> tuple[Vector, Array]:
        """Return the eigenvalues and eigenvectors of R. A store's first rows are a fair sample."""
        gram = self.first_gram(max(_ROWS_PER_COLUMN * dimension, _LEAST_ROWS))
        sums, squares = gram[:-1, -1], gram.diagonal()[:-1]
        matrix = gram[:-1, :-1] - np.outer(sums, sums / gram[-1, -1])
        variances = np.where(matrix.diagonal() > _CONSTANT * squares, matrix.diagonal(), np.inf)
        del gram, sums, squares
        matrix /= np.sqrt(variances)
        matrix /= np.sqrt(variances)[:, None]
        np.fill_diagonal(matrix, 1)
        values, vectors = np.linalg.eigh(matrix, "U")
        return np.maximum(values, 0), vectors


class Exact:
    """This estimate has the whole block of each output, so no scale or correlation slows it."""

    @staticmethod
    def add(block: Block, h: Array, span: slice | None) -> None:
        block.add_gram("squares", h, span)

    def inverse(self, moments: Moments, intercept: Intercept) -> Inverse:
        penalty = np.ones(moments.squares.shape[-1])
        penalty[-1] = 1 if intercept == "penalized" else _NEGLIGIBLE
        size = len(penalty) - (intercept == "none")
        factors = [cholesky.factor(it, (it.diagonal() + penalty)[:size]) for it in moments.squares]
        return lambda rhs: np.stack(list(map(cholesky.solve, factors, rhs)))

    def needs(self, dimension: int, outputs: int) -> Needs:
        matrix = 8 * (dimension + 1) ** 2
        return Needs(6 * outputs * matrix, (outputs + 2) * matrix)


def _products(left: Array, right: Array) -> Array:
    """Return the dot product of two vectors, or of each pair of rows, in an axis of length 1."""
    products: Array = (left[..., None, :] @ right[..., None])[..., 0]
    return products
