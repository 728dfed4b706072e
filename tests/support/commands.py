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
from streamsvm.store import external_sort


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
        arguments = list(map(str, words)), prelude, external_sort._MOST_BITS, out.name, err.name
        child = fork(_run_forked, *arguments)
        meanwhile(child)
        child.join(300)
        child.kill()
        return Outcome(child.exitcode, out.read(), err.read())


def fork(function, *arguments):
    """Call a function in a new process, which is forked from one that has imported `warm`."""
    child = _fork_server().Process(target=function, args=arguments)
    child.start()
    return child


@functools.cache
def _fork_server():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.warm"])
    checkout = str(Path(__file__).parents[2])
    with mock.patch.dict(os.environ, PYTHONPATH=checkout, OPENBLAS_NUM_THREADS="1"):
        forkserver.ensure_running()
    return context


def _run_forked(words, prelude, bucket_bits, *outputs):
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    sys.argv[1:] = words
    external_sort._MOST_BITS = bucket_bits  # The test may resume what this process converts.
    os.fsync = os.fstat  # Only a power cut could tell the difference.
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
