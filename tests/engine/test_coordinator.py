from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import streamsvm
from streamsvm.engine import paged
from streamsvm.engine.coordinator import ThreadedEngine
from streamsvm.engine.memory import MemoryPlan
from streamsvm.engine.operations import (
    CombinePlanes,
    Gather,
    PlaneProducts,
    Reduce,
    Scatter,
    Scope,
    StorePlane,
    Sweep,
)
from tests.support.data import LAYOUTS, as_csr, stored, synthetic
from tests.support.engines import plain_view


@pytest.fixture(params=LAYOUTS)
def store(request):
    return streamsvm.convert(synthetic(request.param, 2000), "data.zarr", block_size="24KiB")


@contextmanager
def serving(store, spill=False, working_rows=3000):
    """Yield an engine, and a function that runs one operation on it."""
    plan = MemoryPlan(
        2,
        0 if spill else 1,
        working_rows,
        8 * working_rows,
        3,
        plane_slots_in_memory=2,
        reads_ahead=True,
    )
    with ThreadedEngine(plain_view(store), plan, Path()) as engine:
        yield engine, lambda operation: engine.run(iter(operation))


def column(engine, name):
    return np.concatenate(list(engine.row_state[name].windows()))


@pytest.mark.parametrize("spill", [False, True])
def test_a_reduce_is_the_dense_product_and_counts_only_features_read(store, spill):
    X = np.column_stack([stored(store)[0].toarray(), np.ones(store.rows)])
    w = np.random.default_rng(0).normal(size=X.shape[1])

    def visit(block):
        block.write("score")[:] = block.dot("w")
        block.add_rows("back", block.read("score"))

    with serving(store, spill) as (engine, run):
        assert run(Reduce(visit, {"w": w}))["back"] == pytest.approx(X.T @ (X @ w))
        assert column(engine, "score") == pytest.approx(X @ w)
        totals = run(Reduce(lambda block: block.add("sum", block.read("score").sum())))
        assert totals["sum"] == pytest.approx((X @ w).sum())
        assert engine.passes == 1


def test_the_planes_are_a_matrix_partly_on_disk(store, monkeypatch):
    monkeypatch.setattr(paged, "WINDOW", 4)
    vector, *matrix = np.random.default_rng(0).normal(size=(6, store.features + 1))
    scales = np.array([0.5, 0, -2, 0, 1])
    with serving(store) as (_, run):
        for slot, row in [(3, vector), *enumerate(matrix)]:
            run(StorePlane(slot, row))
        assert run(PlaneProducts(vector, 5)) == pytest.approx(matrix @ vector)
        assert run(CombinePlanes(scales)) == pytest.approx(scales @ matrix)


def test_a_sweep_keeps_the_order_given(store):
    with serving(store) as (_, run):
        assert run(Sweep(lambda block, seen: [*seen, block.index], [], [4, 0, 2])) == [4, 0, 2]


@pytest.mark.parametrize("spill", [False, True])
@pytest.mark.parametrize("room", [3000, 300])
def test_gather_takes_the_best_that_fit_and_scatter_writes_them_back(
    store, spill, room, monkeypatch
):
    monkeypatch.setattr(paged, "WINDOW", 700)
    X, w = stored(store)[0].toarray(), np.random.default_rng(0).normal(size=store.features + 1)
    w[-1] = 0.01

    def offer(block):
        block.write("score")[:] = block.dot("w")
        block.offer(block.read("score"))

    def negate(block, _):
        block.write("score")[:] *= -1
        return as_csr(block.rows, store.features).toarray()

    with serving(store, spill, room) as (engine, run):
        totals = run(Reduce(offer, {"w": w}, gather=Gather(("score",))))
        scores, numbers = column(engine, "score").copy(), engine.working_set.numbers
        assert np.array_equal(run(Sweep(negate, None, Scope.WORKING_SET)), X[numbers])
        run(Scatter())
        is_taken = np.isin(np.arange(store.rows), numbers)
        assert np.array_equal(column(engine, "score"), np.where(is_taken, -scores, scores))

    assert totals.gathered_all == (room == 3000) == np.array_equal(is_taken, scores > 0)
    assert 0.6 * min(room, np.count_nonzero(scores > 0)) < len(numbers) <= room
    for block in np.split(np.arange(store.rows), np.cumsum([b.rows for b in store.blocks])[:-1]):
        assert scores[block][is_taken[block]].min() >= scores[block][~is_taken[block]].max()


def test_each_block_but_a_threads_first_is_read_ahead_until_it_stays_in_memory(store, monkeypatch):
    asked, blocks = [], range(len(store.blocks))
    monkeypatch.setattr(ThreadPoolExecutor, "submit", recording_reads(asked))
    with serving(store) as (_, run):
        run(Reduce(lambda block: block.add("rows", len(block.labels))))
        assert not asked
        for expected in blocks[1:], blocks[3:]:  # The plan keeps three blocks mapped.
            run(Reduce(lambda block: block.add("rows", block.rows.size())))
            assert sorted(asked) == [index for index in expected if index != len(blocks) // 2]
            asked.clear()


def recording_reads(asked, submit=ThreadPoolExecutor.submit):
    def record(executor, work, *arguments):
        future = submit(executor, work, *arguments)
        if getattr(work, "__name__", "") == "read_ahead":
            future.result()  # A failure would otherwise go unseen.
            asked.extend(arguments)
        return future

    return record
