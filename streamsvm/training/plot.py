"""`plot` draws the history that a model or a checkpoint holds."""

from pathlib import Path

from streamsvm.models.loading import as_model
from streamsvm.models.model import Model
from streamsvm.monitor.plots import PlotFile
from streamsvm.reporting.errors import InputError
from streamsvm.system.paths import PathLike
from streamsvm.training.checkpoint import is_checkpoint, newest_whole


def plot(source: Model | PathLike, output: PathLike) -> None:
    """Draw the objective, bound and gap of a model or a checkpoint, against passes and time."""
    picture = PlotFile(Path(output), source)
    path = None if isinstance(source, Model) else Path(source)
    if path and is_checkpoint(path):
        checkpoint = newest_whole(path)
        history = checkpoint.history()
        solver, tol = checkpoint.header["solver"], None
    elif path and path.is_dir():
        raise InputError(f"{path} is neither a model nor a checkpoint. Name one that train wrote.")
    else:
        meta = as_model(source).meta
        if not meta["history"]:
            raise InputError("A model that LIBLINEAR trained has no history to draw.")
        history, solver, tol = meta["history"], meta["result"]["solver"], meta["settings"]["tol"]
    last = history[-1]
    title = f"{solver} reached a gap of {last['gap']:.2e} in {last['passes']:.1f} passes"
    picture.draw_convergence(history, tol, f"{path}: {title}" if path else title)
