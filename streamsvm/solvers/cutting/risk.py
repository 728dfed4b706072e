"""The summed loss, as the cutting-plane methods see it, and that of the hinge for two classes."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from streamsvm.engine.operations import Block, Reduce, Steps, Totals
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import Dual, LinearProblem, combined
from streamsvm.solvers.cutting.bundle import Cut
from streamsvm.solvers.cutting.joint_risk import JointRisk
from streamsvm.solvers.line_search import Line
from streamsvm.solvers.margins import CHANGE, MARGIN, Margins, cache_margins
from streamsvm.system.arrays import Vector


class Risk(Protocol):
    def cut(self, w: Vector) -> Steps[tuple[float, Dual]]:
        """The summed loss at w, and the plane there."""

    def cache(self, w: Vector) -> Steps[float]:
        """Keep the rows' scores at w, and return its objective."""

    def search(self, w: Vector, direction: Vector) -> Steps[float]:
        """The length to the exact minimum on a line from the point whose scores are kept."""

    def move_and_cut(self, length: float, beyond: float, base: Dual | None) -> Steps[Cut]:
        """Move the kept scores along that line, and cut beyond it. `base` is the last cut's."""


def risk_of(problem: LinearProblem, keeps_base: bool = False) -> Risk:
    return (
        _HingeRisk(problem, keeps_base)
        if isinstance(problem, BinaryProblem)
        else JointRisk(problem)
    )


@dataclass(frozen=True)
class _HingeRisk:
    problem: BinaryProblem
    keeps_base: bool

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

    def move_and_cut(self, length: float, beyond: float, base: Dual | None) -> Steps[Cut]:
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

        def after(earlier: Dual | None, name: str) -> Dual:
            change = plane_of(self.problem, totals, name)
            return change if earlier is None else combined([earlier, change])

        base = after(base, "base") if keeps_base else None
        return Cut(float(totals["loss"]), after(base, "plane"), base)


def add_plane(block: Block, margins: Margins, less: Any = False, name: str = "plane") -> None:
    """Let the plane at these margins ride in a reduce, less that of the rows marked.

    It reads only the rows in which the two differ.
    """
    alpha = margins.costs * np.subtract(margins.values <= 1, less, dtype=np.int8)
    block.add_rows(name, alpha * margins.signs)
    block.add(f"{name} gain", float(alpha.sum()))


def plane_of(problem: BinaryProblem, totals: Totals, name: str = "plane") -> Dual:
    return Dual(problem.penalty.project(totals.pop(name)), float(totals[f"{name} gain"]))
