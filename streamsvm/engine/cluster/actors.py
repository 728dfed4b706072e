"""An actor keeps state on one worker between tasks, and serves requests one at a time, in order.

State that changes in place must not be among dask's results, which dask may copy, spill or compute
again. It lives in an `Actor` instead, for as long as dask keeps that actor's `Lease`. A worker
therefore frees it when the coordinator releases the lease, and also when the coordinator is killed.

The scheduler imports this module too, so its imports are kept light.
"""

import functools
import inspect
import io
import pickle
import sys
import threading
import uuid
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import xxhash

import streamsvm
from streamsvm.reporting.errors import StreamSVMError
from streamsvm.system.arrays import Array


class Actor:
    """This is the state behind one `ActorHandle`. Requests reach it as dask tasks of `serve`."""

    def __init__(self) -> None:
        self.content: Any = None
        self.report: Callable[[], Any] = lambda: None  # Its result goes with every reply.
        self.stack = ExitStack()
        self.closing = threading.Event()
        self.lock = threading.Lock()
        self.turn = 0  # the number of the request that must come next

    def close(self) -> None:
        self.closing.set()
        with self.lock:
            self.content, self.report = None, lambda: None
            self.stack.close()


actors: dict[str, Actor] = {}


class Lease:
    """A lease keeps an `Actor` alive. It is a dask actor, as dask never moves or spills those."""

    def __init__(self, key: str) -> None:
        actors[key] = Actor()
        weakref.finalize(self, _end_lease, key).atexit = False


def _end_lease(key: str) -> None:
    # This runs on the worker's event loop, which must not wait for a task that is still running.
    threading.Thread(target=actors.pop(key).close, daemon=True).start()


@dataclass(frozen=True)
class Reply:
    """A reply is the result of a request's task."""

    value: Array | None = None  # packed; None after a failure, or if the actor is gone
    reports: dict[str, Any] = field(default_factory=dict)  # by the keys of actors
    failure: tuple[str, Exception] | None = None  # an actor's key, and an error for the user


def serve(key: str, turn: int, request: Array, *earlier: Reply) -> Reply:
    """Call a packed function on an actor, and on the values of any earlier replies.

    `turn` is the number of the request. A reply without a value is passed on as it is.
    """
    if failed := [reply for reply in earlier if reply.value is None]:
        return failed[0]
    if (actor := actors.get(key)) is None:
        return Reply()  # A new worker has taken the address of a lost one.
    with actor.lock:
        # Work that ran twice or was skipped would leave the row state silently wrong.
        if actor.closing.is_set() or actor.turn != turn:
            return Reply()
        actor.turn += 1
        try:
            value = pack(unpack(request)(actor, *(unpack(reply.value) for reply in earlier)))
        except (StreamSVMError, OSError, MemoryError) as error:
            return Reply(failure=(key, error.with_traceback(None)))
        reports = {other: report for reply in earlier for other, report in reply.reports.items()}
        return Reply(value, reports | {key: actor.report()})


def task_key(name: str) -> str:
    """Return a unique key for a task, which the dashboard shows as `name`."""
    return f"{name.replace(' ', '-')}-{uuid.uuid4()}"


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # numba would send a compiled loop's code to be compiled again. By name, the cache is used.
        if inspect.isfunction(getattr(value, "py_func", None)):
            return value.__name__
        return super().reducer_override(value)


def pack(value: Any) -> Array:
    """Pickle a value into bytes that dask passes on without copying.

    The arrays in it are aligned and writable when they are unpacked, as numba needs.
    """
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def unpack(packed: Any) -> Any:
    return pickle.loads(packed)


@functools.cache
def build() -> str:
    """Describe this process's code and Python version.

    They must be the same in the coordinator and in every worker, since functions travel as
    bytecode.
    """
    digest = xxhash.xxh3_64()
    for path in sorted(Path(streamsvm.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    python = ".".join(map(str, sys.version_info[:2]))
    return f"streamsvm {streamsvm.__version__} (sources {digest.hexdigest()[:8]}), Python {python}"


def describe_worker(dask_worker: Any) -> tuple[str, int, int, int]:
    """Return a worker's build, threads, memory limit (0 for none) and memory in use."""
    limit, used = dask_worker.memory_manager.memory_limit, dask_worker.monitor.get_process_memory()
    return build(), dask_worker.state.nthreads, limit or 0, used
