"""These tests check what each method promises beyond reaching the optimum."""

import numpy as np
import pytest
from scipy.optimize import minimize

import streamsvm
from streamsvm.blocks.dense import DenseRows
from streamsvm.options import Objective
from streamsvm.problem.binary import BinaryProblem
from streamsvm.problem.targets import Costs, OneAgainstRest
from streamsvm.solvers import hessian
from streamsvm.solvers.cutting.bundle import best_mixture
from streamsvm.training.state import Record
from tests.support import reference
from tests.support.data import synthetic


@pytest.fixture
def steps(monkeypatch):
    """Collect every step of a run, as the solver reported it."""
    seen, after = [], Record.after
    monkeypatch.setattr(Record, "after", lambda self, step: seen.append(step) or after(self, step))
    return seen


@pytest.fixture(scope="module")
def tall(tmp_path_factory):
    path = tmp_path_factory.mktemp("tall") / "data.zarr"
    return streamsvm.convert(synthetic("binary-csr", rows=20_000), path, block_size="32KiB")


@pytest.mark.parametrize(
    ("solver", "rises"), [("ocas", False), ("hyperpass", False), ("cpa", True)]
)
def test_a_line_search_keeps_the_objective_from_rising(steps, solver, rises):
    streamsvm.train(synthetic(), solver=solver, tol=1e-4)
    objectives = np.array([step.candidate.objective for step in steps])
    assert len(objectives) > 3
    assert (objectives[1:] > objectives[:-1] * (1 + 1e-12)).any() == rises


def test_ocas_needs_a_fraction_of_the_cuts_of_cpa(tall):
    ocas, cpa = (streamsvm.train(tall, solver=solver, threads=1) for solver in ("ocas", "cpa"))
    assert ocas.converged
    assert cpa.iterations > 3 * ocas.iterations


def test_shrinking_saves_hyperpass_dot_products_and_passes():
    store = streamsvm.convert(synthetic("binary-csr", rows=20_000), "data.zarr")
    shrunk, whole = (
        streamsvm.train(store, solver="hyperpass", shrinking=shrinking, tol=1e-4)
        for shrinking in (True, False)
    )
    assert shrunk.converged
    assert whole.dot_products > max(2 * shrunk.dot_products, whole.iterations * store.rows)
    assert whole.passes > 4 * shrunk.passes


def test_hyperpass_starts_wide_data_where_pegasos_ends():
    data = synthetic(features=1500)
    pegasos = streamsvm.train(data, solver="pegasos", max_passes=20)
    hyperpass = streamsvm.train(data, solver="hyperpass", tol=0.01)
    assert hyperpass.history[0]["objective"] == pytest.approx(pegasos.history[-1]["objective"])
    reference.assert_certified(hyperpass, *data, reference.optimum(*data), tol=0.01)


@pytest.mark.parametrize(("batch_size", "gap"), [(1, 0.05), (64, 0.1), (10**6, 0.5)])
def test_pegasos_stops_after_100_epochs_with_a_true_gap(batch_size, gap):
    X, y = synthetic()
    result = streamsvm.train((X, y), solver="pegasos", batch_size=batch_size, tol=1e-9)
    assert (result.iterations, result.stop_reason) == (100, "max_passes")
    assert result.lower_bound <= reference.optimum(X, y) <= result.objective
    assert result.objective == pytest.approx(reference.objective_of(result.model, X, y))
    assert result.gap < gap


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_newton_does_most_of_its_steps_on_samples(loss):
    store = streamsvm.convert(synthetic("dense", rows=200_000), "data.zarr", block_size="256KiB")
    result = streamsvm.train(store, solver="newton", loss=loss)
    assert result.converged
    assert result.passes <= 6 < result.iterations


def test_the_best_mixture_is_that_of_a_general_solver():
    rng = np.random.default_rng(0)
    for _ in range(20):
        # These planes are linearly dependent, and some are repeated.
        planes = rng.normal(size=(12, 4))[rng.integers(12, size=12)]
        gram, gains, start = planes @ planes.T, rng.normal(size=12), np.eye(12)[0]

        def loss(mixture, gram=gram, gains=gains):
            return mixture @ (0.5 * gram @ mixture - gains)

        simplex = {"type": "eq", "fun": lambda mixture: mixture.sum() - 1}
        expected = minimize(loss, start, bounds=[(0, 1)] * 12, constraints=simplex, tol=1e-13)
        found = best_mixture(gram, gains, start, accuracy=1e-10)
        assert (found.min() >= 0, found.sum()) == (True, pytest.approx(1))
        assert loss(found) == pytest.approx(expected.fun, abs=1e-8)


@pytest.mark.parametrize(
    ("intercept", "error"), [("penalized", 1e-7), ("none", 1e-7), ("free", 0.05)]
)
def test_the_row_space_solve_is_the_dense_one(intercept, error):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(20, 50)) * 10 ** rng.uniform(-1, 3, 50)).astype(np.float32)
    h, rhs = rng.random(20), rng.normal(size=51)
    problem = BinaryProblem.of(
        Objective(intercept=intercept), OneAgainstRest(np.arange(2), 1, Costs(*np.ones((2, 2))))
    )
    extended = np.column_stack([X, np.full(20, intercept != "none")]).astype(np.float64)
    matrix = np.diag([1.0] * 50 + [intercept != "free"]) + extended.T @ (h[:, None] * extended)
    expected = np.linalg.solve(matrix, problem.penalty.project(rhs))
    found = hessian.solve_in_row_space(problem, DenseRows(X), h, rhs)
    assert np.linalg.norm(found - expected) <= error * np.linalg.norm(expected)
