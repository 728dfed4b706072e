"""This serves the live page, whose files the coordinator rewrites in a folder.

A browser *follows* the page through a WebSocket, and is sent each new version. So the last one
reaches it even if its connection is slow, and even though this process then ends.
"""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tornado import ioloop, web, websocket

PAGE_PATH = "/streamsvm/"

_MILLISECONDS_BETWEEN_LOOKS = 100
_RUN_HAS_ENDED = 1000  # the code with which a follower's socket is closed
# After the run, the server waits this long at most: for followers to confirm that they have the
# last version, and for a browser that has fetched the page to begin following it.
_LINGER_SECONDS = 4


class PageServer:
    def __init__(self, folder: Path) -> None:
        self.folder, self.followers = folder, set["_Follower"]()
        self.expects_until = 0.0  # Until then, whoever fetched a file last may come back.
        self._has_ended = False
        ioloop.PeriodicCallback(self._send, _MILLISECONDS_BETWEEN_LOOKS).start()

    @property
    def routes(self) -> Any:
        files = {"server": self, "path": str(self.folder), "default_filename": "index.html"}
        return [
            (PAGE_PATH.rstrip("/"), web.RedirectHandler, {"url": PAGE_PATH}),
            (f"{PAGE_PATH}follow", _Follower, {"server": self}),
            (f"{PAGE_PATH}(.*)", _File, files),
        ]

    async def end(self) -> None:
        self._has_ended, deadline = True, time.monotonic() + _LINGER_SECONDS
        while time.monotonic() < (
            deadline if self.followers else min(self.expects_until, deadline)
        ):
            await asyncio.sleep(_MILLISECONDS_BETWEEN_LOOKS / 1000)

    def _send(self) -> None:
        for follower in list(self.followers):
            with suppress(FileNotFoundError, websocket.WebSocketClosedError):
                if follower.is_ready or self._has_ended:
                    follower.send((self.folder / "index.html").read_text("utf-8"))
            if self._has_ended:
                follower.close(_RUN_HAS_ENDED)


class _File(web.StaticFileHandler):
    """This serves the page's files, and keeps them from being cached."""

    def initialize(self, server: PageServer, **settings: Any) -> None:  # type: ignore[override]
        super().initialize(**settings)
        self._server = server

    async def prepare(self) -> None:
        """The server listens before the run has written its first page, so wait for that."""
        while not (self._server.folder / "index.html").exists():
            await asyncio.sleep(_MILLISECONDS_BETWEEN_LOOKS / 1000)

    def compute_etag(self) -> None:
        """Send no ETag, since tornado would keep the first one of a file that changes."""

    def should_return_304(self) -> bool:
        return False

    def set_extra_headers(self, path: str) -> None:
        if not path.endswith(".js"):
            self._server.expects_until = time.monotonic() + _LINGER_SECONDS
        self.set_header("Cache-Control", "no-store")


class _Follower(websocket.WebSocketHandler):
    """This is one browser. It answers each version of the page when it is ready for the next."""

    def initialize(self, server: PageServer) -> None:
        self._server, self._last, self.is_ready = server, "", True

    def get_compression_options(self) -> dict[str, Any]:
        return {}  # The defaults suit us, and None would turn compression off.

    def open(self, *_: str, **__: str) -> None:
        self._server.followers.add(self)
        self._server.expects_until = 0.0

    def send(self, page: str) -> None:
        if page != self._last:
            self._last, self.is_ready = page, False
            self.write_message(page)

    def on_message(self, message: str | bytes) -> None:
        self.is_ready = True

    def on_close(self) -> None:
        self._server.followers.discard(self)
