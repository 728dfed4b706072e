"""This starts or joins a dask cluster, and serves a dashboard if the options ask for one."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, Security

from streamsvm.engine.backend import Backend, Dashboard, Deployment, Threads
from streamsvm.engine.cluster.actors import build
from streamsvm.engine.cluster.backend import Cluster
from streamsvm.engine.cluster.connection import Connection
from streamsvm.engine.cluster.dashboard import threads_as_worker
from streamsvm.engine.cluster.local import HOST, Node, Nodes, local_nodes
from streamsvm.engine.cluster.page_server import PAGE_PATH
from streamsvm.engine.cluster.workers import WorkerSettings, require_build
from streamsvm.options import Placement
from streamsvm.reporting.errors import ClusterError, StreamSVMError, UsageError
from streamsvm.system.resources import MB, Resources

logger = logging.getLogger(__name__)

_CLIENT_BYTES = 40 * MB  # what dask.distributed takes in the coordinator
_CLOSING_SECONDS = 2


@contextmanager
def connect(placement: Placement, resources: Resources) -> Iterator[Deployment]:
    """Yield the backend and the dashboard that `placement` asks for, and stop what was started."""
    resources = resources.beside(_CLIENT_BYTES)
    with ExitStack() as stack:
        if placement.client is None:
            stack.enter_context(_dask_silenced())
        is_joining = placement.scheduler is not None or placement.client is not None
        yield (_join if is_joining else _start)(placement, resources, stack)


def _start(placement: Placement, resources: Resources, stack: ExitStack) -> Deployment:
    """Start a local scheduler with local workers, or with this process as its only worker."""
    nodes = stack.enter_context(local_nodes())
    scheduler = nodes.start("scheduler")
    workers = [nodes.start("worker") for _ in range(placement.workers or 0)]
    found, dashboard = _serve(scheduler, nodes, placement, None)
    threads = placement.threads or max(resources.threads // max(len(workers), 1), 1)
    resources, address, keys = resources.among(1 + len(workers)), found["address"], found["keys"]
    for name, worker in enumerate(workers):
        worker.configure(
            address=address, keys=keys, threads=threads, memory=resources.memory, name=name
        )
    client = stack.enter_context(_client(address, Security(**keys)))
    for worker in workers:
        worker.wait_until_listening()
    backend: Backend
    if workers:
        settings = WorkerSettings(
            resources.memory, threads, resources.scratch, wait_seconds=0, is_limited=False
        )
        backend = stack.enter_context(closing(Cluster(Connection(client), resources, settings)))
    else:
        own = threads_as_worker(client, resources.threads, resources.memory, str(nodes.folder))
        backend = Threads(resources, stack.enter_context(own))
    return Deployment(backend, dashboard)


def _join(placement: Placement, resources: Resources, stack: ExitStack) -> Deployment:
    """Use a cluster that is already running, through its address or the user's client."""
    client = placement.client
    if client is None:
        client = stack.enter_context(_client(str(placement.scheduler)))
    elif not isinstance(client, Client) or client.asynchronous or client.status != "running":
        raise UsageError(f"client must be an open, blocking distributed.Client, not {client!r}.")
    connection = Connection(client)
    try:
        # The scheduler's build may differ, since it only has to unpickle our functions' names.
        connection.call(client.run_on_scheduler, build)
    except (ImportError, AttributeError) as error:
        require_build(f"The scheduler at {connection.address}", error)
    dashboard = None
    if placement.dashboard is not None:
        nodes = stack.enter_context(local_nodes())
        _, dashboard = _serve(nodes.start("page"), nodes, placement, client.dashboard_link)
    settings = WorkerSettings(
        resources.memory, placement.threads, None, _connect_timeout(), is_limited=True
    )
    backend = stack.enter_context(closing(Cluster(connection, resources, settings)))
    return Deployment(backend, dashboard)


def _serve(
    node: Node, nodes: Nodes, placement: Placement, status_url: str | None
) -> tuple[dict[str, Any], Dashboard | None]:
    """Start the node that has the HTTP server, and return where it listens and its dashboard.

    `status_url` is the address of dask's dashboard, if the cluster already has one.
    """
    if placement.dashboard is None:
        node.configure(host=HOST, port=0)
        return node.wait_until_listening(), None
    host, port = placement.listening
    (page := nodes.folder / "page").mkdir()
    node.configure(page=str(page), host=host or HOST, port=port)
    try:
        found = node.wait_until_listening()
    except StreamSVMError as error:
        raise UsageError(f"--dashboard {placement.dashboard} cannot be served. {error}") from None
    name = f"[{host}]" if ":" in host else host or HOST
    root = f"http://{name}:{found['port']}"
    if port not in (0, found["port"]):
        logger.warning("Port %d cannot be had, so the dashboard is at %s.", port, root)
    # A relative link also works through a tunnel.
    base = "/" if status_url is None else status_url.removesuffix("status")
    return found, Dashboard(page, root + PAGE_PATH, status_url or f"{root}/status", base)


def _connect_timeout() -> float:
    return float(parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))


@contextmanager
def _client(address: str, security: Security | None = None) -> Iterator[Client]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Versions that matter are checked for each worker.
            client = Client(address, security=security, set_as_default=False, name="streamsvm")
    except Exception as error:  # What dask raises depends on the scheme.
        raise ClusterError(
            f"Cannot reach a dask scheduler at {address} ({error}). Check the address."
        ) from None
    try:
        yield client
    finally:
        with suppress(OSError):  # The scheduler may be silent.
            client.close(timeout=_CLOSING_SECONDS)


@contextmanager
def _dask_silenced() -> Iterator[None]:
    """Silence dask, which logs tracebacks for failures that streamsvm reports in one line."""
    names = "asyncio", "distributed", "distributed.client", "tornado"
    loggers = list(map(logging.getLogger, names))
    levels = [each.level for each in loggers]
    for each in loggers:
        each.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for each, level in zip(loggers, levels, strict=True):
            each.setLevel(level)
