"""A reporter is told how a run goes, and gives the run's status to whoever asks.

It is asked from the monitor's thread. So what it is told is immutable and replaced as a whole, and
holds no weights, which would stay in memory for its sake. Telling it costs next to nothing.
"""

import logging
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from streamsvm.models.header import Header
from streamsvm.monitor.forecast import Forecast, Mark, progress_of
from streamsvm.monitor.status import Notice, Status, Trial, Trials, TrialState
from streamsvm.monitor.watching import Monitor
from streamsvm.options import Label, Limits
from streamsvm.reporting.errors import BudgetError, ClusterError, DamagedError, explanation
from streamsvm.reporting.events import Stepped
from streamsvm.system.arrays import Vector
from streamsvm.training.describing import classes_of, curve_of, status_of_model, trial_of
from streamsvm.training.resuming import Checkpointer
from streamsvm.training.state import History, RunState, SearchState

_MOST_NOTICES = 10
_TRAINING_SHARE = 0.75  # of a setting's time. The rest is for scoring it.
# The page has no login, and the readers' warnings and other errors may quote the data.
_PUBLIC_LOGGERS = "streamsvm.engine", "streamsvm.training"
_PUBLIC_ERRORS = KeyboardInterrupt, BudgetError, ClusterError, DamagedError, MemoryError, OSError


Phase = Literal["training", "scoring", "final"]  # of a search


class Now(NamedTuple):
    """This is what changes in the course of a step."""

    passes: float
    seconds: float
    bytes_per_second: float
    working_rows: int
    is_stopping: bool = False  # A signal has come.

    @classmethod
    def at(cls, step: Stepped) -> "Now":
        return cls(step.passes, step.seconds, step.bytes_per_second, step.working_rows)


class SearchPosition(NamedTuple):
    """This is where a search stands between two runs of the loop."""

    settings: Sequence[Mapping[str, float]]
    metric: str
    folds: int | None
    state: SearchState  # without its weights
    phase: Phase

    def is_same_batch(self, other: "SearchPosition") -> bool:
        return len(self.state.results) == len(other.state.results)

    def overall(self, mark: Mark) -> Mark:
        """Return a mark of the present loop as one of the whole search.

        The final model costs about as much as one fold. What scoring costs is known only once the
        first setting has been scored.
        """
        state, scored, last = self.state, len(self.state.results), 1 / ((self.folds or 2) - 1)
        under_way = last if self.phase == "final" else state.batch * _TRAINING_SHARE
        progress = (scored + under_way * mark.progress) / (len(self.settings) + last)
        spent = state.seconds + mark.seconds, state.passes + mark.passes
        return Mark(*spent, progress, finished=scored, is_typical=scored > 0)

    def activity(self) -> str:
        first, last = len(self.state.results) + 1, len(self.state.results) + self.state.batch
        which = f"settings {first} to {last}" if last > first else f"setting {first}"
        if self.phase == "final":
            return "Training the chosen setting on all rows"
        return f"{self.phase.capitalize()} {which} of {len(self.settings)}"

    def trials(self, gaps: Vector | None, is_running: bool) -> Trials:
        state, names = self.state, list(self.settings[0])
        rows = [trial_of(entry, names) for entry in state.results]
        largest: list[float | None] = [None] * state.batch
        if gaps is not None and state.batch:
            largest = np.nan_to_num(gaps, nan=1.0).reshape(state.batch, -1).max(axis=1).tolist()
        now: TrialState = self.phase if is_running and self.phase != "final" else "unfinished"
        for gap in largest:
            rows.append(Trial(self.settings[len(rows)], now, gap=gap))
        later: TrialState = "not reached" if now == "unfinished" else "waiting"
        rows += [Trial(setting, later) for setting in self.settings[len(rows) :]]
        return Trials(self.metric, self.folds, rows, state.best if state.results else None)


class _Position(NamedTuple):
    """This is where one run of the loop stood after its last step."""

    step: Stepped
    history: History
    gaps: Sequence[Vector]  # of each page of problems
    spent: float  # the share of the iterations that the solver allows itself
    resumed_at: float | None
    search: SearchPosition | None  # when that run began
    time: float  # as time.monotonic() gives it

    def mark(self) -> Mark:
        progress = max(progress_of(np.concatenate(self.gaps), self.step.tol), self.spent)
        mark = Mark(self.step.seconds, self.step.passes, progress, self.step.certified)
        return self.search.overall(mark) if self.search else mark


class _Known(NamedTuple):
    """This is all that a reporter has been told."""

    status: Status  # with what needs no working out
    labels: Sequence[Label] = ()
    are_sets: bool = False
    search: SearchPosition | None = None
    position: _Position | None = None
    now: Callable[[], Now] | None = None
    header: Header | None = None  # of the model, once the run has ended well


