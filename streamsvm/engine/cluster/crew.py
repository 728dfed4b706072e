"""The workers that can do a job: those that run this very code, and can read its store."""

import functools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from distributed import Future

from streamsvm.engine.cluster.link import Link, Post, answer
from streamsvm.engine.cluster.lockers import build, introduce, pack
from streamsvm.engine.cluster.station import open_store
from streamsvm.engine.view import View
from streamsvm.reporting.errors import ClusterError, StreamSVMError, WorkersLost
from streamsvm.system.resources import MB, RUNTIME_BYTES, Resources

logger = logging.getLogger(__name__)

_WORKER_BYTES = 50 * MB  # dask.distributed, its servers and their buffers
# There dask starts to spill. It pauses a worker at 0.8, and kills it at 0.95.
_SHARE_OF_LIMIT = 0.7


@dataclass(frozen=True)
class Terms:
    """What holds for every worker."""

    memory: int
    threads: int | None  # None leaves it to each worker, as does a scratch of None
    scratch: Path | None
    patience: float  # seconds to wait while there is no worker
    is_limited: bool  # dask enforces a limit of its own on their memory


@dataclass(frozen=True, eq=False)
class Member:
    post: Post  # whose locker has the view
    resources: Resources
    limit: int | None  # dask's on its memory, if that is what decides its budget


class Crew:
    def __init__(self, link: Link, view: View, terms: Terms) -> None:
        self.link, self.view, self._terms = link, view, terms
        self.members: list[Member] = []
        self._refused: set[str] = set()
        self._has_begun = False
        # What a worker must pass to join. Each raises to refuse it.
        self.tests: list[Callable[[Member], object]] = []

    def muster(self) -> list[Member]:
        """Drop the lost, and take on the new. An unfit worker is an error only at the start."""
        deadline, has_said = time.monotonic() + self._terms.patience, False
        while True:
            self._call_roll()
            if self.members:
                self._has_begun = True
                return self.members
            if time.monotonic() >= deadline:
                idle = f"The scheduler at {self.link.address} has no worker."
                raise ClusterError("No worker is left." if self._has_begun else idle)
            if not has_said:
                logger.info("Waiting up to %g seconds for a worker.", self._terms.patience)
            has_said = True
            time.sleep(0.1)

    def close(self) -> None:
        for member in self.members:
            member.post.close()

    def _call_roll(self) -> None:
        present = self.link.workers()
        # dask fails the lease of a lost worker, even if another has its address by now.
        self.members = [
            member
            for member in self.members
            if member.post.worker in present and member.post.lease.status == "finished"
        ]
        known = self._refused | {member.post.worker for member in self.members}
        # All are asked before any is awaited, since importing takes each of them a second.
        invited = []
        for worker in sorted(set(present) - known):
            with self._screening(worker):
                invited.append(self._invite(worker))
        for member, task in invited:
            with self._screening(member.post.worker):
                self._admit(member, task)

    @contextmanager
    def _screening(self, worker: str) -> Iterator[None]:
        try:
            yield
        except WorkersLost:
            pass
        except StreamSVMError as error:
            if not self._has_begun or not self.link.is_alive:
                raise
            self._refused.add(worker)
            logger.warning("A new worker is left out. %s", error)

    def _invite(self, worker: str) -> tuple[Member, Future]:
        link, terms, store = self.link, self._terms, self.view.store
        found = link.call(
            link.client.run, introduce, workers=[worker], on_error="return", needs=[worker]
        )[worker]
        if isinstance(found, OSError):
            link.fail([worker], str(found))
        require_build(f"The worker {worker}", found if isinstance(found, Exception) else found[0])
        link.try_direct(worker)
        post, where = Post(link, worker), (store.path.absolute(), store.manifest.fingerprint)
        request = functools.partial(open_store, *where, self.view.spec, terms.scratch)
        return _member(post, terms, *found[1:]), post.ask("open store", pack(request))

    def _admit(self, member: Member, task: Future) -> None:
        answer(self.link, task, [member.post])
        for test in self.tests:
            test(member)
        self.members.append(member)


def _member(post: Post, terms: Terms, threads: int, limit: int, in_use: int) -> Member:
    resources = Resources(
        terms.memory, min(threads, terms.threads or threads), Path(), _WORKER_BYTES
    )
    allowed = int(_SHARE_OF_LIMIT * limit)
    if not (terms.is_limited and 0 < allowed < terms.memory):
        return Member(post, resources, None)
    # What a worker holds for other work counts against dask's limit, though not against ours.
    reserved = max(_WORKER_BYTES, in_use - RUNTIME_BYTES)
    return Member(post, replace(resources, memory=allowed, reserved=reserved), limit)


def limit_for(budget: int) -> float:
    """The limit that dask must give a worker, for it to have this budget."""
    return budget / _SHARE_OF_LIMIT


def require_build(who: str, found: str | Exception) -> None:
    if found != build():
        has = f"runs {found}" if isinstance(found, str) else f"lacks this streamsvm ({found})"
        raise ClusterError(f"{who} {has}, but this is {build()}. Install the same on both.")
