"""The exact line search against the objective at every breakpoint and between them."""

from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import streamsvm
from streamsvm.blocks.features import StoredFeatures
from streamsvm.engine.operations import Reduce
from streamsvm.engine.plan import Plan
from streamsvm.engine.threaded import ThreadedEngine
from streamsvm.problem.binary import Problem
from streamsvm.problem.costs import Costs
from streamsvm.settings import Objective
from streamsvm.solvers.line_search import Line
from streamsvm.solvers.margins import MARGIN, Margins
from tests.support import reference
from tests.support.data import synthetic


@pytest.mark.parametrize("layout", ["binary-csr", "dense"])
def test_the_hinge_is_minimised_exactly(layout):
    X, y = synthetic(layout, rows=150)
    X, y = X[np.arange(300) % 150].toarray(), np.tile(y, 2)  # So every breakpoint is a tie.
    store, rng = streamsvm.convert((X, y), "data.zarr", block_size="8KiB"), np.random.default_rng(0)
    kinds = set()
    for _ in range(60):
        C = 10 ** rng.uniform(-3, 2)
        problem = Problem.of(Objective(C), np.arange(2), Costs(np.full(2, C), np.ones(2)))
        w = rng.integers(-1, 2, X.shape[1] + 1) / 2  # Some margins are exactly 1.
        direction = (rng.normal(size=len(w)) - rng.random() * w) * 10 ** rng.uniform(-6, 6)

        def cache_margins(block, problem=problem):
            block.write(MARGIN)[:] = Margins.of(problem, block).values

        def value(length, w=w, direction=direction, C=C):
            moved = w + length * direction
            return reference.objective(moved[:-1], moved[-1], X, y, C)

        features, line = StoredFeatures(store.features), Line(problem, w, direction)
        with ThreadedEngine(store, features, Plan(2, 1, 0, 0, 0), Path()) as engine:
            engine.run(iter(Reduce(cache_margins, {"w": w})))
            engine.run(iter(line.cache_changes()))
            found = engine.run(line.minimise_hinge())

        breakpoints = (y - X @ w[:-1] - w[-1]) / (X @ direction[:-1] + direction[-1])
        far = 100 / np.linalg.norm(direction)
        smooth = minimize_scalar(value, bounds=(0, far), options={"xatol": 1e-14 * far}).x
        best = min(map(value, [0, smooth, *breakpoints[breakpoints > 0]]))
        assert found >= 0
        assert value(found) <= best * (1 + 1e-13)
        is_kink = np.isclose(breakpoints, found, rtol=1e-12, atol=0).any()
        kinds.add("start" if found == 0 else "kink" if is_kink else "between")
    assert kinds == {"start", "kink", "between"}
