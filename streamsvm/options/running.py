"""These options say how an optimum is sought, for how long, and where."""

from typing import Any, Literal

from streamsvm.options.declaration import (
    SEED,
    Check,
    Settings,
    flag,
    option,
    settings,
    whole_number,
)
from streamsvm.reporting.errors import UsageError
from streamsvm.reporting.events import Listener, ignore
from streamsvm.system.paths import PathLike
from streamsvm.system.resources import Resources

SolverName = Literal[
    "auto",
    "dcd",
    "alm",
    "ocas",
    "cpa",
    "newton",
    "lbfgs",
    "barrier",
    "hyperpass",
    "pegasos",
    "prox-newton",
]
AlmStep = Literal["auto", "gradient", "exact", "newton"]
DcdOrder = Literal["permuted", "cyclic", "online"]
Metric = Literal[
    "accuracy",
    "balanced-error",
    "auroc",
    "auprc",
    "log-loss",
    "precision-at-1",
    "micro-f1",
    "macro-f1",
    "rmse",
    "mae",
    "r2",
]
KernelMethod = Literal["auto", "newton", "cg"]

_NOT_NEGATIVE = Check("0 or more", lambda it: it >= 0)
# The solvers that take each option. With `auto`, an option chooses the first of them.
_SOLVERS_OF: dict[str, tuple[SolverName, ...]] = {
    "alm_step": ("alm",),
    "dcd_order": ("dcd",),
    "shrinking": ("dcd", "hyperpass"),
    "batch_size": ("pegasos",),
}


@settings
class SolverChoice(Settings):
    """These choose the solver."""

    solver: SolverName = option("auto", "The solver. auto chooses one that suits the data.")
    kernel_method: KernelMethod = option("auto", "The solver for a kernel without --centers.")
    seed: int = option(
        0, "The random seed for the order of rows, held-out rows and kernel centres.", SEED
    )


