"""A monitor shows a job's status on some displays.

It does so from a thread of its own, so the displays keep moving during a long step, and quick steps
do not wait for them. Without a display it starts no thread, and no status is ever built.
"""

import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from streamsvm.monitor.status import Status, Transfer
from streamsvm.reporting.events import Advanced, Event, Listener, ignore

Display = Callable[[Status], None]

_SECONDS_BETWEEN_UPDATES = 0.5
_RATE_SECONDS = 4.0
_MOST_LOAD = 0.05  # of a core. A status that is costly to show is shown less often.


class Monitor:
    """This is a listener, which passes each event on to the caller's own."""

    def __init__(self, listener: Listener = ignore) -> None:
        self.describe: Callable[[], Status] = Status  # A job that knows more replaces this.
        self._listener, self._displays, self._lock = listener, list[Display](), threading.RLock()
        self._transfer: Transfer | None = None
        self._transfer_marks = deque[
            tuple[float, int]
        ]()  # recent times, and the bytes done by then
        self._last_event = time.monotonic()
        self._has_stepped = False

    @classmethod
    def of(cls, listener: Listener) -> "Monitor":
        return listener if isinstance(listener, Monitor) else cls(listener)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Advanced):
            self._advance(event)
        elif not self._has_stepped:
            self._has_stepped = True
            self._update()
        self._last_event = time.monotonic()
        self._listener(event)

    def end_transfer(self) -> None:
        self._transfer, self._last_event = None, time.monotonic()

    def status(self) -> Status:
        with self._lock:
            return replace(self.describe(), transfer=self._transfer)

    @contextmanager
    def showing(self, display: Display) -> Iterator[None]:
        """Keep a display up to date. It is given the first status and the last for certain."""
        has_ended = threading.Event()

        def keep_updating() -> None:
            pause = _SECONDS_BETWEEN_UPDATES
            while not has_ended.wait(pause):
                began = time.thread_time()
                self._update()
                pause = max(_SECONDS_BETWEEN_UPDATES, (time.thread_time() - began) / _MOST_LOAD)

        # The thread of the first display serves later ones too.
        thread = None if self._displays else threading.Thread(target=keep_updating, daemon=True)
        self._displays.append(display)
        try:
            self._update()
            if thread:
                thread.start()
            yield
        finally:
            has_ended.set()
            with self._lock:
                self._update()
                self._displays.remove(display)

    def _advance(self, event: Advanced) -> None:
        """Take the rate of the last few seconds, so that a pause to compile is soon forgotten."""
        marks, now = self._transfer_marks, time.monotonic()
        if self._transfer is None or event.stage != self._transfer.name:
            marks.clear()
            marks.append((self._last_event, 0))
        while len(marks) > 1 and marks[1][0] < now - _RATE_SECONDS:
            marks.popleft()
        began, done_then = marks[0]
        marks.append((now, event.done))
        rate = max(event.done - done_then, 0) / max(now - began, 1e-6)
        seconds_left = (
            (event.total - event.done) / rate if event.total and rate and done_then else None
        )
        self._transfer = Transfer(event.stage, event.done, event.total, rate, seconds_left)

    def _update(self) -> None:
        """Show the status. A stale or broken display is no reason to stop a job."""
        with self._lock:
            try:
                status = self.status() if self._displays else Status()
                for display in self._displays:
                    with suppress(OSError):
                        display(status)
            except Exception as error:
                message = f"Cannot show the progress ({error!r}). Please report this as a bug."
                warnings.warn(message, RuntimeWarning, stacklevel=1)
