"""The command line, in this process for speed, or in a real one."""

import functools
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from multiprocessing import forkserver
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from click.testing import CliRunner

from streamsvm.cli import app, main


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


def forked(*words, prelude="", meanwhile=lambda child: None):
    """`process`, without the seconds that a fresh one spends on imports and on loading kernels."""
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        arguments = list(map(str, words)), prelude, out.name, err.name
        child = _fork_server().Process(target=_run_forked, args=arguments)
        child.start()
        meanwhile(child)
        child.join(300)
        child.kill()
        return Outcome(child.exitcode, out.read(), err.read())


@functools.cache
def _fork_server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.warm"])
    checkout = str(Path(__file__).parents[2])
    with mock.patch.dict(os.environ, PYTHONPATH=checkout, OPENBLAS_NUM_THREADS="1"):
        forkserver.ensure_running()
    return context


def _run_forked(words, prelude, *outputs):
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    sys.argv[1:] = words
    exec(prelude, {})
    main()


_TRAPPED = """
import itertools, os
calls = itertools.count(1)
def trapped(function):
    def call(*arguments, **options):
        if next(calls) == {call}:
            {action}
        return function(*arguments, **options)
    return call
for name in {names}:
    setattr(os, name, trapped(getattr(os, name)))
"""


def signal_at(call, *signals, names=("fsync", "replace", "unlink")):
    """A prelude by which a process signals itself, just before its n-th operation on files."""
    action = "; ".join(f"os.kill(os.getpid(), {int(signum)})" for signum in signals)
    return _TRAPPED.format(call=call, action=action, names=names)
