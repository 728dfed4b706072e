"""The lower bound of equation 15, and its minimum by the dual programme of equation 17.

Beside the penalty, the bound is the greatest of

1. the *cut*, a plane at the last bound's minimum (equation 11),
2. the *aggregate*, the one plane that has the same minimum as the last bound, and
3. the *tangent* plane at w, in which the rows on their hyperplanes keep their whole hinge
   (equation 14, which writes w_{t−1} where the variable w is meant).

Departure from the paper: in floating point no row is exactly on its hyperplane, and duplicates tie
by the hundred. Part 3 is a lower bound whichever rows it keeps, so it keeps a fixed number of the
nearest.
"""

from typing import NamedTuple

import numpy as np

from streamsvm.engine.operations import Block
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import Dual, combined
from streamsvm.solvers.few_rows import FewRows, sqnorms
from streamsvm.solvers.margins import MARGIN
from streamsvm.system.arrays import Array, Vector

NORM = "norm"  # row state: ‖x‖, with the intercept's 1
KEPT_ROWS = 32


class Parts(NamedTuple):
    cut: Dual
    aggregate: Dual
    tangent: Dual


def distances(block: Block, costs: Vector) -> Vector:
    """From w to each row's hyperplane. A row that costs nothing, or is all zeros, has none."""
    norms, found = block.read(NORM), np.full(len(costs), np.inf)
    np.divide(np.abs(1 - block.read(MARGIN)), norms, out=found, where=(costs > 0) & (norms > 0))
    return found


def norms(problem: BinaryProblem, block: Block) -> Vector:
    return np.sqrt(sqnorms(block.rows) + problem.bias)


def minimise(problem: BinaryProblem, block: Block, parts: Parts, scale: float) -> tuple[Dual, int]:
    """The new aggregate, whose image is the bound's minimum, and the dot products that it took.

    `block` has the rows nearest to w, and `scale` is about the size of the objective.
    """
    signs, costs = problem.targets.of(block)
    count = min(KEPT_ROWS, len(costs))
    picks = np.sort(np.argpartition(distances(block, costs), count - 1)[:count])
    kept = FewRows(block.rows, picks, signs[picks] * costs[picks], problem.bias)

    def with_kept(plane: Dual, shares: Vector) -> Dual:
        return Dual(kept.added_to(plane.image, shares), plane.gain + float(shares @ costs[picks]))

    violating = block.read(MARGIN)[picks] <= 1
    planes = parts.cut, parts.aggregate, with_kept(parts.tangent, np.where(violating, -1.0, 0.0))
    gram = np.pad(kept.upper_gram(len(parts.cut.image) - 1), (3, 0))
    for k, plane in enumerate(planes):
        gram[k, k:] = [*(plane.image @ other.image for other in planes[k:]), *kept.dot(plane.image)]
    gains = np.append([plane.gain for plane in planes], costs[picks])

    mixture, shares = _solve(gram / scale, gains / scale)
    mixed = [Dual(m * image, m * gain) for m, (image, gain) in zip(mixture, planes, strict=True)]
    return with_kept(combined(mixed), shares), 3 * count + count * (count + 1) // 2


def _solve(upper_gram: Array, gains: Vector) -> tuple[Vector, Vector]:
    """The planes' weights γ, with Σγ ≤ 1, and each row's α as a share of its cost, at most γ₃."""
    import clarabel
    from scipy import sparse

    size = len(gains)
    ceilings = np.eye(size)[2:]
    ceilings[0, :3], ceilings[1:, 2] = 1, -1
    limits = np.zeros(2 * size - 2)
    limits[0] = 1
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.direct_solve_method = False, "qdldl"
    constraints = sparse.csc_matrix(np.vstack([ceilings, -np.eye(size)]))
    cones = [clarabel.NonnegativeConeT(len(limits))]
    programme = sparse.csc_matrix(upper_gram), -gains, constraints, limits, cones, settings
    # However the solver ends, its answer is made feasible, so that the bound is true.
    found = np.clip(np.nan_to_num(clarabel.DefaultSolver(*programme).solve().x), 0, 1)
    mixture = found[:3] / max(found[:3].sum(), 1)
    return mixture, np.minimum(found[3:], mixture[2])
