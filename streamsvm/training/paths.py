"""This module names a run's model and checkpoint, and keeps what they replace from being lost."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.features.coefficients import is_sparse
from streamsvm.files.atomic import atomic_file, require_distinct, require_writable
from streamsvm.files.locks import exclusive
from streamsvm.files.outputs import MODEL, require_suitable
from streamsvm.models.loading import load_model
from streamsvm.models.model import Model
from streamsvm.options import Saving
from streamsvm.reporting.errors import StreamSVMError, UsageError
from streamsvm.system.paths import ARCHIVE_ENDINGS, STORE_ENDINGS, as_paths

logger = logging.getLogger(__name__)

# Any other ending may be all that tells two data sets apart, as in a9a and a9a.t.
_FORMATS = {*STORE_ENDINGS, ".libsvm", ".svm", ".svmlight", ".light", ".txt", ".dat"}


def paths_of(data: Any) -> list[Path]:
    """Return the paths of a store or of files. Data from Python has none."""
    items = data if isinstance(data, list | tuple) else [data]
    return as_paths([getattr(item, "path", item) for item in items]) or []


def run_paths(data: Any, held_out: Any, saving: Saving) -> tuple[Path | None, Path | None]:
    """Return the paths of the model and the checkpoint that a run writes, or refuse them."""
    output, checkpoint, resume = saving.output, saving.checkpoint, saving.resume
    target = None if output is None else Path(output)
    folder = None if checkpoint is None else Path(checkpoint)
    if folder is None and (target or resume):
        folder = _checkpoint_path(target or default_model_path(paths_of(data)))
    for path in filter(None, (target, folder)):
        require_distinct(path, *paths_of(data), *paths_of(held_out))
    if target is not None:
        require_writable(target)
        require_suitable(target, MODEL)
        if target.is_file():
            require_suitable(_previous_path(target), MODEL)
    if folder is not None:
        if target is not None and folder.resolve().is_relative_to(target.resolve()):
            raise UsageError(f"The checkpoint {folder} would take the model's place. Name another.")
        lineage = folder, *folder.absolute().parents
        require_writable(next(path for path in lineage if path.absolute().parent.exists()))
    return target, folder


@contextmanager
def claiming(model: Path | None, checkpoint: Path | None) -> Iterator[None]:
    """Keep other runs away from both. The checkpoint's lock may need the folders above it."""
    above = [it for it in checkpoint.absolute().parents if not it.exists()] if checkpoint else []
    with ExitStack() as stack:
        for folder in reversed(above):
            folder.mkdir(exist_ok=True)
            stack.callback(_remove_if_empty, folder)
        for path in filter(None, (model, checkpoint)):
            stack.enter_context(exclusive(path))
        yield


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def default_model_path(inputs: Sequence[Path]) -> Path:
    """Name a model after its data: store.zarr gives store.model.npz, beside it."""
    if not inputs or str(inputs[0]) == "-":
        raise UsageError("This data has no path to name the model after. Name it with -o.")
    path = inputs[0] if inputs[0].name not in ("", "..") else inputs[0].resolve()
    for endings in (ARCHIVE_ENDINGS, _FORMATS):
        path = path.with_suffix("") if path.suffix in endings else path
    return path.parent / f"{path.name}.model.npz"


def _previous_path(model: Path) -> Path:
    return model.parent / f"{model.name.removesuffix('.npz')}.previous.npz"


def _checkpoint_path(model: Path) -> Path:
    return model.parent / f"{model.name.removesuffix('.npz')}.checkpoint"


def certified_model(path: Path | None) -> Model | None:
    """Return the model in a file, if there is one and its run converged."""
    try:
        model = load_model(path) if path and path.is_file() else None
    except StreamSVMError:
        return None
    return model if model and model.meta["result"].get("converged") else None


def keep_previous(path: Path, successor: Model) -> None:
    """Copy a certified model, which may have cost hours, unless its successor is the same."""
    if not _would_be_lost(path, successor):
        return
    with path.open("rb") as old, atomic_file(_previous_path(path), MODEL, like=path) as copy:
        shutil.copyfileobj(old, copy)
    logger.warning("The certified model that was in %s is kept as %s.", path, _previous_path(path))


def _would_be_lost(path: Path, successor: Model) -> bool:
    if (header := _sparse_header(path)) is None:
        return (model := certified_model(path)) is not None and not _is_same(model, successor)
    # Such a model may not fit in memory. The figures of all its labels stand for its weights.
    figures = "objective", "converged", "per_class"
    theirs, ours = (
        [*map(it.get, ("settings", "data", "calibration")), *map(it["result"].get, figures)]
        for it in (header, successor.meta)
    )
    return bool(header["result"].get("converged")) and json.dumps(theirs) != json.dumps(ours)


def _sparse_header(path: Path) -> Any:
    """Return the header of a sparse model, without reading its weights, or None for other files."""
    with suppress(Exception), np.load(path) as arrays:  # A damaged file can fail in a dozen ways.
        if "coef_shape" in arrays and (header := json.loads(arrays["meta"].item()))["result"]:
            return header
    return None


def _is_same(model: Model, other: Model) -> bool:
    arrays = ((getattr(model, it), getattr(other, it)) for it in ("classes", "coef", "intercept"))
    return (
        not is_sparse(other.coef)
        and all(np.array_equal(*pair) for pair in arrays)
        and (model.objective, model.columns) == (other.objective, other.columns)
        and model.meta.get("calibration") in (None, other.meta.get("calibration"))
        and other.meta["result"]["converged"]
    )
