"""These options define an optimum: the loss, the penalty, the classes and the features."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from streamsvm.options.declaration import (
    Check,
    Settings,
    changed_flags,
    flag,
    number,
    option,
    settings,
    whole_number,
)
from streamsvm.reporting.errors import UsageError

Label = int | float | str
RegressionLoss = Literal["epsilon-insensitive", "squared-epsilon-insensitive"]
LossName = Literal["hinge", "squared-hinge", "lp", "huber", "logistic", RegressionLoss]
Intercept = Literal["penalized", "free", "none"]
Multiclass = Literal["ovr", "softmax", "crammer-singer"]
Rescale = Literal["margin", "slack"]
Scale = Literal["none", "max-abs", "standard"]
Normalize = Literal["none", "l2", "log-counts"]
KernelName = Literal["linear", "rbf", "poly"]

MAX_WEIGHT = 1e30  # of a row or a class
MAX_TARGET = 1e50  # in magnitude. C times a weight times its square must not overflow.
REGRESSION_LOSSES: tuple[RegressionLoss, ...] = get_args(RegressionLoss)
DEFAULT_REGRESSION_LOSS: RegressionLoss = "squared-epsilon-insensitive"
GAMMA_RULES = "scale", "auto"  # The data turns either into a number.

_DEFAULT_LOSS: LossName = "squared-hinge"
_GAMMA = Check(
    "a positive number, scale or auto",
    lambda it: it in GAMMA_RULES or 1e-300 <= float(it) <= 1e300,
    lambda it: it if it in GAMMA_RULES else float(it),
)
# Some options apply only if another has certain values. They get their defaults only then.
_DEPENDENT: dict[str, tuple[str, tuple[str, ...], Any]] = {
    "p": ("loss", ("lp",), 1.5),
    "huber_width": ("loss", ("huber",), 0.5),
    "epsilon": ("loss", REGRESSION_LOSSES, 0.0),
    "gamma": ("kernel", ("rbf", "poly"), "scale"),
    "degree": ("kernel", ("poly",), 3),
    "coef0": ("kernel", ("poly",), 0.0),
    "centers": ("kernel", ("rbf", "poly"), None),
}


def _dependent(name: str, help: str, check: Check, **spelling: Any) -> Any:
    return option(None, help, check, shown_default=_DEPENDENT[name][2], **spelling)


@settings
class ObjectiveOptions(Settings):
    """These are the options of the objective that mean the same on any data."""

    C: float = option(
        1.0,
        "The weight of the loss against the penalty. A larger C fits the training rows more "
        "closely.",
        number(1e-100, 1e100, "a positive number from 1e-100 to 1e100"),
    )
    loss: LossName | None = option(
        None,
        "The loss to minimise.",
        shown_default=f"{_DEFAULT_LOSS}, unless another flag implies a loss",
    )
    p: float | None = _dependent(
        "p", "For the lp loss: the exponent, from 1 to 2.", number(1, 2, "between 1 and 2")
    )
    huber_width: float | None = _dependent(
        "huber_width",
        "For the huber loss: the half-width of its quadratic part.",
        number(1e-12, 1e12, "between 1e-12 and 1e+12"),
    )
    epsilon: float | None = _dependent(
        "epsilon",
        "For regression: the largest error that costs nothing.",
        number(0, MAX_TARGET, "a number from 0 to 1e50"),
    )
    l1_ratio: float = option(
        0.0,
        "The share of the penalty that is L1, from 0 to 1. L1 sets many weights to exactly 0.",
        number(0, 1, "a number from 0 to 1"),
        metavar="RATIO",
    )
    intercept: Intercept = option(
        "penalized",
        "Penalize the intercept like a weight, leave it free of the penalty, or have none.",
    )
    multiclass: Multiclass = option(
        "ovr", "Train each class against the rest (ovr), or all classes as one problem."
    )
    rescale: Rescale = option(
        "margin", "For crammer-singer: whether a mistake's cost multiplies the margin or the slack."
    )
    scale: Scale = option(
        "none",
        "Scale each column. max-abs divides by its largest magnitude, and standard gives it "
        "mean 0 and variance 1.",
    )
    normalize: Normalize = option(
        "none",
        "Normalise each row. l2 gives it length 1. log-counts scales its sum to 10,000 and "
        "takes log(1 + x).",
    )
    kernel: KernelName = option(
        "linear", "The kernel. Above 100,000 rows, rbf and poly need --centers."
    )
    gamma: float | str | None = _dependent(
        "gamma", "The kernel's γ, as in scikit-learn.", _GAMMA, metavar="NUMBER|scale|auto"
    )
    degree: int | None = _dependent("degree", "For poly: the exponent.", whole_number(1, 100))
    # Below 0 the kernel is no inner product, and the objective has no minimum.
    coef0: float | None = _dependent(
        "coef0", "For poly: the constant term.", number(0, 1e100, "a number from 0 up")
    )
    centers: int | None = _dependent(
        "centers",
        "Approximate the kernel with N sampled rows as centres.",
        whole_number(1, 10**6),
        metavar="N",
    )


@settings
class ClassCosts(Settings):
    """These name classes, so only the data can check them. See `training/problems.py`."""

    class_weight: str | Mapping[Any, float] | None = option(
        None,
        "Multiply each class's loss by a weight. balanced gives the classes equal total weight.",
        metavar="balanced|LABEL=W,...",
    )
    cost_matrix: Any = option(
        None,
        "For crammer-singer: a table of what each mistake costs, with a row for each true class.",
        metavar="FILE",
        from_text=Path,
    )


class Kernel(NamedTuple):
    """The kernel is exp(−γ‖x − z‖²) if it has no degree, and otherwise (γ·x·z + coef0)^degree."""

    gamma: float
    degree: int | None = None
    coef0: float | None = None


@settings
class Objective(ObjectiveOptions):
    """This is what a run minimises. Equal objectives on equal data have the same optimum."""

    loss: LossName = _DEFAULT_LOSS
    positive: tuple[Label, ...] | None = None
    class_weight: tuple[tuple[Label, float], ...] | None = None  # A class not named weighs 1.
    validate: tuple[float, int] | None = None  # the share of the rows held out, and its seed
    cost_matrix: tuple[tuple[float, ...], ...] | None = None  # by true, then predicted class
    centers_seed: int | None = None
    multilabel: bool = False  # whether a row has a set of labels, each with a problem of its own

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (other, values, default) in _DEPENDENT.items():
            is_given = getattr(self, name) is not None
            if getattr(self, other) in values:
                self._set(name, getattr(self, name) if is_given else default)
            elif is_given:
                raise UsageError(
                    f"{flag(name)} needs {flag(other)} {' or '.join(values)}. Pass that too."
                )
        if self.validate and not 0 < self.validate[0] < 1:
            raise UsageError(
                f"--validate takes data or a fraction between 0 and 1, not {self.validate[0]}."
            )
        self._check_multiclass()
        self._check_l1_ratio()

    def _check_l1_ratio(self) -> None:
        if self.l1_ratio and self.kernel != "linear":
            raise UsageError(
                f"--l1-ratio penalizes each feature's weight, but the {self.kernel} kernel has no "
                "such weights. Leave one of them out. --centers keeps a kernel model small."
            )
        if self.l1_ratio and self.is_crammer_singer:
            raise UsageError(
                "--multiclass crammer-singer does not take --l1-ratio. "
                "Use --multiclass softmax or ovr."
            )

    def _check_multiclass(self) -> None:
        if self.rescale != Objective.rescale and not self.is_crammer_singer:
            raise UsageError(
                "--rescale is an option of --multiclass crammer-singer. Pass that too."
            )
        if self.is_softmax and self.loss != "logistic":
            raise UsageError(
                f"--multiclass softmax is the logistic loss for many classes, and cannot take the "
                f"{self.loss} loss. For that, use --multiclass ovr."
            )
        if self.is_crammer_singer and (self.loss != "hinge" or self.intercept == "free"):
            raise UsageError(
                "--multiclass crammer-singer takes the hinge loss, and a penalized intercept or "
                "none. For any other, use --multiclass ovr."
            )
        if self.is_joint and self.is_exact_kernel:
            raise UsageError(
                f"--multiclass {self.multiclass} takes a kernel only with --centers. "
                "Pass that, or use --multiclass ovr."
            )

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
    def is_regression(self) -> bool:
        """Whether the labels are numbers to predict, and not classes."""
        return self.loss in REGRESSION_LOSSES

    @property
    def prediction(self) -> str:
        """What a model gives each row, in the words of a message."""
        if self.is_regression:
            return "a number"
        return "a set of labels" if self.multilabel else "one class"

    @property
    def is_joint(self) -> bool:
        """Whether all classes are one problem, with a row of weights for each."""
        return self.multiclass != "ovr"

    @property
    def is_crammer_singer(self) -> bool:
        return self.multiclass == "crammer-singer"

    @property
    def is_softmax(self) -> bool:
        return self.multiclass == "softmax"

    @property
    def needs_calibration(self) -> bool:
        """Whether probabilities must be fitted to held-out scores, since the loss has none."""
        return self.loss != "logistic" and not self.is_regression

    def changes_from(self, earlier: "Objective") -> list[str]:
        """Describe the flags in which this objective differs from an earlier one."""
        then, now = dict(vars(earlier)), dict(vars(self))
        for values in (then, now):
            values["seed"] = values.pop("centers_seed")
        is_same_matrix = then.pop("cost_matrix") == now.pop(
            "cost_matrix"
        )  # It is too long to show.
        return changed_flags(then, now) + ["--cost-matrix was another"] * (not is_same_matrix)

    def model_classes(self, labels: Sequence[Label]) -> list[Label]:
        """Return the classes of a model that is trained on data with these labels."""
        return [] if self.is_regression else [-1, 1] if self.positive else list(labels)

    def label_classes(self, labels: Sequence[Label]) -> list[int]:
        """Return the number of each label's class among the model's classes."""
        if self.positive is None:
            return list(range(len(labels)))
        return [int(label in self.positive) for label in labels]

    def costs(self, labels: Sequence[Label | None]) -> list[float]:
        """Return C times the weight of each label."""
        weights: dict[Label | None, float] = dict(self.class_weight or ())
        return [self.C * weights.get(label, 1.0) for label in labels]


def format_ranges(ranges: Iterable[tuple[int, int]]) -> str:
    return ",".join(f"{first}-{last}" for first, last in ranges) or "none"


def as_ranges(given: Any) -> tuple[tuple[int, int], ...]:
    """Read ranges from pairs of numbers, or from a string as on the command line."""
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


def as_gapped(given: Any) -> tuple[int, int]:
    """Read L and K from a pair of numbers, or from a string as on the command line."""
    length, kept = map(int, given.split(",")) if isinstance(given, str) else given
    return operator.index(length), operator.index(kept)


@settings
class Kmers(Settings):
    """These choose the features of DNA. Ranges count from 1, and include both ends."""

    MOST_ORDER, WD_WEIGHTS = 8, 40
    GAPPED, LONGEST_LMER = (11, 7), 12
    POSITIONAL = "wd_order", "wd_weights", "spectrum", "spectrum_order"

    wd_order: int | None = option(
        None,
        "The longest k-mer that is counted at each position, up to 8.",
        metavar="K",
        shown_default=MOST_ORDER,
    )
    wd_weights: int | None = option(
        None,
        "Weight the k-mers of length k in proportion to D+1-k.",
        metavar="D",
        shown_default=WD_WEIGHTS,
    )
    spectrum: Any = option(
        None,
        "Also count k-mers anywhere in these ranges of positions, such as 1-59,62-141.",
        metavar="RANGES",
    )
    spectrum_order: int = option(
        8,
        "The longest k-mer that --spectrum counts, up to 8.",
        whole_number(1, MOST_ORDER),
        metavar="K",
    )
    gapped: Any = option(
        None,
        "Count gapped k-mers instead: K bases within a window of L, anywhere in a sequence.",
        Check(
            f"L,K with 1 <= K <= L <= {LONGEST_LMER}, like 11,7",
            lambda it: 1 <= as_gapped(it)[1] <= as_gapped(it)[0] <= Kmers.LONGEST_LMER,
            as_gapped,
        ),
        metavar="L,K",
        shown_default="11,7 if the sequences differ in length",
    )
    strand: Literal["both", "forward"] | None = option(
        None, "The strands on which gapped k-mers are counted.", shown_default="both"
    )

    @property
    def given(self) -> list[str]:
        """The names of the options that are not at their defaults."""
        defaults = vars(Kmers())
        return [name for name, value in vars(self).items() if value != defaults[name]]

    @property
    def orders(self) -> tuple[int, int]:
        """The values of --wd-order and --wd-weights, or their defaults."""
        order = self.MOST_ORDER if self.wd_order is None else self.wd_order
        return order, self.WD_WEIGHTS if self.wd_weights is None else self.wd_weights

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("spectrum", as_ranges(self.spectrum))
        if self.wd_order is not None:
            self._apply("wd_order", whole_number(0 if self.spectrum else 1, self.MOST_ORDER))
        if self.wd_weights is not None:
            self._apply("wd_weights", whole_number(self.orders[0], 10**6))
        if self.gapped and (others := [it for it in self.given if it in self.POSITIONAL]):
            raise UsageError(f"--gapped and {flag(others[0])} each choose the features. Pass one.")
        if not self.spectrum and self.spectrum_order != Kmers.spectrum_order:
            raise UsageError("--spectrum-order shapes the spectrum. Pass --spectrum with it.")
