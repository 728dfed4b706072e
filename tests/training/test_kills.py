"""Real processes, really killed, must resume to the very model of an unbroken run."""

import functools
import json
import os
import signal
import time
from pathlib import Path

import pytest

import streamsvm
from tests.support.commands import command, forked, signal_at
from tests.support.data import many_classes, synthetic
from tests.support.engines import cramp
from tests.support.methods import METHODS, flags, reach

TRAIN = "train", "data.zarr", "--resume", "--threads", 2, "--json"
SAVING = *TRAIN, "--checkpoint-every", 0
CHECKPOINT = Path("data.model.checkpoint/checkpoint.json")

CRAMPED = f"""
import sys; sys.path.append({str(Path(__file__).parents[2])!r})
from tests.support.engines import cramp; cramp()
"""


@pytest.fixture(autouse=True)
def _store():
    streamsvm.convert(synthetic(rows=3000, features=1100), "data.zarr", block_size="32KiB")


def unbroken(*words):
    with pytest.MonkeyPatch.context() as patch:
        cramp(patch.setattr)
        assert command(*TRAIN, *words, "-o", "unbroken.npz").code == 0
    return essence("unbroken.npz")


def essence(path):
    model = streamsvm.load_model(path)
    history = [(entry["objective"], entry["lower_bound"]) for entry in model.meta["history"]]
    return model.weights.tobytes(), model.meta["result"]["iterations"], history


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.mostly_long(but=["auto", "dcd", "lbfgs", "ocas"])
def test_kills_in_the_middle_of_checkpoints(method):
    is_slow = method in ("alm-gradient", "dcd-no-shrinking", "cpa", "hyperpass-no-shrinking")
    words = *flags(method), "--tol", reach(method, 0.03 if is_slow else 0.005)
    for call in (3, 25, 29, 33):
        outcome = forked(*SAVING, *words, prelude=CRAMPED + signal_at(call, signal.SIGKILL))
        assert outcome.code == -signal.SIGKILL
    saved = json.loads(CHECKPOINT.read_text())["scalars"]
    outcome = forked(*TRAIN, *words, prelude=CRAMPED)
    assert outcome.code == 0
    assert "Resuming" in outcome.err
    assert saved["core.passes"] > 1
    assert outcome.json["resumed_from"] == saved["core.iterations"]
    assert essence("data.model.npz") == unbroken(*words)
    assert not CHECKPOINT.parent.exists()


IN_GROUPS = "from streamsvm.training import plan; plan.LARGEST_GROUP = 3\n"


