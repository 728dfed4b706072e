"""With an L1 penalty, `tune` follows a path of C from where the first weight leaves 0.

While all weights are 0, the gradient of the loss is C times a fixed vector. So a pass at C = 1
tells at which C its largest entry reaches the threshold.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamsvm.engine.operations import Block, Needs, Reduce, Steps
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.certificate import LinearProblem
from streamsvm.problem.softmax import SoftmaxProblem
from streamsvm.solvers.margins import Margins
from streamsvm.training.problems import label_sizes, pose
from streamsvm.training.run import Run

_SPAN = 1e4  # The path ends at about this many times the C at which it starts.
_MOST_PROBLEMS = 8  # that are asked. The labels with the most rows get weights first.
_LEAST_COST, _MOST_COST = 1e-90, 1e90


def cost_path(run: Run, ratios: Sequence[float]) -> tuple[list[float], float]:
    """Return the values of C for these positive L1 ratios, and the passes that finding them took.

    The values are 1 and 3 times the powers of 10, so that another run finds the very same ones.
    """
    objective, store = replace(run.objective, C=1.0), run.data.store
    problems = pose(objective, store.classes, label_sizes(store, objective))
    asked = sorted(problems, key=lambda it: -it.targets.costs.sizes.min())[:_MOST_PROBLEMS]
    with run.open_view() as view:
        vector = 8 * asked[0].outputs * (view.dimension + 1)
        needs = Needs(6 * vector, 2 * vector, outputs=asked[0].outputs)
        needs = view.with_own(needs.together(len(asked), 1))
        factory = run.backend.plan(view, needs, f"find a path of C for {run.data.name}", False)
        with factory.open() as engine:
            steps = {f"{k}/": _steepest_slope(it, view.dimension) for k, it in enumerate(asked)}
            slope, passes = max(engine.run_together(steps).values()) or 1.0, engine.passes
    first, last = (
        min(max(ratio / slope, _LEAST_COST), _MOST_COST) for ratio in (min(ratios), max(ratios))
    )
    powers = range(math.floor(math.log10(first)), math.ceil(math.log10(_SPAN * last)) + 1)
    costs = (float(f"{digit}e{power}") for power in powers for digit in (1, 3))
    return [cost for cost in costs if first < cost <= 3 * _SPAN * last], passes


def _steepest_slope(problem: LinearProblem, dimension: int) -> Steps[float]:
    """Return the largest slope of the loss in any weight, where only the intercept may not be 0.

    For one score the intercept is not solved for. The rows that pull it in the stronger direction
    are scaled down instead, which is right to within a factor of 2 for a classifier.
    """
    if isinstance(problem, SoftmaxProblem):
        sums = yield from problem.class_sums()
        sizes = sums[:, -1] if problem.bias else np.ones(len(sums))
        images = sums - np.outer(sizes / sizes.sum(), sums.sum(axis=0))
        return float(np.abs(images[:, :-1]).max(initial=0))
    assert isinstance(problem, BinaryProblem)
    binary, w = problem, np.append(np.zeros(dimension), problem.first_intercept)

    def visit(block: Block) -> None:
        margins = Margins.of(binary, block)
        pulls = margins.signs * binary.alpha_for(margins.values, margins.costs)
        block.add_rows("up", np.maximum(pulls, 0))
        block.add_rows("down", np.maximum(-pulls, 0))

    totals = yield from Reduce(visit, {"w": w}, name="path")
    up, down = totals["up"], totals["down"]
    if problem.bias and (weaker := min(up[-1], down[-1])):
        up, down = up * weaker / up[-1], down * weaker / down[-1]
    return float(np.abs(up - down)[:-1].max(initial=0))
