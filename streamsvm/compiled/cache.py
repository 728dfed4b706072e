"""This module keeps compiled loops on disk, in a cache that is safe to share and never stale.

It mends three faults of numba's own cache:

  - numba keeps running old code after a callee in another file changes. So the cache's folder is
    named after a hash of all the source that compiled code can see.
  - Two processes that compile a function at once corrupt its index. So they take a file lock.
  - numba raises an error if no folder is writable. Loops are then compiled for the one run instead.
"""

import fcntl
import functools
import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

import numba
import xxhash
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"\nfrom (streamsvm[\w.]*) import (\([^)]*|.*)")


def attach(dispatcher: Any) -> None:
    """Make a numba function use this cache.

    The cache is opened only when the function is first called, because most never are in one run.
    """
    load_or_compile = dispatcher.compile

    def compile_under_lock(signature: Any) -> Any:
        function = dispatcher.py_func
        # Signatures whose text is the same share an entry, and its index tells them apart.
        variant = xxhash.xxh3_64_hexdigest(str(signature).encode())
        entry = f"{function.__module__}.{function.__qualname__}-{variant}"
        with (
            global_compiler_lock,
            _file_lock(entry),
            event.install_listener("numba:compile", _CompileListener()),
        ):
            _open_cache(dispatcher, entry)
            return load_or_compile(signature)

    dispatcher.compile = compile_under_lock


def _open_cache(dispatcher: Any, entry: str) -> None:
    if (folder := _folder()) is None:
        return
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        dispatcher._cache = _FastLoadingCache(dispatcher.py_func, entry)
    finally:
        numba.config.CACHE_DIR = previous


class _FastLoadingCache(FunctionCache):  # type: ignore[misc]
    """This cache loads machine code without importing the compiler, which takes 0.3 s and 55 MB.

    It has an index for each entry. numba's has one for each function, and to read that is to
    rebuild the types of all its signatures, and to import their modules.
    """

    def __init__(self, function: Any, entry: str) -> None:
        super().__init__(function)
        name, stamp = (
            f"{entry}.{sys.implementation.cache_tag}",
            self._impl.locator.get_source_stamp(),
        )
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)


@functools.cache
def _folder() -> Path | None:
    """Return the cache's folder in the first place that is writable, or None if no place is."""
    digest = xxhash.xxh3_64(f"{numba.config.BOUNDSCHECK}".encode())
    for source in _visible_to_compiled_code(dict(_sources())):
        digest.update(source)
    name = f"kernels-{digest.hexdigest()}"
    in_package = _PACKAGE / "__pycache__"
    of_user = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    chosen = [Path(numba.config.CACHE_DIR) / "streamsvm"] if numba.config.CACHE_DIR else []
    for parent in (*chosen, in_package, of_user / "streamsvm"):
        with suppress(OSError):
            (parent / name).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=parent / name).close()
            if parent == in_package:  # In a shared place, other installations may use the others.
                for outdated in set(parent.glob("kernels-*")) - {parent / name}:
                    shutil.rmtree(outdated, ignore_errors=True)
            return parent / name
    return None


def _visible_to_compiled_code(sources: dict[str, bytes]) -> list[bytes]:
    """Return the source of each module that has compiled code, and of all that it imports.

    Imports count, however indirect, because numba freezes their constants into the machine code.
    """
    waiting = [module for module, source in sources.items() if b"streamsvm.compiled" in source]
    found = set()
    while waiting:
        if (module := waiting.pop()) in sources and module not in found:
            found.add(module)
            for origin, names in _IMPORT.findall(sources[module]):
                members = (b"%b.%b" % (origin, name) for name in re.findall(rb"\w+", names))
                waiting += map(bytes.decode, (origin, *members))
    return [sources[module] for module in sorted(found)]


def _sources(
    folder: str = str(_PACKAGE), package: str = "streamsvm"
) -> Iterator[tuple[str, bytes]]:
    """Yield each module's name and source.

    Every command waits for this, so it avoids pathlib, which is much slower.
    """
    for entry in os.scandir(folder):
        name = f"{package}.{entry.name}"
        if entry.name.endswith(".py"):
            with FileIO(entry.path) as file:
                yield name.removesuffix(".py").removesuffix(".__init__"), file.readall()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path, name)


@contextmanager
def _file_lock(entry: str) -> Iterator[None]:
    """Keep other processes from loading or compiling this entry.

    Each entry has its own lock. A caller is locked before its callees, so none can deadlock.
    """
    with ExitStack() as stack:
        if (folder := _folder()) is not None:
            folder.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context((folder / f"{entry}.lock").open("a"))
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class _CompileListener(event.Listener):  # type: ignore[misc]
    """This listener tells the user when numba has to compile, and so why the run pauses."""

    def on_start(self, _: Any) -> None:
        _announce()

    def on_end(self, _: Any) -> None:
        pass


@functools.cache
def _announce() -> None:
    if _folder() is None:
        logger.warning(
            "Compiling kernels for this run alone, as no cache folder is writable. "
            "Set NUMBA_CACHE_DIR to keep them."
        )
    else:
        logger.info("Compiling kernels for this step and kind of data. Later runs reuse them.")
