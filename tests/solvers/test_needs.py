"""Each solver's stated memory is checked against numpy's allocations, on very wide data."""

import tracemalloc

import pytest
from scipy import sparse

import streamsvm
from streamsvm.options import Method
from streamsvm.solvers.choice import build
from tests.support.data import many_classes, synthetic
from tests.support.engines import cramp
from tests.support.methods import METHODS, problems_of

FEATURES = 200_000
VECTOR = 8 * (FEATURES + 1)


@pytest.mark.parametrize("method", [method for method in METHODS if method != "auto"])
@pytest.mark.mostly_long(but_every=3)
def test_no_solver_holds_more_weight_vectors_than_it_states(method, monkeypatch):
    cramp(monkeypatch.setattr)
    X, y = synthetic(features=1000)
    wide = sparse.csr_array((X.data, 200 * X.indices, X.indptr), (len(y), FEATURES))
    store = streamsvm.convert((wide, y), "data.zarr", block_size="16KiB")
    _, intercept = problems_of(method)[1]
    options = {"intercept": intercept, "tol": 1e-9, "threads": 2, "output": "m", "restart": True}
    options |= METHODS[method] | {"max_passes": 4 if "dcd" in method else 16, "checkpoint_every": 0}
    start = streamsvm.train(store, **options).model  # This also imports and compiles.

    solver = build(Method.from_document(METHODS[method]))
    needs, narrower = solver.needs(FEATURES), solver.needs(FEATURES // 2)
    # The part that grows with the features is twice what halving them saves, here on two threads.
    stated = 2 * sum(
        sign * (some.fixed_bytes + 2 * some.thread_bytes + 4 * some.slot_bytes)
        for sign, some in ((1, needs), (-1, narrower))
    )
    for warm_start in (None, start):
        tracemalloc.start()
        try:
            streamsvm.train(store, warm_start=warm_start, **options)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert 2 * VECTOR < peak <= stated + VECTOR * (0.5 + 2 * bool(warm_start))


@pytest.mark.long
def test_softmax_holds_no_more_than_it_states(monkeypatch):
    cramp(monkeypatch.setattr)
    X, y = many_classes(features=1000)
    wide = sparse.csr_array((X.data, 50 * X.indices, X.indptr), (len(y), FEATURES // 4))
    store = streamsvm.convert((wide, y), "data.zarr", block_size="8KiB")
    options = {"multiclass": "softmax", "intercept": "free", "threads": 2, "C": 1e4, "tol": 0.1}
    streamsvm.train(store, max_passes=3, **options)
    tracemalloc.start()
    try:
        streamsvm.train(store, **options)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    needs = build(Method(solver="lbfgs"), outputs=4).needs(FEATURES // 4)
    assert 2 * VECTOR < peak <= needs.fixed_bytes + 4 * needs.slot_bytes
