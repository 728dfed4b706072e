"""A lower bound that stays sharp beside large columns.

The dual subtracts ½‖Σ αᵢyᵢxᵢ‖². In a column of 10¹⁸, the last digit of one α moves that by more
than the whole objective, so no α that floating point can hold proves anything. But a proof only
needs some α to exist. With z a row's whitened large columns, and G = Σ αᵢzᵢzᵢᵀ, the rows

    α′ᵢ = αᵢ·(1 − yᵢzᵢ·t) / (1 + τ),    where (G + TᵀT)·t = Σ αᵢyᵢzᵢ − Tᵀw and τ ≥ |zᵢ·t|,

have the image (w + T·t) / (1 + τ) in those columns exactly, and 0 for a free intercept. Each α′ is
a share of its α, so it is feasible, and the gain falls by at most 2τ of itself.

The first correction also moves the image of the other columns, so a pass applies it and adds them
up again. The second is then as small as rounding, and its effect on them is bounded instead.
"""

import math
from typing import NamedTuple

import numpy as np

from streamsvm.engine.operations import Block, Largest, Over, Reduce, Steps, Totals
from streamsvm.problem.penalty import quadratic_bound
from streamsvm.solvers.large_columns import LargeColumns
from streamsvm.solvers.solver import Job
from streamsvm.system.arrays import Array, Vector

_ALPHA = "unbalanced"  # row state
_PROMISING = 0.3  # A larger τ is not worth a pass.
_ROUNDING = 2.0**-48  # in a sum, as a share of its terms' magnitudes
_LEAST_EIGENVALUE = 2.0**-40  # of a matrix with a unit diagonal, that rounding cannot have made


def add_sums(block: Block, z: Array, alpha: Vector, signs: Vector) -> None:
    """Let the sums that `lower_bound` starts from ride in a reduce."""
    block.write(_ALPHA)[:] = alpha
    _add_balance(block, z, alpha, signs)


def lower_bound(
    job: Job, large: LargeColumns, w: Vector, totals: Totals, over: Over
) -> Steps[float]:
    """Correct the α of `add_sums`, in one more pass if it is near enough to balance."""
    problem, dimension = job.problem, job.extent.dimension
    first = _Correction.of(job, large, w[large.places], totals)
    if first.reach > _PROMISING:
        return 0.0

    def visit(block: Block) -> None:
        (signs, costs), z = problem.targets.of(block), large.whitened(block, dimension)
        alpha = block.read(_ALPHA) * (1 - signs * (z @ first.t)) / (1 + first.reach)
        _add_balance(block, z, alpha, signs)
        block.add("gain", problem.total_gain(alpha, costs))
        block.add_rows("image", alpha * signs)
        block.add_squares("squares", alpha)

    totals = yield from Reduce(visit, over=over, name="balance")
    second = _Correction.of(job, large, first.image / (1 + first.reach), totals)
    if (reach := second.reach) > _PROMISING:
        return 0.0
    image, squares = (
        problem.penalty.project(totals["image"]),
        problem.penalty.project(totals["squares"]),
    )
    image[large.places] = squares[large.places] = 0
    gain, total = float(totals["gain"]), float(totals["alpha"])
    others = np.linalg.norm(image) + reach * math.sqrt(total * squares.sum())
    length = math.hypot(others, np.linalg.norm(second.image) + second.image_error)
    # Only a power of the hinge has negative gains, and each of its gains is at most its α.
    magnitudes = gain + 2 * max(total - gain, 0)
    return quadratic_bound(gain - 2 * reach * magnitudes, 0.5 * length**2)


class _Correction(NamedTuple):
    t: Vector
    reach: float  # τ, with room for the rounding in t
    image: Vector  # w + T·t, in the large columns
    image_error: float

    @classmethod
    def of(cls, job: Job, large: LargeColumns, target: Vector, totals: Totals) -> "_Correction":
        problem, dimension = job.problem, job.extent.dimension
        is_penalized = (large.places < dimension) | (problem.intercept == "penalized")
        target = is_penalized * target
        matrix = totals["large gram"] + large.penalty_hessian(problem, dimension)
        if not (matrix.diagonal() > 0).all():
            return cls(target, math.inf, target, math.inf)
        scales = matrix.diagonal() ** -0.5
        values, vectors = np.linalg.eigh(matrix * scales * scales[:, None])
        if values[0] < _LEAST_EIGENVALUE:
            return cls(target, math.inf, target, math.inf)
        inverse = (vectors / values) @ vectors.T * scales * scales[:, None]
        t = inverse @ (totals["large image"] - target @ large.basis)
        terms = np.sqrt(totals["alpha"] * totals["large gram"].diagonal())
        terms += np.abs(target) @ np.abs(large.basis) + np.abs(t / scales).sum() / scales
        error = _ROUNDING * np.abs(inverse) @ terms
        reach = float(totals["large peaks"].value @ (np.abs(t) + error))
        image_error = float(np.linalg.norm(is_penalized * (np.abs(large.basis) @ error)))
        return cls(t, reach, is_penalized * (target + large.basis @ t), image_error)


def _add_balance(block: Block, z: Array, alpha: Vector, signs: Vector) -> None:
    block.add("alpha", alpha.sum())
    block.add("large image", (alpha * signs) @ z)
    block.add("large gram", (z.T * alpha) @ z)
    block.add("large peaks", Largest(np.abs(z).max(axis=0, initial=0, where=alpha[:, None] > 0)))