@settings
class Method(SolverChoice):
    """This is a solver with its options. A saved state serves only the method that wrote it."""

    alm_step: AlmStep = option("auto", "For alm: how it updates the weights.")
    dcd_order: DcdOrder = option("permuted", "For dcd: the order in which it visits the rows.")
    shrinking: bool = option(
        True, "For dcd and hyperpass: visit every row in every iteration, which is slower."
    )
    batch_size: int = option(
        16,
        "For pegasos: the number of rows in a step.",
        whole_number(1, 2**31 - 1, "a whole number from 1 up"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, solvers in _SOLVERS_OF.items():
            if getattr(self, name) == getattr(Method, name) or self.solver in solvers:
                continue
            if self.solver != "auto":
                given = flag(name).replace("--shrinking", "--no-shrinking")
                raise UsageError(
                    f"{given} is an option of --solver {' and '.join(solvers)}, not {self.solver}."
                )
            self._set("solver", solvers[0])


@settings
class Limits(Settings):
    """These say when a run stops."""

    tol: float = option(
        1e-3,
        "Stop when the objective is proved to be within this fraction of the optimum.",
        Check("above 0 and below 1", lambda it: 0 < it < 1),
    )
    max_passes: float | None = option(
        None, "Stop after this many passes over the data.", Check("positive", lambda it: it > 0)
    )
    max_time: float | None = option(
        None, "Stop after this many seconds of training.", _NOT_NEGATIVE, metavar="SECONDS"
    )


@settings
class Saving(Settings):
    """These say where a run keeps its model and its checkpoint, and whether it resumes."""

    output: PathLike | None = option(
        None,
        "The model to write.",
        metavar="MODEL",
        short="-o",
        shown_default="DATA's name with .model.npz",
    )
    resume: bool = option(
        False, "Continue from the checkpoint of an earlier run. If there is none, start a new run."
    )
    restart: bool = option(False, "Start again, and discard the checkpoint of an unfinished run.")
    checkpoint: PathLike | None = option(
        None,
        "The checkpoint's folder.",
        metavar="DIR",
        shown_default="MODEL's name with .checkpoint",
    )
    checkpoint_every: float = option(
        60.0,
        "The time between checkpoints. 0 saves after every step.",
        _NOT_NEGATIVE,
        metavar="SECONDS",
    )
    keep_checkpoint: bool = option(False, "Keep the checkpoint after the run has converged.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resume and self.restart:
            raise UsageError("--resume and --restart contradict each other. Pass one of them.")


@settings
class Selection(Settings):
    """These say how `tune` compares settings."""

    DEFAULT_FOLDS = 5

    folds: int | None = option(
        None,
        "The number of folds for cross-validation.",
        whole_number(2, 2**15 - 1, "a whole number from 2 up"),
        metavar="K",
        shown_default=DEFAULT_FOLDS,
    )
    metric: Metric | None = option(
        None,
        "The metric that chooses the best setting.",
        shown_default="auroc for two classes, accuracy for more, precision-at-1 for label sets, "
        "and rmse for regression",
    )


@settings
class Budget(Settings):
    """These say what a job may use of the machine."""

    memory: int | str | None = option(
        None,
        "The most memory to use, such as 512MB or 4GiB.",
        metavar="SIZE",
        shown_default="half of what the process may use",
    )
    threads: int | None = option(
        None, "The most threads to use.", metavar="N", shown_default="all cores"
    )
    scratch: PathLike | None = option(
        None, "The folder for temporary files.", metavar="DIR", shown_default="beside the output"
    )

    def resources(self, *beside: object) -> Resources:
        """Fill in the defaults. Scratch files go beside the first of these paths that allows it."""
        return Resources.resolve(self.memory, self.threads, self.scratch, *beside)


@settings
class Job(Budget):
    """Every job that reads data takes a budget, and a function to tell its progress to."""

    listener: Listener = ignore


@settings
class Cluster(Settings):
    """At most one of these names a cluster. Without any, passes run on threads."""

    workers: int | None = option(
        None,
        "Run the passes over the data on N worker processes on this machine, instead of threads.",
        Check("a whole number from 1 up", lambda it: type(it) is int and it >= 1),
        metavar="N",
    )
    scheduler: str | None = option(
        None,
        "Run the passes on the workers of this dask cluster, such as tcp://host:8786.",
        Check(
            "an address, like tcp://host:8786 (a Client goes in client=)",
            lambda it: isinstance(it, str) and bool(it.strip()),
        ),
        metavar="ADDRESS",
    )
    client: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(given := self._clusters) > 1:
            first, second = (name if name == "client" else flag(name) for name in given[:2])
            raise UsageError(f"{first} and {second} each name a cluster. Pass one of them.")

    @property
    def has_cluster(self) -> bool:
        return bool(self._clusters)

    @property
    def _clusters(self) -> list[str]:
        return [it for it in ("workers", "scheduler", "client") if getattr(self, it) is not None]


def _is_address(dashboard: int | str) -> bool:
    port = str(dashboard).rpartition(":")[2]
    return port.isascii() and port.isdigit() and int(port) < 2**16 and "/" not in str(dashboard)


@settings
class Watching(Settings):
    """This asks for the live page."""

    dashboard: int | str | None = option(
        None,
        "Serve a live page of the run on this port, such as 8787. HOST defaults to 127.0.0.1.",
        Check("PORT or HOST:PORT, like 8787", _is_address),
        metavar="[HOST:]PORT",
    )


@settings
class Placement(Watching, Cluster):
    """This says where the passes run, and where they are shown."""

    threads: int | None = None  # of each worker, if the user chose them

    @property
    def listening(self) -> tuple[str, int]:
        """The dashboard's host, which is empty unless it was named, and its port."""
        host, _, port = str(self.dashboard).rpartition(":")
        return host.strip("[]"), int(port)
