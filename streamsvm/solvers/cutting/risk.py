"""The summed loss, as the cutting-plane methods see it, and that of the hinge for two classes."""

from dataclasses import dataclass
from typing import Protocol

from streamsvm.arrays import Vector
from streamsvm.engine.operations import Block, Reduce, Steps, Totals
from streamsvm.problem.binary import Problem
from streamsvm.problem.certificate import AnyProblem, Dual
from streamsvm.solvers.cutting.joint_risk import JointRisk
from streamsvm.solvers.line_search import Line
from streamsvm.solvers.margins import CHANGE, MARGIN, Margins, cache_margins


class Risk(Protocol):
    def cut(self, w: Vector) -> Steps[tuple[float, Dual]]:
        """The summed loss at w, and the plane there."""

    def cache(self, w: Vector) -> Steps[float]:
        """Keep the rows' scores at w, and return its objective."""

    def search(self, w: Vector, direction: Vector) -> Steps[float]:
        """The length to the exact minimum on a line from the point whose scores are kept."""

    def move_and_cut(self, length: float, beyond: float) -> Steps[tuple[float, Dual]]:
        """Move the kept scores along that line: the summed loss there, and a plane beyond it."""


def risk_of(problem: AnyProblem) -> Risk:
    return _HingeRisk(problem) if isinstance(problem, Problem) else JointRisk(problem)


@dataclass(frozen=True)
class _HingeRisk:
    problem: Problem

    def cut(self, w: Vector) -> Steps[tuple[float, Dual]]:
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

    def move_and_cut(self, length: float, beyond: float) -> Steps[tuple[float, Dual]]:
        def visit(block: Block) -> None:
            margins = Margins(self.problem, block.write(MARGIN), *self.problem.targets(block))
            changes = block.read(CHANGE)
            margins.values[:] += length * changes
            margins.add_loss(block)
            add_plane(block, margins._replace(values=margins.values + beyond * changes))

        totals = yield from Reduce(visit, name="cutting plane")
        return float(totals["loss"]), plane_of(self.problem, totals)


def add_plane(block: Block, margins: Margins) -> None:
    """Let the plane at these margins ride in a reduce. It reads only the violating rows."""
    alpha = margins.costs * (margins.values <= 1)
    block.add_rows("plane", alpha * margins.signs)
    block.add("plane gain", float(alpha.sum()))


def plane_of(problem: Problem, totals: Totals) -> Dual:
    return Dual(problem.movable(totals.pop("plane")), float(totals["plane gain"]))
