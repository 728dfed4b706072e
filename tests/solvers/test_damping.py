"""Damping saves `dcd` steps where columns are common, and is eased where it would not."""

import numpy as np
import pytest

import streamsvm
from streamsvm.solvers.dcd import damping, team
from streamsvm.solvers.dcd.descent import Descent
from streamsvm.solvers.order import in_runs
from tests.support import reference
from tests.support.data import synthetic


def steps_of(monkeypatch, data, **options):
    counts, epoch = [], Descent.epoch

    def counted(self, *arguments):
        counts.append(self.active)
        return epoch(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Descent, "epoch", counted)
        return streamsvm.train(data, solver="dcd", **options), sum(counts)


@pytest.mark.parametrize("loss", ["hinge", "squared-hinge"])
@pytest.mark.parametrize("layout", ["dense", "binary-csr"])
def test_it_saves_most_steps_where_columns_are_common(monkeypatch, layout, loss):
    X, y = synthetic(layout, rows=3000)
    problem = {"C": 10, "loss": loss}
    damped, few = steps_of(monkeypatch, (X, y), **problem)
    reference.assert_certified(damped, X, y, reference.optimum(X, y, **problem), **problem)
    monkeypatch.setattr(damping, "_WORTHWHILE", 1.0)
    assert steps_of(monkeypatch, (X, y), **problem)[1] > 3 * few


@pytest.mark.parametrize("intercept", ["penalized", "free", "none"])
def test_it_is_eased_on_separable_rows_at_a_large_cost(intercept):
    """The columns seem to need much damping by the cost, but α stays far below the cost."""
    X, _ = synthetic(rows=300, features=200)
    y = np.where(X @ np.random.default_rng(0).normal(size=200) > 0, 1, -1)
    problem = {"C": 1e4, "intercept": intercept}
    result = streamsvm.train((X, y), solver="dcd", loss="hinge", **problem)
    assert result.converged
    assert result.objective == pytest.approx(reference.objective_of(result.model, X, y, **problem))
    assert result.lower_bound <= reference.optimum(X, y, **problem)


@pytest.mark.parametrize(
    ("loss", "intercept", "threads"),
    [("hinge", "free", 2), ("squared-hinge", "penalized", 4), ("logistic", "none", 3)],
)
def test_a_team_needs_few_more_steps_and_resumes_exactly(monkeypatch, loss, intercept, threads):
    X, y = synthetic(rows=3000)
    store, problem = (
        streamsvm.convert((X, y), "s.zarr", block_size="16KiB"),
        {"loss": loss, "intercept": intercept},
    )
    options, merges, merge = problem | {"threads": threads, "tol": 1e-5}, [], team._merge
    alone = steps_of(monkeypatch, store, **options)[1]
    monkeypatch.setattr(team, "_LEG_VISITS", 200)
    monkeypatch.setattr(team, "_merge", lambda *it: merges.append(len(it[1])) or merge(*it))
    whole, steps = steps_of(monkeypatch, store, **options)
    reference.assert_certified(whole, X, y, reference.optimum(X, y, **problem), 1e-5, **problem)
    assert set(merges) == {threads}
    assert steps < 2 * alone
    options |= {"solver": "dcd", "output": "m", "resume": True}
    assert not streamsvm.train(store, max_passes=2, **options).converged
    assert (streamsvm.train(store, **options).model.weights == whole.model.weights).all()


@pytest.mark.parametrize(("count", "length"), [(0, 1), (50, 1), (50, 16), (64, 16)])
def test_runs_have_each_row_once(count, length):
    rows = np.arange(0, 3 * count, 3, dtype=np.uint32)
    order = in_runs(rows, length, seed=1)
    assert np.array_equal(np.sort(order), rows)
    assert bool(count) == (0 < np.count_nonzero(np.diff(order) != 3) < count / length)
