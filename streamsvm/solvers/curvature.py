"""Linear systems H·p = r, for H = R + Xᵀ·diag(h)·X, where R is the penalty's Hessian.

With few features, a pass builds H and it is factored. With many, conjugate gradients ask for one
product with H at a time, preconditioned by its diagonal; or, if few rows have curvature, the system
is solved in the space of those rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.blocks.rows import Rows
from streamsvm.compiled import kernel
from streamsvm.engine.operations import Block, Over, Reduce, Steps
from streamsvm.problem.binary import Problem
from streamsvm.solvers.few_rows import FewRows, sqnorms

Curvature = Callable[[Block], Vector | float]  # h, for a block's rows

_MOST_EXPLICIT_FEATURES = 1024  # The matrix then takes 8 MB, and 20 ms to factor.
_MOST_PRODUCTS = 250
_FREE_BIAS = 10  # times the rows' length
_REFINEMENTS = 3
_FREE_RIDGE = 1e-8  # keeps H regular when the intercept is free and no row has curvature


def is_explicit(dimension: int) -> bool:
    return dimension <= _MOST_EXPLICIT_FEATURES


def matrix_bytes(dimension: int) -> int:
    return 8 * (dimension + 1) ** 2 if is_explicit(dimension) else 0


def factor(problem: Problem, gram: Array) -> Array:
    """The Cholesky factor of H, from the upper triangle of Xᵀ·diag(h)·X, which is overwritten."""
    size = len(gram) - (problem.intercept == "none")
    return _cholesky(gram, _diagonal(problem, gram.diagonal()), size)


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


def preconditioner(problem: Problem, squares: Vector) -> Vector:
    """The inverse diagonal of H, from the diagonal of Xᵀ·diag(h)·X."""
    return problem.movable(1 / _diagonal(problem, squares))


def _diagonal(problem: Problem, squares: Vector) -> Vector:
    return squares + np.maximum(problem.penalized(np.ones(len(squares))), _FREE_RIDGE)


@dataclass(frozen=True)
class ConjugateGradients:
    """A solve in progress. Each product may be a pass, so it can be saved between them."""

    solution: Vector
    residual: Vector
    direction: Vector
    scales: Vector  # the preconditioner
    norm: float  # of the residual: squared, and weighted by the scales
    target: float
    products: int = 0
    negligible: float = 0.0  # a plain squared residual, at which the solve may end sooner

    @classmethod
    def start(
        cls, rhs: Vector, scales: Vector, reduction: float, negligible: float = 0.0
    ) -> "ConjugateGradients":
        direction = scales * rhs
        norm = float(rhs @ direction)
        return cls(
            np.zeros(len(rhs)), rhs, direction, scales, norm, reduction**2 * norm, 0, negligible
        )

    @property
    def is_done(self) -> bool:
        return self.norm <= self.target or self.products >= _MOST_PRODUCTS

    def advance(
        self, problem: Problem, curvature: Curvature, over: Over
    ) -> Steps["ConjugateGradients"]:
        def visit(block: Block) -> None:
            block.add_rows("product", curvature(block) * block.dot("direction"))

        if self.is_done:
            return self
        totals = yield from Reduce(
            visit, {"direction": self.direction}, over, name="hessian product"
        )
        product = totals["product"]
        product += problem.penalized(self.direction)
        if problem.intercept == "free":
            product[-1] += _FREE_RIDGE * self.direction[-1]
        length = self.norm / float(self.direction @ product)
        solution, residual, direction = (np.empty(len(product)) for _ in range(3))
        norm, plain = _descend(self.residual, length, product, self.scales, residual)
        before, after = (self.solution, self.direction), (solution, direction)
        _turn(before, length, norm / self.norm, self.scales, residual, after)
        target = max(self.target, norm) if plain <= self.negligible else self.target
        return ConjugateGradients(
            solution,
            residual,
            direction,
            self.scales,
            norm,
            target,
            self.products + 1,
            self.negligible,
        )


@kernel
def _descend(
    before: Vector, length: float, product: Vector, scales: Vector, residual: Vector
) -> tuple[float, float]:
    """The new residual, and its squared norms: weighted and plain."""
    norm = plain = 0.0
    for j in range(len(before)):
        residual[j] = left = before[j] - length * product[j]
        norm += scales[j] * left * left
        plain += (scales[j] != 0) * left * left
    return norm, plain


@kernel
def _turn(
    before: tuple[Vector, Vector],
    length: float,
    share: float,
    scales: Vector,
    residual: Vector,
    after: tuple[Vector, Vector],
) -> None:
    """The new solution and direction."""
    for j in range(len(residual)):
        after[0][j] = before[0][j] + length * before[1][j]
        after[1][j] = scales[j] * residual[j] + share * before[1][j]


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
