"""This module describes training in the parts of a status, alike for a run and for a model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.models.header import Header, StopReason
from streamsvm.monitor.status import Classes, Curve, Lagging, Status, Trial, Trials
from streamsvm.options import Label, Limits, Method, Objective, flag
from streamsvm.reporting.events import Stepped
from streamsvm.system.arrays import Vector
from streamsvm.training.state import History

_MOST_POINTS, _MOST_LAGGING, _LONGEST_SETTING = 200, 5, 300
_ALWAYS_SHOWN = "loss", "C", "intercept", "solver"


def status_of_model(header: Header, limits: Limits | None = None) -> Status:
    """Return the last status of the run that trained a model. Its figures are those of --json.

    `limits` are that run's, which a model does not record.
    """
    result, settings = header["result"], header["settings"]
    search = header["search"]["result"] if "search" in header else None
    whole, tol, parts = search or result, settings["tol"], result.get("per_class", [])
    gaps = np.array([part["gap"] for part in parts] or [result["gap"]])
    figures = Stepped(
        iteration=result["iterations"],
        passes=whole["passes"],
        seconds=whole["seconds"],
        bytes_per_second=0.0,
        objective=result["objective"],
        lower_bound=result["lower_bound"],
        gap=result["gap"],
        tol=tol,
        validation=result.get("validation"),
        solver=result["solver"],
        problems=len(gaps),
        certified=int((gaps <= tol).sum()),
    )
    labels = [part["class"] for part in parts]  # type: ignore[typeddict-item]
    status = Status(
        state="certified",
        outcome=_certificate(header, len(gaps)),
        figures=figures,
        curve=curve_of(History.of_model(header)),
        classes=classes_of(labels, gaps, tol, settings.get("multilabel", False)),
        settings=settings_of(settings, header["data"], header["feature_map"]),
    )
    if search:
        rows = [trial_of(entry, list(search["best"])) for entry in search["results"]]
        best = [row.setting for row in rows].index(search["best"])
        status = replace(status, trials=Trials(search["metric"], search["folds"], rows, best))
        gaps = np.append(gaps, [row.gap or 0.0 for row in rows])
    if whole["converged"]:
        return replace(status, fraction=1.0)
    advice = _advice(whole["stop_reason"], float(gaps.max()), settings, limits)
    return replace(status, state="stopped", outcome=advice)


def curve_of(history: History, resumed_at: float | None = None) -> Curve:
    """Return some evenly spaced entries of a history, with the first and the last."""
    count = len(history.table)
    picks = np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(int)
    entries = replace(history, table=history.table[picks]).entries()
    names = "seconds", "objective", "lower_bound", "gap"
    columns = {name: [entry[name] for entry in entries] for name in names}
    measured = [entry.get("validation", {}) for entry in entries]
    known = (name for own in measured for name, value in own.items() if value is not None)
    metric = next(known, None)
    held_out = [own.get(metric) for own in measured] if metric else []
    return Curve(**columns, metric=metric, held_out=held_out, resumed_at=resumed_at)


def classes_of(labels: Sequence[Label], gaps: Vector, tol: float, are_sets: bool) -> Classes | None:
    """Describe problems that are one for each label. The gap of one that has not begun is NaN."""
    if len(labels) != len(gaps):
        return None
    worst = np.argsort(-gaps, kind="stable")[:_MOST_LAGGING]
    lagging = [Lagging(str(labels[k]), float(gaps[k])) for k in worst if gaps[k] > tol]
    counts = len(gaps), int((gaps <= tol).sum()), int(np.isnan(gaps).sum())
    return Classes("labels" if are_sets else "classes", *counts, lagging)


def trial_of(entry: Mapping[str, Any], names: Sequence[str]) -> Trial:
    """Describe an entry of a search's results, whose setting has the options `names`."""
    figures = {key: entry.get(key) for key in ("score", "std", "gap", "nonzero_weights")}
    setting = {name: entry[name] for name in names}
    return Trial(setting, "not reached" if entry["score"] is None else "scored", **figures)


def settings_of(
    settings: Mapping[str, Any], data: Mapping[str, Any] | None, feature_map: Mapping[str, Any]
) -> dict[str, str]:
    """Spell the data's size, its features, the main settings, and all that are not defaults."""
    shown = {"Data": f"{data['rows']:,} rows of {data['features']:,} columns"} if data else {}
    if options := {name: value for name, value in feature_map.items() if name != "kind"}:
        shown["Features"] = _spelled(options)
    defaults = Objective().to_document() | Method().to_document()
    for name, value in settings.items():
        if value is not None and (name in _ALWAYS_SHOWN or value != defaults.get(name)):
            is_share = name == "validate"  # It is saved with its seed.
            shown[flag(name)] = _spelled(value[0] if is_share else value)
    return shown


def columns_of(summary: Mapping[str, Any]) -> dict[str, str]:
    """Spell the roles that a table's columns had."""
    roles = {
        "label_column": "Labels",
        "weight_column": "Weights",
        "categories": "Categories",
        "text": "Text",
    }
    return {name: _spelled(summary[key]) for key, name in roles.items() if key in summary}


def _spelled(value: Any) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case float() if math.isfinite(value):
            return f"{value:g}"
        case dict():
            parts = [f"{key}: {_spelled(item)}" for key, item in value.items() if item is not None]
        case list() | tuple():
            items = value[:_LONGEST_SETTING]
            parts = [f"({_spelled(it)})" if isinstance(it, list) else _spelled(it) for it in items]
        case _:
            return str(value)
    text = ", ".join(parts)
    return text if len(text) <= _LONGEST_SETTING else f"{text[:_LONGEST_SETTING]}…"


def _certificate(header: Header, problems: int) -> str:
    subject = "The objective" if problems == 1 else f"Each of the {problems:,} objectives"
    of_what = f" of {header['result']['gap_of']}" if "gap_of" in header["result"] else ""
    share = f"{100 * header['settings']['tol']:.3g}%"
    return f"{subject} is proven to be within {share} of the optimum{of_what}."


def _advice(
    reason: StopReason, gap: float, settings: Mapping[str, Any], limits: Limits | None
) -> str:
    """Say why a run has stopped above its tolerance, and what would take it further."""
    limit = flag(reason)
    if reason == "max_passes" and limits is None:
        cause, remedy = (
            "Stopped at a limit on its passes",
            f"A larger {limit} and --resume continue",
        )
    elif reason == "max_passes" and limits and limits.max_passes is None:
        cause, remedy = (
            "Stopped at the solver's own limit",
            f"Pass {limit} and --resume to continue",
        )
    elif reason != "stalled":
        cause, remedy = f"Stopped by {limit}", f"Raise {limit} and pass --resume to continue"
    elif settings["solver"] == "auto":
        cause = "Stalled"
        remedy = "Try a larger --tol. A smaller -C or --scale would pose an easier problem"
    else:  # The solver may have implied the loss, and one of its options may have implied it.
        cause = "Stalled"
        remedy = (
            f"For another method, try --resume --solver auto --loss {settings['loss']}, "
            "without any options of this solver"
        )
    return f"{cause} at a gap of {gap:.2e}, above --tol {settings['tol']:g}. {remedy}."
