"""A certified model may have cost hours, so a run that replaces it keeps it under another name."""

import logging
import shutil
from pathlib import Path

import numpy as np

from streamsvm.atomic import atomic_file
from streamsvm.errors import StreamSVMError
from streamsvm.models.linear import LinearModel
from streamsvm.models.loading import load_model
from streamsvm.outputs import MODEL
from streamsvm.training.paths import previous_model_path

logger = logging.getLogger(__name__)


def certified_model(path: Path | None) -> LinearModel | None:
    """The model in a file, if there is one and its run converged."""
    try:
        model = load_model(path) if path and path.is_file() else None
    except StreamSVMError:
        return None
    return model if model and model.meta["result"].get("converged") else None


def keep_previous(path: Path, successor: LinearModel) -> None:
    """Copy the certified model at `path`, unless the one that replaces it is the same."""
    if (model := certified_model(path)) is None or _is_same(model, successor):
        return
    del model
    with path.open("rb") as old, atomic_file(previous_model_path(path), MODEL, like=path) as copy:
        shutil.copyfileobj(old, copy)
    logger.warning(
        "The certified model that was in %s is kept as %s.", path, previous_model_path(path)
    )


def _is_same(model: LinearModel, other: LinearModel) -> bool:
    arrays = ((getattr(model, it), getattr(other, it)) for it in ("classes", "coef", "intercept"))
    return (
        all(np.array_equal(*pair) for pair in arrays)
        and (model.objective, model.columns) == (other.objective, other.columns)
        and model.meta.get("calibration") in (None, other.meta.get("calibration"))
        and other.meta["result"]["converged"]
    )
