"""A checkpoint's folder always holds a whole checkpoint. `formats/checkpoint.md` specifies it.

Arrays go to new files, and then the manifest is replaced atomically, so a kill at any moment leaves
the old checkpoint or the new one. The old one then stays, in case the new one is damaged.
"""

import json
import logging
import math
import operator
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
import xxhash

from streamsvm.engine.paged import WINDOW, LongVector
from streamsvm.files.atomic import PRIVATE, copy_permissions, durable_file, sync
from streamsvm.files.checksums import is_sealed, seal
from streamsvm.files.spool import Spooled
from streamsvm.reporting.errors import (
    DamagedError,
    InputError,
    StreamSVMError,
    UsageError,
    require_version,
)
from streamsvm.system.arrays import Array, bytes_of
from streamsvm.training.keys import unflatten
from streamsvm.training.state import History, Sums, relative_gap

logger = logging.getLogger(__name__)

FORMAT = "streamsvm-checkpoint"
VERSION = 4

_MANIFEST = "checkpoint.json"
_NEXT_MANIFEST = "checkpoint.json.next"
_SPARE_MANIFEST = "checkpoint.json.previous"
_ARRAY_FILE = re.compile(r"\d{8,}-(core|pages|state|rows|shelf|working|search)\.[\w.]+\.bin")
_ITEM_BYTES = {"float64": 8, "int64": 8, "int32": 4, "uint8": 1}

# Version 1 had one problem, and at first only plain columns. Its manifests may lack these keys.
_VERSION_1 = {"feature_map": {"kind": "identity"}, "problems": 1, "seats": 1, "seated": [0]}

Keep = Callable[[str, Array], Any]  # It gives the form in which a named array is held.


class Bundle(NamedTuple):
    """A bundle is many small values that are saved as one array of bytes."""

    sources: Sequence[object]  # It is written again only if these are other objects than before.
    values: Callable[[], Mapping[str, Any]]


def is_checkpoint(folder: Path) -> bool:
    return (folder / _MANIFEST).is_file() or (folder / _SPARE_MANIFEST).is_file()


def newest_whole(folder: Path) -> "Checkpoint":
    """Return the newest checkpoint, or the one before it if only that has its arrays intact."""
    try:
        return Checkpoint(folder).verified()
    except DamagedError as damage:
        try:
            spare = Checkpoint(folder, _SPARE_MANIFEST).verified()
        except StreamSVMError:
            raise damage from None
        logger.warning(
            "%s. Falling back to the one before it, of iteration %d.",
            *(str(damage).rpartition(". ")[0], spare.header["scalars"]["core.iterations"]),
        )
        return spare


