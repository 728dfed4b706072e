"""The user's choices, each with its default and its range. Field names follow the flags."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, get_args, get_origin

from streamsvm.errors import UsageError

Label = int | float | str

InputFormat = Literal["libsvm"]
ValueType = Literal["auto", "float32", "float64"]
OnError = Literal["fail", "skip"]
LossName = Literal["hinge", "squared-hinge", "lp"]
Intercept = Literal["penalized", "free", "none"]
SolverName = Literal["dcd", "alm"]
AlmStep = Literal["auto", "gradient", "exact", "newton"]
DcdOrder = Literal["permuted", "cyclic"]


def flag(name: str) -> str:
    return "-C" if name == "C" else "--" + name.replace("_", "-")


@dataclass(frozen=True)
class _Settings:
    def __post_init__(self) -> None:
        for field in fields(self):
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
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in known.items()})

    def to_document(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in vars(self).items()}

    def _require(self, name: str, valid: bool, expected: str) -> None:
        if not valid:
            raise UsageError(f"{flag(name)} must be {expected}, not {getattr(self, name)!r}.")

    def _require_seed(self, seed: Any) -> None:
        self._require("seed", 0 <= seed < 2**63 and seed == int(seed), "a whole number from 0 up")


@dataclass(frozen=True)
class Conversion(_Settings):
    """How data becomes a store."""

    format: InputFormat = "libsvm"
    seed: int = 0
    shuffle: bool = True
    dtype: ValueType = "auto"
    on_error: OnError = "fail"
    block_size: int = 16 * 2**20

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_seed(self.seed)
        self._require("block_size", self.block_size >= 1024, "at least 1KiB")


@dataclass(frozen=True)
class Objective(_Settings):
    """What is minimised. Runs with equal objectives on equal data have the same optimum."""

    C: float = 1.0
    loss: LossName = "hinge"
    p: float | None = None
    intercept: Intercept = "penalized"
    positive: tuple[Label, ...] | None = None

    DEFAULT_P = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("C", 1e-100 <= self.C <= 1e100, "a positive number from 1e-100 to 1e100")
        if self.loss != "lp" and self.p is not None:
            raise UsageError("--p is the exponent of the Lp loss. Pass --loss lp with it.")
        if self.loss == "lp":
            p = self.DEFAULT_P if self.p is None else self.p
            self._require("p", 1 <= p <= 2, "between 1 and 2")
            object.__setattr__(self, "p", float(p))
        object.__setattr__(self, "C", float(self.C))


@dataclass(frozen=True)
class Method(_Settings):
    """How it is minimised. A solver's saved state serves only the method that wrote it."""

    solver: SolverName = "dcd"
    seed: int = 0
    alm_step: AlmStep = "auto"
    dcd_order: DcdOrder = "permuted"
    shrinking: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_seed(self.seed)
        object.__setattr__(self, "seed", int(self.seed))
        for solver, option, given in (
            ("alm", "--alm-step", self.alm_step != Method.alm_step),
            ("dcd", "--dcd-order", self.dcd_order != Method.dcd_order),
            ("dcd", "--no-shrinking", not self.shrinking),
        ):
            if given and self.solver != solver:
                raise UsageError(f"{option} is an option of --solver {solver}, not {self.solver}.")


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
