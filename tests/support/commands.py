"""The command line, in this process for speed, or in a real one."""

import json
import subprocess
import sys
from typing import NamedTuple

from typer.testing import CliRunner

from streamsvm.cli import app


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(*words, stdin=None):
    result = CliRunner().invoke(app, list(map(str, words)), input=stdin, catch_exceptions=False)
    return Outcome(result.exit_code, result.stdout, result.stderr)


def start(*words, prelude="", **options):
    """A real process, which runs the Python in `prelude` first."""
    program = f"{prelude}\nfrom streamsvm.cli import main\nmain()"
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(child):
    try:
        out, err = child.communicate(timeout=300)
    finally:
        child.kill()
    return Outcome(child.returncode, out, err)


def process(*words, **options):
    return finish(start(*words, **options))
