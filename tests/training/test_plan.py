"""`auto`: what it chooses, what it says, and that it gets there on data of any scale."""

import logging
import os
import signal

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

import streamsvm
from streamsvm.options import Objective
from streamsvm.problem.certificate import Candidate
from streamsvm.solvers import choice
from streamsvm.solvers.solver import Step
from streamsvm.training.state import Record
from tests.support import reference
from tests.support.data import synthetic


@pytest.fixture(autouse=True)
def _notes(caplog):
    caplog.set_level(logging.INFO, "streamsvm")


def rescaled(features, powers, rows=400):
    X, y = synthetic(rows=rows, features=features)
    return X * 2.0 ** np.random.default_rng(0).integers(*powers, features), y


def with_a_huge_column():
    X, y = synthetic(features=1100)
    return np.column_stack([X.toarray(), 10**6 + 1000 * np.arange(len(y))]), y


@pytest.mark.parametrize(
    ("data", "options", "note"),
    [
        (lambda: synthetic(features=1100), {}, "dcd, because it needs the least work on 1,"),
        (lambda: synthetic("dense", 40_000), {}, "newton, because the rows are many"),
        (lambda: synthetic("dense", 40_000), {"tol": 1e-6}, "alm, because the rows are many"),
        (lambda: rescaled(60, (0, 12)), {}, "alm, because some columns are large"),
        (with_a_huge_column, {}, "alm, because some columns are large"),
        (lambda: synthetic(rows=8000), {"loss": "squared-hinge"}, "newton, because the squared"),
        (lambda: synthetic(features=1100), {"loss": "squared-hinge", "C": 5}, "dcd, because"),
        (synthetic, {"loss": "logistic"}, "newton, because 60 features make a small Hessian"),
        (synthetic, {"loss": "huber"}, "newton, because it is the one for the huber loss"),
        (with_a_huge_column, {"loss": "squared-hinge"}, "newton, because some columns are large"),
        (lambda: rescaled(8, (0, 40)), {}, "barrier, because some columns are large"),
        (synthetic, {"loss": "lp"}, "alm, because it is the one for the lp loss"),
    ],
)
def test_it_says_what_it_chose_and_why(data, options, note, caplog):
    result = streamsvm.train(data(), **{"loss": "hinge"} | options)
    assert f"Training with {note}" in caplog.text
    assert (result.converged, result.solver) == (True, note.split(",")[0])


@pytest.mark.parametrize(
    ("loss", "rows", "C", "exceeds_memory", "first"),
    [
        ("logistic", 10**6, 1, False, "lbfgs"),
        ("logistic", 10**4, 1, False, "dcd"),
        ("logistic", 10**6, 1000, True, "newton"),
        ("squared-hinge", 10**7, 1, False, "lbfgs"),
        ("squared-hinge", 10**6, 1, False, "dcd"),
        ("squared-hinge", 10**6, 1, True, "lbfgs"),
        ("hinge", 10**7, 1, True, "dcd"),
    ],
)
def test_a_smooth_loss_on_many_wide_rows_goes_to_lbfgs(loss, rows, C, exceeds_memory, first):
    shape = choice.DataShape(rows, 50_000, C * rows, 1.0, 0.01, None, exceeds_memory)
    ranked, _ = choice.rank(Objective(loss=loss, C=C), 1e-3, shape)
    assert ranked[0] == first
    assert "newton" in ranked


def test_a_solver_that_the_budget_refuses_is_passed_over(caplog):
    store = streamsvm.convert(rescaled(1000, (0, 8)), "data.zarr")
    with pytest.raises(streamsvm.BudgetError, match="with dcd") as refusal:
        streamsvm.train(store, memory="100MB", loss="hinge")
    result = streamsvm.train(store, memory=refusal.value.needed, max_passes=2, loss="hinge")
    assert (result.solver, "because --memory is too small for alm" in caplog.text) == ("dcd", True)


def test_an_option_of_one_solver_chooses_it():
    assert streamsvm.train(synthetic(), alm_step="exact").solver == "alm"


@pytest.mark.parametrize("loss", ["hinge", "squared-hinge", "lp", "huber", "logistic"])
@pytest.mark.parametrize("intercept", ["penalized", "free"])
@pytest.mark.parametrize("load", [load_breast_cancer, load_digits, load_wine])
def test_unscaled_real_data_is_certified(load, intercept, loss):
    X, y = load(return_X_y=True)
    y, problem = np.where(y == 1, 1, -1), {"loss": loss, "intercept": intercept}
    result = streamsvm.train((X, y), **problem)
    assert result.converged
    assert result.objective == pytest.approx(reference.objective_of(result.model, X, y, **problem))


def test_it_changes_method_at_a_stall_and_resumes_across_the_change(monkeypatch, caplog):
    monkeypatch.setattr(choice, "rank", lambda *_: (["dcd", "alm"], "it mistakes the data"))
    store = streamsvm.convert(with_a_huge_column(), "data.zarr", block_size="16KiB")
    whole, resumed = streamsvm.train(store), None
    assert (whole.converged, whole.solver) == (True, "alm")
    assert "Changing to alm, because dcd has slowed" in caplog.text

    def interrupt(_):
        os.kill(os.getpid(), signal.SIGINT)

    interruptions = 0
    while resumed is None:
        try:
            resumed = streamsvm.train(store, output="m.npz", resume=True, listener=interrupt)
        except streamsvm.Interrupted:
            interruptions += 1
    assert interruptions >= whole.iterations - 1 > 8
    assert resumed.model.weights.tobytes() == whole.model.weights.tobytes()


@pytest.mark.parametrize(("rise", "has_stalled"), [(100.0, False), (1.0, True), (0.0, True)])
def test_a_rising_bound_is_progress_while_no_model_beats_zero(rise, has_stalled):
    record = Record(np.zeros(2), objective=1e6, lower_bound=1.0)
    for _ in range(200):
        record = record.after(Step(None, Candidate(np.ones(2), 2e6), record.lower_bound + rise))
    assert record.has_stalled(50, heeds_bound=True) == has_stalled
