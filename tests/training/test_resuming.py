import functools
import logging
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import streamsvm
from streamsvm.reporting.events import Stepped
from streamsvm.training.checkpoint import Checkpoint
from tests.support import reference
from tests.support.data import flip_byte, libsvm_text, snapshot, synthetic
from tests.support.engines import cramp
from tests.support.methods import MAIN_METHODS, METHODS, loss_of, problems_of, reach

X, Y = synthetic(rows=1000)
CHECKPOINT = Path("m.checkpoint")


@pytest.fixture(autouse=True)
def _store(caplog):
    caplog.set_level(logging.INFO, "streamsvm")
    streamsvm.convert((X, Y), "data.zarr", block_size="16KiB")


def train(data="data.zarr", **options):
    return streamsvm.train(
        data, **{"output": "m.npz", "resume": True, "tol": 1e-5, "loss": "hinge"} | options
    )


@functools.cache
def optimum(**loss):
    return reference.optimum(X, Y, **loss)


def interrupt(event):
    if isinstance(event, Stepped):
        os.kill(os.getpid(), signal.SIGINT)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.mostly_long(but=MAIN_METHODS)
def test_a_run_that_is_stopped_after_every_step_is_the_unbroken_one(method, monkeypatch):
    cramp(monkeypatch.setattr)
    loss, intercept = problems_of(method)[1]
    options = METHODS[method] | {"loss": loss, "intercept": intercept, "tol": reach(method, 0.01)}
    whole, resumed, stops = streamsvm.train("data.zarr", **options), None, 0
    while resumed is None:
        try:
            resumed = train(**options, listener=interrupt)
        except streamsvm.Interrupted:
            stops += 1
    assert stops >= max(len(whole.history) - 2, 1)
    assert resumed.model.weights.tobytes() == whole.model.weights.tobytes()
    assert (resumed.iterations, resumed.lower_bound) == (whole.iterations, whole.lower_bound)


@pytest.mark.parametrize("limit", [{"max_passes": 3}, {"max_time": 0}])
def test_a_limit_leaves_the_best_model_and_a_checkpoint(limit, caplog):
    stopped = train(**limit)
    assert "starts afresh" in caplog.text
    assert (stopped.converged, stopped.resumed_from, [stopped.stop_reason]) == (
        False,
        None,
        [*limit],
    )
    assert stopped.passes <= 3
    saved = streamsvm.load_model("m.npz")
    assert stopped.objective == pytest.approx(reference.objective_of(saved, X, Y))

    resumed = train()
    assert (resumed.converged, resumed.resumed_from) == (True, stopped.iterations)
    assert resumed.passes > stopped.passes
    assert resumed.seconds > stopped.seconds
    assert np.array_equal(resumed.model.coef, train(output=None, resume=False).model.coef)
    assert not CHECKPOINT.exists()


@pytest.mark.parametrize("keep", [False, True])
def test_a_finished_run_is_not_repeated(keep, caplog):
    first, again = train(keep_checkpoint=keep), train(keep_checkpoint=keep)
    assert "already finished" in caplog.text
    assert (again.converged, again.iterations) == (True, first.iterations)
    assert np.array_equal(again.model.coef, first.model.coef)
    assert CHECKPOINT.exists() == keep


@pytest.mark.parametrize("method", METHODS)
def test_a_tighter_tolerance_starts_from_the_saved_model(method, caplog):
    loss = loss_of(method)
    first = train(tol=0.3, solver="cpa" if loss["loss"] == "hinge" else "dcd", **loss)
    second = train(tol=reach(method), **METHODS[method])
    assert "Starting from the saved model" in caplog.text
    assert (second.converged, second.resumed_from) == (True, first.iterations)
    assert second.history[: len(first.history) - 1] == first.history[:-1]
    assert second.lower_bound <= optimum(**loss)


def test_another_solver_starts_from_the_checkpoints_model(caplog):
    stopped, resumed = train(max_passes=3), train(solver="alm")
    assert "another solver" in caplog.text
    assert (resumed.converged, resumed.resumed_from) == (True, stopped.iterations)


@pytest.mark.parametrize("method", ["dcd", "alm", "newton", "lbfgs", "ocas", "hyperpass"])
def test_another_budget_and_thread_count_are_accepted(method, monkeypatch):
    stopped = train(max_passes=4, threads=2, **METHODS[method])
    cramp(monkeypatch.setattr)
    resumed = train(threads=1, tol=1e-3, **METHODS[method])
    assert (resumed.converged, resumed.resumed_from) == (True, stopped.iterations)
    assert resumed.lower_bound <= reference.optimum(X, Y, **loss_of(method))


def test_text_resumes_until_it_changes():
    Path("data.libsvm").write_text(libsvm_text(X, Y))
    stopped = train("data.libsvm", max_passes=2)
    assert train("data.libsvm", max_passes=4).resumed_from == stopped.iterations
    Path("data.libsvm").write_text(libsvm_text(X, np.append(-Y[0], Y[1:])))
    with pytest.raises(streamsvm.InputError, match="belongs to other data"):
        train("data.libsvm")


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"C": 2}, r"another objective \(-C was 1.0, now 2.0\)"),
        ({"intercept": "free"}, "--intercept was penalized, now free"),
        ({"positive": -1}, "--positive was not given"),
        ({"resume": False}, "unfinished run. Pass --resume"),
        ({"restart": True}, "contradict"),
    ],
)
def test_an_unfinished_run_is_never_lost(options, fault, tmp_path):
    train(max_passes=2)
    before = snapshot(tmp_path)
    with pytest.raises(streamsvm.StreamSVMError, match=fault):
        train(**options)
    assert snapshot(tmp_path) == before


def test_restart_discards_it_but_nothing_else_in_its_folder():
    train(max_passes=2)
    (CHECKPOINT / "notes.bin").write_text("mine")
    assert train(C=2, resume=False, restart=True).resumed_from is None
    assert [path.name for path in CHECKPOINT.iterdir()] == ["notes.bin"]


@pytest.mark.parametrize(
    "damage", [lambda path: flip_byte(path, -20), lambda path: os.truncate(path, 8)]
)
def test_damage_to_any_file_of_a_checkpoint_is_noticed(damage):
    train(max_passes=3)
    paths = list(CHECKPOINT.iterdir())
    assert len(paths) > 5
    for path in paths:
        content = path.read_bytes()
        damage(path)
        with pytest.raises(streamsvm.DamagedError, match="--restart"):
            train()
        path.write_bytes(content)


def test_an_array_that_has_not_changed_is_not_written_again():
    files = []

    def look(event):
        if CHECKPOINT.exists():
            arrays = Checkpoint(CHECKPOINT).header["arrays"]
            files.append((arrays["state.system"]["file"], arrays["state.w"]["file"]))

    train(solver="alm", alm_step="exact", max_passes=6, checkpoint_every=0, listener=look)
    factors, iterates = zip(*files, strict=True)
    assert len(set(factors)) == 1 < len(set(iterates))


def test_pegasos_has_its_100_epochs_after_any_other_solver_and_more_on_request():
    first = train(solver="cpa", validate=0.2, max_passes=6)
    for _ in range(2):
        assert train(solver="pegasos", validate=0.2).iterations == first.iterations + 100
    assert train(solver="pegasos", validate=0.2, max_passes=350).iterations > first.iterations + 100


def test_settings_may_be_numpy_scalars():
    train(tol=np.float32(0.5), C=np.int64(2), shrinking=np.False_, seed=np.uint8(1), max_passes=2)
    assert streamsvm.load_model("m.npz").meta["settings"]["shrinking"] is False
