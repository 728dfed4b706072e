"""Long jobs send these events to a listener. Notes and warnings go to the `streamsvm` logger."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Advanced:
    """A stage has processed `done` bytes out of `total`, which is None if it is unknown."""

    stage: str
    done: int
    total: int | None


@dataclass(frozen=True)
class Stepped:
    """A solver has finished a step. The objective and the bound are the best so far."""

    iteration: int
    passes: float
    seconds: float
    bytes_per_second: float
    objective: float
    lower_bound: float
    gap: float
    tol: float
    validation: dict[str, float | None] | None = None
    solver: str = ""
    working_rows: int = 0
    workers: int = 0  # of a cluster
    problems: int = 1  # The iteration, the objective and the bound are sums over the problems.
    certified: int = 0


Event = Advanced | Stepped
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """Do nothing. This is the listener of a job that nobody watches."""
