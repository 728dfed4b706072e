"""The cache of compiled loops never runs stale code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import streamsvm

LOOPS = """
from streamsvm.compiled import jit
from streamsvm import far
from streamsvm.near import NEAR

@jit
def total():
    return NEAR + far.FAR
"""


def test_a_loop_is_compiled_again_when_a_constant_changes_anywhere():
    package = Path(streamsvm.__file__).parent
    shutil.copytree(package, "streamsvm", ignore=shutil.ignore_patterns("__pycache__"))

    def total_after(**modules):
        for name, text in modules.items():
            Path(f"streamsvm/{name}.py").write_text(f'"""A module."""\n{text}')
        words = sys.executable, "-Bc", "from streamsvm.loops import total; print(total())"
        return int(subprocess.check_output(words, env=os.environ | {"NUMBA_CACHE_DIR": "cache"}))

    near = "from streamsvm.base import BASE\nNEAR = 2 * BASE"
    assert total_after(loops=LOOPS, near=near, base="BASE = 1", far="FAR = 10") == 12
    assert total_after(base="BASE = 2") == 14
    assert total_after(far="FAR = 20") == 24
