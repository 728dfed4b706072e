import asyncio
import json
import logging
import re
import signal
import socket
from contextlib import nullcontext, suppress
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
import pytest
from distributed import Security
from distributed.comm import connect
from distributed.dashboard.scheduler import applications

import streamsvm
from streamsvm.engine.backend import Dashboard, Deployment, Threads
from streamsvm.engine.cluster.local import Node
from streamsvm.system import resources
from tests.support.clusters import PLAIN
from tests.support.commands import command
from tests.support.data import synthetic
from tools.browser import CHROMIUM, browser_page
from tools.loopback import Loopback

# This script returns the names of the bars in dask's task stream.
BARS = """() => window.Bokeh?.documents[0] && [...Bokeh.documents[0].all_models]
    .filter(model => model.data?.duration).flatMap(model => [...model.data.name])"""

# These are dask's pages that only draw, and some of its routes that are not pages.
DRAWN = {"/status", "/workers", "/tasks", "/system", "/individual-task-stream"}
ROUTES = "/api/v1", "/eventstream", "/info/main/logs.html", "/metrics", "/proxy/1/127.0.0.1/status"


@pytest.fixture(autouse=True)
def store(caplog):
    caplog.set_level(logging.INFO, "streamsvm")
    return streamsvm.convert(synthetic(rows=1500), "<i>data.zarr", block_size="16KiB")


def address_in(text):
    return re.search(r"Dashboard: (http://127\.0\.0\.1:\d+)/streamsvm/", text)[1]


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
        return response.read().decode()


def descendants():
    return set(psutil.Process().children(recursive=True))


def listeners(processes):
    sockets = (each for process in processes for each in process.net_connections())
    return [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]


def hosts_listened_on(processes):
    return [address.ip for address in listeners(processes)]


async def admits(port, scheme, security, seconds):
    """Tell whether the dask server on a port answers a client."""
    with suppress(OSError):
        async with asyncio.timeout(seconds):
            address = f"{scheme}://127.0.0.1:{port}"
            comm = await connect(address, **security.get_connection_args("client"))
            await comm.write({"op": "identity"})
            answer = await comm.read()
            await comm.close()
            return "type" in answer
    return False


def admissions(ports, clients, seconds):
    async def knock():
        return await asyncio.gather(
            *(admits(p, *client, seconds) for p in ports for client in clients)
        )

    return asyncio.run(knock())


def code_of(port, path):
    """Return the HTTP status of a path, or None if the port does not speak HTTP."""
    try:
        fetch(f"http://127.0.0.1:{port}{path}")
    except HTTPError as error:
        return error.code
    except (OSError, HTTPException):
        return None
    return 200


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: put it on PATH, or name it in CHROMIUM")
def test_a_browser_sees_the_task_stream_fill_and_the_gap_fall(store, caplog):
    requests, faults, gaps, bars = [], [], [], []

    def look(step):
        if step.iteration == 1:
            page.goto(address_in(caplog.text) + "/streamsvm/")
        if step.iteration in (1, 4, 12):
            page.get_by_text(f"ocas, iteration {step.iteration},").wait_for()
            gaps.append(float(page.inner_text("#gap")))
            assert gaps[-1] == pytest.approx(step.gap, rel=0.01)
            assert page.inner_text("#saved") == f"at iteration {step.iteration}"
            stream = page.query_selector("#stream").content_frame()
            count = len(bars[-1]) if bars else -1
            stream.wait_for_function(f"({BARS})()?.length > {count}", timeout=60_000)
            bars.append(stream.evaluate(BARS))

    with browser_page() as page:
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", faults.append)
        options = {"solver": "ocas", "tol": 0.01, "checkpoint_every": 0, "output": "m"}
        result = streamsvm.train(store, dashboard=0, listener=look, **options)
        page.get_by_text("certified").wait_for()
        assert float(page.inner_text("#gap")) == pytest.approx(result.gap, rel=0.01)
        assert page.inner_text("#title") == "<i>data.zarr"
        line = page.get_attribute("#gap-chart .first", "points")

    heights = [float(point.split(",")[1]) for point in line.split()]
    assert (heights, len(heights)) == (sorted(heights), result.iterations)
    assert gaps[0] > gaps[1] > gaps[2]
    # dask adds a bar of its own to any task that waited 5 ms for its arguments.
    names = {name.removeprefix("disk-read-") for name in bars[-1]}
    assert names == {"cutting-plane", "margins", "line-search"}
    assert not faults
    assert all(url.startswith((address_in(caplog.text), "data:")) for url in requests)


