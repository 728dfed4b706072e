"""The exact line search is checked against the objective at every breakpoint and between them."""

from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import streamsvm
from streamsvm.engine.coordinator import ThreadedEngine
from streamsvm.engine.memory import MemoryPlan
from streamsvm.engine.operations import Reduce
from streamsvm.options import Objective
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.multiclass import CrammerSinger, MulticlassProblem
from streamsvm.problem.penalty import L2
from streamsvm.problem.targets import Classes, Costs, OneAgainstRest
from streamsvm.solvers.cutting.risk import JointRisk
from streamsvm.solvers.line_search import Line
from streamsvm.solvers.margins import MARGIN, Margins
from tests.support import reference
from tests.support.data import many_classes, synthetic
from tests.support.engines import plain_view


@pytest.mark.parametrize("layout", ["binary-csr", "dense"])
def test_the_hinge_is_minimised_exactly(layout):
    X, y = synthetic(layout, rows=150)
    X, y = X[np.arange(300) % 150].toarray(), np.tile(y, 2)  # So every breakpoint is a tie.
    store, rng = streamsvm.convert((X, y), "data.zarr", block_size="8KiB"), np.random.default_rng(0)
    kinds = set()
    for _ in range(60):
        C = 10 ** rng.uniform(-3, 2)
        problem = BinaryProblem.of(
            Objective(C=C), OneAgainstRest(np.arange(2), 1, Costs(np.full(2, C), np.ones(2)))
        )
        w = rng.integers(-1, 2, X.shape[1] + 1) / 2  # Some margins are exactly 1.
        direction = (rng.normal(size=len(w)) - rng.random() * w) * 10 ** rng.uniform(-6, 6)

        def cache_margins(block, problem=problem):
            block.write(MARGIN)[:] = Margins.of(problem, block).values

        def value(length, w=w, direction=direction, C=C):
            moved = w + length * direction
            return reference.objective(moved[:-1], moved[-1], X, y, C)

        line = Line(problem, w, direction)
        with ThreadedEngine(plain_view(store), MemoryPlan(2, 1, 0, 0, 0), Path()) as engine:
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


@pytest.mark.parametrize("rescale", ["margin", "slack"])
@pytest.mark.parametrize("layout", ["binary-csr", "dense"])
@pytest.mark.mostly_long(but_every=3)
def test_the_loss_of_crammer_and_singer_is_minimised_exactly(layout, rescale):
    X, truth = many_classes(layout, rows=30, features=12, classes=range(4))
    X, truth = X[np.arange(60) % 30].toarray(), np.tile(truth, 2)
    store = streamsvm.convert((X, truth), "data.h5", block_size="1KiB")
    A, rng, kinds = np.column_stack([X, np.ones(60)]), np.random.default_rng(0), set()
    for _ in range(30):
        C, deltas = 10 ** rng.uniform(-3, 2), rng.integers(1, 4, (4, 4)) * (1.0 - np.eye(4))
        loss = CrammerSinger(deltas, deltas if rescale == "slack" else np.ones((4, 4)))
        costs = Costs(np.full(4, C), np.ones(4))
        risk = JointRisk(
            MulticlassProblem(
                Classes(np.arange(4, dtype=np.uint16), costs), loss, L2("penalized", 4)
            )
        )
        W = rng.integers(-1, 2, (4, A.shape[1])) / 2  # Some rivals tie at the start.
        D = (rng.normal(size=W.shape) - rng.random() * W) * 10 ** rng.uniform(-6, 6)

        def value(length, W=W, D=D, problem=(X, truth, C, deltas, rescale)):
            moved = W + length * D
            return reference.joint_objective(moved[:, :-1], moved[:, -1], *problem)

        with ThreadedEngine(plain_view(store), MemoryPlan(2, 1, 0, 0, 0), Path()) as engine:
            assert engine.run(risk.cache(W.ravel())) == pytest.approx(value(0))
            found = engine.run(risk.search(W.ravel(), D.ravel()))

        # Find every length at which two terms of a row are equal.
        starts, slopes = (
            loss.rhos[truth] * (S - S[range(60), truth, None]) for S in (A @ W.T, A @ D.T)
        )
        starts += deltas[truth]
        with np.errstate(all="ignore"):
            crossings = (starts[:, None] - starts[..., None]) / (
                slopes[..., None] - slopes[:, None]
            )
        crossings = np.unique(crossings[np.isfinite(crossings) & (crossings > 0)])
        far = 100 / np.linalg.norm(D)
        smooth = minimize_scalar(value, bounds=(0, far), options={"xatol": 1e-14 * far}).x
        assert found >= 0
        assert value(found) <= min(map(value, [0, smooth, *crossings])) * (1 + 1e-13)
        is_kink = np.isclose(crossings, found, rtol=1e-12, atol=0).any()
        kinds.add("start" if found == 0 else "kink" if is_kink else "between")
    assert kinds == {"start", "kink", "between"}
