"""The user's choices, each with its default and its range. Field names follow the flags."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, get_args, get_origin

from streamsvm.errors import UsageError

Label = int | float | str

InputFormat = Literal["libsvm", "csv", "parquet", "npz", "h5ad", "dna"]
ValueType = Literal["auto", "float32", "float64"]
OnError = Literal["fail", "skip"]
Missing = Literal["fail", "zero"]
DecimalMark = Literal["point", "comma"]
LossName = Literal["hinge", "squared-hinge", "lp", "huber", "logistic"]
Intercept = Literal["penalized", "free", "none"]
SolverName = Literal["auto", "dcd", "alm", "ocas", "cpa", "newton", "hyperpass", "pegasos"]
AlmStep = Literal["auto", "gradient", "exact", "newton"]
DcdOrder = Literal["permuted", "cyclic", "online"]
Multiclass = Literal["ovr", "crammer-singer"]
Rescale = Literal["margin", "slack"]
Scale = Literal["none", "max-abs"]
Metric = Literal["accuracy", "balanced-error", "auroc", "auprc"]

MAX_WEIGHT = 1e30  # of a row or a class
MOST_HASH_BITS = 28

Column = str | int  # a name, or a position from 1


def flag(name: str) -> str:
    return "-C" if name == "C" else "--" + name.replace("_", "-")


def _nested(kind: Any, value: Any) -> Any:
    return kind(_nested(kind, item) for item in value) if isinstance(value, list | tuple) else value


@dataclass(frozen=True)
class _Settings:
    def __post_init__(self) -> None:
        for field in fields(self):
            if hasattr(value := getattr(self, field.name), "item"):  # JSON takes no numpy scalar.
                self._set(field.name, value.item())
            if get_origin(field.type) is Literal:
                choices = get_args(field.type)
                valid = getattr(self, field.name) in choices
                self._require(field.name, valid, f"one of {', '.join(choices)}")

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """From JSON, where tuples are lists and a setting that came later is absent."""
        known = {
            field.name: document[field.name] for field in fields(cls) if field.name in document
        }
        return cls(**{name: _nested(tuple, value) for name, value in known.items()})

    def to_document(self) -> dict[str, Any]:
        return {name: _nested(list, value) for name, value in vars(self).items()}

    def _require(self, name: str, valid: bool, expected: str) -> None:
        if not valid:
            raise UsageError(f"{flag(name)} must be {expected}, not {getattr(self, name)!r}.")

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _require_seed(self, seed: Any) -> None:
        self._require("seed", 0 <= seed < 2**63 and seed == int(seed), "a whole number from 0 up")


class TableFlags(TypedDict, total=False):
    """The keywords for tables, of every function that reads data."""

    label: Column | None
    weight: Column | None
    drop: Column | Iterable[Column] | None
    missing: Missing | None
    header: bool | None
    decimal: DecimalMark | None


@dataclass(frozen=True)
class InputOptions(_Settings):
    """How an input is read. What is None is told by the content, or by the model."""

    format: InputFormat | None = None
    on_error: OnError = "fail"
    hash_bits: int | None = None
    label: Column | None = None
    weight: Column | None = None
    drop: Any = None  # becomes a tuple of columns
    missing: Missing | None = None
    header: bool | None = None
    decimal: DecimalMark | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kind in (("format", InputFormat), ("missing", Missing), ("decimal", DecimalMark)):
            choices = get_args(kind)
            is_valid = getattr(self, name) in (None, *choices)
            self._require(name, is_valid, f"one of {', '.join(choices)}")
        self._require("header", self.header in (None, True, False), "True or False")
        if self.hash_bits is not None:
            is_valid = self.hash_bits in range(1, MOST_HASH_BITS + 1)
            self._require("hash_bits", is_valid, f"a whole number from 1 to {MOST_HASH_BITS}")
            self._set("hash_bits", int(self.hash_bits))
        if self.drop is not None:
            self._set("drop", (self.drop,) if isinstance(self.drop, Column) else tuple(self.drop))

    @property
    def given(self) -> list[str]:
        """The options that are not at their defaults."""
        return [name for name, value in vars(self).items() if value not in (None, (), "fail")]


@dataclass(frozen=True)
class Conversion(_Settings):
    """How data becomes a store."""

    input: InputOptions = InputOptions()
    seed: int = 0
    shuffle: bool = True
    dtype: ValueType = "auto"
    block_size: int = 16 * 2**20
    weight_file: Path | None = None
    label_file: Path | None = None
    compress: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_seed(self.seed)
        self._require("block_size", self.block_size >= 1024, "at least 1KiB")
        for name in ("weight_file", "label_file"):
            if getattr(self, name) and self.input.on_error == "skip":
                raise UsageError(
                    f"Skipped rows would put {flag(name)} out of step. Mend them instead."
                )
        if self.weight_file and self.input.weight is not None:
            raise UsageError("--weight and --weight-file each give the weights. Pass one of them.")


@dataclass(frozen=True)
class Kmers(_Settings):
    """The features of DNA. Ranges count from 1, and include both ends."""

    wd_order: int = 8
    wd_weights: int = 40
    spectrum: tuple[tuple[int, int], ...] = ()
    spectrum_order: int = 8

    MOST_ORDER = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("spectrum", as_ranges(self.spectrum))
        for name, low, high in (
            ("wd_order", 0 if self.spectrum else 1, self.MOST_ORDER),
            ("wd_weights", self.wd_order, 10**6),
            ("spectrum_order", 1, self.MOST_ORDER),
        ):
            is_valid = getattr(self, name) in range(int(low), high + 1)
            self._require(name, is_valid, f"a whole number from {low} to {high}")
            self._set(name, int(getattr(self, name)))
        if not self.spectrum and self.spectrum_order != Kmers.spectrum_order:
            raise UsageError("--spectrum-order shapes the spectrum. Pass --spectrum with it.")


def format_ranges(ranges: Iterable[tuple[int, int]]) -> str:
    return ",".join(f"{first}-{last}" for first, last in ranges) or "none"


def as_ranges(given: Any) -> tuple[tuple[int, int], ...]:
    """From pairs, or from a string as on the command line."""
    try:
        pairs = () if given is None else given
        if isinstance(given, str):
            pairs = [map(int, part.split("-")) for part in given.split(",")] if given else []
        ranges = tuple((operator.index(first), operator.index(last)) for first, last in pairs)
        if all(1 <= first <= last for first, last in ranges):
            return ranges
    except (TypeError, ValueError):
        pass
    raise UsageError(f"--spectrum must be ranges of positions like 1-59,62-141, not {given!r}.")


@dataclass(frozen=True)
class Objective(_Settings):
    """What is minimised. Runs with equal objectives on equal data have the same optimum."""

    C: float = 1.0
    loss: LossName = "hinge"
    p: float | None = None
    huber_width: float | None = None
    intercept: Intercept = "penalized"
    positive: tuple[Label, ...] | None = None
    class_weight: tuple[tuple[Label, float], ...] | None = None  # A class not named weighs 1.
    validate: tuple[float, int] | None = None  # the share of the rows held out, and its seed
    multiclass: Multiclass = "ovr"
    cost_matrix: tuple[tuple[float, ...], ...] | None = None  # by true, then predicted class
    rescale: Rescale = "margin"
    scale: Scale = "none"

    DEFAULT_P = 1.5
    DEFAULT_HUBER_WIDTH = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("C", 1e-100 <= self.C <= 1e100, "a positive number from 1e-100 to 1e100")
        self._set("C", float(self.C))
        for name, loss, default, low, high in (
            ("p", "lp", self.DEFAULT_P, 1, 2),
            ("huber_width", "huber", self.DEFAULT_HUBER_WIDTH, 1e-12, 1e12),
        ):
            given = getattr(self, name)
            if self.loss == loss:
                value = float(default if given is None else given)
                self._require(name, low <= value <= high, f"between {low:g} and {high:g}")
                self._set(name, value)
            elif given is not None:
                raise UsageError(
                    f"{flag(name)} shapes the {loss} loss. Pass --loss {loss} with it."
                )
        if self.validate and not 0 < self.validate[0] < 1:
            raise UsageError(
                f"--validate takes data or a fraction between 0 and 1, not {self.validate[0]}."
            )

        if self.rescale != Objective.rescale and not self.is_joint:
            raise UsageError(
                "--rescale is an option of --multiclass crammer-singer. Pass that too."
            )
        if self.is_joint and (self.loss != "hinge" or self.intercept == "free"):
            raise UsageError(
                "--multiclass crammer-singer takes the hinge loss, and a penalized intercept or "
                "none. For any other, use --multiclass ovr."
            )

    @property
    def is_joint(self) -> bool:
        """Whether all classes are one problem."""
        return self.multiclass == "crammer-singer"

    @property
    def is_plain(self) -> bool:
        """Whether the first versions of the file formats can express it."""
        return not self.is_joint and self.scale == "none"

    def modelled(self, classes: Sequence[Label]) -> list[Label]:
        """The classes of a model, from those of its training data."""
        return [-1, 1] if self.positive else list(classes)

    def sides(self, classes: Sequence[Label]) -> list[int]:
        """The place of each of the training data's classes among the model's."""
        if self.positive is None:
            return list(range(len(classes)))
        return [int(label in self.positive) for label in classes]

    def costs(self, classes: Sequence[Label | None]) -> list[float]:
        """C times each class's weight."""
        weights: dict[Label | None, float] = dict(self.class_weight or ())
        return [self.C * weights.get(label, 1.0) for label in classes]


