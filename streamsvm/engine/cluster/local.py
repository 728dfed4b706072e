"""Processes on this machine that end with this one."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from streamsvm.reporting.errors import ClusterError

_SECONDS_TO_END = 5


class Node:
    """A process that runs `node.py`. It imports its libraries until it is told its settings."""

    def __init__(self, role: str, folder: Path) -> None:
        self._role = role
        self._log: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "streamsvm.engine.cluster.node", role, str(folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            bufsize=0,
            env=environment | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout

    def tell(self, **settings: Any) -> None:
        with suppress(BrokenPipeError):  # `whereabouts` says why.
            self._input.write(json.dumps(settings).encode() + b"\n")

    def whereabouts(self) -> dict[str, Any]:
        """Wait until it listens."""
        if line := self._output.readline():
            return dict(json.loads(line))
        self._process.wait()
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_words or f"exit code {self._process.returncode}"
        raise ClusterError(f"Cannot start a local {self._role} ({cause}).")

    def dismiss(self) -> None:
        self._input.close()

    def wait(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END)
        self._process.kill()
        self._process.wait()
        self._output.close()
        self._log.close()


class Nodes(list[Node]):
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def start(self, role: str) -> Node:
        self.append(Node(role, self.folder))
        return self[-1]


@contextmanager
def local_nodes() -> Iterator[Nodes]:
    with tempfile.TemporaryDirectory(prefix="streamsvm-", ignore_cleanup_errors=True) as folder:
        nodes = Nodes(Path(folder))
        try:
            yield nodes
        finally:
            for node in nodes:
                node.dismiss()
            for node in nodes:
                node.wait()
