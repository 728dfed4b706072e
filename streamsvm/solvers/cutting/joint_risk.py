"""Section 3.2, OCAM: the summed loss of Crammer and Singer, its planes, and its line search.

Each row adds to the plane the term of its worst rival y:  δ(yᵢ, y) − ρ(yᵢ, y)·(w_yᵢ − w_y)·xᵢ.

Along a line each term is linear, so a row's loss is their upper envelope, which Algorithm 3 follows
from piece to piece. Departure from the paper: it starts at length 0, not at −∞, and stops at the
end of the search's bracket.
"""

import math
from dataclasses import dataclass

import numpy as np

from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Reduce, Steps, Totals
from streamsvm.problem.certificate import Dual
from streamsvm.problem.multiclass import CrammerSinger, MulticlassProblem
from streamsvm.solvers.breakpoints import Bracket, minimise_exactly, record
from streamsvm.solvers.cutting.bundle import Cut
from streamsvm.system.arrays import Array, Vector

_SCORE, _CHANGE = "score", "change"  # row state, for each class


@dataclass(frozen=True)
class JointRisk:
    problem: MulticlassProblem

    def cut(self, w: Vector) -> Steps[tuple[float, Dual]]:
        def visit(block: Block) -> None:
            block.add("loss", self._add_plane(block, self.problem.scores(block)))

        totals = yield from Reduce(visit, self.problem.by_class(w), name="cutting plane")
        return float(totals["loss"]), self._plane_of(totals)

    def cache(self, w: Vector) -> Steps[float]:
        def visit(block: Block) -> None:
            self._keep_products(block, _SCORE)
            block.add("loss", self.problem.total_loss(block, self._kept(block, _SCORE)))

        totals = yield from Reduce(visit, self.problem.by_class(w), name="margins")
        return self.problem.penalty.value(w) + float(totals["loss"])

    def search(self, w: Vector, direction: Vector) -> Steps[float]:
        problem = self.problem

        def keep_changes(block: Block) -> None:
            self._keep_products(block, _CHANGE)

        def survey(block: Block, bracket: Bracket) -> float:
            lines = self._kept(block, _SCORE), self._kept(block, _CHANGE)
            return _follow_envelopes(problem.loss, *lines, *problem.targets.of(block), bracket)

        yield from Reduce(keep_changes, problem.by_class(direction), name="margins")
        slope, curvature = float(w @ direction), float(direction @ direction)
        return (yield from minimise_exactly(survey, slope, curvature))

    def move_and_cut(self, length: float, beyond: float, base: Dual | None) -> Steps[Cut]:
        def visit(block: Block) -> None:
            scores, changes = self._kept(block, _SCORE), self._kept(block, _CHANGE)
            for k, own in enumerate(scores):
                own += length * changes[k]
                block.write(f"{_SCORE}{k}")[:] = own
            block.add("loss", self.problem.total_loss(block, scores))
            changes *= beyond
            scores += changes
            self._add_plane(block, scores)

        totals = yield from Reduce(visit, name="cutting plane")
        return Cut(float(totals["loss"]), self._plane_of(totals))

    def _keep_products(self, block: Block, name: str) -> None:
        for k in range(self.problem.outputs):
            block.write(f"{name}{k}")[:] = block.dot(str(k))

    def _kept(self, block: Block, name: str) -> Array:
        kept = np.empty((self.problem.outputs, len(block.numbers)))
        for k, own in enumerate(kept):
            own[:] = block.read(f"{name}{k}")
        return kept

    def _add_plane(self, block: Block, scores: Array) -> float:
        """Returns the loss at these scores."""
        loss, (classes, costs) = self.problem.loss, self.problem.targets.of(block)
        losses, rivals = loss.worst(scores, classes)
        alpha = costs * loss.rhos[classes, rivals]
        for k in range(self.problem.outputs):
            block.add_rows(f"plane {k}", alpha * (classes == k) - alpha * (rivals == k))
        block.add("plane gain", float(costs @ loss.deltas[classes, rivals]))
        return float(costs @ losses)

    def _plane_of(self, totals: Totals) -> Dual:
        image = np.concatenate([totals.pop(f"plane {k}") for k in range(self.problem.outputs)])
        return Dual(self.problem.penalty.project(image), float(totals["plane gain"]))


@jit
def _follow_envelopes(
    loss: CrammerSinger,
    scores: Array,
    changes: Array,
    classes: Array,
    costs: Vector,
    bracket: Bracket,
) -> float:
    """Record the breakpoints in the bracket, and return the rows' slope at its start."""
    total = 0.0
    for i in range(len(classes)):
        if costs[i] == 0:
            continue
        own, value, slope = classes[i], 0.0, 0.0
        for rival in range(len(scores)):
            other = loss.term(scores, i, own, rival)
            if other > value:
                value, slope = other, loss.term_slope(changes, i, own, rival)
        total += costs[i] * slope
        length = 0.0
        while length <= bracket.end:
            # The next piece is the steeper line that crosses this one first.
            crossing, next_value, next_slope = math.inf, value, slope
            for rival in range(len(scores)):
                steeper = loss.term_slope(changes, i, own, rival)
                if steeper > slope:
                    other = loss.term(scores, i, own, rival)
                    at = (value - other) / (steeper - slope)
                    if at < crossing:
                        crossing, next_value, next_slope = at, other, steeper
            if crossing == math.inf:
                break
            length = max(length, crossing)
            total += record(bracket, length, costs[i] * (next_slope - slope))
            value, slope = next_value, next_slope
    return total
