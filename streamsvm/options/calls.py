"""A call lists all that one command takes: its own arguments, and groups of options.

The command, the Python function and the estimator are built from these classes. Fields appear in
the order opposite to that of the bases, and then come a class's own.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar

from streamsvm.options.declaration import Call, Settings, argument, option, settings, whole_number
from streamsvm.options.inputs import (
    Coding,
    Column,
    Ingesting,
    Labelling,
    Matching,
    Parsing,
    Storing,
)
from streamsvm.options.objective import ClassCosts, Kmers, Label, ObjectiveOptions
from streamsvm.options.running import (
    Budget,
    Cluster,
    Job,
    Limits,
    Method,
    Saving,
    Selection,
    SolverChoice,
    Watching,
)
from streamsvm.system.paths import PathLike

DEFAULT_COSTS = 0.01, 0.1, 1.0, 10.0  # the values of C that `tune` tries if it is given no list

_DATA = "A store, or a file that convert reads."
_ALL_DATA = "A store, or anything that convert reads."
_MODEL = "A model of streamsvm or of LIBLINEAR."


def _fraction_or_path(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text


def _list(help: str, default: object) -> Any:
    return option(None, help, metavar="LIST", shown_default=default)


@dataclass(frozen=True, eq=False, repr=False)
class ConvertCall(Call, Job, Labelling, Ingesting, Parsing, Storing):
    """These are the arguments of `convert`."""

    data: Any = argument(
        "LIBSVM text, CSV, Parquet, Arrow, .npz, .h5ad, DNA, folders of them, or stores; - is "
        "standard input.",
        metavar="INPUT...",
        repeats=True,
    )
    store: PathLike = argument("The store to write: .zarr, .h5 or .hdf5.")
    _: KW_ONLY
    overwrite: bool = option(False, "Replace an existing store.")
    append: bool = option(False, "Add the rows to the store, if it exists.")
    allow_repeat: bool = option(False, "With --append: add rows even if they were added before.")
    resume: bool = option(False, "Continue an earlier conversion, if there is one.")
    disk_check: bool = option(True, "Start even if the disk seems too small.")


@dataclass(frozen=True, eq=False, repr=False)
class TrainCall(
    Call,
    Labelling,
    Matching,
    Ingesting,
    Parsing,
    Job,
    Watching,
    Cluster,
    Saving,
    Kmers,
    Limits,
    Method,
    ClassCosts,
    ObjectiveOptions,
):
    """These are the arguments of `train`."""

    data: Any = argument(_ALL_DATA, metavar="DATA...", repeats=True)
    _: KW_ONLY
    positive: Label | Iterable[Label] | None = option(
        None, "Train these classes against the rest.", metavar="LABEL[,LABEL]"
    )
    warm_start: Any = option(
        None, "Start from this model's weights.", metavar="MODEL", from_text=Path
    )
    validate: Any = option(
        None,
        "Follow metrics on this data, or on a share of the rows that is held out.",
        metavar="DATA|FRACTION",
        from_text=_fraction_or_path,
    )


@settings
class TuneCall(TrainCall, Selection):
    """The options that can be searched take lists here."""

    C: Any = _list(
        "The weights of the summed loss.",
        f"{','.join(f'{cost:g}' for cost in DEFAULT_COSTS)}, or 1 beside another list, or a path "
        "with --l1-ratio",
    )
    l1_ratio: Any = _list("The shares of the penalty that are L1.", 0)
    p: Any = _list("The exponents of the lp loss.", 1.5)
    epsilon: Any = _list("Regression: the largest errors that cost nothing.", 0)
    gamma: Any = _list("Kernels: the values of γ.", "scale")
    wd_order: Any = _list("DNA: the longest k-mers at each position.", Kmers.MOST_ORDER)
    wd_weights: Any = _list("DNA: the values of D, as in train.", Kmers.WD_WEIGHTS)
    spectrum_order: Any = _list("DNA: the longest k-mers of a spectrum.", Kmers.spectrum_order)
    plot: PathLike | None = option(None, "Draw the scores: .png, .svg or .pdf.", metavar="FILE")


@dataclass(frozen=True, eq=False, repr=False)
class EstimatorCall(
    Call, Budget, Coding, Kmers, Limits, SolverChoice, ClassCosts, ObjectiveOptions
):
    """These are the parameters of `StreamSVC` and `StreamSVR`."""

    C: float = ObjectiveOptions.C  # As in scikit-learn's classes, it may be given by position.


@dataclass(frozen=True, eq=False, repr=False)
class ScoringCall(Call, Matching, Parsing, Job, Cluster):
    """These are the arguments of every command that scores data with a model."""

    model: Any = argument(_MODEL)
    data: Any = argument(_DATA)


@settings
class Ranking(Settings):
    """This asks for a row's best labels in place of its prediction."""

    top: int | None = option(
        None,
        "Write the K best labels of each row.",
        whole_number(1, 2**31 - 1, "a whole number from 1 up"),
        metavar="K",
    )


@settings
class PredictCall(Ranking, ScoringCall):
    """These are the arguments of `predict`."""

    scores: bool = option(False, "Write scores instead of labels.")
    probabilities: bool = option(False, "Write the probability of each class instead.")
    keep: Column | Iterable[Column] | None = option(
        None,
        "Copy these columns beside the predictions, under a header. Of FASTA, keep name.",
        metavar="COLUMN[,COLUMN]",
        repeats=True,
    )


@dataclass(frozen=True, eq=False, repr=False)
class EvaluateCall(Labelling, ScoringCall):
    """These are the arguments of `evaluate`."""

    data: Any = argument(_ALL_DATA, metavar="DATA...", repeats=True)
    _: KW_ONLY
    positive: Label | None = option(
        None,
        "The class of auPRC.",
        metavar="LABEL",
        shown_default="the larger number, or the rarer word in training",
    )
    plot: PathLike | None = option(
        None, "Draw the curves, the confusion or the errors: .png, .svg or .pdf.", metavar="FILE"
    )


@dataclass(frozen=True, eq=False, repr=False)
class ExplainCall(Call, Parsing, Job):
    """These are the arguments of `explain`."""

    TOP: ClassVar[int] = 20

    model: Any = argument(_MODEL)
    data: Any = option(None, "Sequences, in a file or a store, for a model of DNA.")
    _: KW_ONLY
    top: int | None = option(
        None, "List so many features of each class.", metavar="N", shown_default=TOP
    )
    classes: Label | Iterable[Label] | None = option(
        None, "List only these classes.", metavar="LABEL[,LABEL]"
    )
    plot: PathLike | None = option(None, "Draw the features: .png, .svg or .pdf.", metavar="FILE")


@dataclass(frozen=True, eq=False, repr=False)
class ExportCall(Call, Job):
    """These are the arguments of `export`."""

    store: Any = argument("The store or the model to write out.", metavar="PATH")
    output: PathLike = argument(
        "The file to write: text, or for a model also .onnx or .safetensors."
    )
    _: KW_ONLY
    weight_file: PathLike | None = option(
        None, "Also write the rows' weights, one a line.", metavar="FILE"
    )
    overwrite: bool = option(False, "Replace text that may not be an earlier export.")
