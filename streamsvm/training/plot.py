"""`plot` shows what a model or a checkpoint holds, as a picture or as a report."""

from dataclasses import replace
from pathlib import Path

from streamsvm.files.atomic import require_distinct, require_writable
from streamsvm.files.outputs import PLOT, REPORT
from streamsvm.models.explanation import explain
from streamsvm.models.loading import as_model
from streamsvm.models.model import Model
from streamsvm.monitor.page import Features, write_report
from streamsvm.monitor.plots import PlotFile
from streamsvm.monitor.status import Status, Trial, Trials
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.reporting.events import Stepped
from streamsvm.system.paths import PathLike
from streamsvm.training.checkpoint import Checkpoint, is_checkpoint, newest_whole
from streamsvm.training.describing import (
    columns_of,
    curve_of,
    settings_of,
    status_of_model,
    trial_of,
)
from streamsvm.training.keys import unflatten
from streamsvm.training.search import AXES, settings_in
from streamsvm.training.state import SearchState

_TOP, _MOST_CLASSES = 10, 30  # of a report's features


def plot(source: Model | PathLike, output: PathLike) -> None:
    """Draw the objective, bound and gap of a model or a checkpoint, against passes and time.

    If `output` ends in .html, it is a report that also has the settings, the outcome, any tuning
    table and the top features.
    """
    target, name = Path(output), "" if isinstance(source, Model) else str(source)
    if target.suffix.lower() in REPORT.endings:
        require_distinct(target, source)
        require_writable(target)
        _report(_opened(source), name, target)
    elif target.suffix.lower() in PLOT.endings:
        picture = PlotFile(target, source)
        _draw(_opened(source), name, picture)
    else:
        raise UsageError(f"Cannot draw {target}: its name must end in .png, .svg, .pdf or .html.")


def _opened(source: Model | PathLike) -> Model | Checkpoint:
    if not isinstance(source, Model) and Path(source).is_dir():
        if is_checkpoint(Path(source)):
            return newest_whole(Path(source))
        raise InputError(
            f"{source} is neither a model nor a checkpoint. Name one that train wrote."
        )
    if not (model := as_model(source)).meta["history"]:
        raise InputError("A model that LIBLINEAR trained has no history to draw.")
    return model


def _draw(found: Model | Checkpoint, name: str, picture: PlotFile) -> None:
    if isinstance(found, Checkpoint):
        history, solver, tol = found.history().entries(), found.header["solver"], None
    else:
        meta = found.meta
        history, solver, tol = meta["history"], meta["result"]["solver"], meta["settings"]["tol"]
    last = history[-1]
    title = f"{solver} reached a gap of {last['gap']:.2e} in {last['passes']:.1f} passes"
    picture.draw_convergence(history, tol, f"{name}: {title}" if name else title)


def _report(found: Model | Checkpoint, name: str, target: Path) -> None:
    if isinstance(found, Checkpoint):
        write_report(target, replace(_status_of_checkpoint(found), title=name), None)
    else:
        status = status_of_model(found.meta)
        settings = {**status.settings, **columns_of(found.columns.summary())}
        status = replace(status, title=name, model=name, settings=settings)
        write_report(target, status, _top_features(found))


def _top_features(model: Model) -> Features:
    if model.objective.kernel != "linear":
        return Features([], "A kernel model weighs training rows, so its features have no weights.")
    classes = model.classes.tolist()
    first = classes[:_MOST_CLASSES] if len(classes) > _MOST_CLASSES else None
    found = explain(model, top=_TOP, classes=first)
    remark = "They are ranked by weight."
    if found["ranked_by"] == "importance":
        remark = (
            "Importance is how far the score moves when a feature moves by a standard deviation."
        )
    if any("contrast" in entry for entry in found["features"]):
        remark += (
            " To compare the values of one category, read the contrast, because their weights also "
            "carry a part of the intercept."
        )
    if first:
        remark += f" These are the first {len(first)} of {len(classes):,} classes."
    return Features(found["features"], remark if found["features"] else "No feature has a weight.")


def _status_of_checkpoint(checkpoint: Checkpoint) -> Status:
    """A checkpoint does not record the tolerance, nor whether its run is still going on."""
    info = checkpoint.info()
    names = "passes", "seconds", "objective", "lower_bound", "gap", "solver", "problems"
    figures = {name: info[name] for name in names}
    settings, trials = info["settings"], None
    if search := info.get("search"):
        state = unflatten(SearchState, checkpoint.values("search"), "search")
        grid = settings_in({name: search.get(name) for name in AXES})
        rows = [trial_of(entry, list(grid[0])) for entry in state.results]
        rows += (Trial(setting, "not reached") for setting in grid[len(rows) :])
        trials = Trials(
            search["metric"], search["folds"], rows, state.best if state.results else None
        )
        settings = {name: value for name, value in settings.items() if name not in grid[0]}
    return Status(
        activity="This is the state that --resume would continue from",
        figures=Stepped(info["iterations"], bytes_per_second=0.0, tol=0.0, **figures),
        curve=curve_of(checkpoint.history()),
        trials=trials,
        settings=settings_of(settings, info["data"], info["feature_map"]),
    )