class Checkpoint:
    """This is a checkpoint as it was found. Its `header` is that of the newest version."""

    def __init__(self, folder: Path, name: str = _MANIFEST) -> None:
        self.folder = folder
        try:
            self.time = (folder / name).stat().st_mtime
            self.manifest: dict[str, Any] = json.loads((folder / name).read_bytes())
            is_ours, is_whole = self.manifest["format"] == FORMAT, is_sealed(self.manifest)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise self._damaged(f"{name} cannot be read") from None
        if not is_whole and (is_ours or "scalars" in self.manifest):
            raise self._damaged(f"{name} does not match its fingerprint")
        if not is_ours:
            raise InputError(f"{folder} is not a streamsvm checkpoint. Name another --checkpoint.")
        require_version(self.manifest.get("version"), VERSION, f"The checkpoint {folder}")
        self.header: dict[str, Any] = _VERSION_1 | self.manifest

    def verified(self) -> Self:
        window = np.empty(WINDOW, np.uint8)
        for key, entry in self.header["arrays"].items():
            size = self._locate(entry).stat().st_size
            self.read_into(key, (window[: size - start] for start in range(0, size, WINDOW)))
        return self

    def values(self, part: str, keep: Keep = lambda _, array: array) -> dict[str, Any]:
        """Return the values of one part by their full names. Each array goes through `keep`."""
        prefix = f"{part}."
        found = {
            key: value for key, value in self.header["scalars"].items() if key.startswith(prefix)
        }
        for key in self.names(part):
            entry = self.header["arrays"][prefix + key]
            self._locate(entry)
            self.read_into(prefix + key, [array := np.empty(entry["shape"], entry["dtype"])])
            found[prefix + key] = keep(prefix + key, array)
        return found

    def bundle(self, key: str, keep: Keep) -> dict[str, Any]:
        """Return a bundle's values by their full names. Each array goes through `keep`."""
        found: dict[str, Any] = {}

        def blanks() -> Iterator[Array]:
            yield (length := np.empty(1, np.int64))
            yield (text := np.empty(length[0], np.uint8))
            index = json.loads(text.tobytes())
            found.update(index["scalars"])
            for name, dtype, shape in index["arrays"]:
                if dtype not in _ITEM_BYTES:
                    raise self._damaged(f"{key} has an array of {dtype}")
                yield (array := np.empty(shape, dtype))
                found[name] = keep(name, array)

        self.read_into(key, blanks())
        return found

    def history(self) -> History:
        """Return the history up to the moment of the save."""
        core = self.values("core")
        history = unflatten(History, core, "core").widened()
        return history.with_entry(unflatten(Sums, core, "core"))

    def names(self, part: str) -> list[str]:
        prefix = f"{part}."
        return [key.removeprefix(prefix) for key in self.header["arrays"] if key.startswith(prefix)]

    def read_into(self, key: str, windows: Iterable[Array]) -> None:
        entry, digest = self.header["arrays"][key], xxhash.xxh3_64()
        with self._locate(entry).open("rb") as file:
            for window in windows:
                file.readinto(bytes_of(window))
                digest.update(bytes_of(window))
        if digest.hexdigest() != entry["checksum"]:
            raise self._damaged(f"{entry['file']} does not match its checksum")

    def info(self) -> dict[str, Any]:
        """Return what `streamsvm info` prints."""
        header, scalars = self.header, self.header["scalars"]
        objective, bound = scalars["core.objective"], scalars["core.lower_bound"]
        return {
            "kind": "checkpoint",
            "format_version": header["version"],
            "settings": header["objective"] | header["method"],
            "feature_map": header["feature_map"],
            "data": header["data"],
            **({"search": header["search"]} if "search" in header else {}),
            "problems": header["problems"],
            "solver": header["solver"],
            "objective": objective,
            "lower_bound": bound,
            "gap": relative_gap(objective, bound),
            "stop_reason": header["stop_reason"],
            **{name: scalars[f"core.{name}"] for name in ("iterations", "passes", "seconds")},
            "bytes": sum(self._locate(entry).stat().st_size for entry in header["arrays"].values()),
        }

    def _locate(self, entry: Mapping[str, Any]) -> Path:
        path = self.folder / str(entry["file"])
        size = _ITEM_BYTES.get(entry["dtype"], 0) * math.prod(entry["shape"])
        is_plain = _ARRAY_FILE.fullmatch(entry["file"]) and entry["dtype"] in _ITEM_BYTES
        if not (is_plain and path.is_file() and path.stat().st_size == size):
            raise self._damaged(f"{entry['file']} is missing or has the wrong size")
        return path

    def _damaged(self, fault: str) -> DamagedError:
        return DamagedError(
            f"The checkpoint {self.folder} is damaged: {fault}. Pass --restart to start again."
        )


