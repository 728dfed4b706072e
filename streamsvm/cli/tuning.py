"""tune."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option, echo

import streamsvm
from streamsvm.cli.console import STOPPED, leave, report, report_table, running
from streamsvm.cli.training import advice, arguments_of, train
from streamsvm.settings import Kmers, Metric, Objective, Selection

_COSTS = ",".join(f"{cost:g}" for cost in Selection.DEFAULT_COSTS)


def _listed(flag: str, what: str, default: object) -> Any:
    return Annotated[
        str | None, Option(flag, metavar="LIST", help=f"{what}.  [default: {default}]")
    ]


_LISTS = {
    "cost": _listed("-C", "Weights of the summed loss", f"{_COSTS}, or 1 beside another list"),
    "p": _listed("--p", "Exponents of the lp loss", Objective.DEFAULT_P),
    "gamma": _listed("--gamma", "Kernels: values of γ", "scale"),
    "wd_order": _listed("--wd-order", "DNA: longest k-mers at each position", Kmers.wd_order),
    "wd_weights": _listed("--wd-weights", "DNA: values of D, as in train", Kmers.wd_weights),
    "spectrum_order": _listed(
        "--spectrum-order", "DNA: longest k-mers of a spectrum", Kmers.spectrum_order
    ),
}


def _with_flags_of_train(command: Callable[..., None]) -> Callable[..., None]:
    """They arrive in its `**flags`. Those that can be searched take lists."""
    *own, _ = inspect.signature(command).parameters.values()
    data, *others = inspect.signature(train).parameters.values()
    shared = (
        it.replace(annotation=_LISTS[it.name], default=None) if it.name in _LISTS else it
        for it in others
    )
    named = [it.replace(kind=inspect.Parameter.KEYWORD_ONLY) for it in (*own, *shared)]
    command.__signature__ = inspect.Signature([data, *named])  # type: ignore[attr-defined]
    return command


@_with_flags_of_train
def tune(
    folds: Annotated[
        int | None, Option(metavar="K", help=f"Stratified folds.  [default: {Selection.folds}]")
    ] = None,
    metric: Annotated[
        Metric | None,
        Option(
            help="What settings are compared by.  [default: auroc, or of more classes accuracy]"
        ),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the scores: .png, .svg or .pdf.")
    ] = None,
    **flags: Any,
) -> None:
    """Compare settings by cross-validation, and train the best on all rows."""
    with running(flags["quiet"]) as listener:
        arguments = arguments_of(flags)
        tuning = streamsvm.tune(
            folds=folds, metric=metric, plot=plot, listener=listener, **arguments
        )
    summary = tuning.summary() | {"model": str(arguments["output"])}
    if flags["json"]:
        report(summary, as_json=True)
    else:
        report_table([_row(entry, tuning.best, tuning.metric) for entry in summary.pop("results")])
        summary["at_edge"] = tuning.at_edge or None
        echo()
        summary["final"] = {key: summary["final"][key] for key in ("solver", "objective", "gap")}
        report(summary, as_json=False)
    if not tuning.converged:
        gaps = [tuning.final.largest_gap, *(entry["gap"] or 0 for entry in tuning.results)]
        leave(STOPPED, advice(tuning.stop_reason, max(gaps), flags["tol"], flags["solver"]))


def _row(entry: dict[str, Any], best: dict[str, float], metric: Metric) -> dict[str, Any]:
    setting, is_scored = {name: entry[name] for name in best}, entry["score"] is not None
    forms = {metric: ("score", ".4f"), "std": ("std", ".4f"), "gap": ("gap", ".1e")}
    figures = {
        it: format(entry[key], form) if is_scored else None for it, (key, form) in forms.items()
    }
    return setting | figures | {"": "best" * (setting == best)}
