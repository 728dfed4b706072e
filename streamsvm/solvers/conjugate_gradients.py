"""The system of `curvature`, by conjugate gradients: one product with H at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Over, Reduce, Steps
from streamsvm.problem.binary import BinaryProblem
from streamsvm.solvers.curvature import FREE_RIDGE, diagonal_of
from streamsvm.system.arrays import Array, Vector

Curvature = Callable[[Block], Vector | float]  # h, for a block's rows

_MOST_PRODUCTS = 250


def preconditioner(problem: BinaryProblem, squares: Vector) -> Vector:
    """The inverse diagonal of H, from the diagonal of Xᵀ·diag(h)·X."""
    return problem.penalty.project(1 / diagonal_of(problem, squares))


class Corner(NamedTuple):
    """A dense block BBᵀ of the preconditioner, for some places where its diagonal is 0."""

    places: Array
    root: Array  # B

    def norm(self, residual: Vector) -> float:
        return float(np.square(residual[self.places] @ self.root).sum())

    def add(self, residual: Vector, direction: Vector) -> None:
        direction[self.places] += self.root @ (residual[self.places] @ self.root)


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
    corner: Corner | None = None

    @classmethod
    def start(
        cls,
        rhs: Vector,
        scales: Vector,
        reduction: float,
        negligible: float = 0.0,
        corner: Corner | None = None,
    ) -> "ConjugateGradients":
        direction = scales * rhs
        norm = float(rhs @ direction)
        if corner:
            norm += corner.norm(rhs)
            corner.add(rhs, direction)
        return cls(
            np.zeros(len(rhs)),
            rhs,
            direction,
            scales,
            norm,
            reduction**2 * norm,
            0,
            negligible,
            corner,
        )

    @property
    def is_done(self) -> bool:
        return self.norm <= self.target or self.products >= _MOST_PRODUCTS

    def advance(
        self, problem: BinaryProblem, curvature: Curvature, over: Over
    ) -> Steps["ConjugateGradients"]:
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
            product[-1] += FREE_RIDGE * self.direction[-1]
        length = self.norm / float(self.direction @ product)
        solution, residual, direction = (np.empty(len(product)) for _ in range(3))
        norm, plain = _descend(self.residual, length, product, self.scales, residual)
        norm += self.corner.norm(residual) if self.corner else 0.0
        before, after = (self.solution, self.direction), (solution, direction)
        _turn(before, length, norm / self.norm, self.scales, residual, after)
        if self.corner:
            self.corner.add(residual, direction)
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
            self.corner,
        )


@jit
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


@jit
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
