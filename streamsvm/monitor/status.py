"""A status is all that is known of a job at one moment. Every display shows this and no more."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from streamsvm.reporting.events import Stepped

State = Literal["running", "certified", "stopped", "interrupted", "failed"]
TrialState = Literal["waiting", "training", "scoring", "scored", "unfinished", "not reached"]


@dataclass(frozen=True)
class TimeLeft:
    """This is a range of seconds. It starts at 0 if only the latest end can be told."""

    least: float
    most: float
    limit: str | None = None  # the flag that sets the latest end


@dataclass(frozen=True)
class Transfer:
    """This is work that is counted in bytes, such as reading an input or scoring a store."""

    name: str
    done: int
    total: int | None
    bytes_per_second: float
    seconds_left: float | None  # of this work alone, once its rate has settled

    @property
    def fraction(self) -> float | None:
        return min(self.done / self.total, 1.0) if self.total else None


@dataclass(frozen=True)
class Curve:
    """This has the figures of the problems in training, at some of their steps."""

    seconds: Sequence[float] = ()
    objective: Sequence[float] = ()
    lower_bound: Sequence[float] = ()
    gap: Sequence[float] = ()
    metric: str | None = None
    held_out: Sequence[float | None] = ()  # the values of that metric
    resumed_at: float | None = None  # in seconds


@dataclass(frozen=True)
class Lagging:
    label: str
    gap: float


@dataclass(frozen=True)
class Classes:
    """This tells how far the classes or labels have come, if each is a problem of its own."""

    noun: Literal["classes", "labels"]
    count: int
    certified: int
    waiting: int  # not begun yet
    lagging: Sequence[Lagging]  # the largest gaps of the rest


@dataclass(frozen=True)
class Trial:
    """This is one setting of a search. Its other fields are those of an entry of `results`."""

    setting: Mapping[str, float]
    state: TrialState
    score: float | None = None
    std: float | None = None
    gap: float | None = None  # the largest among its problems
    nonzero_weights: int | None = None


@dataclass(frozen=True)
class Trials:
    metric: str
    folds: int | None
    rows: Sequence[Trial]
    best: int | None  # the place of the best row so far

    @property
    def scored(self) -> int:
        return sum(row.state == "scored" for row in self.rows)


@dataclass(frozen=True)
class Saved:
    """This is the checkpoint from which --resume would continue."""

    folder: str
    iteration: int
    time: float  # as time.time() gives it


@dataclass(frozen=True)
class Notice:
    """This is a warning that the terminal has shown."""

    text: str
    time: float


@dataclass(frozen=True)
class Status:
    title: str = ""
    state: State = "running"
    activity: str = ""  # what a running job is doing
    outcome: str = ""  # why it has ended, in whole sentences
    fraction: float | None = None  # of the whole job, if that can be told
    time_left: TimeLeft | None = None
    transfer: Transfer | None = None
    figures: Stepped | None = None
    curve: Curve = Curve()
    classes: Classes | None = None
    trials: Trials | None = None
    model: str | None = None  # its path, once it is written
    checkpoint: Saved | None = None
    notices: Sequence[Notice] = ()
    settings: Mapping[str, str] = field(default_factory=dict)

    @property
    def held_out(self) -> tuple[str, float] | None:
        """The name and the value of the first held-out metric that is defined."""
        metrics = (self.figures and self.figures.validation) or {}
        return next(((name, it) for name, it in metrics.items() if it is not None), None)
