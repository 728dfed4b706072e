"""The risk is the summed loss, of which a cutting-plane method needs planes and line searches.

`_HingeRisk` has them for two classes (section 3.1 of the paper), and `JointRisk` for the loss of
Crammer and Singer (section 3.2).
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamsvm.blocks.stacks import spans
from streamsvm.compiled import jit
from streamsvm.engine.operations import Block, Reduce, Steps, Totals
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import DualSums, LinearProblem, combined
from streamsvm.problem.multiclass import CrammerSinger, MulticlassProblem
from streamsvm.solvers.line_search import Bracket, Line, minimise_exactly, record
from streamsvm.solvers.margins import CHANGE, MARGIN, Margins, cache_margins
from streamsvm.system.arrays import Array, Vector

_SCORE, _CHANGE = "score", "change"  # row state, for each class


class Cut(NamedTuple):
    """This is what OCAS learns from the pass in which it moves and cuts."""

    loss: float  # summed, at the best point
    plane: DualSums
    # This is the plane at the best point, from which the next one differs in few rows.
    base: DualSums | None = None


class Risk(Protocol):
    """A risk supplies the steps of Algorithms 1 and 2 that depend on the loss."""

    def cut(self, w: Vector) -> Steps[tuple[float, DualSums]]:
        """Return the summed loss at w, and the plane there."""

    def cache(self, w: Vector) -> Steps[float]:
        """Cache the rows' scores at w, and return its objective."""

    def search(self, w: Vector, direction: Vector) -> Steps[float]:
        """Return the length to the exact minimum on a line from w, whose scores are cached."""

    def move_and_cut(self, length: float, beyond: float, base: DualSums | None) -> Steps[Cut]:
        """Move the cached scores by `length` along that line, and cut at `beyond` further on.

        `base` is that of the last cut.
        """


def risk_of(problem: LinearProblem, keeps_base: bool = False) -> Risk:
    if isinstance(problem, BinaryProblem):
        return _HingeRisk(problem, keeps_base)
    assert isinstance(problem, MulticlassProblem)
    return JointRisk(problem)


@dataclass(frozen=True)
class _HingeRisk:
    problem: BinaryProblem
    keeps_base: bool

    def cut(self, w: Vector) -> Steps[tuple[float, DualSums]]:
        def visit(block: Block) -> None:
            margins = Margins.of(self.problem, block)
            margins.add_loss(block)
            add_plane(block, margins)

        totals = yield from Reduce(visit, {"w": w}, name="cutting plane")
        return float(totals["loss"]), plane_of(self.problem, totals)

    def cache(self, w: Vector) -> Steps[float]:
        return cache_margins(self.problem, w)

    def search(self, w: Vector, direction: Vector) -> Steps[float]:
        line = Line(self.problem, w, direction)
        yield from line.cache_changes()
        return (yield from line.minimise_hinge())

    def move_and_cut(self, length: float, beyond: float, base: DualSums | None) -> Steps[Cut]:
        has_base, keeps_base = base is not None, self.keeps_base

        def visit(block: Block) -> None:
            margins = Margins(self.problem, block.write(MARGIN), *self.problem.targets.of(block))
            changes = block.read(CHANGE)
            in_base = margins.values <= 1 if has_base else False
            margins.values[:] += length * changes
            margins.add_loss(block)
            if keeps_base:
                add_plane(block, margins, in_base, "base")
                in_base = margins.values <= 1
            add_plane(block, margins._replace(values=margins.values + beyond * changes), in_base)

        totals = yield from Reduce(visit, name="cutting plane")

        def after(earlier: DualSums | None, name: str) -> DualSums:
            change = plane_of(self.problem, totals, name)
            return change if earlier is None else combined([earlier, change])

        base = after(base, "base") if keeps_base else None
        return Cut(float(totals["loss"]), after(base, "plane"), base)


def add_plane(block: Block, margins: Margins, less: Any = False, name: str = "plane") -> None:
    """Add the plane at these margins to a reduce, minus the plane of the rows that `less` marks.

    This reads only the rows in which the two planes differ.
    """
    alpha = margins.costs * np.subtract(margins.values <= 1, less, dtype=np.int8)
    block.add_rows(name, alpha * margins.signs)
    block.add(f"{name} dual term", float(alpha.sum()))