@pytest.mark.parametrize(
    ("options", "nodes"),
    [({"dashboard": ":0"}, 2), ({"dashboard": ":0", "workers": 2}, 3), ({"workers": 1}, 2)],
)
def test_servers_listen_on_loopback_and_admit_only_their_run(
    store, options, nodes, caplog, monkeypatch
):
    others, earlier, found, seen = descendants(), listeners([psutil.Process()]), [], []
    wait_until_listening = Node.wait_until_listening
    monkeypatch.setattr(
        Node,
        "wait_until_listening",
        lambda node: found.append(wait_until_listening(node)) or found[-1],
    )

    def look(_):
        if seen:
            return
        seen.extend(set(listeners({psutil.Process(), *descendants() - others})) - set(earlier))
        # Each node listens on two ports: one for dask's protocol, and one for HTTP.
        assert [address.ip for address in seen] == ["127.0.0.1"] * 2 * nodes
        ports = [address.port for address in seen if code_of(address.port, "/") is None]
        for port in {address.port for address in seen} - set(ports):
            assert {code_of(port, path) for path in {*applications, *ROUTES} - DRAWN} == {404}

        keys = found[0]["keys"]
        assert admissions(ports, [("tls", Security(**keys))], 60) == [True] * nodes
        stranger = Security.temporary()
        stranger.tls_ca_file = keys["tls_ca_file"]  # It trusts the servers, so they must refuse it.
        assert not any(admissions(ports, [("tcp", Security()), ("tls", stranger)], 1))

        secret = keys["tls_client_key"].splitlines()[5]
        for node in descendants() - others:
            assert secret not in str([node.cmdline(), node.environ()])
            assert Path(node.cmdline()[-1]).stat().st_mode & 0o077 == 0
        if "dashboard" in options:
            assert all("Bokeh" in fetch(address_in(caplog.text) + path) for path in DRAWN)

    streamsvm.train(store, solver="dcd", listener=look, **options)
    assert seen
    assert descendants() <= others


def test_local_workers_share_the_default_budget(store, monkeypatch):
    monkeypatch.setattr(resources, "usable_memory", lambda: 1200 * resources.MB)
    with pytest.raises(streamsvm.BudgetError, match="budget of 200 MB is too small"):
        streamsvm.train(store, workers=2)


def test_beside_a_cluster_the_page_leads_to_that_clusters_dashboard(store, tmp_path, caplog):
    seen = {}

    def look(step):
        seen["status"] = json.loads(fetch(address_in(caplog.text) + "/streamsvm/status.json"))
        seen["hosts"] = hosts_listened_on(descendants() - others)

    with Loopback(tmp_path / "cluster") as cluster:
        cluster.add_workers(1, *PLAIN)
        others = descendants()
        result = streamsvm.train(store, client=cluster.client, dashboard=0, listener=look)
        assert seen["status"]["dask"] + "status" == cluster.client.dashboard_link
    assert seen["status"]["latest"]["gap"] == result.gap
    assert seen["hosts"] == ["127.0.0.1"]


def test_watching_changes_nothing_even_if_the_dashboard_dies(store):
    others = descendants()

    def kill_it(step):
        if step.iteration == 3:
            [scheduler] = descendants() - others
            scheduler.kill()

    options = {"solver": "ocas", "threads": 2, "tol": 0.01}
    watched = streamsvm.train(store, dashboard=0, listener=kill_it, **options)
    assert watched.iterations > 3
    assert (watched.model.weights == streamsvm.train(store, **options).model.weights).all()


def test_a_port_in_use_gives_way_and_the_address_is_printed_even_when_quiet(store):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        outcome = command("train", store.path, "--dashboard", port, "--quiet")
    assert outcome.code == 0
    assert f"Port {port} cannot be had, so the dashboard is at {address_in(outcome.err)}." in (
        outcome.err
    )


@pytest.mark.parametrize(
    ("line", "mishap", "code", "state"),
    [
        ("train", None, 0, "certified"),
        ("tune -C 1,2 --folds 2", None, 0, "certified"),
        ("train --solver dcd --max-passes 2", None, 3, "stopped"),
        ("tune -C 1,2 --folds 2", lambda: signal.raise_signal(signal.SIGINT), 130, "interrupted"),
        ("train", lambda: Path("m").mkdir(exist_ok=True), 2, "failed"),
    ],
)
def test_the_pages_last_state_is_that_of_the_exit_code(line, mishap, code, state, monkeypatch):
    """Any mishap is made to happen once a step's gap is within the tolerance."""
    mishaps = [mishap] if mishap else []

    def deploy(_, resources):
        return nullcontext(Deployment(Threads(resources), Dashboard(Path(), "", "", "/")))

    def listen(event):
        assert json.loads(Path("status.json").read_text())["state"] == "running"
        if mishaps and event.gap <= event.tol:
            mishaps.pop()()

    monkeypatch.setattr("streamsvm.training.run.deploy", deploy)
    monkeypatch.setattr("streamsvm.cli.console.show_progress", lambda: nullcontext(listen))
    X, _ = synthetic(rows=150)
    streamsvm.convert((X, np.arange(150) % 3), "three.zarr")
    outcome = command(*line.split(), "three.zarr", "-o", "m", "--dashboard", 0)
    assert (outcome.code, json.loads(Path("status.json").read_text())["state"]) == (code, state)
