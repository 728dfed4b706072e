"""The journal keeps the state of an unfinished conversion, so that `--resume` can continue it.

Nothing here is synced to disk, because that would slow every conversion. Instead everything has a
checksum, and a conversion that a power cut has damaged starts afresh. Only the release that wrote a
journal continues from it.
"""

import json
import logging
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import xxhash

import streamsvm
from streamsvm.files.atomic import PRIVATE, remove_abandoned
from streamsvm.files.checksums import is_sealed, seal
from streamsvm.options import Conversion, InputOptions
from streamsvm.options.declaration import Settings
from streamsvm.readers import Input
from streamsvm.reporting.errors import BudgetError, Interrupted, StreamSVMError

logger = logging.getLogger(__name__)

_JOURNAL = "journal.json"
SHARE_OF_TIME = 0.02  # Saving may take this share of a conversion's time.


class CannotResume(Exception):
    """A file that the journal describes is missing or damaged."""


def origin_of(files: Sequence[Path], settings: Conversion, is_copy: bool) -> str | None:
    """Return a digest that changes with any input file or setting.

    It is None unless all inputs are regular files, since only those can be recognised again.
    """
    companions = settings.weight_file, settings.label_file
    paths = [*files, *filter(None, companions)]
    own = replace(settings, weight_file=None, label_file=None, input=InputOptions())
    flags = _changed(own), _changed(settings.input), *map(bool, companions), is_copy
    if not (files and all(path.is_file() for path in paths)):
        return None
    stamps = [
        (str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for path, status in zip(paths, map(Path.stat, paths), strict=True)
    ]
    return xxhash.xxh3_128_hexdigest(ascii([stamps, flags]).encode())


def origins_by_file(source: Input, settings: Conversion) -> dict[Path, str]:
    """Return the origin that each of an input's files would have on its own."""
    origins = {}
    for path, label in zip_longest(source.files, source.file_labels):
        options = replace(settings.input, file_labels=label and [label])
        if origin := origin_of([path], replace(settings, input=options), False):
            origins[path] = origin
    return origins


def _changed(settings: Settings) -> list[tuple[str, Any]]:
    """Leave out defaults, so that a release with more options still knows a finished store."""
    defaults = vars(type(settings)())
    return sorted((name, it) for name, it in vars(settings).items() if it != defaults[name])


class Journal:
    """A journal owns two hidden folders: one beside the store, and one for the shuffle's files.

    The first holds the saved state and the unfinished store. The caller must hold the store's lock.
    """

    def __init__(self, target: Path, scratch: Path, origin: str | None) -> None:
        self._target, self.origin = target, origin
        self.folder = target.with_name(f".{target.name}.partial")
        # The digest separates stores that have the same name and share a scratch folder.
        digest = xxhash.xxh3_64_hexdigest(bytes(target.resolve()))[:8]
        self.shuffle = scratch.resolve() / f".{target.name}.shuffle-{digest}"
        self.state: dict[str, Any] | None = None
        self._saved_at, self._cost = time.monotonic(), 0.0

    @contextmanager
    def kept(self, resume: bool) -> Iterator[None]:
        """Load any state to resume from, run a conversion in the context, and clean up after it.

        Once a state has been saved, the files stay after a signal. With `resume`, they also stay
        after a failure that need not recur, such as a full disk or too small a budget.
        """
        remove_abandoned(self._target)
        self.state = self._state_to_resume(resume)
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
        """Tell whether enough time has passed since the last save, given how long that took."""
        return time.monotonic() - self._saved_at >= max(least_seconds, self._cost / SHARE_OF_TIME)

    def save(self, describe: Callable[[], dict[str, Any]]) -> None:
        """Save the state that `describe` returns, unless the input could never be resumed."""
        began = time.monotonic()
        if self.origin:
            self._write(state := describe())
            self.state = state
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - began

    def remove(self) -> None:
        """Remove both folders, and any shuffle that an earlier run left in another place."""
        earlier = Path(self._read().get("shuffle", self.shuffle))
        # The shuffle is here if it was moved along with the folder that holds the store.
        moved = self.folder.with_name(earlier.name)
        is_ours = earlier.name[:-8] == self.shuffle.name[:-8]
        for folder in (*[earlier, moved] * is_ours, self.shuffle, self.folder):
            shutil.rmtree(folder, ignore_errors=True)
        self.state = None

    def _state_to_resume(self, resume: bool) -> dict[str, Any] | None:
        """Return the saved state if it is to be resumed, or else log why it is not."""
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
        """Return the journal's document, which is empty if the file is missing or damaged."""
        with suppress(OSError, ValueError, AttributeError):
            if is_sealed(found := json.loads((self.folder / _JOURNAL).read_bytes())):
                return dict(found)
        return {}

    def _write(self, state: dict[str, Any] | None) -> None:
        document = {"identity": self._identity, "shuffle": str(self.shuffle), "state": state}
        (self.folder / "next.json").write_text(json.dumps(seal(document)))
        (self.folder / "next.json").replace(self.folder / _JOURNAL)
