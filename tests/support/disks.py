"""A disk that fills up at a chosen write, and then stays full."""

import errno
import os
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest


@contextmanager
def full_at(call):
    """Yields the `count` of the operations so far that need room. None never fails."""
    seen = SimpleNamespace(count=0)

    def trapped(function, needs_room=lambda *_, **__: True):
        def run(*arguments, **options):
            if needs_room(*arguments, **options):
                seen.count += 1
                if call is not None and seen.count >= call:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return function(*arguments, **options)

        return run

    with pytest.MonkeyPatch.context() as patch:
        for name in ("pwrite", "fsync", "posix_fallocate"):
            patch.setattr(os, name, trapped(getattr(os, name)))
        patch.setattr(os, "mkdir", trapped(os.mkdir, lambda path, *_: not Path(path).exists()))
        patch.setattr(Path, "open", trapped(Path.open, lambda _, mode="r", *__, **___: "w" in mode))
        yield seen
