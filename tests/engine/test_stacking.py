"""Problems that share a pass on dense rows get the same products from stacks as on their own."""

from pathlib import Path

import numpy as np
import pytest

import streamsvm
from streamsvm.blocks.dense import DenseRows
from streamsvm.engine.coordinator import ThreadedEngine
from streamsvm.engine.memory import MemoryPlan
from streamsvm.engine.operations import Reduce
from streamsvm.solvers import choice
from tests.support import reference
from tests.support.data import many_classes, stored
from tests.support.engines import plain_view

X, Y = many_classes("dense", rows=2000, features=48, classes=range(11))


@pytest.fixture
def store():
    return streamsvm.convert((X, Y), "data.h5", block_size="32KiB")


def test_stacked_products_equal_the_dense_formulas(store, monkeypatch):
    A = np.column_stack([stored(store)[0].toarray(), np.ones(store.rows)])
    weights, widths = np.random.default_rng(0).normal(size=(11, 2, A.shape[1])), []
    dot_stack = DenseRows.dot_stack

    def counted(rows, stack):
        widths.append(stack.shape[1])
        return dot_stack(rows, stack)

    def visit(block):
        block.add_rows("sums", block.dot("u"))
        block.add_squares("squares", block.dot("v"))

    monkeypatch.setattr(DenseRows, "dot_stack", counted)
    steps = {f"{k}.": iter(Reduce(visit, {"u": u, "v": v})) for k, (u, v) in enumerate(weights)}
    with ThreadedEngine(plain_view(store), MemoryPlan(2, 0, 0, 0, 0), Path()) as engine:
        for totals, (u, v) in zip(engine.run_together(steps).values(), weights, strict=True):
            assert totals["sums"] == pytest.approx(A.T @ (A @ u))
            assert totals["squares"] == pytest.approx((A**2).T @ (A @ v))
    assert sorted(widths) == sorted([8, 8, 6] * len(store.blocks))


@pytest.mark.parametrize(
    ("loss", "intercept"), [("logistic", "penalized"), ("squared-hinge", "free")]
)
def test_one_vs_rest_shares_its_correlations(store, loss, intercept, monkeypatch):
    monkeypatch.setattr(choice, "_MANY_ENTRIES", 1)
    problem = {"loss": loss, "intercept": intercept, "C": 0.1}
    result = streamsvm.train(store, **problem)
    assert (result.converged, result.solver) == (True, "lbfgs")
    for k in (0, 10):
        own, signs = result.per_class[k], np.where(k == Y, 1, -1)
        w, b = result.model.coef[k], result.model.intercept[k]
        assert own["objective"] == pytest.approx(reference.objective(w, b, X, signs, **problem))
        assert own["lower_bound"] <= reference.optimum(X, signs, **problem)


def test_a_run_on_stacks_resumes_bit_for_bit(store):
    options = {"loss": "logistic", "solver": "lbfgs", "C": 0.1, "output": "m", "resume": True}
    for passes in (0.5, 5):
        assert not streamsvm.train(store, max_passes=passes, **options).converged
    resumed = streamsvm.train(store, **options)
    unbroken = streamsvm.train(store, **options | {"output": "other"})
    assert resumed.resumed_from > 0
    assert np.array_equal(resumed.model.weights, unbroken.model.weights)
