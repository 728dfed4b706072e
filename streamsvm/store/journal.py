"""What a conversion leaves behind, so that `--resume` can continue it.

Nothing here is synced, which would slow every conversion. Instead all of it has checksums, and what
a power cut has spoilt is converted afresh. It serves only the release that wrote it.
"""

import json
import logging
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

import streamsvm
from streamsvm.files.atomic import PRIVATE, remove_abandoned
from streamsvm.files.checksums import is_sealed, seal
from streamsvm.options import Conversion
from streamsvm.reporting.errors import BudgetError, Interrupted, StreamSVMError

logger = logging.getLogger(__name__)

_JOURNAL = "journal.json"
SHARE_OF_TIME = 0.02  # that saving may take


class CannotResume(Exception):
    """What the journal describes is not there."""


def origin_of(files: Sequence[Path], settings: Conversion, is_copy: bool) -> str | None:
    """A digest that changes with any file or setting. None unless all are regular files."""
    companions = settings.weight_file, settings.label_file
    paths = [*files, *filter(None, companions)]
    flags = replace(settings, weight_file=None, label_file=None), *map(bool, companions), is_copy
    if not (files and all(path.is_file() for path in paths)):
        return None
    stamps = [
        (str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for path, status in zip(paths, map(Path.stat, paths), strict=True)
    ]
    return xxhash.xxh3_128_hexdigest(ascii([stamps, flags]).encode())


class Journal:
    """A hidden folder beside the store, and one for the shuffle, under the store's lock."""

    def __init__(self, target: Path, scratch: Path, origin: str | None) -> None:
        self._target, self.origin = target, origin
        self.folder = target.with_name(f".{target.name}.partial")
        # Stores of one name may share a scratch folder.
        digest = xxhash.xxh3_64_hexdigest(bytes(target.resolve()))[:8]
        self.shuffle = scratch.resolve() / f".{target.name}.shuffle-{digest}"
        self.state: dict[str, Any] | None = None
        self._saved_at, self._cost = time.monotonic(), 0.0

    @contextmanager
    def kept(self, resume: bool) -> Iterator[None]:
        """Surrounds a conversion. Its files stay after a signal, or with `resume` a full disk."""
        remove_abandoned(self._target)
        self.state = self._found(resume)
        try:
            if self.state is None:
                self.start_afresh()
            yield
        except KeyboardInterrupt as stop:
            if self.state is None:
                self.remove()
                raise
            signum = stop.signum if isinstance(stop, Interrupted) else signal.SIGINT
            raise Interrupted(signum, "--resume continues the conversion") from None
        except BaseException as error:
            is_lasting = isinstance(error, StreamSVMError) and not isinstance(error, BudgetError)
            if self.state is None or is_lasting or not resume:
                self.remove()
            raise
        self.remove()

    def start_afresh(self) -> None:
        self.remove()
        self.folder.mkdir(PRIVATE)
        if self.origin:
            self._write(None)  # The next run must find the shuffle, whatever its --scratch.
            self.shuffle.mkdir(PRIVATE)

    def is_due(self, least_seconds: float = 0.0) -> bool:
        return time.monotonic() - self._saved_at >= max(least_seconds, self._cost / SHARE_OF_TIME)

    def save(self, describe: Callable[[], dict[str, Any]]) -> None:
        began = time.monotonic()
        if self.origin:
            self._write(state := describe())
            self.state = state
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - began

    def remove(self) -> None:
        earlier = Path(self._read().get("shuffle", self.shuffle))
        moved = self.folder.with_name(earlier.name)  # with the folder that holds the store
        is_ours = earlier.name[:-8] == self.shuffle.name[:-8]
        for folder in (*[earlier, moved] * is_ours, self.shuffle, self.folder):
            shutil.rmtree(folder, ignore_errors=True)
        self.state = None

    def _found(self, resume: bool) -> dict[str, Any] | None:
        found = self._read()
        state: dict[str, Any] | None = found.get("state")
        if not resume:
            if state:
                logger.info("Discarding an unfinished conversion. --resume would continue one.")
            return None
        if self.origin is None:
            logger.info("Only regular files can be resumed, so conversion starts afresh.")
        elif state is None:
            logger.info("There is no conversion to resume, so it starts afresh.")
        elif found["identity"] != self._identity or found["shuffle"] != str(self.shuffle):
            logger.warning(
                "The input, the settings, --scratch or the release have changed since the "
                "unfinished conversion, so it starts afresh."
            )
        else:
            return state
        return None

    @property
    def _identity(self) -> str:
        return f"{self.origin} {streamsvm.__version__}"

    def _read(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, AttributeError):
            if is_sealed(found := json.loads((self.folder / _JOURNAL).read_bytes())):
                return dict(found)
        return {}

    def _write(self, state: dict[str, Any] | None) -> None:
        document = {"identity": self._identity, "shuffle": str(self.shuffle), "state": state}
        (self.folder / "next.json").write_text(json.dumps(seal(document)))
        (self.folder / "next.json").replace(self.folder / _JOURNAL)
