"""Algorithms 1 and 2 of the paper: update z, then w, then α.

With z fixed, L is the least-squares problem of equation 14, whose Hessian is H = R + μ·XᵀX.
Algorithm 1 (`exact`) solves it. Algorithm 2 (`gradient`) takes one step along the gradient with
the best length (equations 16 to 18), which is the first step of conjugate gradients.

Departures from the paper:

- μ is constant. Letting it grow freezes the iterate above the optimum.
- The gradient is preconditioned by the diagonal of H, since columns differ in scale.
- `exact` is over-relaxed, and factors H once if it is small. Otherwise it uses conjugate gradients,
  which take the steps of the paper's LSQR.
- Equation 9 needs the new margins, so α is updated at the start of the next pass. Until then a row
  holds the single number â + μ·m.

Passes an iteration: 2 for `gradient`; 1 for `exact` with a factor, and otherwise 1 more for each
product. Memory: one row vector, and see `needs`.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamsvm.engine.operations import Block, Needs, Reduce, Scope, Steps
from streamsvm.solvers import cholesky, curvature
from streamsvm.solvers.alm.lagrangian import estimates, first_mu
from streamsvm.solvers.conjugate_gradients import ConjugateGradients, preconditioner
from streamsvm.solvers.margins import Certificate, Margins
from streamsvm.solvers.solver import LONG_PATIENCE, Job, Step
from streamsvm.system.arrays import Array, Vector

CARRIED = "multiplier"

_RELAXATION = 1.7
_EXACT_REDUCTION = 0.05  # of the residual, in a solve by conjugate gradients


@dataclass(frozen=True)
class AlternatingState:
    w: Vector
    image: Vector  # Σ αᵢyᵢxᵢ
    system: Array | None = None  # the factor of H, or its preconditioner, after the first pass
    solve: ConjugateGradients | None = None


@dataclass(frozen=True)
class Alternating:
    exact: bool

    state_type = AlternatingState
    state_version = 1
    patience = LONG_PATIENCE

    def needs(self, dimension: int) -> Needs:
        vector, matrix = 8 * (dimension + 1), self.exact * curvature.matrix_bytes(dimension)
        return Needs(18 * vector + 3 * matrix, 3 * vector + 2 * matrix, row_vectors=1)

    def init(self, job: Job, start: Vector | None) -> Steps[AlternatingState]:
        yield from ()
        zeros = np.zeros(job.extent.dimension + 1)
        return AlternatingState(zeros if start is None else start, zeros)

    def weights(self, state: AlternatingState) -> Vector:
        return state.w

    def step(self, job: Job, state: AlternatingState) -> Steps[Step[AlternatingState]]:
        problem, mu = job.problem, first_mu(job)
        step, solve = Step(state), state.solve
        if solve is None:
            certificate, system = yield from self._update_rows(job, state)
            step = Step(
                replace(state, system=system), certificate.candidate, certificate.lower_bound
            )
            relaxed = state.image + self._relaxation * (certificate.dual.image - state.image)
            descent = relaxed - problem.penalty.gradient(state.w)
            if system.ndim == 2:
                w = state.w + cholesky.solve(system, descent)
                return replace(step, state=AlternatingState(w, problem.penalty.gradient(w), system))
            solve = ConjugateGradients.start(descent, system, _EXACT_REDUCTION)
        solve = yield from solve.advance(problem, lambda block: mu, Scope.ALL_BLOCKS)
        if self.exact and not solve.is_done:
            return replace(step, state=replace(step.state, solve=solve), iterations=0)
        w = state.w + solve.solution
        image = problem.penalty.gradient(w) + solve.residual
        return replace(step, state=AlternatingState(w, image, step.state.system))

    @property
    def _relaxation(self) -> float:
        return _RELAXATION if self.exact else 1.0

    def _update_rows(self, job: Job, state: AlternatingState) -> Steps[tuple[Certificate, Array]]:
        """Step 3 of the last iteration and step 1 of this one. The first pass also sums up H."""
        problem, mu, is_first = job.problem, first_mu(job), state.system is None
        is_explicit = self.exact and curvature.is_explicit(job.extent.dimension)

        def visit(block: Block) -> None:
            margins, carried = Margins.of(problem, block), block.write(CARRIED)
            alpha = np.zeros(len(carried)) if is_first else carried - mu * margins.values
            estimate, _ = estimates(margins, alpha, mu)
            margins.add_certificate(block, estimate)
            carried[:] = alpha + self._relaxation * (estimate - alpha) + mu * margins.values
            if is_first:
                add = block.add_gram if is_explicit else block.add_squares
                add("hessian", np.full(len(carried), mu))

        totals = yield from Reduce(visit, {"w": state.w}, name="update multipliers")
        system = state.system
        if system is None:
            prepare = curvature.factor if is_explicit else preconditioner
            system = prepare(problem, totals["hessian"])
        return Certificate.of(problem, state.w, totals), system
