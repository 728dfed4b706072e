"""The first Ctrl-C or SIGTERM waits for a safe moment, and a second one leaves at once."""

import logging
import signal
import threading
from types import FrameType
from typing import Any, Self

from streamsvm.reporting.errors import Interrupted

logger = logging.getLogger(__name__)


class DeferredSignals:
    """In this context the first signal only sets `received`, and a second raises Interrupted."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # Only it can have handlers.
            for signum in (signal.SIGINT, signal.SIGTERM):
                self._previous[signum] = signal.signal(signum, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for signum, handler in self._previous.items():
            signal.signal(signum, signal.SIG_DFL if handler is None else handler)

    def _handle(self, signum: int, _: FrameType | None) -> None:
        if self.received is not None:
            raise Interrupted(signum, "the last checkpoint, if there is one, stands")
        self.received = signum
        logger.info("Stopping when this step ends. Signal again to leave at once.")
