"""Where a run's files go."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from streamsvm.atomic import require_distinct, require_writable
from streamsvm.errors import UsageError
from streamsvm.locks import exclusive
from streamsvm.outputs import MODEL, require_suitable
from streamsvm.resources import ARCHIVE_ENDINGS, STORE_ENDINGS, PathLike, as_paths

# Any other ending may be all that tells two data sets apart, as in a9a and a9a.t.
_FORMATS = {*STORE_ENDINGS, ".libsvm", ".svm", ".svmlight", ".light", ".txt", ".dat"}


def paths_of(data: Any) -> list[Path]:
    """Those of a store or of files. Arrays have none."""
    return as_paths(getattr(data, "path", data)) or []


def run_paths(
    data: Any, held_out: Any, output: PathLike | None, checkpoint: PathLike | None, resume: bool
) -> tuple[Path | None, Path | None]:
    """The model and the checkpoint, if the run writes them, or a refusal if it could not."""
    target = None if output is None else Path(output)
    folder = None if checkpoint is None else Path(checkpoint)
    if folder is None and (target or resume):
        folder = checkpoint_path(target or model_path(paths_of(data)))
    for path in filter(None, (target, folder)):
        require_distinct(path, *paths_of(data), *paths_of(held_out))
    if target is not None:
        require_writable(target)
        require_suitable(target, MODEL)
        if target.is_file():
            require_suitable(previous_model_path(target), MODEL)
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


def model_path(inputs: Sequence[Path]) -> Path:
    """store.zarr gives store.model.npz, beside it."""
    if not inputs or str(inputs[0]) == "-":
        raise UsageError("This data has no path to name the model after. Name it with -o.")
    path = inputs[0] if inputs[0].name not in ("", "..") else inputs[0].resolve()
    for endings in (ARCHIVE_ENDINGS, _FORMATS):
        path = path.with_suffix("") if path.suffix in endings else path
    return path.parent / f"{path.name}.model.npz"


def previous_model_path(model: Path) -> Path:
    """m.npz gives m.previous.npz."""
    return model.parent / f"{model.name.removesuffix('.npz')}.previous.npz"


def checkpoint_path(model: Path) -> Path:
    """m.npz gives m.checkpoint."""
    return model.parent / f"{model.name.removesuffix('.npz')}.checkpoint"
