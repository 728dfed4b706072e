"""How an optimum is sought, for how long, and where."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from streamsvm.errors import UsageError
from streamsvm.settings.base import Settings, flag

SolverName = Literal[
    "auto", "dcd", "alm", "ocas", "cpa", "newton", "barrier", "hyperpass", "pegasos"
]
AlmStep = Literal["auto", "gradient", "exact", "newton"]
DcdOrder = Literal["permuted", "cyclic", "online"]
Metric = Literal["accuracy", "balanced-error", "auroc", "auprc"]
KernelMethod = Literal["auto", "newton", "cg"]

# The solvers that take each option. With `auto`, an option chooses the first of them.
_OPTIONS: dict[str, tuple[SolverName, ...]] = {
    "alm_step": ("alm",),
    "dcd_order": ("dcd",),
    "shrinking": ("dcd", "hyperpass"),
    "batch_size": ("pegasos",),
}


@dataclass(frozen=True)
class Method(Settings):
    """How it is minimised. A solver's saved state serves only the method that wrote it."""

    solver: SolverName = "auto"
    seed: int = 0
    alm_step: AlmStep = "auto"
    dcd_order: DcdOrder = "permuted"
    shrinking: bool = True
    batch_size: int = 16
    kernel_method: KernelMethod = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_seed(self.seed)
        is_count = 1 <= self.batch_size < 2**31 and self.batch_size == int(self.batch_size)
        self._require("batch_size", is_count, "a whole number from 1 up")
        self._set("seed", int(self.seed))
        self._set("batch_size", int(self.batch_size))
        for name, solvers in _OPTIONS.items():
            if getattr(self, name) == getattr(Method, name) or self.solver in solvers:
                continue
            if self.solver != "auto":
                option = flag(name).replace("--shrinking", "--no-shrinking")
                raise UsageError(
                    f"{option} is an option of --solver {' and '.join(solvers)}, not {self.solver}."
                )
            self._set("solver", solvers[0])


@dataclass(frozen=True)
class Limits(Settings):
    """When a run stops, and how often it is saved on the way."""

    tol: float = 1e-3
    max_passes: float | None = None
    max_time: float | None = None
    checkpoint_every: float = 60.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("tol", 0 < self.tol < 1, "above 0 and below 1")
        self._require("max_passes", self.max_passes is None or self.max_passes > 0, "positive")
        self._require("max_time", self.max_time is None or self.max_time >= 0, "0 or more")
        self._require("checkpoint_every", 0 <= self.checkpoint_every <= math.inf, "0 or more")


@dataclass(frozen=True)
class Selection(Settings):
    """How `tune` compares settings."""

    folds: int = 5
    metric: Metric = "accuracy"
    is_default: bool = False  # whether the classes chose the metric, and not the user

    DEFAULT_COSTS = 0.01, 0.1, 1.0, 10.0  # when there is no list to search

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("folds", self.folds in range(2, 2**15), "a whole number from 2 up")
        self._set("folds", int(self.folds))

    def for_classes(self, count: int) -> "Selection":
        """Choose the default metric. Accuracy can hardly tell models of a rare class apart."""
        return Selection(self.folds, "auroc" if count == 2 else "accuracy", is_default=True)

    @property
    def key(self) -> str:
        """The metric, as `evaluate` names it."""
        return self.metric.replace("-", "_")

    @property
    def ranks(self) -> bool:
        """Whether the metric is one of a ranking, which takes two classes."""
        return self.metric in ("auroc", "auprc")

    def prefers(self, score: float, other: float) -> bool:
        """A difference of mere rounding is a tie."""
        lead = other - score if self.metric == "balanced-error" else score - other
        return lead > 1e-12


_CLUSTERS = "workers", "scheduler", "client"


@dataclass(frozen=True)
class Placement(Settings):
    """Where the passes run, and where they are shown. None of it changes the problem."""

    workers: int | None = None
    scheduler: str | None = None
    client: Any = None
    dashboard: int | str | None = None
    threads: int | None = None  # of each worker, if the user chose them

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [name for name in _CLUSTERS if getattr(self, name) is not None]
        if len(given) > 1:
            first, second = (name if name == "client" else flag(name) for name in given[:2])
            raise UsageError(f"{first} and {second} each name a cluster. Pass one of them.")
        is_count = type(self.workers) is int and self.workers >= 1
        self._require("workers", self.workers is None or is_count, "a whole number from 1 up")
        is_address = isinstance(self.scheduler, str) and bool(self.scheduler.strip())
        expected = "an address, like tcp://host:8786 (a Client goes in client=)"
        self._require("scheduler", self.scheduler is None or is_address, expected)
        if self.dashboard is not None:
            port = str(self.dashboard).rpartition(":")[2]
            is_port = port.isascii() and port.isdigit() and int(port) < 2**16
            is_plain = "/" not in str(self.dashboard)
            self._require("dashboard", is_port and is_plain, "PORT or HOST:PORT, like 8787")

    @property
    def has_cluster(self) -> bool:
        return any(getattr(self, name) is not None for name in _CLUSTERS)

    @property
    def listening(self) -> tuple[str, int]:
        """The dashboard's host, which is empty unless it was named, and its port."""
        host, _, port = str(self.dashboard).rpartition(":")
        return host.strip("[]"), int(port)
