"""The Newton direction −H⁻¹·gradient, for a function whose rows each have a curvature h.

With few features the pass that finds the gradient also builds H. With many, it gathers the rows
that have curvature for conjugate gradients; if they do not fit, each product is one more pass.
"""

from dataclasses import dataclass

from streamsvm.arrays import Vector
from streamsvm.engine.operations import Block, Gather, Needs, Over, Scope, Steps, Totals
from streamsvm.solvers import curvature
from streamsvm.solvers.curvature import ConjugateGradients
from streamsvm.solvers.solver import Job

_CURVATURE = "curvature"
_REDUCTION = 0.1  # of the residual, in a solve by conjugate gradients


def needs(dimension: int, row_vectors: int) -> Needs:
    """Those of a Newton method that has `row_vectors` of its own."""
    vector, matrix = 8 * (dimension + 1), curvature.matrix_bytes(dimension)
    fixed, of_thread = 18 * vector + 2 * matrix, 5 * vector + 2 * matrix
    if curvature.is_explicit(dimension):
        return Needs(fixed, of_thread, row_vectors)
    return Needs(fixed, of_thread, row_vectors + 1, working_row_bytes=8)


def gather(job: Job) -> Gather | None:
    """For the reduce that calls `add_hessian`."""
    return None if curvature.is_explicit(job.extent.dimension) else Gather((_CURVATURE,))


def add_hessian(job: Job, block: Block, h: Vector) -> None:
    if curvature.is_explicit(job.extent.dimension):
        block.add_gram("hessian", h)
    else:
        block.add_squares("hessian", h)
        block.write(_CURVATURE)[:] = h
        block.offer(h)


@dataclass(frozen=True)
class Direction:
    gradient: Vector
    vector: Vector
    solve: ConjugateGradients | None = None  # while it has passes to go

    @property
    def slope(self) -> float:
        return float(self.gradient @ self.vector)

    @classmethod
    def find(cls, job: Job, gradient: Vector, totals: Totals) -> Steps["Direction"]:
        """As far as it can be found without another pass."""
        if curvature.is_explicit(job.extent.dimension):
            upper = curvature.factor(job.problem, totals.pop("hessian"))
            return cls(gradient, curvature.solve_factored(upper, -gradient))
        scales = curvature.preconditioner(job.problem, totals.pop("hessian"))
        solve = ConjugateGradients.start(-gradient, scales, _REDUCTION)
        direction = cls(gradient, solve.solution, solve)
        while direction.solve and totals.gathered_all:
            direction = yield from direction.refined(job, Scope.WORKING_SET)
        return direction

    def refined(self, job: Job, over: Over) -> Steps["Direction"]:
        if self.solve is None:
            return self
        solve = yield from self.solve.advance(job.problem, lambda rows: rows.read(_CURVATURE), over)
        return Direction(self.gradient, solve.solution, None if solve.is_done else solve)
