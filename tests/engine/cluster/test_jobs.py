"""These tests run jobs on a real scheduler and real workers, started with dask's own commands."""

import functools
import logging
import os
import re
import shutil
import signal
import socket
from pathlib import Path

import dask
import numpy as np
import pytest
from scipy import sparse

import streamsvm
from streamsvm.engine.cluster import backend, connection, engine
from streamsvm.engine.operations import Totals
from streamsvm.engine.working_set import WorkingSet
from streamsvm.solvers.dcd import remote
from tests.support import kernels, reference, regression
from tests.support.clusters import PLAIN, ForkedLoopback, actors_on
from tests.support.commands import command, finish, start
from tests.support.data import flip_byte, libsvm_text, many_classes, synthetic
from tests.support.dna import SMALL, gapped_matrix, peaks, sequences
from tests.support.engines import cramp
from tests.support.methods import MAIN_METHODS, METHODS, loss_of, reach
from tests.support.sparse import Reference
from tools.loopback import wait_for

# Above 1,024 features, the Newton methods gather rows too.
X, Y = synthetic(rows=1500, features=1100)
C = 0.2


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ForkedLoopback(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_workers(1, *PLAIN)
        cluster.add_workers(1, *PLAIN, "--nthreads", 2)
        yield cluster
        # dask logs tracebacks of its own, when a killed process resets a connection.
        assert not re.search(r'File ".*/streamsvm/', cluster.logs())


@pytest.fixture(autouse=True)
def store(caplog):
    caplog.set_level(logging.INFO, "streamsvm")
    return streamsvm.convert((X, Y), "data.zarr", block_size="24KiB")


@functools.cache
def optimum(**loss):
    return reference.optimum(X, Y, C=C, **loss)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.mostly_long(but=MAIN_METHODS)
def test_every_method_certifies_the_optimum_that_it_does_on_threads(cluster, store, method):
    # Each operation costs a round trip, and these methods take hundreds of them.
    is_slow = method in ("alm-gradient", "alm-exact") or method.endswith("no-shrinking")
    options = METHODS[method] | {"C": C, "tol": reach(method, 0.02 if is_slow else 0.003)}
    there = streamsvm.train(store, client=cluster.client, **options)
    here = streamsvm.train(store, **options)
    loss = loss_of(method)
    reference.assert_certified(there, X, Y, optimum(**loss), options["tol"], C=C, **loss)
    assert max(here.lower_bound, there.lower_bound) <= min(here.objective, there.objective)
    assert there.passes == pytest.approx(here.passes, rel=0.5)
    if method in ("dcd", "dcd-cyclic", "dcd-online", "dcd-no-shrinking", "pegasos"):
        assert (there.model.weights == here.model.weights).all()  # No sum decides their steps.


@pytest.mark.parametrize(
    "problem", [{"loss": "hinge", "l1_ratio": 1}, {"loss": "logistic", "l1_ratio": 0.001}]
)
def test_an_l1_penalty(cluster, store, problem, monkeypatch):
    """The first has a matrix that workers add up, and the second a sample that they send."""
    here = streamsvm.train(store, C=0.5, tol=0.01, **problem)
    cramp(monkeypatch.setattr, 0.5, backend)
    there = streamsvm.train(store, client=cluster.client, C=0.5, tol=0.01, **problem)
    assert there.converged
    assert there.objective == pytest.approx(
        Reference(X, Y, 0.5, **problem).objective(there.model.weights)
    )
    assert max(here.lower_bound, there.lower_bound) <= min(here.objective, there.objective)


def test_three_workers_add_their_sums_before_they_send_them(store, tmp_path, monkeypatch):
    options, senders = {"solver": "lbfgs", "loss": "logistic", "C": C}, set()
    answer = engine.RemoteShards.answer

    def spy(shards, task):
        if isinstance(value := answer(shards, task), Totals):
            senders.add(task.key.rsplit("-", 5)[0])
        return value

    monkeypatch.setattr(engine.RemoteShards, "answer", spy)
    with ForkedLoopback(tmp_path) as three:
        three.add_workers(3, *PLAIN)
        there = streamsvm.train(store, client=three.client, **options)
    here = streamsvm.train(store, **options)
    reference.assert_certified(there, X, Y, optimum(loss="logistic"), C=C, loss="logistic")
    assert there.model.weights == pytest.approx(here.model.weights, abs=1e-6)
    assert there.passes == pytest.approx(here.passes)
    assert "add-sums" in senders


def test_workers_map_rows_onto_centres(cluster, store):
    result = streamsvm.train(store, client=cluster.client, centers=20, loss="hinge", **kernels.RBF)
    kernels.assert_certified(result, X, Y, kernels.RBF, result.model.centers)
    found = streamsvm.predict(result.model, store, scores=True, client=cluster.client)
    assert np.ravel(found) == pytest.approx(kernels.scores(result.model, X, **kernels.RBF)[:, 0])


@pytest.mark.long
def test_workers_take_gapped_kmers_of_any_length(cluster):
    rows, y = peaks()
    store, matrix = (
        streamsvm.convert((rows, y), "p.zarr", block_size="4KiB"),
        gapped_matrix(rows, 6, 4),
    )
    result = streamsvm.train(store, client=cluster.client, gapped="6,4", loss="hinge")
    reference.assert_certified(result, matrix, y, reference.optimum(matrix, y))
    found = streamsvm.predict(result.model, store, scores=True, client=cluster.client)
    assert found == pytest.approx(matrix @ result.model.coef[0] + result.model.intercept)


@pytest.mark.parametrize("kind", ["dense", "binary-csr", "dna"])
@pytest.mark.mostly_long(but_every=3)
def test_other_rows_pass_through_a_working_set_that_is_too_small(cluster, kind, monkeypatch):
    rows, y = sequences() if kind == "dna" else synthetic(kind)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    store = streamsvm.convert((rows, y, weights), "other.zarr", block_size="6KiB")
    options = {"solver": "dcd", "C": 0.05, "tol": 0.01}
    options |= SMALL if kind == "dna" else {"dcd_order": "cyclic"}  # Workers then take no steps.
    cramp(monkeypatch.setattr, 0.6)
    cramp(monkeypatch.setattr, 0.6, backend)
    monkeypatch.setattr(backend, "_REPLY_BYTES", 0)  # Then a reply has about one block.
    there, here = (streamsvm.train(store, client=at, **options) for at in (cluster.client, None))
    assert there.converged
    assert (there.iterations, there.passes) == (here.iterations, here.passes)
    assert there.model.weights == pytest.approx(here.model.weights)


def test_workers_step_on_the_rows_that_the_coordinator_has_no_room_for(cluster, monkeypatch):
    monkeypatch.setattr(remote, "SEGMENTS", 3)  # Each costs several round trips.
    problem = {"loss": "hinge", "intercept": "free"}
    rows, y = synthetic(rows=12_000)
    store, sent = streamsvm.convert((rows, y), "long.zarr", block_size="24KiB"), []
    cramp(monkeypatch.setattr, 0.2, backend)
    fill = WorkingSet.fill
    monkeypatch.setattr(WorkingSet, "fill", lambda *it: sent.append(it[1].filled) or fill(*it))
    options = problem | {"solver": "dcd", "C": 0.05, "tol": 0.01, "client": cluster.client}
    whole = streamsvm.train(store, **options)
    optimum = reference.optimum(rows, y, C=0.05, **problem)
    reference.assert_certified(whole, rows, y, optimum, 0.01, C=0.05, **problem)
    assert sum(sent) / whole.passes < 0.2 * len(y)
    assert not streamsvm.train(store, max_passes=1.5, output="m", **options).converged
    resumed = streamsvm.train(store, output="m", resume=True, **options)
    assert (resumed.model.weights == whole.model.weights).all()


@pytest.mark.parametrize(
    ("loss", "solver"), [(regression.ABSOLUTE, "dcd"), (regression.SQUARED, "lbfgs")]
)
@pytest.mark.mostly_long(but_every=2)
def test_workers_read_measurements(cluster, loss, solver, monkeypatch):
    (rows, y), problem = regression.measured(rows=1500), {"loss": loss, "epsilon": 0.1, "C": C}
    store = streamsvm.convert((rows, y), "numbers.zarr", block_size="24KiB")
    cramp(monkeypatch.setattr, 0.5, backend)
    monkeypatch.setattr(remote, "SEGMENTS", 2)
    result = streamsvm.train(store, client=cluster.client, solver=solver, tol=0.01, **problem)
    regression.assert_certified(result, rows, y, 0.01, **problem)
    found = streamsvm.evaluate(result.model, store, client=cluster.client)
    assert found.objective == pytest.approx(result.objective)


def test_many_problems_share_the_workers_passes(cluster):
    store = streamsvm.convert(many_classes(), "many.zarr", block_size="4KiB")
    places = cluster.client, None
    options = {"solver": "dcd", "C": [0.01, 0.1], "folds": 2, "scale": "standard", "tol": 0.01}
    options["normalize"] = "l2"
    there, here = (streamsvm.tune(store, client=at, **options) for at in places)
    assert [it["fold_scores"] for it in there.results] == [it["fold_scores"] for it in here.results]
    assert there.model.weights == pytest.approx(here.model.weights)

    options = {"multiclass": "crammer-singer", "C": 0.1, "tol": 0.02}
    there, here = (streamsvm.train(store, client=at, **options) for at in places)
    assert there.converged
    assert max(here.lower_bound, there.lower_bound) <= min(here.objective, there.objective)
    scores = streamsvm.predict(here.model, store, scores=True, client=cluster.client)
    assert scores == pytest.approx(here.model.decision_function(many_classes()[0]))


@pytest.mark.parametrize("method", ["dcd", "ocas", "alm-newton"])
@pytest.mark.mostly_long(but_every=3)
def test_a_checkpoint_resumes_anywhere(cluster, store, method, monkeypatch):
    monkeypatch.setattr(backend, "_REPLY_BYTES", 0)
    options = METHODS[method] | {"C": C, "tol": 1e-12, "output": "m", "resume": True}
    # Two workers round as two threads do, which decides the rows that ocas puts on the margin.
    two = {"client": cluster.client, "threads": 1}
    others = {"dcd": [{"workers": 3}], "alm-newton": [{"client": cluster.client}, {"threads": 1}]}
    places = [two, {"threads": 2}, two, *others.get(method, [])]
    for leg, place in enumerate(places, 1):
        moved = streamsvm.train(store, max_passes=2.5 * leg, **options, **place)
        stayed = streamsvm.train(
            store, max_passes=2.5 * leg, **options | {"output": "other", "threads": 2}
        )
        assert (moved.resumed_from, moved.iterations) == (stayed.resumed_from, stayed.iterations)
        assert moved.model.weights == pytest.approx(stayed.model.weights, abs=1e-9)
    assert moved.resumed_from > 0


@pytest.mark.parametrize("method", ["alm-newton", "newton", "ocas", "dcd-no-shrinking", "pegasos"])
@pytest.mark.mostly_long(but_every=2)
def test_an_operation_sends_only_the_vectors_that_it_uses(cluster, method, monkeypatch):
    wide = sparse.csr_array((X.data, 50 * X.indices, X.indptr), (len(Y), 55_000))
    store, vector = streamsvm.convert((wide, Y), "wide.zarr", block_size="24KiB"), 8 * 55_000
    sizes, pack = [], engine.pack

    def measured(value):
        sizes.append(len(packed := pack(value)))
        return packed

    monkeypatch.setattr(engine, "pack", measured)
    monkeypatch.setattr(connection, "_LARGEST_INLINE", vector // 2)  # Workers then pass them on.
    options = METHODS[method] | {"max_passes": 7}
    there = streamsvm.train(store, client=cluster.client, **options)
    assert vector < max(sizes) < 1.1 * vector
    assert there.objective == pytest.approx(reference.objective_of(there.model, wide, Y))


def test_data_can_go_through_the_scheduler(cluster, store, monkeypatch, caplog):
    async def firewalled(*_, **__):
        raise OSError

    monkeypatch.setattr(connection, "connect", firewalled)
    monkeypatch.setattr(connection, "_LARGEST_INLINE", 1000)
    there = streamsvm.train(store, C=C, solver="dcd", client=cluster.client, loss="hinge")
    reference.assert_certified(there, X, Y, optimum(), C=C)
    assert "data goes via the scheduler" in caplog.text


def test_an_address_without_a_scheduler_is_refused():
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        deaf.bind(("127.0.0.1", 0))
        for address in f"127.0.0.1:{deaf.getsockname()[1]}", "ucx://":
            outcome = command("train", "data.zarr", "--scheduler", address)
            assert (outcome.code, "Cannot reach a dask scheduler" in outcome.err) == (2, True)


def test_workers_read_a_compressed_hdf5_store(cluster, store):
    packed = streamsvm.convert(store, "data.h5", compress=True)
    there = streamsvm.train(packed, client=cluster.client, solver="dcd", C=C)
    assert (there.model.weights == streamsvm.train(store, solver="dcd", C=C).model.weights).all()


def test_validation_and_a_warm_start(cluster, store):
    options = {"validate": 0.3, "warm_start": streamsvm.train(store, C=0.1).model, "tol": 0.01}
    there, here = (streamsvm.train(store, client=at, **options) for at in (cluster.client, None))
    assert there.validation == pytest.approx(here.validation)
    assert there.passes == here.passes


def test_predict_and_evaluate(cluster, store, monkeypatch):
    monkeypatch.setattr(backend, "_REPLY_BYTES", 0)
    model = streamsvm.train(store, output="m.npz").model
    scores = streamsvm.predict(model, store, scores=True, client=cluster.client)
    assert scores == pytest.approx(X @ model.coef[0] + model.intercept[0])
    Path("data.libsvm").write_text(libsvm_text(X, Y))
    for name in ("predict", "evaluate"):
        here = command(name, "m.npz", "data.zarr", "--json")
        there = command(name, "m.npz", "data.zarr", "--json", "--scheduler", cluster.address)
        assert (there.code, there.out) == (0, here.out)
    streamed = command("predict", "m.npz", "data.libsvm", "--workers", 2)
    assert (streamed.code, "Workers read only stores" in streamed.err) == (0, True)


def test_workers_free_what_they_hold_after_a_run_and_after_a_killed_one(cluster):
    words = "train", "data.zarr", "--scheduler", cluster.address
    assert command(*words).code == 0
    wait_for(lambda: actors_on(cluster) == 0)

    coordinator = start(*words, "--solver", "pegasos", "--tol", 1e-9, "--max-passes", 1e9)
    try:
        wait_for(lambda: actors_on(cluster) == 4)
    finally:
        coordinator.kill()
    assert finish(coordinator).code == -signal.SIGKILL
    wait_for(lambda: actors_on(cluster) == 0)


def refusal(cluster, data="data.zarr"):
    outcome = command("train", data, "--scheduler", cluster.address, "-o", "m.npz")
    assert (outcome.code, "Traceback" in outcome.err, Path("m.npz").exists()) == (2, False, False)
    return outcome.err


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs a path that is relative")
def test_a_store_that_workers_do_not_see_is_refused(cluster):
    here_only = "/proc/self/cwd/data.zarr"  # The workers have another current folder.
    assert "cannot read the store" in refusal(cluster, here_only)
    streamsvm.convert((X, -Y), cluster.folder / "data.zarr")
    assert "is another store there" in refusal(cluster, here_only)


def test_damage_that_a_worker_finds_is_reported(cluster):
    flip_byte(Path("data.zarr/blocks/000003/values/c/0"))
    assert "blocks/000003/values does not match its checksum" in refusal(cluster)


def test_the_budget_that_a_refusal_asks_for_is_enough(cluster, store):
    with pytest.raises(streamsvm.BudgetError) as refused:
        streamsvm.train(store, client=cluster.client, memory="1MB")
    [memory] = re.findall(r"Pass --memory (\w+) or more", str(refused.value))
    assert streamsvm.train(store, client=cluster.client, memory=memory, tol=0.1).converged


def test_unfit_workers_are_refused(cluster, tmp_path):
    other = tmp_path / "other" / "streamsvm"
    shutil.copytree(streamsvm.__path__[0], other, ignore=shutil.ignore_patterns("__pycache__"))
    with (other / "reporting" / "errors.py").open("a") as source:
        source.write("# Of another release.\n")
    for flags, environment, message in (
        ((), {"PYTHONPATH": os.fspath(other.parent)}, "Install the same on both."),
        (("--memory-limit", "300MB"), {}, "Start it with --memory-limit"),
    ):
        [worker] = cluster.add_workers(1, *PLAIN, *flags, **environment)
        try:
            assert message in refusal(cluster)
        finally:
            worker.kill()
        wait_for(lambda: len(cluster.workers()) == 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "--workers must be a whole number"),
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "each name a cluster"),
        ({"scheduler": 8786}, "--scheduler must be an address"),
        ({"client": "tcp://127.0.0.1:1"}, "must be an open, blocking distributed.Client"),
        ({"dashboard": "http://127.0.0.1:1"}, "--dashboard must be PORT or HOST:PORT"),
        ({"dashboard": 70000}, "--dashboard must be PORT or HOST:PORT"),
    ],
)
def test_bad_placements(store, options, message):
    with pytest.raises(streamsvm.UsageError, match=message):
        streamsvm.train(store, **options)
