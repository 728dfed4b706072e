"""These types describe a model's `meta`, the JSON header that `formats/model.md` specifies."""

from typing import Any, Literal, NotRequired, TypedDict

import streamsvm
from streamsvm.options import Label, Metric

FORMAT = "streamsvm-model"
VERSION = 6

StopReason = Literal["converged", "max_passes", "max_time", "stalled"]
Metrics = dict[str, float | None]


class DataSummary(TypedDict):
    """This identifies the training data."""

    rows: int
    features: int
    fingerprint: str


class Figures(TypedDict):
    """These are the figures of one problem, or their sums over several."""

    solver: str
    objective: float
    lower_bound: float
    gap: float
    iterations: int


class Report(Figures):
    """This is what a run reports of itself."""

    converged: bool
    stop_reason: StopReason
    passes: float
    seconds: float
    nonzero_weights: NotRequired[int]
    validation: NotRequired[Metrics]
    dot_products: NotRequired[int]
    per_class: NotRequired[list[Figures]]  # Each also has its `class`.
    centers: NotRequired[int]
    gap_of: NotRequired[str]


class SearchReport(TypedDict):
    """This is what `tune` reports of itself."""

    best: dict[str, float]
    score: float
    metric: Metric
    folds: int | None
    results: list[dict[str, Any]]
    converged: bool
    stop_reason: StopReason
    passes: float
    seconds: float


class Search(TypedDict):
    identity: dict[str, Any]  # as in the search's checkpoint
    result: SearchReport


class Calibration(TypedDict):
    slopes: list[float]
    offsets: list[float]


class Header(TypedDict):
    """A header also has the keys of `Columns.to_document`, which only `Columns` reads."""

    format: str
    version: int
    written_by: str
    settings: dict[str, Any]  # the settings of the objective and the method, and `tol`
    index_base: int | None
    feature_map: dict[str, Any]
    # In a model that LIBLINEAR trained, `data` is None, and `result` and `history` are empty.
    data: DataSummary | None
    result: Report
    history: list[dict[str, Any]]
    as_written: NotRequired[bool]
    penalty: NotRequired[float]
    calibration: NotRequired[Calibration]
    rarer_class: NotRequired[Label]
    training_classes: NotRequired[list[Label]]
    search: NotRequired[Search]
    liblinear_type: NotRequired[str]
    tie_order: NotRequired[list[int]]


def new_header(
    settings: dict[str, Any],
    index_base: int | None,
    feature_map: dict[str, Any],
    data: DataSummary | None,
) -> Header:
    """Return the header of a model that has no result yet."""
    return Header(
        format=FORMAT,
        version=VERSION,
        written_by=f"streamsvm {streamsvm.__version__}",
        settings=settings,
        index_base=index_base,
        feature_map=feature_map,
        data=data,
        result={},  # type: ignore[typeddict-item]
        history=[],
    )
