"""The program of a local scheduler or worker. It lives as long as its standard input is open.

dask's own launchers leave processes behind when their parent is killed, and die of the Ctrl-C or
SIGTERM on which the driver needs them for a last checkpoint.

The first line of input has the settings, as JSON. One line of output says where the node listens.
Whoever can connect to dask can run code, so the scheduler makes a key for the run, and every node
demands it. It travels through these pipes, since arguments are there for all users to see.
"""

import asyncio
import json
import os
import shutil
import signal
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import dask
from distributed import Scheduler, Security, Worker
from tornado import httpserver, ioloop, netutil, web

from streamsvm.system.allocator import share_one_heap

HOST = "127.0.0.1"
PAGE_PATH = "/streamsvm/"

# Unless it is given an address of its own, a server's HTTP side listens on every interface.
LOOPBACK: dict[str, Any] = {"host": HOST, "protocol": "tls", "dashboard_address": f"{HOST}:0"}

DASK_CONFIG = {
    # HTTP has no login, and dask's own routes include a proxy and calls to any address.
    "distributed.scheduler.http.routes": ["distributed.http.statics"],
    "distributed.worker.http.routes": [],
    # The plan keeps the budget, and dask's profiler would take the GIL a hundred times a second.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
}

# These only draw what the scheduler knows. Others act: opening /hardware benchmarks the workers.
_DASK_TABS = "status", "workers", "tasks", "system"
_TASK_STREAM = "individual-task-stream"

_LINGER_SECONDS = 1.2  # for an open page to fetch the last figures


class _Page(web.StaticFileHandler):
    last_request = -_LINGER_SECONDS

    def compute_etag(self) -> None:
        """tornado would remember the first one of a file that changes."""

    def should_return_304(self) -> bool:
        return False

    def set_extra_headers(self, path: str) -> None:
        _Page.last_request = time.monotonic()
        self.set_header("Cache-Control", "no-store")


def _page_routes(page: str) -> Any:
    return [
        (PAGE_PATH.rstrip("/"), web.RedirectHandler, {"url": PAGE_PATH}),
        (f"{PAGE_PATH}(.*)", _Page, {"path": page, "default_filename": "index.html"}),
    ]


async def _scheduler(page: str | None, host: str, port: int) -> dict[str, Any]:
    listening, security = LOOPBACK | {"dashboard_address": [(host, port)]}, Security.temporary()
    scheduler = await Scheduler(port=0, dashboard=False, security=security, **listening)
    if page is not None:
        routes = [("/", web.RedirectHandler, {"url": "status"}), *_page_routes(page)]
        scheduler.http_application.add_handlers(".*", routes)
        _serve_dask_pages(scheduler)
    fields = "ca_file", "client_cert", "client_key", "worker_cert", "worker_key"
    keys = {f"tls_{name}": getattr(security, f"tls_{name}") for name in fields}
    keys["require_encryption"] = True
    return {"address": scheduler.address, "port": scheduler.http_server.port, "keys": keys}


def _serve_dask_pages(scheduler: Scheduler) -> None:
    from distributed.dashboard.core import BokehApplication  # Only a dashboard waits for Bokeh.
    from distributed.dashboard.scheduler import applications

    pages = {f"/{name}": applications[f"/{name}"] for name in (*_DASK_TABS, _TASK_STREAM)}
    menu = {"pages": _DASK_TABS, "plots": [{"url": _TASK_STREAM, "name": "Task Stream"}]}
    bokeh = BokehApplication(pages, scheduler, prefix="", template_variables=menu)
    scheduler.http_application.add_application(bokeh)
    bokeh.initialize(ioloop.IOLoop.current())
    bokeh.start()


async def _page(page: str, host: str, port: int) -> dict[str, Any]:
    """Our page alone, beside a cluster that has its own dashboard."""
    try:
        sockets = netutil.bind_sockets(port, host)
    except OSError:
        sockets = netutil.bind_sockets(0, host)
    routes = [("/", web.RedirectHandler, {"url": PAGE_PATH}), *_page_routes(page)]
    httpserver.HTTPServer(web.Application(routes)).add_sockets(sockets)
    return {"port": sockets[0].getsockname()[1]}


async def _worker(
    address: str, keys: dict[str, Any], threads: int, memory: int, name: int
) -> dict[str, Any]:
    limits = {"nthreads": threads, "memory_limit": memory}
    worker = await Worker(address, security=Security(**keys), name=name, **limits, **LOOPBACK)
    return {"address": worker.address}


async def _live(role: str) -> None:
    roles: dict[str, Any] = {"scheduler": _scheduler, "page": _page, "worker": _worker}
    if settings := sys.stdin.readline():
        sys.stdout.write(json.dumps(await roles[role](**json.loads(settings))) + "\n")
        sys.stdout.flush()
        await asyncio.to_thread(sys.stdin.read)
    if time.monotonic() < _Page.last_request + _LINGER_SECONDS:
        await asyncio.sleep(_LINGER_SECONDS)


def main(role: str, folder: Path) -> None:
    for signum in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, signal.SIG_IGN)
    share_one_heap()
    dask.config.set(DASK_CONFIG, temporary_directory=str(folder))
    if role == "worker":  # The scheduler is starting meanwhile.
        import_module("streamsvm.engine.cluster.station")
    asyncio.new_event_loop().run_until_complete(_live(role))
    if role != "worker":
        shutil.rmtree(folder, ignore_errors=True)  # The driver may have been killed.
    os._exit(0)  # A task may be running, and nothing here needs to be saved.


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
