"""Peak resident memory, mapped pages included, on data several times the room that is left."""

import re
from pathlib import Path

import pytest

from streamsvm.resources import MB, RUNTIME_BYTES
from tests.support.commands import process
from tests.support.methods import METHODS, flags
from tools.generate import generate

pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs VmHWM")

# A child inherits ru_maxrss from its parent, but not VmHWM.
REPORT_PEAK = """
import atexit, sys
atexit.register(lambda: sys.stderr.write(open("/proc/self/status").read()))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    for name, rows in (("small", 3000), ("large", 500_000)):
        with (folder / f"{name}.libsvm").open("wb") as file:
            file.writelines(generate("text", rows))
        words = "convert", f"{name}.libsvm", f"{name}.zarr", "--block-size", "4MiB", "--json"
        size = process(*words, cwd=folder).json["bytes"]
    assert size > RUNTIME_BYTES
    assert process("train", "small.zarr", "-o", "model.npz", cwd=folder).code == 0
    yield folder
    for path in folder.glob("large.*"):
        for file in [path] if path.is_file() else path.rglob("0"):
            file.unlink()


def assert_within_least_budget(folder, line):
    """Run a command with the least budget that it asks for, plus 10 MB."""
    process(*line.format(folder / "small").split())  # Compiling is not part of the budget.
    words, budget = line.format(folder / "large").split(), 1
    for _ in range(3):
        outcome = process(*words, "--memory", f"{budget}MB", prelude=REPORT_PEAK)
        if outcome.code != 2:
            break
        budget = 10 + int(re.search(r"too small .* Pass --memory (\d+)MB or more", outcome.err)[1])
    assert outcome.code in (0, 3)
    assert 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", outcome.err)[1]) <= budget * MB < 350 * MB


@pytest.mark.parametrize("method", METHODS)
def test_training(folder, method):
    options = " ".join(flags(method))
    assert_within_least_budget(folder, f"train {{}}.zarr -o m --restart --max-passes 10 {options}")


@pytest.mark.parametrize(
    "line",
    [
        "convert {}.libsvm out.zarr --overwrite",
        "evaluate MODEL {}.libsvm",
        "evaluate MODEL {}.zarr",
        "predict MODEL {}.zarr -o /dev/null",
        "verify {}.zarr",
        "export {}.zarr /dev/null",
    ],
)
def test_other_commands(folder, line):
    assert_within_least_budget(folder, line.replace("MODEL", str(folder / "model.npz")))
