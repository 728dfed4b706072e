"""These tests really kill workers, schedulers and coordinators."""

import logging
import os
import signal
from pathlib import Path

import dask
import psutil
import pytest

import streamsvm
from streamsvm.engine.backend import WorkerFailures
from streamsvm.engine.cluster import backend
from streamsvm.reporting.errors import WorkersLost
from streamsvm.training import modelling, plan
from tests.support import reference
from tests.support.clusters import PLAIN, ForkedLoopback, kill_during
from tests.support.commands import command, finish, start
from tests.support.data import many_classes, synthetic
from tests.support.engines import cramp
from tests.support.many_labels import assert_each_certified, many_labels
from tests.support.methods import METHODS, reach
from tools.loopback import wait_for

X, Y = synthetic(rows=1500)
CHECKPOINT = Path("data.model.checkpoint/checkpoint.json")
ENDLESS = "train", "data.zarr", "--solver", "cpa", "--tol", 1e-12, "--checkpoint-every", 0


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ForkedLoopback(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_workers(6, *PLAIN)
        yield cluster


@pytest.fixture(autouse=True)
def store(caplog):
    caplog.set_level(logging.INFO, "streamsvm")
    return streamsvm.convert((X, Y), "data.zarr", block_size="10KiB")


def with_a_spare(cluster):
    if len(cluster.workers()) < 2:
        cluster.add_workers(1, *PLAIN)
    return cluster


@pytest.mark.parametrize(
    ("method", "options", "where"),
    [
        ("dcd", {"checkpoint_every": 0, "output": "m"}, ("visits.Visit", "dot", 11)),
        ("dcd", {"checkpoint_every": 0}, ("paged.PagedVector", "read", 3)),
        ("pegasos", {}, ("shard.Shard", "sweep", 3)),
    ],
    ids=["in-a-pass", "in-a-checkpoint", "in-a-sweep-before-any-checkpoint"],
)
@pytest.mark.mostly_long(but_every=3)
def test_a_run_outlives_a_worker(cluster, store, method, options, where, caplog):
    victim, steps = kill_during(with_a_spare(cluster), *where), []
    before = len(cluster.workers())
    options |= METHODS[method] | {"tol": reach(method, 1e-5), "C": 0.1}
    result = streamsvm.train(store, client=cluster.client, listener=steps.append, **options)

    reference.assert_certified(result, X, Y, reference.optimum(X, Y, C=0.1), options["tol"], C=0.1)
    assert f"Lost the worker {victim}." in caplog.text
    assert steps[-1].workers == before - 1 == len(cluster.workers())
    assert [step.passes for step in steps] == sorted(step.passes for step in steps)
    if method == "dcd":  # No step before the checkpoint is taken again.
        assert [step.iteration for step in steps] == list(range(1, result.iterations + 1))
        assert result.model.weights == pytest.approx(
            streamsvm.train(store, **options).model.weights
        )
    assert "asyncio" not in caplog.text
    assert {path.name for path in Path().iterdir()} <= {"data.zarr", "m"}


@pytest.mark.long
def test_crammer_singer_outlives_a_worker_that_holds_its_slots(cluster, caplog, monkeypatch):
    store = streamsvm.convert(many_classes(rows=1500), "many.zarr", block_size="10KiB")
    options = {"multiclass": "crammer-singer", "solver": "dcd", "C": 0.1, "checkpoint_every": 0}
    cramp(monkeypatch.setattr, 0.4)
    cramp(monkeypatch.setattr, 0.4, backend)
    victim = kill_during(with_a_spare(cluster), "visits.Visit", "dot", 3)
    there, here = (streamsvm.train(store, client=at, **options) for at in (cluster.client, None))
    assert f"Lost the worker {victim}." in caplog.text
    assert (there.converged, there.iterations) == (True, here.iterations)
    assert there.model.weights == pytest.approx(here.model.weights)


def test_softmax_outlives_a_worker(cluster, caplog):
    store = streamsvm.convert(many_classes(rows=1500), "many.zarr", block_size="10KiB")
    victim = kill_during(with_a_spare(cluster), "visits.Visit", "dot", 5)
    options = {"multiclass": "softmax", "checkpoint_every": 0}
    result = streamsvm.train(store, client=cluster.client, **options)
    assert f"Lost the worker {victim}." in caplog.text
    assert result.converged
    assert result.model.weights == pytest.approx(streamsvm.train(store, **options).model.weights)


def test_a_loss_at_a_limit_keeps_the_best_model(cluster, store, caplog):
    # The first read of row state is for the run's only checkpoint.
    victim = kill_during(with_a_spare(cluster), "paged.PagedVector", "read", 1)
    options = {"solver": "dcd", "tol": 1e-12, "max_passes": 5, "output": "m", "restart": True}
    result = streamsvm.train(store, client=cluster.client, **options)
    unbroken = streamsvm.train(store, **options)
    assert f"Lost the worker {victim}." in caplog.text
    assert result.lower_bound == unbroken.lower_bound
    assert result.objective <= unbroken.history[-2]["objective"]


def test_pruned_labels_outlive_a_worker(cluster, caplog, monkeypatch):
    monkeypatch.setattr(modelling, "MOST_DENSE_WEIGHTS", 0)
    monkeypatch.setattr(plan, "LARGEST_GROUP", 2)
    X, Y = many_labels(rows=600, labels=4)
    store = streamsvm.convert((X, Y), "labels.zarr", multilabel=True, block_size="10KiB")
    victim = kill_during(with_a_spare(cluster), "visits.Visit", "dot", 7)
    result = streamsvm.train(store, C=0.3, solver="dcd", checkpoint_every=0, client=cluster.client)
    assert f"Lost the worker {victim}." in caplog.text
    assert_each_certified(result, X, Y, 0.3)


def test_scoring_outlives_a_worker(cluster, store, caplog):
    model = streamsvm.train(store).model
    victim = kill_during(with_a_spare(cluster), "visits.Visit", "dot", 2)
    scores = streamsvm.predict(model, store, scores=True, client=cluster.client)
    assert scores == pytest.approx(X @ model.coef[0] + model.intercept[0])
    assert f"Lost the worker {victim}." in caplog.text


def test_a_new_worker_joins_at_a_checkpoint(cluster, store):
    counts = []

    def listen(step):
        counts.append(step.workers)
        if step.iteration == 2:
            cluster.add_workers(1, *PLAIN)

    options = {"solver": "ocas", "max_passes": 9, "checkpoint_every": 0}
    result = streamsvm.train(store, client=cluster.client, listener=listen, **options)
    assert counts[:4] == [counts[0]] * 2 + [counts[0] + 1] * 2
    assert result.objective == pytest.approx(streamsvm.train(store, **options).objective)


def test_losses_without_progress_end_the_job():
    losses = WorkerFailures()
    for has_advanced in [False] * 4 + [True] + [False] * 3:
        losses.survive(WorkersLost("Lost one."), has_advanced)
    with pytest.raises(streamsvm.ClusterError, match="5 losses with no progress"):
        losses.survive(WorkersLost("Lost one."), False)


def assert_resumes():
    resumed = command("train", "data.zarr", "--solver", "cpa", "--tol", 0.1, "--resume", "--json")
    assert (resumed.code, resumed.json["resumed_from"] > 0) == (0, True)


def assert_gives_up_when_frozen(cluster):
    def freeze(step):
        cluster.scheduler.suspend()

    try:
        with (
            dask.config.set({"distributed.scheduler.worker-ttl": "2s"}),
            pytest.raises(streamsvm.ClusterError, match=r"stopped answering.*saved no checkpoint"),
        ):
            streamsvm.train("data.zarr", solver="cpa", client=cluster.client, listener=freeze)
    finally:
        cluster.scheduler.resume()


def test_a_killed_scheduler_is_an_error_and_the_run_resumes(tmp_path):
    with ForkedLoopback(tmp_path / "cluster") as cluster:
        with dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}):
            idle = command(*ENDLESS, "--scheduler", cluster.address)
        assert (idle.code, "has no worker" in idle.err) == (2, True)
        cluster.add_workers(1, *PLAIN)
        assert_gives_up_when_frozen(cluster)
        coordinator = start(*ENDLESS, "--scheduler", cluster.address, "--quiet")
        wait_for(CHECKPOINT.exists)
        cluster.scheduler.kill()
        outcome = finish(coordinator)
    assert outcome.code == 2
    assert outcome.err == (
        f"Error: Lost the scheduler at {cluster.address}. "
        "The checkpoint is saved in data.model.checkpoint, and --resume continues from it.\n"
    )
    assert_resumes()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGKILL])
def test_local_workers_serve_until_their_coordinator_ends_and_no_longer(signum, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    coordinator = start(*ENDLESS, "--workers", 2, env=os.environ | {"TMPDIR": str(temporary)})
    try:
        wait_for(CHECKPOINT.exists)
        nodes = psutil.Process(coordinator.pid).children()
        for node in nodes:
            node.terminate()  # A batch system signals every process of a job.
    finally:
        coordinator.send_signal(signum)
    outcome = finish(coordinator)
    if signum == signal.SIGTERM:
        assert (outcome.code, "Lost" in outcome.err) == (143, False)
    assert len(nodes) == 3
    wait_for(lambda: all(map(has_ended, nodes)))
    assert not list(temporary.iterdir())
    assert_resumes()