class Reporter:
    def __init__(
        self,
        monitor: Monitor,
        title: str,
        limits: Limits,
        checkpointer: Checkpointer,
        notices: Iterable[Notice],
    ) -> None:
        # A cycle with the monitor would keep the run's feature map in memory after its end.
        self._monitor = cast(Monitor, weakref.proxy(monitor))
        self._limits, self._checkpointer = limits, checkpointer
        self._known, self._notices = _Known(Status(title, activity="Starting")), notices
        self._resumed_at: float | None = None
        monitor.describe = self.status

    # What the run tells.

    @contextmanager
    def running(self) -> Iterator[None]:
        """Take note of any exception that ends the run."""
        try:
            yield
        except BaseException as error:
            outcome = "The message is in the terminal, since it may quote the data."
            outcome = explanation(error) if isinstance(error, _PUBLIC_ERRORS) else outcome
            is_signal = isinstance(error, KeyboardInterrupt)
            state = "interrupted" if is_signal else "failed"
            self._update(state=state, outcome=outcome, activity="")
            self._tell(header=None)
            raise

    def begin(self, activity: str) -> None:
        """Name work that lies outside the loop."""
        self._monitor.end_transfer()
        self._update(activity=activity)

    def pose(self, labels: Sequence[Label], are_sets: bool, settings: Mapping[str, str]) -> None:
        self._tell(labels=labels, are_sets=are_sets)
        self._update(settings=settings)

    def searching(self, search: SearchPosition) -> None:
        self.begin(search.activity())
        self._tell(search=search)

    def start_loop(self, history: History) -> None:
        self._resumed_at = history.seconds if len(history.table) else None
        search, goal = self._known.search, f"Training until the gap is at most {self._limits.tol:g}"
        self.begin(search.activity() if search else goal)

    @contextmanager
    def following(self, now: Callable[[], Now]) -> Iterator[None]:
        self._tell(now=now)
        try:
            yield
        finally:
            self._tell(now=None)

    def stepped(self, step: Stepped, state: RunState, spent: float) -> None:
        gaps = [page.gaps_in_order for page in state.problems.pages]
        when = self._resumed_at, self._known.search, time.monotonic()
        position = _Position(step, state.history, gaps, spent, *when)
        if self._known.position is None:
            self._forecast = Forecast(self._limits, position.mark())
        self._tell(position=position)

    def conclude(self, header: Header, path: Path | None) -> None:
        self._monitor.end_transfer()
        self._update(model=str(path) if path else None)
        self._tell(header=header)

    def _tell(self, **news: Any) -> None:
        self._known = self._known._replace(**news)

    def _update(self, **changes: Any) -> None:
        self._tell(status=replace(self._known.status, **changes))

    # What the monitor asks.

    def status(self) -> Status:
        known = self._known
        status = self._at_end(known, known.header) if known.header else self._so_far(known)
        return replace(status, checkpoint=self._checkpointer.saved, notices=[*self._notices])

    def _at_end(self, known: _Known, header: Header) -> Status:
        status = status_of_model(header, self._limits)
        if (position := known.position) and status.figures:
            names = "bytes_per_second", "working_rows", "workers"
            figures = replace(status.figures, **{it: getattr(position.step, it) for it in names})
            curve = replace(status.curve, resumed_at=position.resumed_at)
            status = replace(status, figures=figures, curve=curve)
        if status.state == "stopped" and known.status.model:
            written = "The best model and a checkpoint are written."
            status = replace(status, outcome=f"{status.outcome} {written}")
        settings = {**known.status.settings, **status.settings}
        return replace(
            status, title=known.status.title, model=known.status.model, settings=settings
        )

    def _so_far(self, known: _Known) -> Status:
        status, search, position = known.status, known.search, known.position
        if search:
            is_current = position and position.search and position.search.is_same_batch(search)
            gaps = np.concatenate(position.gaps) if position and is_current else None
            trials = search.trials(gaps, status.state == "running")
            status = replace(status, trials=trials)
        return self._with_position(status, position, known) if position else status

    def _with_position(self, status: Status, position: _Position, known: _Known) -> Status:
        step, search, gaps = position.step, position.search, np.concatenate(position.gaps)
        self._forecast.add(position.mark())
        now = known.now() if known.now else Now.at(step)
        if known.search and known.search.phase == "scoring" and status.state == "running":
            now = now._replace(seconds=step.seconds + time.monotonic() - position.time)
        before = search.state if search else History()
        passes, seconds = before.passes + now.passes, before.seconds + now.seconds
        goes_on = status.state == "running" and not now.is_stopping
        classes = None
        if len(gaps) > 1 and (not search or search.phase == "final"):
            classes = classes_of(known.labels, gaps, step.tol, known.are_sets)
        return replace(
            status,
            activity="Stopping when this step ends" if now.is_stopping else status.activity,
            fraction=min(self._forecast.fraction(seconds, passes), 0.99),
            time_left=self._forecast.time_left(seconds, passes) if goes_on else None,
            figures=replace(
                step,
                passes=passes,
                seconds=seconds,
                bytes_per_second=now.bytes_per_second,
                working_rows=now.working_rows,
            ),
            curve=curve_of(position.history, position.resumed_at),
            classes=classes,
        )


@contextmanager
def collecting_notices() -> Iterator[Iterable[Notice]]:
    """Yield the last warnings of this thread, as they come. Another thread may have another run."""
    handler, loggers = _Notices(), list(map(logging.getLogger, _PUBLIC_LOGGERS))
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield handler.last
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.last, self._thread = deque[Notice](maxlen=_MOST_NOTICES), threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.last.append(Notice(record.getMessage(), record.created))
