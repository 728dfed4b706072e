"""Each line of the guide's table of LIBLINEAR's solvers gives the model of the real program."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import streamsvm
from tests.support.commands import command
from tests.support.data import libsvm_text, many_classes, synthetic
from tests.support.regression import measured

GUIDE = (Path(__file__).parents[1] / "docs/migrating.md").read_text()
LINES = {int(s): flags for s, flags in re.findall(r"(?m)^\| `-s (\d+)` \|.*\| `(.*)` \|$", GUIDE)}

needs_liblinear = pytest.mark.skipif(
    not shutil.which("liblinear-train"), reason="needs Debian's liblinear-tools"
)


def liblinear(program, *words):
    subprocess.run([f"liblinear-{program}", "-q", *map(str, words)], check=True)


@needs_liblinear
def test_the_table_has_every_solver_but_that_of_outliers():
    usage = subprocess.run(["liblinear-train"], capture_output=True, text=True, check=False).stdout
    assert set(LINES) == set(map(int, re.findall(r"(\d+) -- ", usage))) - {21}


@needs_liblinear
@pytest.mark.parametrize("solver", LINES)
def test_a_line_gives_liblinears_model(solver):
    data = measured if solver > 10 else many_classes if solver == 4 else synthetic
    Path("data").write_text(libsvm_text(*data(features=20)))
    for bias, intercept in ((-1, "none"), (1, "penalized")):
        liblinear("train", "-s", solver, "-B", bias, "-c", 0.05, "-e", 1e-6, "data", "theirs")
        flags = *LINES[solver].split(), "--intercept", intercept, "-C", 0.05, "--tol", 1e-7
        assert command("train", "data", "-o", "ours.npz", *flags).code == 0
        ours, theirs = map(streamsvm.load_model, ("ours.npz", "theirs"))
        assert ours.weights == pytest.approx(theirs.weights, abs=5e-3)

        streamsvm.export(ours, "exported")
        for name in ("theirs", "exported"):
            liblinear("predict", "data", name, "predicted")
            expected = pytest.approx(np.loadtxt("predicted"), rel=1e-5)
            assert streamsvm.predict(ours if name == "exported" else theirs, "data") == expected
