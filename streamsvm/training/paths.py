"""Where a run's files go when the user does not say."""

from collections.abc import Sequence
from pathlib import Path

from streamsvm.errors import UsageError

_ARCHIVES = {".gz", ".bz2", ".xz", ".zst"}
# Any other ending may be all that tells two data sets apart, as in a9a and a9a.t.
_FORMATS = {".zarr", ".libsvm", ".svm", ".svmlight", ".light", ".txt", ".dat"}


def model_path(inputs: Sequence[Path]) -> Path:
    """store.zarr gives store.model.npz, beside it."""
    if not inputs or str(inputs[0]) == "-":
        raise UsageError("This data has no path to name the model after. Name it with -o.")
    path = inputs[0] if inputs[0].name not in ("", "..") else inputs[0].resolve()
    for endings in (_ARCHIVES, _FORMATS):
        path = path.with_suffix("") if path.suffix in endings else path
    return path.parent / f"{path.name}.model.npz"


def checkpoint_path(model: Path) -> Path:
    """m.npz gives m.checkpoint."""
    return model.parent / f"{model.name.removesuffix('.npz')}.checkpoint"