def plane_of(problem: BinaryProblem, totals: Totals, name: str = "plane") -> DualSums:
    """Return the plane that `add_plane` added up."""
    return DualSums(problem.penalty.project(totals.pop(name)), float(totals[f"{name} dual term"]))


@dataclass(frozen=True)
class JointRisk:
    """This is the risk of Crammer and Singer, with which OCAS becomes OCAM (section 3.2).

    Each row adds to the plane the term of its worst rival y:

        δ(yᵢ, y) − ρ(yᵢ, y)·(w_yᵢ − w_y)·xᵢ.

    Along a line each term is linear, so a row's loss is their upper envelope, which Algorithm 3
    follows from piece to piece. Unlike the paper, this starts at length 0 and not at −∞, and stops
    at the end of the search's bracket, since no other breakpoints matter.
    """

    problem: MulticlassProblem

    def cut(self, w: Vector) -> Steps[tuple[float, DualSums]]:
        def visit(block: Block) -> None:
            classes, costs = self.problem.targets.of(block)
            losses, rivals = self.problem.worst(block, classes)
            block.add("loss", costs @ losses)
            self._add_plane(block, classes, costs, rivals)

        totals = yield from Reduce(visit, self.problem.by_class(w), name="cutting plane")
        return float(totals["loss"]), self._plane_of(totals)

    def cache(self, w: Vector) -> Steps[float]:
        def visit(block: Block) -> None:
            self._keep_products(block, _SCORE)
            classes, costs = self.problem.targets.of(block)
            losses, _ = self.problem.loss.worst(self._kept(block, _SCORE), classes)
            block.add("loss", costs @ losses)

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

    def move_and_cut(self, length: float, beyond: float, base: DualSums | None) -> Steps[Cut]:
        def visit(block: Block) -> None:
            loss, (classes, costs) = self.problem.loss, self.problem.targets.of(block)
            scores, changes = self._kept(block, _SCORE), self._kept(block, _CHANGE)
            for k, own in enumerate(scores.T):
                own += length * changes[:, k]
                block.write(f"{_SCORE}{k}")[:] = own
            block.add("loss", costs @ loss.worst(scores, classes)[0])
            changes *= beyond
            scores += changes
            self._add_plane(block, classes, costs, loss.worst(scores, classes)[1])

        totals = yield from Reduce(visit, name="cutting plane")
        return Cut(float(totals["loss"]), self._plane_of(totals))

    def _keep_products(self, block: Block, name: str) -> None:
        kept = [block.write(f"{name}{k}") for k in range(self.problem.outputs)]
        products = np.empty((len(kept), len(kept[0])))
        for span in spans(*products.T.shape):
            products[:, span] = block.dot("w", span).T
        for vector, own in zip(kept, products, strict=True):
            vector[:] = own

    def _kept(self, block: Block, name: str) -> Array:
        kept = np.empty((self.problem.outputs, len(block.numbers)))
        for k, own in enumerate(kept):
            own[:] = block.read(f"{name}{k}")
        return kept.T

    def _add_plane(self, block: Block, classes: Array, costs: Vector, rivals: Array) -> None:
        """Add the plane of these rivals to the reduce.

        A row counts for only two classes, so a product with a whole stack would be mostly zeros.
        """
        loss = self.problem.loss
        alpha = costs * loss.rhos[classes, rivals]
        for k in range(self.problem.outputs):
            block.add_rows(f"plane {k}", alpha * (classes == k) - alpha * (rivals == k))
        block.add("plane dual term", float(costs @ loss.deltas[classes, rivals]))

    def _plane_of(self, totals: Totals) -> DualSums:
        image = np.concatenate([totals.pop(f"plane {k}") for k in range(self.problem.outputs)])
        return DualSums(self.problem.penalty.project(image), float(totals["plane dual term"]))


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
        for rival in range(scores.shape[1]):
            other = loss.term(scores, i, own, rival)
            if other > value:
                value, slope = other, loss.term_slope(changes, i, own, rival)
        total += costs[i] * slope
        length = 0.0
        while length <= bracket.end:
            # The next piece is the steeper line that crosses this one first.
            crossing, next_value, next_slope = math.inf, value, slope
            for rival in range(scores.shape[1]):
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
