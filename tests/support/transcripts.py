"""This module runs the commands of a guide, and compares their output with what the page shows.

A page shows a command's notes and results, without its progress. A line `...` stands for any number
of lines. Words must be the same, and numbers near enough for another processor or thread count.

`python -m tests.support.transcripts PAGE...` writes the real output where a page has another.
"""

import contextlib
import io
import logging
import logging.handlers
import math
import os
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tests.support.commands import command

ROOT = Path(__file__).parents[2]
_BLOCK = re.compile(r"(?ms)^```(console|python)\n(.*?)^```")
_STEP = re.compile(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)")
_NUMBER = re.compile(r"(?<![\w.])(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?)(?!\w)")
_EFFORT = re.compile(r"(seconds|iterations|passes) ")  # These depend on the machine.
_SCHEDULER_PORT = "8786"


def commands_of(page):
    blocks = (body for kind, body in _BLOCK.findall(page) if kind == "console")
    return [line for body in blocks for line, _ in _STEP.findall(body)]


def matches(shown, real):
    """Tell whether the lines that a page shows are a true account of the real ones."""
    if not shown:
        return not real
    if shown[0] == "...":
        return any(matches(shown[1:], real[k:]) for k in range(len(real) + 1))
    return bool(real) and _same_line(shown[0], real[0]) and matches(shown[1:], real[1:])


def _words_and_numbers(line):
    return _NUMBER.split(" ".join(line.split()))


def _same_line(shown, real):
    ours, theirs = _words_and_numbers(shown), _words_and_numbers(real)
    if ours[::2] != theirs[::2]:
        return False
    numbers = zip(ours[1::2], theirs[1::2], ours[2::2], strict=True)
    return bool(_EFFORT.match(shown)) or all(_same_number(*it) for it in numbers)


def _same_number(shown, real, following):
    ours, theirs = (float(it.replace(",", "")) for it in (shown, real))
    if following.startswith(" as "):  # A row on the boundary may be taken for either class.
        return abs(ours - theirs) <= 2
    if not re.search("[.e]", shown + real):
        return ours == theirs
    return math.isclose(ours, theirs, rel_tol=0.01, abs_tol=0.003)


def replay(page):
    """Run a page in the current folder, and return it with the real output where it has another."""
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("output"))

    def step(found):
        line, shown = found.groups()
        real = shell.run(line.replace("\\\n", "")).splitlines()
        if matches(shown.splitlines(), real):
            return found[0]
        return "".join(f"{it}\n" for it in (f"$ {line}", *real))

    def block(found):
        kind, body = found.groups()
        if kind == "python":
            exec(body, {})
            return found[0]
        assert body.startswith("$ "), f"This block starts with no command: {body}"
        return f"```console\n{_STEP.sub(step, body)}```"

    with contextlib.chdir("."), contextlib.closing(_Shell()) as shell:
        return _BLOCK.sub(block, page)


class _Shell:
    """This stands for the reader's shell. For speed, streamsvm and Python run in this process."""

    def __init__(self):
        self._jobs = []
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._environment = os.environ | {"PATH": path, "LC_ALL": "C"}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._free_port = str(probe.getsockname()[1])

    def run(self, line):
        line = line.replace(_SCHEDULER_PORT, self._free_port)
        return self._output_of(line).replace(f":{self._free_port}", f":{_SCHEDULER_PORT}")

    def close(self):
        for job in self._jobs:
            job.kill()
            job.wait()

    def _output_of(self, line):
        match shlex.split(line):
            case ["cd", folder]:
                os.chdir(folder)
            case ["streamsvm", *words]:
                return _streamsvm(words)
            case ["python", *words]:
                return _python(words)
            case [*_, "&"]:
                words = "bash", "-c", f"exec {line.removesuffix('&')}"
                self._jobs.append(subprocess.Popen(words, env=self._environment))
            case ["kill", pattern]:
                (job,) = (it for it in self._jobs if pattern.removeprefix("%?") in it.args[-1])
                job.terminate()
            case _:
                words = "bash", "-o", "pipefail", "-c", line
                return subprocess.check_output(words, env=self._environment, text=True)
        return ""


def _streamsvm(words):
    """Run a command that must succeed, and return its notes and its result."""
    logger, handler = logging.getLogger("streamsvm"), logging.handlers.BufferingHandler(1000)
    with mock.patch.object(logger, "handlers", [*logger.handlers, handler]):
        outcome = command(*words)
    notes = [
        "Warning: " * (it.levelno >= logging.WARNING) + f"{it.getMessage()}\n"
        for it in handler.buffer
        if not it.getMessage().startswith("Compiling")
    ]
    assert outcome.code == 0, f"streamsvm {shlex.join(words)}\n{outcome.err}"
    return "".join(notes) + outcome.out


def _python(words):
    with (
        mock.patch.object(sys, "argv", words),
        mock.patch.object(sys, "path", [str(Path(words[0]).resolve().parent), *sys.path]),
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        runpy.run_path(words[0], run_name="__main__")
    return output.getvalue()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        path = Path(name).resolve()
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            path.write_text(replay(path.read_text()))
