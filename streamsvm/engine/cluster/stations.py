"""The driver's handle on the stations of one engine. Losing any of their workers ends it."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from distributed import Future

from streamsvm.engine.cluster.crew import Member
from streamsvm.engine.cluster.link import Link, Post, answer
from streamsvm.engine.cluster.lockers import Locker, Reply, pack
from streamsvm.engine.cluster.station import Assignment, Report, Station, open_station
from streamsvm.engine.operations import Result, Sweep


class Stations:
    def __init__(self, link: Link, assignments: Mapping[Member, Assignment]) -> None:
        self._link, self._assignments = link, assignments
        self.blocks: dict[Post, range] = {}

    def open(self, stack: ExitStack) -> None:
        requests = {}
        for member, assignment in self._assignments.items():
            post = stack.enter_context(closing(Post(self._link, member.post.worker)))
            self.blocks[post] = assignment.blocks
            requests[post] = pack(functools.partial(open_station, member.post.key, assignment))
        for task in [post.ask("take blocks", request) for post, request in requests.items()]:
            self.answer(task)

    @property
    def reports(self) -> list[Report]:
        return [post.report for post in self.blocks if post.report]

    def owner(self, block: int) -> Post:
        return next(post for post, own in self.blocks.items() if block in own)

    def ask(
        self, posts: Sequence[Post], name: str, method: Callable[..., Any], *arguments: Any
    ) -> dict[Post, Future]:
        """Start a method of `Station` on some workers."""
        request = self._request(posts, method, arguments)
        return {post: post.ask(name, request) for post in posts}

    def first_done(self, tasks: Mapping[Post, Future]) -> Post:
        return self._link.first_done(tasks, [post.worker for post in self.blocks])

    def answer(self, task: Future) -> Any:
        return answer(self._link, task, self.blocks)

    def call(self, post: Post, name: str, method: Callable[..., Result], *arguments: Any) -> Result:
        result: Result = self.answer(self.ask([post], name, method, *arguments)[post])
        return result

    def relay(self, operation: Sweep[Result], blocks: Sequence[int]) -> Result:
        """A sweep, whose carry goes straight from the owner of each block to that of the next."""
        if not blocks:
            return operation.carry
        bare = replace(operation, carry=None)  # type: ignore[arg-type]
        task = self._link.share(Reply(pack(operation.carry)), [self.owner(blocks[0]).worker])
        for post, run in itertools.groupby(blocks, self.owner):
            request = self._request([post], Station.sweep, (bare, list(run)))
            task = post.ask(operation.name, request, task)
        result: Result = self.answer(task)
        return result

    def _request(
        self, posts: Sequence[Post], method: Callable[..., Any], arguments: Sequence[Any]
    ) -> Any:
        request = pack(functools.partial(_on_station, method, arguments))
        return self._link.share(request, [post.worker for post in posts])


def _on_station(
    method: Callable[..., Any], arguments: Sequence[Any], locker: Locker, *carry: Any
) -> Any:
    return method(locker.content, *arguments, *carry)
