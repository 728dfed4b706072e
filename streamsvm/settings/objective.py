"""The settings that define an optimum."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from streamsvm.errors import UsageError
from streamsvm.settings.base import Settings, flag

Label = int | float | str
LossName = Literal["hinge", "squared-hinge", "lp", "huber", "logistic"]
Intercept = Literal["penalized", "free", "none"]
Multiclass = Literal["ovr", "crammer-singer"]
Rescale = Literal["margin", "slack"]
Scale = Literal["none", "max-abs"]
KernelName = Literal["linear", "rbf", "poly"]

MAX_WEIGHT = 1e30  # of a row or a class


@dataclass(frozen=True)
class Kmers(Settings):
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


class Kernel(NamedTuple):
    """exp(−γ‖x − z‖²) without a degree, and otherwise (γ·x·z + coef0)^degree."""

    gamma: float
    degree: int | None = None
    coef0: float | None = None


@dataclass(frozen=True)
class Objective(Settings):
    """What is minimised. Runs with equal objectives on equal data have the same optimum."""

    C: float = 1.0
    loss: LossName = "squared-hinge"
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
    kernel: KernelName = "linear"
    gamma: float | str | None = None  # The data turns one of GAMMA_RULES into a number.
    degree: int | None = None
    coef0: float | None = None
    centers: int | None = None
    centers_seed: int | None = None

    GAMMA_RULES = "scale", "auto"
    DEFAULT_DEGREE = 3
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
        self._check_kernel()

    def _check_kernel(self) -> None:
        for name in ("gamma", "degree", "coef0", "centers"):
            kernels = ("poly",) if name in ("degree", "coef0") else ("rbf", "poly")
            if getattr(self, name) is not None and self.kernel not in kernels:
                raise UsageError(
                    f"{flag(name)} needs --kernel {' or '.join(kernels)}. Pass that too."
                )
        if self.kernel != "linear" and self.gamma in (None, *self.GAMMA_RULES):
            self._set("gamma", self.gamma or self.GAMMA_RULES[0])
        elif self.kernel != "linear":
            self._set_number("gamma", 1e-300, 1e300, "a positive number, scale or auto")
        if self.kernel == "poly":
            self._set("degree", self.DEFAULT_DEGREE if self.degree is None else self.degree)
            self._set_count("degree", 100)
            self._set("coef0", self.coef0 or 0)
            # Below 0 the kernel is no inner product, and the objective has no minimum.
            self._set_number("coef0", 0, 1e100, "a number from 0 up")
        if self.centers is not None:
            self._set_count("centers", 10**6)
        if self.is_exact_kernel and self.is_joint:
            raise UsageError(
                "--multiclass crammer-singer takes a kernel only with --centers. "
                "Pass that, or use --multiclass ovr."
            )

    def _set_number(self, name: str, low: float, high: float, expected: str) -> None:
        try:
            value = float(getattr(self, name))
        except (TypeError, ValueError):
            value = math.nan
        self._require(name, low <= value <= high, expected)
        self._set(name, value)

    def _set_count(self, name: str, most: int) -> None:
        value = getattr(self, name)
        self._require(name, value in range(1, most + 1), f"a whole number from 1 to {most:,}")
        self._set(name, int(value))

    @property
    def kernel_function(self) -> Kernel | None:
        if self.gamma is None:
            return None
        return Kernel(float(self.gamma), self.degree, self.coef0)

    @property
    def is_exact_kernel(self) -> bool:
        """Whether every row may become a centre."""
        return self.kernel != "linear" and self.centers is None

    @property
    def is_joint(self) -> bool:
        """Whether all classes are one problem."""
        return self.multiclass == "crammer-singer"

    @property
    def is_plain(self) -> bool:
        """Whether the first versions of the file formats can express it."""
        return not self.is_joint and self.scale == "none" and self.kernel == "linear"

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