class CheckpointWriter:
    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"The checkpoint {folder} is a file. Name a folder with --checkpoint.")
        self.folder = folder
        if self._has_foreign_manifest():
            raise UsageError(
                f"{folder / _MANIFEST} is not of a streamsvm checkpoint, so it is kept. "
                "Name another folder with --checkpoint."
            )
        self.last_manifest: Mapping[str, Any] | None = None  # that this run saved or resumed
        # For each array: what was written, how often it had changed by then, and its entry.
        self._written: dict[str, tuple[list[weakref.ref[Any]], int, dict[str, Any]]] = {}

    def save(self, header: Mapping[str, Any], values: Mapping[str, Any]) -> None:
        """Save scalars, arrays that never change, long vectors and bundles, under their names."""
        if not self.folder.exists():
            self.folder.mkdir(PRIVATE, parents=True)
            sync(self.folder.absolute().parent)
        generation = 1 + max(
            (int(path.name.split("-")[0]) for path in self._array_files()), default=0
        )
        scalars, large = _separated(values)
        arrays = {key: self._entry(key, value, generation) for key, value in large.items()}
        document = {"format": FORMAT, "version": VERSION, **header}
        with self._new_file(_NEXT_MANIFEST) as file:
            sealed = seal(document | {"scalars": scalars, "arrays": arrays})
            file.write(json.dumps(sealed).encode())
        sync(self.folder)
        (self.folder / _NEXT_MANIFEST).replace(self.folder / _MANIFEST)
        sync(self.folder)
        self._written = {key: self._written[key] for key in arrays}
        spare, self.last_manifest = self.last_manifest, sealed
        if spare is None:
            (self.folder / _SPARE_MANIFEST).unlink(missing_ok=True)
        else:
            with self._new_file(_SPARE_MANIFEST) as file:
                file.write(json.dumps(spare).encode())
        in_use = {entry["file"] for it in (sealed, spare) if it for entry in it["arrays"].values()}
        for path in self._array_files():
            if path.name not in in_use:
                path.unlink()

    def remove(self) -> None:
        """Remove the checkpoint, and the folder too unless it holds something else."""
        manifests = (self.folder / name for name in (_SPARE_MANIFEST, _MANIFEST, _NEXT_MANIFEST))
        for path in (*manifests, *self._array_files()):
            path.unlink(missing_ok=True)
        self._written, self.last_manifest = {}, None
        with suppress(OSError):
            self.folder.rmdir()

    @contextmanager
    def _new_file(self, name: str) -> Iterator[BinaryIO]:
        """Open a file that has the permissions of the last manifest before it holds anything."""
        with durable_file(self.folder / name) as file:
            if (self.folder / _MANIFEST).exists():
                copy_permissions(self.folder / _MANIFEST, self.folder / name)
            yield file

    def _has_foreign_manifest(self) -> bool:
        """Tell another program's file from a damaged one of ours, which has arrays beside it."""
        manifest = self.folder / _MANIFEST
        if not manifest.is_file() or self._array_files():
            return False
        return FORMAT.encode() not in manifest.read_bytes()

    def _array_files(self) -> list[Path]:
        return [path for path in self.folder.glob("*.bin") if _ARRAY_FILE.fullmatch(path.name)]

    def _entry(
        self, key: str, value: Array | Spooled | LongVector | Bundle, generation: int
    ) -> dict[str, Any]:
        changes = value.changes if isinstance(value, LongVector) else 0
        sources = value.sources if isinstance(value, Bundle) else [value]
        if key in self._written:
            written, changes_then, entry = self._written[key]
            is_same = all(map(operator.is_, (ref() for ref in written), sources))
            if is_same and (len(written), changes_then) == (len(sources), changes):
                return entry
        windows: Iterable[Array | Spooled]
        if isinstance(value, LongVector):
            windows, shape, dtype = value.windows(), [value.length], "float64"
        elif isinstance(value, Bundle):
            windows = _packed(value.values())
            shape, dtype = [sum(window.nbytes for window in windows)], "uint8"
        else:
            windows, shape, dtype = [value], list(value.shape), str(value.dtype)
        name, digest = f"{generation:08d}-{key}.bin", xxhash.xxh3_64()
        with self._new_file(name) as file:
            for window in map(np.ascontiguousarray, windows):
                file.write(bytes_of(window))
                digest.update(bytes_of(window))
        entry = {"file": name, "dtype": dtype, "shape": shape, "checksum": digest.hexdigest()}
        self._written[key] = list(map(weakref.ref, sources)), changes, entry
        return entry


def _separated(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the values that go into JSON, and the others."""
    scalars, large = {}, {}
    for key, value in values.items():
        if isinstance(value, np.ndarray | Spooled | LongVector | Bundle):
            large[key] = value
        else:
            scalars[key] = value.item() if isinstance(value, np.generic) else value
    return scalars, large


def _packed(values: Mapping[str, Any]) -> list[Array | Spooled]:
    """Return the parts of a bundle: the length of its index, the index, and its arrays."""
    scalars, arrays = _separated(values)
    listed = [(name, str(array.dtype), array.shape) for name, array in arrays.items()]
    index = np.frombuffer(json.dumps({"scalars": scalars, "arrays": listed}).encode(), np.uint8)
    return [np.array([len(index)], np.int64), index, *arrays.values()]
