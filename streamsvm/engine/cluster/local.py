"""A local scheduler and its workers run as child processes, which end when this process does.

dask's own launchers leave processes behind when their parent is killed. Their processes also die of
the Ctrl-C or SIGTERM after which the coordinator still needs them for a last checkpoint.

This file has both sides: `Node` is the parent's handle on a child, and `main` is the child's
program. A child lives as long as its standard input is open. Its first line of input has its
settings as JSON, and its one line of output says where it listens.

Whoever can connect to dask can run code, so the scheduler makes a key for the run, and every node
demands it. The key travels through these pipes, since all users can see a process's arguments.
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any

import dask
from distributed import Scheduler, Security, Worker
from tornado import httpserver, ioloop, netutil, web

from streamsvm.engine.cluster.page_server import PAGE_PATH, PageServer
from streamsvm.reporting.errors import ClusterError
from streamsvm.system.allocator import share_one_heap

_SECONDS_TO_END = 5

HOST = "127.0.0.1"

# Unless it is given an address of its own, a server's HTTP side listens on every interface.
LOOPBACK: dict[str, Any] = {"host": HOST, "protocol": "tls", "dashboard_address": f"{HOST}:0"}

DASK_CONFIG = {
    # HTTP has no login, and dask's own routes include a proxy and calls to any address.
    "distributed.scheduler.http.routes": ["distributed.http.statics"],
    "distributed.worker.http.routes": [],
    # The memory plan keeps the budget, and the profiler would take the GIL 100 times a second.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
}

# These pages only draw what the scheduler knows. Some of dask's others have effects: opening
# /hardware, for example, benchmarks the workers.
_DASK_TABS = "status", "workers", "tasks", "system"
_TASK_STREAM = "individual-task-stream"


class Node:
    """A node is a child process. It imports its libraries while it waits for its settings."""

    def __init__(self, role: str, folder: Path) -> None:
        self._role = role
        self._log: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "streamsvm.engine.cluster.local", role, str(folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
            env=environment | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout

    def configure(self, **settings: Any) -> None:
        with suppress(BrokenPipeError):  # `wait_until_listening` reports why the node died.
            self._input.write(json.dumps(settings).encode() + b"\n")

    def wait_until_listening(self) -> dict[str, Any]:
        """Return where the node listens, or raise with the reason why it could not start."""
        if line := self._output.readline():
            return dict(json.loads(line))
        self._process.wait()
        self._log.seek(0)
        last_line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line or f"exit code {self._process.returncode}"
        raise ClusterError(f"Cannot start a local {self._role} ({cause}).")

    def stop(self) -> None:
        """Ask the node to end, by closing its standard input."""
        self._input.close()

    def wait(self) -> None:
        """Wait for the node to end, and kill it if that takes too long."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END)
        self._process.kill()
        self._process.wait()
        self._output.close()
        self._log.close()


class Nodes(list[Node]):
    """These are the nodes of one run, which share a temporary folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def start(self, role: str) -> Node:
        self.append(Node(role, self.folder))
        return self[-1]


@contextmanager
def local_nodes() -> Iterator[Nodes]:
    """Yield an empty list of nodes, and stop all that are started in it on leaving."""
    with tempfile.TemporaryDirectory(prefix="streamsvm-", ignore_cleanup_errors=True) as folder:
        nodes = Nodes(Path(folder))
        try:
            yield nodes
        finally:
            for node in nodes:
                node.stop()
            for node in nodes:
                node.wait()


# The rest of this file runs in the child process.


async def _scheduler(host: str, port: int, page: PageServer | None = None) -> dict[str, Any]:
    """Start a scheduler with new TLS keys. With `page`, it also serves the dashboard."""
    listening, security = LOOPBACK | {"dashboard_address": [(host, port)]}, Security.temporary()
    scheduler = await Scheduler(port=0, dashboard=False, security=security, **listening)
    if page is not None:
        routes = [("/", web.RedirectHandler, {"url": "status"}), *page.routes]
        scheduler.http_application.add_handlers(".*", routes)
        _serve_dask_pages(scheduler)
    fields = "ca_file", "client_cert", "client_key", "worker_cert", "worker_key"
    keys = {f"tls_{name}": getattr(security, f"tls_{name}") for name in fields}
    keys["require_encryption"] = True
    return {"address": scheduler.address, "port": scheduler.http_server.port, "keys": keys}


def _serve_dask_pages(scheduler: Scheduler) -> None:
    from distributed.dashboard.core import BokehApplication  # Bokeh is slow to import.
    from distributed.dashboard.scheduler import applications

    pages = {f"/{name}": applications[f"/{name}"] for name in (*_DASK_TABS, _TASK_STREAM)}
    menu = {"pages": _DASK_TABS, "plots": [{"url": _TASK_STREAM, "name": "Task Stream"}]}
    bokeh = BokehApplication(pages, scheduler, prefix="", template_variables=menu)
    scheduler.http_application.add_application(bokeh)
    bokeh.initialize(ioloop.IOLoop.current())
    bokeh.start()


async def _page(host: str, port: int, page: PageServer) -> dict[str, Any]:
    """Serve only the live page, for a cluster that has its own dashboard."""
    try:
        sockets = netutil.bind_sockets(port, host)
    except OSError:
        sockets = netutil.bind_sockets(0, host)
    routes = [("/", web.RedirectHandler, {"url": PAGE_PATH}), *page.routes]
    httpserver.HTTPServer(web.Application(routes)).add_sockets(sockets)
    return {"port": sockets[0].getsockname()[1]}


async def _worker(
    address: str, keys: dict[str, Any], threads: int, memory: int, name: int
) -> dict[str, Any]:
    limits = {"nthreads": threads, "memory_limit": memory}
    worker = await Worker(address, security=Security(**keys), name=name, **limits, **LOOPBACK)
    return {"address": worker.address}


async def _serve_until_stopped(role: str) -> None:
    roles: dict[str, Any] = {"scheduler": _scheduler, "page": _page, "worker": _worker}
    if not (line := sys.stdin.readline()):
        return
    settings = json.loads(line)
    if "page" in settings:
        settings["page"] = PageServer(Path(settings["page"]))
    sys.stdout.write(json.dumps(await roles[role](**settings)) + "\n")
    sys.stdout.flush()
    await asyncio.to_thread(sys.stdin.read)
    if "page" in settings:
        await settings["page"].end()


def main(role: str, folder: Path) -> None:
    """Run a node in the role of "scheduler", "worker" or "page"."""
    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, signal.SIG_IGN)
    share_one_heap()
    dask.config.set(DASK_CONFIG, temporary_directory=str(folder))
    if role == "worker":  # Import the engine now, while the scheduler is still starting.
        import_module("streamsvm.engine.cluster.shard_server")
    asyncio.new_event_loop().run_until_complete(_serve_until_stopped(role))
    if role != "worker":
        shutil.rmtree(folder, ignore_errors=True)  # The coordinator may have been killed.
    os._exit(0)  # A task may be running, and nothing here needs to be saved.


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
