"""Each command calls the library and prints its result. Its flags come from its parameters' types.

The library is imported only when a command runs, so that `--help` is quick.
"""

import gc
import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

import click

import streamsvm
from streamsvm.cli.console import STOPPED, leave, report, report_table, running
from streamsvm.monitor.words import score_format
from streamsvm.options import (
    ConvertCall,
    EvaluateCall,
    ExportCall,
    InputOptions,
    Metric,
    PredictCall,
    TrainCall,
    TuneCall,
)
from streamsvm.options.calls import ExplainCall
from streamsvm.options.declaration import Call, argument, option, settings
from streamsvm.options.running import Job
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.reporting.events import Listener
from streamsvm.system.paths import PathLike

_MOST_TAKEN = 5  # predicted classes that are listed for each true class


@settings
class Console(Call):
    """These say what a command prints."""

    quiet: bool = option(False, "Show no progress and no notes.", short="-q")
    json: bool = option(False, "Print the result as one JSON object.")


@settings
class PredictionFile(Call):
    """These say where the command `predict` writes."""

    output: Path | None = option(
        None,
        "The file to write: text, .parquet or .npy.",
        metavar="FILE",
        short="-o",
        shown_default="standard output",
        from_text=Path,
    )
    overwrite: bool = option(False, "Keep no copy of other text that -o replaces.")


@settings
class ShareFile(Call):
    """These say where the command `explain` writes the shares of bases."""

    output: Path | None = option(
        None,
        "With DATA: the file to write, as text or .parquet.",
        metavar="FILE",
        short="-o",
        shown_default="standard output",
        from_text=Path,
    )
    overwrite: bool = option(False, "Replace the -o file even if it may be your own data.")


@dataclass(frozen=True, eq=False, repr=False)
class InfoCall(Call):
    """This is the argument of `info`."""

    path: Path = argument("A store, a model or a checkpoint.")


@dataclass(frozen=True, eq=False, repr=False)
class VerifyCall(Call, Job):
    """These are the arguments of `verify`."""

    store: Path = argument("The store to check.")


@dataclass(frozen=True, eq=False, repr=False)
class PlotCall(Call):
    """These are the arguments of `plot`."""

    model: Path = argument("A model or a checkpoint.")
    _: KW_ONLY
    output: Path | None = option(
        None,
        "The file to write: a picture (.png, .svg or .pdf), or a report (.html).",
        metavar="FILE",
        short="-o",
        shown_default="MODEL's name with .png",
        from_text=Path,
    )


def convert(call: ConvertCall, console: Console) -> None:
    """Convert data into a store of shuffled blocks."""
    with running(console.quiet) as listener:
        store = _run(_imported("convert"), call, listener, data=list(call.data))
    report(store.info() | {"skipped": store.skipped}, console.json)


def train(call: TrainCall, console: Console) -> None:
    """Train a model, and prove how near it is to the optimum."""
    with running(console.quiet) as monitor:
        output = _model_path(call)
        result = _run(_imported("train"), call, monitor, data=list(call.data), output=output)
    report(result.summary() | {"model": str(output)}, console.json)
    if not result.converged:
        leave(STOPPED, monitor.status().outcome)


def predict(call: PredictCall, target: PredictionFile, console: Console) -> None:
    """Write each row's label or labels, in the input's row order."""
    shows_progress = target.output is not None or not sys.stdout.isatty()
    with running(console.quiet, shows_progress) as listener:
        _imported("predict")
        from streamsvm.models.prediction import print_predictions, write_predictions

        call = replace(call, listener=listener)
        if target.output is None:
            print_predictions(call, sys.stdout.buffer, console.json)
            return
        rows = write_predictions(call, target.output, target.overwrite)
    report({"rows": rows, "output": str(target.output)}, console.json)


def evaluate(call: EvaluateCall, console: Console) -> None:
    """Measure a model on labelled data."""
    with running(console.quiet) as listener:
        result = _run(_imported("evaluate"), call, listener, data=list(call.data))
    report(result if console.json else _in_words(result), console.json)


def explain(call: ExplainCall, target: ShareFile, console: Console) -> None:
    """List each class's main features, or each base's share of a score."""
    shows_progress = call.data is not None and bool(target.output or not sys.stdout.isatty())
    with running(console.quiet, shows_progress) as listener:
        function = _imported("explain")
        from streamsvm.models.base_shares import print_shares, write_shares

        call = replace(call, listener=listener)
        if call.data is None and target.output:
            raise UsageError("-o is for the shares of DATA. Send the features to a file with >.")
        if call.data is None:
            _report_features(_run(function, call, listener), console.json)
        elif target.output is None:
            print_shares(call, sys.stdout.buffer, console.json)
        else:
            bases = write_shares(call, target.output, target.overwrite)
    if target.output:
        report({"bases": bases, "output": str(target.output)}, console.json)


