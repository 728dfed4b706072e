"""The problem of Crammer and Singer is checked against a reference solver and LIBLINEAR."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.svm import LinearSVC

import streamsvm
from streamsvm.reporting.events import Stepped
from streamsvm.solvers import choice
from streamsvm.solvers.dcd import joint
from tests.support import reference
from tests.support.data import LAYOUTS, many_classes, stored, synthetic
from tests.support.engines import cramp

JOINT = {"multiclass": "crammer-singer"}
PLAIN = 1 - np.eye(4)
UNEVEN = np.array([[0, 1, 2, 3], [0.5, 0, 1, 4], [2, 2, 0, 0.25], [1, 3, 1, 0]])


def assert_certified(result, X, y, C=1.0, deltas=PLAIN, rescale="margin", tol=1e-3, **intercept):
    model, truth = result.model, np.unique(y, return_inverse=True)[1]
    problem = X, truth, C, deltas, rescale
    optimum = reference.joint_optimum(*problem, **intercept)
    assert result.converged
    objective = reference.joint_objective(model.coef, model.intercept, *problem)
    assert result.objective == pytest.approx(objective)
    assert result.objective * (1 - tol) <= result.lower_bound <= optimum <= objective * (1 + 1e-6)


@pytest.mark.parametrize("solver", ["dcd", "ocas", "cpa"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.mostly_long(but_every=2)
def test_the_optimum_on_blocks_that_do_not_fit(layout, solver, monkeypatch):
    cramp(monkeypatch.setattr)
    X, y = many_classes(layout, rows=150, features=12)
    store = streamsvm.convert((X, y), "data.h5", block_size="2KiB")
    result = streamsvm.train(store, C=0.2, solver=solver, tol=0.01, **JOINT)
    assert_certified(result, X, y, C=0.2, tol=0.01)
    assert streamsvm.evaluate(result.model, store).objective == pytest.approx(result.objective)


@pytest.mark.parametrize("solver", ["dcd", "ocas"])
@pytest.mark.parametrize(("rescale", "intercept"), [("margin", "none"), ("slack", "penalized")])
def test_costs_of_confusions_and_weights(rescale, intercept, solver):
    X, y = many_classes("dense", rows=150)
    weights = np.random.default_rng(0).integers(4, size=len(y)) / 2
    options = {"cost_matrix": UNEVEN, "rescale": rescale, "intercept": intercept, **JOINT}
    result = streamsvm.train((X, y, weights), class_weight={8: 2}, solver=solver, **options)
    C = weights * np.where(y == 8, 2, 1)
    assert_certified(result, X, y, C, UNEVEN, rescale, intercept=intercept)
    assert (intercept == "none") == (not result.model.intercept.any())
    found = streamsvm.evaluate(result.model, (X, y, weights))
    assert found.objective == pytest.approx(result.objective)


def test_it_is_the_problem_of_liblinear():
    X, y = many_classes("dense")
    theirs = LinearSVC(multi_class="crammer_singer", tol=1e-8).fit(X.toarray(), y)
    ours = streamsvm.train((X, y), tol=1e-6, **JOINT).model
    assert ours.coef == pytest.approx(theirs.coef_, abs=0.02)
    assert ours.intercept == pytest.approx(theirs.intercept_, abs=0.02)


def test_two_classes_have_one_row_and_the_hinge_at_twice_the_cost():
    X, y = synthetic("dense")
    joint = streamsvm.train((X, y), tol=1e-5, **JOINT)
    optimum = reference.optimum(X, y, C=2.0)
    assert joint.lower_bound <= optimum / 2 <= joint.objective * (1 + 1e-6)
    assert reference.objective_of(joint.model, X, y, C=2.0) == pytest.approx(2 * joint.objective)
    assert streamsvm.evaluate(joint.model, (X, y)).objective == pytest.approx(joint.objective)


def test_auto_takes_dcd_and_a_tenth_of_the_passes_of_ocas():
    data, steps = many_classes("dense", rows=2000, classes=range(12)), []
    auto = streamsvm.train(data, tol=0.01, listener=steps.append, **JOINT)
    ocas = streamsvm.train(data, tol=0.01, solver="ocas", **JOINT)
    assert (auto.converged, steps[-1].solver) == (True, "dcd")
    assert 10 * auto.passes <= ocas.passes


@pytest.mark.parametrize("order", ["cyclic", "online"])
def test_the_other_orders_of_dcd(order):
    X, y = many_classes("dense", rows=150)
    assert_certified(streamsvm.train((X, y), dcd_order=order, **JOINT), X, y)


def test_a_warm_start_and_rows_of_zeros():
    X, y = many_classes(rows=150, features=12)
    X = sparse.csr_array(X.multiply(np.arange(150)[:, None] % 5 > 0))
    options = {"solver": "dcd", "intercept": "none", **JOINT}
    start = streamsvm.train((X, y), C=0.3, **options).model
    assert_certified(streamsvm.train((X, y), warm_start=start, **options), X, y, intercept="none")


def test_the_saved_slots_are_a_feasible_dual_point_that_proves_the_bound(monkeypatch):
    cramp(monkeypatch.setattr)
    monkeypatch.setattr(choice, "slots_for", lambda *_: 2)
    store = streamsvm.convert(many_classes("dense", rows=600), "data.h5", block_size="2KiB")
    options = {"cost_matrix": UNEVEN, "rescale": "slack", "C": 3, "tol": 1e-9, "max_passes": 4}
    result = streamsvm.train(store, solver="dcd", checkpoint="run", **options, **JOINT)
    arrays = json.loads(Path("run/checkpoint.json").read_text())["arrays"]
    X, y, _ = stored(store)
    truth, alpha = np.unique(y, return_inverse=True)[1], np.zeros((600, 4))
    for name in ("rows.slot0", "rows.slot1"):
        bits = np.fromfile(Path("run", arrays[name]["file"]), np.uint64)
        rivals = (truth + (bits % 2**16).astype(int)) % 4
        alpha[range(600), rivals] += (bits >> 16 << 16).view(np.float64)
    assert (alpha.min(), np.count_nonzero(alpha, axis=1).max()) == (0, 2)
    assert 2.999 < alpha.sum(axis=1).max() <= 3
    pulls = alpha * UNEVEN[truth]
    scales = np.eye(4)[truth] * pulls.sum(axis=1)[:, None] - pulls
    image = scales.T @ np.column_stack([X.toarray(), np.ones(600)])
    saved = np.fromfile(Path("run", arrays["state.iterate.w"]["file"]))
    assert saved == pytest.approx(image.ravel(), abs=1e-10)
    assert result.lower_bound == pytest.approx(pulls.sum() - 0.5 * np.square(image).sum())


def test_tall_data_reaches_the_optimum_with_fewer_slots_than_rivals(monkeypatch):
    monkeypatch.setattr(joint, "_CHEAP_SLOTS", 0)
    X, truth = many_classes("dense", rows=1500, classes=range(24))
    classes, truth = np.unique(truth, return_inverse=True)
    assert 2 * joint.slots_for(len(classes), 8, 1500) < len(classes)
    result = streamsvm.train((X, truth), C=0.1, solver="dcd", tol=1e-5, **JOINT)
    theirs = LinearSVC(multi_class="crammer_singer", C=0.1, tol=1e-3).fit(X.toarray(), truth)
    deltas = 1 - np.eye(len(classes))
    objective = reference.joint_objective(theirs.coef_, theirs.intercept_, X, truth, 0.1, deltas)
    assert result.converged
    assert result.lower_bound <= objective == pytest.approx(result.objective, rel=1e-3)


def test_with_too_few_slots_the_bound_is_true_and_ocas_finishes(monkeypatch, caplog):
    caplog.set_level("INFO", "streamsvm")
    monkeypatch.setattr(choice, "slots_for", lambda *_: 1)
    X, y = many_classes("dense", rows=150)
    assert_certified(streamsvm.train((X, y), tol=1e-4, **JOINT), X, y, tol=1e-4)
    assert "Changing to ocas" in caplog.text


def test_ocas_does_not_stall_behind_the_bound_of_dcd():
    data = many_classes("dense", rows=1000, classes=range(24))
    options = {"output": "m", "resume": True, "keep_checkpoint": True, **JOINT}
    gap = streamsvm.train(data, tol=1e-4, **options).gap
    assert streamsvm.train(data, solver="ocas", tol=0.7 * gap, **options).converged


def test_an_earlier_checkpoint_of_auto_goes_on_with_ocas():
    samples, steps = Path(__file__).parents[2] / "formats/samples/v4", []
    shutil.copytree(samples / "joint.checkpoint", "run")
    options = {"cost_matrix": samples / "costs", "checkpoint": "run", "resume": True, **JOINT}
    result = streamsvm.train(samples / "classes.libsvm", listener=steps.append, **options)
    assert (result.converged, {it.solver for it in steps if isinstance(it, Stepped)}) == (
        True,
        {"ocas"},
    )
    assert (
        result.iterations
        == streamsvm.load_model(samples / "joint.npz").meta["result"]["iterations"]
    )


def test_dcd_holds_no_more_weights_than_it_states(monkeypatch):
    cramp(monkeypatch.setattr)
    X, y = many_classes(features=500)
    wide = sparse.csr_array((X.data, 100 * X.indices, X.indptr), (len(y), 50_000))
    store = streamsvm.convert((wide, y), "data.zarr", block_size="2KiB")
    options = {"solver": "dcd", "output": "m", "restart": True, "checkpoint_every": 0, **JOINT}
    streamsvm.train(store, max_passes=1, **options)  # This imports and compiles.
    tracemalloc.start()
    try:
        streamsvm.train(store, max_passes=3, tol=1e-9, threads=2, **options)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    stated = joint.JointDCD(0, "permuted", 4, 3).needs(50_000).fixed_bytes
    assert stated / 2 < peak <= stated


def test_the_line_search_saves_iterations():
    data = many_classes("dense", rows=600)
    ocas, cpa = (streamsvm.train(data, solver=it, tol=0.01, **JOINT) for it in ("ocas", "cpa"))
    assert 2 * ocas.iterations < cpa.iterations


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (JOINT | {"solver": "newton"}, "auto, dcd, ocas or cpa"),
        (JOINT | {"shrinking": False}, "does not take --no-shrinking"),
        (JOINT | {"loss": "logistic"}, "hinge"),
        (JOINT | {"intercept": "free"}, "penalized"),
        ({"cost_matrix": UNEVEN}, "--cost-matrix is an option of --multiclass crammer-singer"),
        ({"rescale": "slack"}, "--rescale"),
    ],
)
def test_what_it_does_not_take_is_refused_before_data_is_read(options, message):
    with pytest.raises(streamsvm.StreamSVMError, match=message):
        streamsvm.train("absent.libsvm", **options)
