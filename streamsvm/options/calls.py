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

_DATA = "A store, or any file that convert reads."
_ALL_DATA = "A store, or any files that convert reads."
_MODEL = "A model that streamsvm or LIBLINEAR wrote."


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
        "Files of LIBSVM text, CSV, JSON Lines, Parquet, Arrow, .npz, .h5ad or DNA, folders of "
        "them, or stores. Use - for standard input.",
        metavar="INPUT...",
        repeats=True,
    )
    store: PathLike = argument("The store to write: a .zarr folder, or an .h5 or .hdf5 file.")
    _: KW_ONLY
    overwrite: bool = option(False, "Replace an existing store.")
    append: bool = option(
        False, "Add the rows to an existing store, or make the store if there is none."
    )
    allow_repeat: bool = option(False, "With --append: add rows even if they were added before.")
    resume: bool = option(False, "Continue an interrupted conversion, if there is one.")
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
        None, "Train one binary model: these classes against all others.", metavar="LABEL[,LABEL]"
    )
    warm_start: Any = option(
        None, "Start from this model's weights.", metavar="MODEL", from_text=Path
    )
    validate: Any = option(
        None,
        "Report metrics on this data, or on a fraction of the rows, such as 0.2, that is held "
        "out of training.",
        metavar="DATA|FRACTION",
        from_text=_fraction_or_path,
    )


@settings
class TuneCall(TrainCall, Selection):
    """The options that can be searched take lists here."""

    C: Any = _list(
        "The values of C to try, such as 0.1,1,10.",
        f"{','.join(f'{cost:g}' for cost in DEFAULT_COSTS)}, or 1 if another flag has a list, "
        "or a path of nine values with --l1-ratio",
    )
    l1_ratio: Any = _list("The shares of L1 in the penalty to try.", 0)
    p: Any = _list("For the lp loss: the exponents to try.", 1.5)
    epsilon: Any = _list(
        "For regression: the values to try for the largest error that costs nothing.", 0
    )
    gamma: Any = _list("The values of the kernel's γ to try.", "scale")
    wd_order: Any = _list(
        "The values to try for the longest k-mer at each position.", Kmers.MOST_ORDER
    )
    wd_weights: Any = _list(
        "The values of D to try. A k-mer weighs in proportion to D+1-k.", Kmers.WD_WEIGHTS
    )
    spectrum_order: Any = _list(
        "The values to try for the longest k-mer of a spectrum.", Kmers.spectrum_order
    )
    plot: PathLike | None = option(
        None, "Draw the settings' scores in a .png, .svg or .pdf file.", metavar="FILE"
    )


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

    scores: bool = option(False, "Write scores (decision values) instead of labels.")
    probabilities: bool = option(False, "Write each class's probability instead of labels.")
    keep: Column | Iterable[Column] | None = option(
        None,
        "Copy these columns of the input, such as an id, beside the predictions. FASTA has the "
        "column name.",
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
        "The class that counts as positive in auprc and the curves.",
        metavar="LABEL",
        shown_default="the larger number, or the rarer word in training",
    )
    plot: PathLike | None = option(
        None,
        "Draw the ROC and precision-recall curves, the confusion matrix or a regression's "
        "errors in a .png, .svg or .pdf file.",
        metavar="FILE",
    )


@dataclass(frozen=True, eq=False, repr=False)
class ExplainCall(Call, Parsing, Job):
    """These are the arguments of `explain`."""

    TOP: ClassVar[int] = 20

    model: Any = argument(_MODEL)
    data: Any = option(
        None, "For a model of DNA: sequences whose scores are to be divided among their bases."
    )
    _: KW_ONLY
    top: int | None = option(
        None, "List N features for each class.", metavar="N", shown_default=TOP
    )
    classes: Label | Iterable[Label] | None = option(
        None, "List only these classes.", metavar="LABEL[,LABEL]"
    )
    plot: PathLike | None = option(
        None, "Draw the features in a .png, .svg or .pdf file.", metavar="FILE"
    )


@dataclass(frozen=True, eq=False, repr=False)
class ExportCall(Call, Job):
    """These are the arguments of `export`."""

    store: Any = argument("The store or the model to write out.", metavar="PATH")
    output: PathLike = argument(
        "The file to write. It is text, unless a model goes to .onnx or .safetensors."
    )
    _: KW_ONLY
    weight_file: PathLike | None = option(
        None, "Also write the row weights to this file, one on each line.", metavar="FILE"
    )
    overwrite: bool = option(
        False, "Replace a text file even if it is not marked as an earlier export."
    )
