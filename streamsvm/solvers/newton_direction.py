"""The Newton direction −H⁻¹·gradient, for a function whose rows each have a curvature h.

With few features the pass that finds the gradient also builds H. With many, it gathers the rows
that have curvature for conjugate gradients; if they do not fit, each product is one more pass.
Conjugate gradients fail where those rows are long and of many scales, as in unscaled data that is
separable. They are then few, and the system is solved directly.
"""

from dataclasses import dataclass

import numpy as np

from streamsvm.engine.operations import Block, Gather, Needs, Over, Scope, Steps, Sweep, Totals
from streamsvm.solvers import balancing, cholesky, curvature
from streamsvm.solvers.conjugate_gradients import ConjugateGradients, Corner, preconditioner
from streamsvm.solvers.margins import Certificate, Margins
from streamsvm.solvers.solver import Job
from streamsvm.system.arrays import Vector

_CURVATURE = "curvature"
_REDUCTION = 0.1  # of the residual, in a solve by conjugate gradients
_SMALL_GAP = 0.4  # as a share of the tolerance
_FEW_ROWS = 1500  # Their products take 18 MB.
_STIFF = 100.0  # the rows' mean h·‖x‖², above which the direct solve pays


def needs(dimension: int, row_vectors: int) -> Needs:
    """Those of a Newton method that has `row_vectors` of its own."""
    vector, matrix = 8 * (dimension + 1), curvature.matrix_bytes(dimension)
    fixed, of_thread = 18 * vector + 2 * matrix, 5 * vector + 2 * matrix
    if curvature.is_explicit(dimension):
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


def gather(job: Job) -> Gather | None:
    """For the reduce that calls `add_derivatives`."""
    return None if curvature.is_explicit(job.extent.dimension) else Gather((_CURVATURE,))


def add_derivatives(job: Job, block: Block, margins: Margins, alpha: Vector, h: Vector) -> None:
    """Add the sums for the certificate, the gradient and the Hessian."""
    margins.add_certificate(block, alpha)
    dimension = job.extent.dimension
    if job.large:
        z = job.large.whitened(block, dimension)
        job.large.add_hessian(block, z, h, dimension)
        balancing.add_sums(block, z, alpha, margins.signs)
    if curvature.is_explicit(dimension):
        block.add_gram("hessian", h)
    else:
        block.add_squares("hessian", h)
        block.write(_CURVATURE)[:] = h
        block.add("curved rows", int(np.count_nonzero(h)))
        block.offer(h)


def certificate(job: Job, w: Vector, totals: Totals, over: Over) -> Steps[Certificate]:
    """That of `add_derivatives`. Beside large columns, its bound may take another pass."""
    found = Certificate.of(job.problem, w, totals)
    if not job.large:
        return found
    balanced = yield from balancing.lower_bound(job, job.large, w, totals, over)
    return found._replace(lower_bound=max(found.lower_bound, balanced))


def _suits_row_space(squares: Vector, rows: float) -> bool:
    # A single huge column would drown the others in the rows' products, and the diagonal mends it.
    total = squares.sum()
    return bool(0 < rows <= _FEW_ROWS and total > _STIFF * rows and squares.max() < total / 2)


@dataclass(frozen=True)
class Direction:
    gradient: Vector
    vector: Vector
    solve: ConjugateGradients | None = None  # while it has passes to go

    @property
    def slope(self) -> float:
        return float(self.gradient @ self.vector)

    @classmethod
    def find(
        cls, job: Job, gradient: Vector, totals: Totals, objective: float = 0.0
    ) -> Steps["Direction"]:
        """As far as it can be found without another pass.

        Half the squared residual is what the solve leaves of the gap, so given the objective, it
        ends once that is well within the tolerance.
        """
        large, dimension = job.large, job.extent.dimension
        if curvature.is_explicit(dimension):
            if large:
                return cls(gradient, large.solve(job.problem, totals, -gradient))
            upper = curvature.factor(job.problem, totals.pop("hessian"))
            return cls(gradient, cholesky.solve(upper, -gradient))
        squares = totals.pop("hessian")
        if totals.gathered_all and not large and _suits_row_space(squares, totals["curved rows"]):

            def visit(block: Block, rhs: Vector) -> Vector:
                h = block.read(_CURVATURE)
                return curvature.solve_in_row_space(job.problem, block.rows, h, rhs)

            direction = cls(gradient, (yield from Sweep(visit, -gradient, Scope.WORKING_SET)))
            if direction.slope < 0:  # Otherwise rounding has spoilt it.
                return direction
        scales = preconditioner(job.problem, squares)
        negligible, corner = 2 * _SMALL_GAP * job.tol * objective, None
        if large:
            corner = Corner(large.places, large.inverse_root(job.problem, totals, squares))
            scales[large.places] = negligible = 0
        solve = ConjugateGradients.start(-gradient, scales, _REDUCTION, negligible, corner)
        direction = cls(gradient, solve.solution, solve)
        while direction.solve and totals.gathered_all:
            direction = yield from direction.refined(job, Scope.WORKING_SET)
        return direction

    def refined(self, job: Job, over: Over) -> Steps["Direction"]:
        if self.solve is None:
            return self
        solve = yield from self.solve.advance(job.problem, lambda rows: rows.read(_CURVATURE), over)
        return Direction(self.gradient, solve.solution, None if solve.is_done else solve)