@pytest.mark.parametrize(
    ("line", "prelude"),
    [
        pytest.param("train --tol 0.05", "", marks=pytest.mark.long),
        pytest.param("train --solver ocas --tol 0.05", IN_GROUPS, marks=pytest.mark.long),
        pytest.param(
            "train --multiclass crammer-singer --solver dcd --tol 0.01", "", marks=pytest.mark.long
        ),
        pytest.param(
            "train --multiclass crammer-singer --solver ocas --tol 0.05", "", marks=pytest.mark.long
        ),
        ("train --multiclass softmax --intercept free --tol 1e-5", ""),
        pytest.param(
            "train --multiclass softmax --kernel rbf --centers 20 -C 1e3 --solver lbfgs",
            "",
            marks=pytest.mark.long,
        ),
        ("train --l1-ratio 1 --loss hinge --positive 3 -C 0.3 --tol 0.05", ""),
        pytest.param(
            "train --l1-ratio 0.1 --multiclass softmax --intercept free", "", marks=pytest.mark.long
        ),
        pytest.param(
            "tune --l1-ratio 1 -C 0.1,0.3 --folds 2 --positive 3", "", marks=pytest.mark.long
        ),
        ("tune -C 0.1,1 --folds 2 --positive 3", IN_GROUPS),
        pytest.param("train --kernel rbf --positive 3 --loss hinge", "", marks=pytest.mark.long),
        pytest.param(
            "train --kernel poly --positive 3 --kernel-method cg --tol 0.05",
            "",
            marks=pytest.mark.long,
        ),
        pytest.param(
            "tune --kernel rbf --gamma 0.1,1 --centers 20 --folds 2 --positive 3",
            "",
            marks=pytest.mark.long,
        ),
        ("train --loss epsilon-insensitive --intercept free --solver dcd --tol 0.01", ""),
        pytest.param("train --epsilon 1 --solver lbfgs --validate 0.2", "", marks=pytest.mark.long),
    ],
)
def test_kills_of_a_run_with_many_problems_or_a_kernel(line, prelude):
    streamsvm.convert(many_classes(rows=1500, features=1100), "many.zarr", block_size="16KiB")
    words, prelude = [*line.split(), "many.zarr", *TRAIN[2:]], CRAMPED + prelude
    expected = forked(*words, "-o", "unbroken.npz", prelude=prelude).json
    for kills in range(20):
        trap = signal_at(3 + 2 * kills, signal.SIGKILL, names=("replace",))
        outcome = forked(*words, "--checkpoint-every", 0, prelude=prelude + trap)
        if outcome.code != -signal.SIGKILL:
            break
    assert (outcome.code, kills > 1) == (0, True)
    assert outcome.json.get("results") == expected.get("results")
    assert essence("many.model.npz") == essence("unbroken.npz")


def saved():
    return CHECKPOINT.exists() and CHECKPOINT.read_bytes()


def kill_after_a_save(before, delay, child):
    while child.is_alive() and saved() == before:
        time.sleep(0.001)
    time.sleep(delay)
    child.kill()


@pytest.mark.parametrize("method", ["dcd", "alm"])
@pytest.mark.mostly_long(but_every=2)
def test_kills_from_outside_at_any_moment(method):
    words = *flags(method), "--tol", 1e-5 if method == "dcd" else 1e-3
    for delay in (0.0, 0.003, 0.011, 0.029):
        kill = functools.partial(kill_after_a_save, saved(), delay)
        assert forked(*SAVING, *words, prelude=CRAMPED, meanwhile=kill).code == -signal.SIGKILL
    assert forked(*TRAIN, *words, prelude=CRAMPED).code == 0
    assert essence("data.model.npz") == unbroken(*words)


def test_a_kill_while_the_model_is_saved_leaves_the_older_one():
    streamsvm.train("data.zarr", C=0.01, output="data.model.npz")
    older = Path("data.model.npz").read_bytes()
    at_once = "import os; os.replace = lambda *_: os.kill(os.getpid(), 9)"
    assert forked("train", "data.zarr", prelude=at_once).code == -signal.SIGKILL
    assert Path("data.model.npz").read_bytes() == older

    assert forked("train", "data.zarr").code == 0
    assert sorted(os.listdir()) == ["data.model.npz", "data.model.previous.npz", "data.zarr"]  # noqa: PTH208
    assert Path("data.model.previous.npz").read_bytes() == older


@pytest.mark.parametrize(
    ("signals", "code", "message"),
    [
        ([signal.SIGINT], 130, "Interrupted; the checkpoint is saved"),
        ([signal.SIGTERM], 143, "Terminated; the checkpoint is saved"),
        ([signal.SIGINT, signal.SIGINT], 130, "the last checkpoint, if there is one, stands"),
    ],
)
def test_a_signal_ends_the_run_with_a_checkpoint(signals, code, message):
    outcome = forked(*SAVING, prelude=CRAMPED + signal_at(30, *signals))
    assert (outcome.code, outcome.out) == (code, "")
    assert message in outcome.err
    assert "Traceback" not in outcome.err

    assert forked(*TRAIN, prelude=CRAMPED).json["resumed_from"] > 0
    assert essence("data.model.npz") == unbroken()
