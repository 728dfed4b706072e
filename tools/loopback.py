"""A cluster on 127.0.0.1, started with dask's own commands, for tests and benchmarks."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from distributed import Client

_LISTENING = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"


class Loopback:
    """Its processes log to files in `folder`, and are killed on exit."""

    def __init__(self, folder: Path, dashboard: bool = False) -> None:
        self.folder, self._processes, self._count = folder, [], 0
        self._dashboard = "--dashboard" if dashboard else "--no-dashboard"

    def __enter__(self) -> "Loopback":
        self.folder.mkdir(exist_ok=True)
        card = self.folder / "scheduler.json"
        card.unlink(missing_ok=True)
        words = "--port", 0, "--scheduler-file", card, self._dashboard
        self.scheduler = self._start("scheduler", "scheduler", *words)
        try:
            wait_for(lambda: card.exists() and card.read_text().rstrip().endswith("}"))
            self.address = json.loads(card.read_text())["address"]
            self.client = Client(self.address, set_as_default=False)
        except BaseException:
            self.scheduler.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                for member in (*process.children(recursive=True), process):
                    member.kill()
            process.wait()

    def add_workers(self, count: int, *flags: object, **environment: str) -> list[psutil.Process]:
        """One-thread workers unless the flags say otherwise. It waits until they have joined."""
        names = [f"worker{self._count + k}" for k in range(count)]
        self._count += count
        words = self.address, "--nthreads", 1, "--local-directory", self.folder, *flags
        started = [self._start(n, "worker", *words, "--name", n, **environment) for n in names]
        wait_for(lambda: {info["name"] for info in self.workers().values()} >= set(names))
        return started

    def workers(self) -> dict[str, dict]:
        return self.client.scheduler_info(n_workers=-1)["workers"]

    def logs(self) -> str:
        return "".join(path.read_text() for path in sorted(self.folder.glob("*.log")))

    def launch(self, words: list[str], log: Path, environment: dict[str, str]) -> psutil.Process:
        """Start the command `dask` with these words."""
        environment = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(self.folder), **environment}
        with log.open("wb") as output:
            options = {"stdout": output, "stderr": subprocess.STDOUT, "cwd": self.folder}
            return psutil.Popen([sys.executable, "-m", "dask", *words], env=environment, **options)

    def _start(self, name: str, role: str, *words: object, **environment: str) -> psutil.Process:
        line = [role, *_LISTENING, *map(str, words)]
        self._processes.append(self.launch(line, self.folder / f"{name}.log", environment))
        return self._processes[-1]


def wait_for(condition: Callable[[], object], seconds: float = 120) -> object:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} is still false after {seconds} s")
        time.sleep(0.02)
    return found
