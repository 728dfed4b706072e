import json
import logging
import re
import socket
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

import streamsvm
from tests.support.clusters import PLAIN
from tests.support.commands import command
from tests.support.data import synthetic
from tools.browser import CHROMIUM, browser_page
from tools.loopback import Loopback

# The names of the bars in dask's task stream.
BARS = """() => window.Bokeh?.documents[0] && [...Bokeh.documents[0].all_models]
    .filter(model => model.data?.duration).flatMap(model => [...model.data.name])"""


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


def hosts_listened_on(processes):
    sockets = (each for process in processes for each in process.net_connections())
    return [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]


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


@pytest.mark.parametrize(("options", "servers"), [({}, 4), ({"workers": 2}, 6)])
def test_nothing_listens_outside_loopback(store, options, servers, caplog):
    others, hosts = descendants(), []

    def look(step):
        if step.iteration == 1:
            hosts.extend(hosts_listened_on({psutil.Process(), *descendants() - others}))
            assert "Bokeh" in fetch(address_in(caplog.text) + "/status")

    streamsvm.train(store, solver="dcd", dashboard=":0", listener=look, **options)
    assert hosts == ["127.0.0.1"] * servers  # Each node has dask's protocol, and HTTP.
    assert descendants() <= others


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
