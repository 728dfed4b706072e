"""This module finds the Newton direction −H⁻¹·gradient, given each row's curvature h.

With few features, the pass that finds the gradient also builds H, which is then factored. With
many, that pass gathers the rows that have curvature into the working set, for conjugate gradients.
If they do not fit, each product with H is one more pass.

Conjugate gradients fail where those rows are long and of many scales, as in unscaled data that is
separable. Such rows are few, so the system is then solved directly, in the space of the rows.
"""

from dataclasses import dataclass

import numpy as np

from streamsvm.blocks.operator import DEAR_SWEEP
from streamsvm.engine.operations import Block, Gather, Needs, Over, Scope, Steps, Sweep, Totals
from streamsvm.solvers import cholesky, hessian, large_columns
from streamsvm.solvers.hessian import ConjugateGradients, DenseBlock, preconditioner
from streamsvm.solvers.margins import Certificate, Margins
from streamsvm.solvers.solver import BinaryContext
from streamsvm.system.arrays import Vector

_CURVATURE = "curvature"
_REDUCTION = 0.1  # of the residual, in a solve by conjugate gradients
_SMALL_GAP = 0.4  # as a share of the tolerance
_FEW_ROWS = 1500  # the most for a solve in the space of the rows. Their Gram matrix takes 18 MB.
_STIFF = 100.0  # the rows' mean h·‖x‖², above which the direct solve pays


def needs(dimension: int, row_vectors: int) -> Needs:
    """Return the memory of a Newton method that has `row_vectors` of its own."""
    vector, matrix = 8 * (dimension + 1), hessian.matrix_bytes(dimension)
    fixed, of_thread = 18 * vector + 2 * matrix, 5 * vector + 2 * matrix
    if hessian.is_explicit(dimension):
        return Needs(fixed, of_thread, row_vectors)
    products = 3 * 8 * _FEW_ROWS**2
    return Needs(
        fixed + products,
        of_thread,
        row_vectors + 1,
        working_row_bytes=8,
        passing_bytes=products,
        lasting_row_bytes=8,
    )


def gather(context: BinaryContext) -> Gather | None:
    """Return the gather, if any, for the reduce that calls `add_derivatives`."""
    return None if hessian.is_explicit(context.extent.dimension) else Gather((_CURVATURE,))


def add_derivatives(
    context: BinaryContext, block: Block, margins: Margins, alpha: Vector, h: Vector
) -> None:
    """Add the sums for the certificate, the gradient and the Hessian."""
    margins.add_certificate(block, alpha)
    dimension = context.extent.dimension
    if context.large:
        z = context.large.whitened(block, dimension)
        context.large.add_hessian(block, z, h, dimension)
        large_columns.add_bound_sums(block, z, alpha, margins.signs)
    if hessian.is_explicit(dimension):
        block.add_gram("hessian", h)
    else:
        block.add_squares("hessian", h)
        block.write(_CURVATURE)[:] = h
        block.add("curved rows", int(np.count_nonzero(h)))
        block.offer(h)


def certificate(
    context: BinaryContext, w: Vector, totals: Totals, over: Over
) -> Steps[Certificate]:
    """Return the certificate from the sums of `add_derivatives`.

    If there are large columns, correcting its bound may take another pass.
    """
    found = Certificate.of(context.problem, w, totals)
    if not context.large:
        return found
    corrected = yield from large_columns.corrected_bound(
        context.problem, context.large, w, totals, over
    )
    return found._replace(lower_bound=max(found.lower_bound, corrected))


def _suits_row_space(squares: Vector, rows: float) -> bool:
    # One huge column would drown the others in the Gram matrix, and the preconditioner mends it.
    total = squares.sum()
    return bool(0 < rows <= _FEW_ROWS and total > _STIFF * rows and squares.max() < total / 2)


@dataclass(frozen=True)
class Direction:
    """This is a Newton direction, or the best estimate of it while its solve goes on."""

    gradient: Vector
    vector: Vector
    solve: ConjugateGradients | None = None  # None once the direction is final

    @property
    def slope(self) -> float:
        return float(self.gradient @ self.vector)

    @classmethod
    def find(
        cls, context: BinaryContext, gradient: Vector, totals: Totals, objective: float = 0.0
    ) -> Steps["Direction"]:
        """Solve for the direction, as far as that is possible without another pass.

        Half the squared residual is what the solve leaves of the gap. So if `objective` is given,
        the solve ends once that is well within the tolerance.
        """
        large, dimension = context.large, context.extent.dimension
        if hessian.is_explicit(dimension):
            if large:
                return cls(gradient, large.solve(context.problem, totals, -gradient))
            upper = hessian.factor(context.problem, totals.pop("hessian"))
            return cls(gradient, cholesky.solve(upper, -gradient))
        squares = totals.pop("hessian")
        has_rows = totals.gathered_all and context.extent.sweep_cost <= DEAR_SWEEP
        if has_rows and not large and _suits_row_space(squares, totals["curved rows"]):

            def visit(block: Block, rhs: Vector) -> Vector:
                h = block.read(_CURVATURE)
                return hessian.solve_in_row_space(context.problem, block.rows, h, rhs)

            direction = cls(gradient, (yield from Sweep(visit, -gradient, Scope.WORKING_SET)))
            if direction.slope < 0:  # Otherwise rounding has spoilt it.
                return direction
        scales = preconditioner(context.problem, squares)
        negligible, dense_block = 2 * _SMALL_GAP * context.tol * objective, None
        if large:
            dense_block = DenseBlock(
                large.places, large.inverse_root(context.problem, totals, squares)
            )
            scales[large.places] = negligible = 0
        solve = ConjugateGradients.start(-gradient, scales, _REDUCTION, negligible, dense_block)
        direction = cls(gradient, solve.solution, solve)
        while direction.solve and totals.gathered_all:
            direction = yield from direction.refined(context, Scope.WORKING_SET)
        return direction

    def refined(self, context: BinaryContext, over: Over) -> Steps["Direction"]:
        """Take one more step of conjugate gradients, with a product over these rows."""
        if self.solve is None:
            return self
        solve = yield from self.solve.advance(
            context.problem, lambda rows: rows.read(_CURVATURE), over
        )
        return Direction(self.gradient, solve.solution, None if solve.is_done else solve)
