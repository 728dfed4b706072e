"""This module solves H·p = r, for H = R + Xᵀ·diag(h)·X, where R is the penalty's Hessian.

There are three ways, among which `newton_direction` chooses:

- With few features, H is *explicit*: a pass builds it, and `factor` factors it.
- If few rows have curvature, `solve_in_row_space` factors their Gram matrix instead.
- Otherwise `ConjugateGradients` multiplies by H, one product at a time.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamsvm.blocks.rows import Rows
from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Over, Reduce, Steps
from streamsvm.problem.binary import BinaryProblem
from streamsvm.solvers import cholesky
from streamsvm.solvers.few_rows import FewRows, sqnorms
from streamsvm.system.arrays import Array, Vector

_MOST_EXPLICIT_FEATURES = 1024  # The matrix then takes 8 MB, and 30 ms to factor.
_FREE_BIAS = 10  # the constant feature that stands for a free intercept, in row lengths
_REFINEMENTS = 3
_FREE_RIDGE = 1e-8  # This keeps H regular when the intercept is free and no row has curvature.

Curvature = Callable[[Block], Vector | float]  # This returns h for a block's rows.

_MOST_PRODUCTS = 250


def is_explicit(dimension: int) -> bool:
    """Tell whether H is small enough to be built as a matrix."""
    return dimension <= _MOST_EXPLICIT_FEATURES


def matrix_bytes(dimension: int) -> int:
    return 8 * (dimension + 1) ** 2 if is_explicit(dimension) else 0


def factor(problem: BinaryProblem, gram: Array) -> Array:
    """Return the Cholesky factor of H, from the upper triangle of Xᵀ·diag(h)·X."""
    size = len(gram) - (problem.intercept == "none")
    return cholesky.factor(gram, diagonal_of(problem, gram.diagonal())[:size])


def solve_in_row_space(problem: BinaryProblem, rows: Rows, h: Vector, rhs: Vector) -> Vector:
    """Solve by Woodbury's identity, (I + AᵀA)⁻¹ = I − Aᵀ(I + AAᵀ)⁻¹A, for A = diag(√h)·X.

    Unlike conjugate gradients, this does not depend on how the rows are scaled.
    """
    # A free intercept is treated as the weight of a large constant, which is barely penalized.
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
    """Return the diagonal of H, from the diagonal of Xᵀ·diag(h)·X."""
    return squares + np.maximum(problem.penalty.gradient(np.ones(len(squares))), _FREE_RIDGE)


def preconditioner(problem: BinaryProblem, squares: Vector) -> Vector:
    """Return the inverse of H's diagonal, from the diagonal of Xᵀ·diag(h)·X."""
    return problem.penalty.project(1 / diagonal_of(problem, squares))


class DenseBlock(NamedTuple):
    """This is a dense block BBᵀ of the preconditioner, at places where its diagonal is 0."""

    places: Array
    root: Array  # B

    def norm(self, residual: Vector) -> float:
        return float(np.square(residual[self.places] @ self.root).sum())

    def add(self, residual: Vector, direction: Vector) -> None:
        direction[self.places] += self.root @ (residual[self.places] @ self.root)


@dataclass(frozen=True)
class ConjugateGradients:
    """This is a solve in progress. Each product may be a pass, so it can be saved between them."""

    solution: Vector
    residual: Vector
    direction: Vector
    scales: Vector  # the preconditioner's diagonal
    norm: float  # of the residual: squared, and weighted by the scales
    target: float  # the norm at which the solve ends
    products: int = 0
    # The solve also ends once the unweighted squared residual is this small.
    negligible: float = 0.0
    dense_block: DenseBlock | None = None

    @classmethod
    def start(
        cls,
        rhs: Vector,
        scales: Vector,
        reduction: float,
        negligible: float = 0.0,
        dense_block: DenseBlock | None = None,
    ) -> "ConjugateGradients":
        """Begin a solve from 0 that ends once the residual has shrunk by `reduction`."""
        direction = scales * rhs
        norm = float(rhs @ direction)
        if dense_block:
            norm += dense_block.norm(rhs)
            dense_block.add(rhs, direction)
        solution, target = np.zeros(len(rhs)), reduction**2 * norm
        return cls(solution, rhs, direction, scales, norm, target, 0, negligible, dense_block)

    @property
    def is_done(self) -> bool:
        return self.norm <= self.target or self.products >= _MOST_PRODUCTS

    def advance(
        self, problem: BinaryProblem, curvature: Curvature, over: Over
    ) -> Steps["ConjugateGradients"]:
        """Take one step, with one product with H, unless the solve is done."""

        def visit(block: Block) -> None:
            block.add_rows("product", curvature(block) * block.dot("direction"))

        if self.is_done:
            return self
        totals = yield from Reduce(
            visit, {"direction": self.direction}, over, name="hessian product"
        )
        product = totals["product"]
        product += problem.penalty.gradient(self.direction)
        if problem.intercept == "free":
            product[-1] += _FREE_RIDGE * self.direction[-1]
        length = self.norm / float(self.direction @ product)
        solution, residual, direction = (np.empty(len(product)) for _ in range(3))
        norm, plain = _update_residual(self.residual, length, product, self.scales, residual)
        norm += self.dense_block.norm(residual) if self.dense_block else 0.0
        before, after = (self.solution, self.direction), (solution, direction)
        _update_solution(before, length, norm / self.norm, self.scales, residual, after)
        if self.dense_block:
            self.dense_block.add(residual, direction)
        target = max(self.target, norm) if plain <= self.negligible else self.target
        return replace(
            self,
            solution=solution,
            residual=residual,
            direction=direction,
            norm=norm,
            target=target,
            products=self.products + 1,
        )


@jit
def _update_residual(
    before: Vector, length: float, product: Vector, scales: Vector, residual: Vector
) -> tuple[float, float]:
    """Write the new residual, and return its squared norm with and without the scales."""
    norm = plain = 0.0
    for j in range(len(before)):
        residual[j] = left = before[j] - length * product[j]
        norm += scales[j] * left * left
        plain += (scales[j] != 0) * left * left
    return norm, plain


@jit
def _update_solution(
    before: tuple[Vector, Vector],
    length: float,
    beta: float,
    scales: Vector,
    residual: Vector,
    after: tuple[Vector, Vector],
) -> None:
    """Write the new solution and search direction into `after`, from the pair in `before`."""
    for j in range(len(residual)):
        after[0][j] = before[0][j] + length * before[1][j]
        after[1][j] = scales[j] * residual[j] + beta * before[1][j]
