"""Who can reach the servers that --dashboard and --workers start, and what their loss costs."""

import asyncio
import logging
import socket
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from distributed import Security
from distributed.comm import connect
from distributed.dashboard.scheduler import applications

import streamsvm
from streamsvm.engine.cluster.local import Node
from streamsvm.system import resources
from tests.support.commands import command
from tests.support.data import synthetic
from tests.support.pages import address_in

# These are dask's pages that only draw, and some of its routes that are not pages.
DRAWN = {"/status", "/workers", "/tasks", "/system", "/individual-task-stream"}
ROUTES = "/api/v1", "/eventstream", "/info/main/logs.html", "/metrics", "/proxy/1/127.0.0.1/status"


@pytest.fixture(autouse=True)
def store(caplog):
    caplog.set_level(logging.INFO, "streamsvm")
    return streamsvm.convert(synthetic(rows=1500), "<i>data.zarr", block_size="16KiB")


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
        return response.read().decode()


def descendants():
    return set(psutil.Process().children(recursive=True))


def listeners(processes):
    sockets = (each for process in processes for each in process.net_connections())
    return [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]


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