# The solvers that take each option. With `auto`, an option chooses the first of them.
_OPTIONS: dict[str, tuple[SolverName, ...]] = {
    "alm_step": ("alm",),
    "dcd_order": ("dcd",),
    "shrinking": ("dcd", "hyperpass"),
    "batch_size": ("pegasos",),
}


@dataclass(frozen=True)
class Method(_Settings):
    """How it is minimised. A solver's saved state serves only the method that wrote it."""

    solver: SolverName = "auto"
    seed: int = 0
    alm_step: AlmStep = "auto"
    dcd_order: DcdOrder = "permuted"
    shrinking: bool = True
    batch_size: int = 16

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
class Limits(_Settings):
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
class Selection(_Settings):
    """How `tune` compares settings."""

    folds: int = 5
    metric: Metric = "accuracy"

    DEFAULT_COSTS = 0.01, 0.1, 1.0, 10.0  # when there is no list to search

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("folds", self.folds in range(2, 2**15), "a whole number from 2 up")
        self._set("folds", int(self.folds))

    @property
    def key(self) -> str:
        """The metric, as `evaluate` names it."""
        return self.metric.replace("-", "_")

    @property
    def ranks(self) -> bool:
        """Whether the metric is one of a ranking, which takes two classes."""
        return self.metric in ("auroc", "auprc")

    def prefers(self, score: float, other: float) -> bool:
        return score < other if self.metric == "balanced-error" else score > other


_CLUSTERS = "workers", "scheduler", "client"


@dataclass(frozen=True)
class Placement(_Settings):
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