def tune(call: TuneCall, console: Console) -> None:
    """Compare settings by cross-validation, and train the best on all rows."""
    with running(console.quiet) as monitor:
        output = _model_path(call)
        tuning = _run(_imported("tune"), call, monitor, data=list(call.data), output=output)
    summary = tuning.summary() | {"model": str(output)}
    if not console.json:
        report_table([_row(entry, tuning.best, tuning.metric) for entry in summary.pop("results")])
        click.echo()
        summary["at_edge"] = tuning.at_edge or None
        summary["final"] = {key: summary["final"][key] for key in ("solver", "objective", "gap")}
    report(summary, console.json)
    if not tuning.converged:
        leave(STOPPED, monitor.status().outcome)


def info(call: InfoCall, console: Console) -> None:
    """Describe a store, a model or a checkpoint."""
    with running(console.quiet, shows_progress=False):
        from streamsvm.store.reading import is_store
        from streamsvm.training.checkpoint import is_checkpoint, newest_whole

        if not call.path.exists():
            raise InputError(f"{call.path}: no such file. Check the path.")
        if is_checkpoint(call.path):
            found = newest_whole(call.path).info()
        elif call.path.is_dir() or is_store(call.path, InputOptions()):
            found = streamsvm.open_store(call.path).info()
        else:
            found = streamsvm.load_model(call.path).info()
    report(found, console.json)


def verify(call: VerifyCall, console: Console) -> None:
    """Check every checksum and index of a store."""
    with running(console.quiet) as listener:
        store = streamsvm.open_store(call.store)
        _run(store.verify, call.part(Job), listener)
    sizes = {key: store.info()[key] for key in ("rows", "blocks", "bytes")}
    report({"ok": True} | sizes, console.json)


def export(call: ExportCall, console: Console) -> None:
    """Write a store as text, or a model in LIBLINEAR's format, ONNX or safetensors."""
    with running(console.quiet) as listener:
        from streamsvm.files.atomic import require_distinct
        from streamsvm.models.export import is_model

        require_distinct(Path(call.output), call.store)
        opened = (streamsvm.load_model if is_model(call.store) else streamsvm.open_store)(
            call.store
        )
        _run(_imported("export"), call, listener, store=opened)
    size = "features" if is_model(opened) else "rows"
    report({size: getattr(opened, size), "output": str(call.output)}, console.json)


def plot(call: PlotCall, console: Console) -> None:
    """Draw how training went, or write a report on a model."""
    with running(console.quiet, shows_progress=False):
        output = call.output or Path(f"{str(call.model).removesuffix('.npz')}.png")
        streamsvm.plot(call.model, output)
    report({"output": str(output)}, console.json)


COMMANDS: list[Callable[..., None]] = [
    convert,
    train,
    predict,
    evaluate,
    explain,
    tune,
    info,
    verify,
    export,
    plot,
]


def _imported(name: str) -> Any:
    """Import a function of the library. That makes many objects and no garbage worth collecting."""
    gc.disable()
    try:
        return getattr(streamsvm, name)
    finally:
        gc.freeze()  # With the thaw, this moves them to the oldest generation.
        gc.unfreeze()
        gc.enable()


def _model_path(call: TrainCall) -> PathLike:
    from streamsvm.training.paths import default_model_path

    return call.output or default_model_path(call.data)


def _run(function: Callable[..., Any], call: object, listener: Listener, **others: Any) -> Any:
    return function(**vars(call) | others | {"listener": listener})


def _in_words(result: dict[str, Any]) -> dict[str, Any]:
    """Replace the confusion matrix by a line for each class, which says what it was taken for."""
    classes = result.pop("classes", None)
    if "confusion" not in result:
        return result
    confusion = result.pop("confusion")
    rows = result.pop("taken_for", None) or (zip(classes, it, strict=True) for it in confusion)
    for label, row in zip(classes, rows, strict=True):
        taken = list(row)
        if len(classes) > 2:
            taken = sorted((it for it in taken if it[1]), key=lambda it: -it[1])
        shown = [f"{count:,.15g} as {other}" for other, count in taken[:_MOST_TAKEN]]
        result[f"class {label}"] = ", ".join(shown + ["..."] * (len(taken) > _MOST_TAKEN)) or None
    return result


def _report_features(result: dict[str, Any], as_json: bool) -> None:
    """Print a table of the features, without the columns that this kind of model lacks."""

    def cell(key: str, value: Any) -> str:
        is_figure = isinstance(value, float) and key != "class"
        return f"{value:.4g}" if is_figure else "" if value is None else str(value)

    if as_json:
        report(result, as_json)
    elif features := result["features"]:
        keys = "class", "name", "reverse_complement", "importance", "weight", "spread", "contrast"
        shown = [key for key in keys if any(entry.get(key) is not None for entry in features)]
        report_table([{key: cell(key, entry.get(key)) for key in shown} for entry in features])


def _row(entry: dict[str, Any], best: dict[str, float], metric: Metric) -> dict[str, Any]:
    """Format one setting of a search as a row of a table."""
    setting, is_scored = {name: entry[name] for name in best}, entry["score"] is not None
    digits = score_format(metric)
    forms = {metric: ("score", digits), "std": ("std", digits), "gap": ("gap", ".1e")}
    if "nonzero_weights" in entry:
        forms["nonzero_weights"] = "nonzero_weights", ","
    figures = {
        it: format(entry[key], form) if is_scored else None for it, (key, form) in forms.items()
    }
    return setting | figures | {"": "best" * (setting == best)}
