"""Rival runs, damaged checkpoints, full disks, pickles and labels that look like commands."""

import json
import logging
import pickle
import signal
import subprocess
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import streamsvm
from tests.support.commands import command, finish, forked, signal_at, start
from tests.support.data import flip_byte, libsvm_text, snapshot, synthetic
from tests.support.disks import full_at

X, Y = synthetic(rows=1000)
TRAIN = "train", "data.zarr", "-o", "m.npz", "--solver", "alm", "--resume", "--json"
OFTEN = *TRAIN, "--checkpoint-every", 0, "--tol", 0.2, "--solver", "dcd"
CHECKPOINT = Path("m.checkpoint")


@pytest.fixture(autouse=True)
def _store(caplog):
    caplog.set_level(logging.INFO, "streamsvm")
    streamsvm.convert((X, Y), "data.zarr", block_size="16KiB")


def weights():
    return streamsvm.load_model("m.npz").weights.tobytes()


def names():
    return {path.name for path in Path().iterdir()}


@pytest.mark.parametrize(
    "rival",
    [
        "train data.zarr -o m.npz --checkpoint other",
        "train data.zarr -o other.npz --checkpoint runs/first --restart",
        "train data.zarr -o link",
        "export data.zarr link",
    ],
)
def test_a_second_run_on_a_model_or_a_checkpoint_is_refused(rival):
    Path("link").symlink_to("m.npz")
    outcomes = []

    def meddle(_):
        if not outcomes:
            outcomes.append(forked(*rival.split()))

    result = streamsvm.train("data.zarr", output="m.npz", checkpoint="runs/first", listener=meddle)
    assert (outcomes[0].code, result.converged) == (2, True)
    assert "is in use by another run (process " in outcomes[0].err
    assert names() == {"data.zarr", "link", "m.npz"}


@pytest.mark.parametrize(
    "line", ["convert {} out.h5", "predict m.npz {} -o out", "train {} -o out"]
)
def test_a_live_run_keeps_its_output_and_a_dead_one_does_not(line):
    streamsvm.train("data.zarr", output="m.npz")
    Path("text").write_text(libsvm_text(X, Y))
    child = start(*line.format("-").split(), stdin=subprocess.PIPE)
    while child.poll() is None and not any(it.stat().st_size for it in Path().glob(".out*.lock")):
        time.sleep(0.01)
    refused = command(*line.format("text").split())
    child.kill()
    assert (refused.code, f"another run (process {child.pid} " in refused.err) == (2, True)
    assert finish(child).code == -signal.SIGKILL
    assert command(*line.format("text").split()).code == 0
    assert not [name for name in names() if name.startswith(".")]


@pytest.mark.parametrize(
    "damage", [lambda it: flip_byte(it, -20), lambda it: it.write_bytes(b""), Path.unlink]
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, tmp_path):
    assert command(*TRAIN).code == 0
    expected = weights()
    Path("m.npz").unlink()
    assert command(*TRAIN, "--checkpoint-every", 0, "--max-passes", 9).code == 3
    saved = snapshot(CHECKPOINT)
    newest, before = (
        {it["file"] for it in json.loads(saved[CHECKPOINT / name])["arrays"].values()}
        for name in ("checkpoint.json", "checkpoint.json.previous")
    )
    for name in ["checkpoint.json", *(it for it in newest if len(saved[CHECKPOINT / it]) > 20)]:
        CHECKPOINT.mkdir(exist_ok=True)
        for path, content in saved.items():
            path.write_bytes(content)
        damage(CHECKPOINT / name)
        outcome = command(*TRAIN)
        if name in before:  # An array that has not changed is in both.
            assert (outcome.code, name in outcome.err, "--restart" in outcome.err) == (
                2,
                True,
                True,
            )
        else:
            assert (outcome.code, name in outcome.err, "Falling back" in outcome.err) == (
                0,
                True,
                True,
            )
            assert (outcome.json["resumed_from"] > 0, weights()) == (True, expected)


def test_a_restart_leaves_no_other_run_to_fall_back_to():
    command(*TRAIN, "--checkpoint-every", 0, "--max-passes", 9)
    streamsvm.train("data.zarr", output="m.npz", restart=True, max_passes=2)
    flip_byte(CHECKPOINT / "checkpoint.json", 300)
    for words in (TRAIN, ("info", CHECKPOINT), ("plot", CHECKPOINT)):
        outcome = command(*words)
        assert (outcome.code, "m.checkpoint is damaged" in outcome.err) == (2, True)


def test_a_finished_checkpoint_that_is_not_resumed_may_be_damaged():
    command(*TRAIN, "--keep-checkpoint")
    next(CHECKPOINT.glob("*rows*")).unlink()
    assert command("train", "data.zarr", "-o", "m.npz").code == 0


def older_model():
    """It is not certified, since --resume would refuse to replace that."""
    Path("m.npz").unlink()
    model = streamsvm.train("data.zarr", C=0.01, max_passes=3, tol=1e-12).model
    model.save("m.npz")
    return model.weights.tobytes()


def test_a_kill_at_each_stage_of_two_checkpoints_and_of_the_model():
    assert command(*OFTEN).code == 0
    expected, iterations = weights(), streamsvm.load_model("m.npz").meta["result"]["iterations"]
    for call in count(1):
        older = older_model()
        killed = forked(*OFTEN, prelude=signal_at(call, signal.SIGKILL))
        assert weights() in (older, expected)
        rerun = command(*OFTEN)
        assert (rerun.code, "damaged" in rerun.err, weights()) == (0, False, expected)
        assert names() == {"data.zarr", "m.npz"}
        if killed.code == 0:
            break
        assert killed.code == -signal.SIGKILL
    assert (iterations >= 2, call > 20) == (True, True)


def test_a_full_disk_at_each_stage_of_two_checkpoints_and_of_the_model():
    with full_at(None) as writes:
        assert command(*OFTEN).code == 0
    expected = weights()
    for call in range(1, writes.count + 1):
        older = older_model()
        with full_at(call):
            outcome = command(*OFTEN)
        assert (outcome.code, "Free some space" in outcome.err) == (2, True)
        assert weights() in (older, expected)
        rerun = command(*OFTEN)
        assert (rerun.code, "damaged" in rerun.err, weights()) == (0, False, expected)
        assert names() == {"data.zarr", "m.npz"}


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    "line",
    [
        "info trap.npz",
        "predict trap.npz data.zarr",
        "train data.zarr --warm-start trap.npz",
        "info trap.pickle",
        "convert trap.pickle out.zarr",
        "convert trap.npz out.zarr",
        "convert labelled.npz out.zarr",
        "convert data.zarr out.zarr --label-file trap.npy",
    ],
)
def test_nothing_is_unpickled(line):
    streamsvm.train("data.zarr", output="m.npz")
    trap = np.array([[Trap()]])
    np.savez("trap.npz", **dict(np.load("m.npz")) | {"classes": trap, "X": trap})
    np.savez("labelled.npz", X=np.ones((1, 2)), y=trap[0])
    np.save("trap.npy", trap)
    Path("trap.pickle").write_bytes(pickle.dumps(Trap()))
    assert (command(*line.split()).code, "unpickled" in names()) == (2, False)
    np.load("trap.npy", allow_pickle=True)
    assert "unpickled" in names()


def test_labels_and_names_are_never_markup_or_formulas():
    formula, markup = '=HYPERLINK("x",1)', "[bold red]<b>$\\frac$ a_b"
    quoted = formula.replace('"', '""')
    Path("t.csv").write_text(f'[/]\x1b[2J,y\n1,"{quoted}"\n-1,{markup}\n')
    shown = command("convert", "t.csv", "t.zarr").out + command("train", "t.zarr").out
    shown += command("evaluate", "t.model.npz", "t.csv", "--plot", "curves.svg").out
    shown += command("convert", "t.csv", "u.zarr", "--label", "z").err
    assert (f"class {markup}" in shown, "[/]\\x1b[2J" in shown, "\x1b" in shown) == (
        True,
        True,
        False,
    )
    assert "<b>" not in Path("curves.svg").read_text()

    assert command("predict", "t.model.npz", "t.csv").out.splitlines() == [formula, markup]
    command("predict", "t.model.npz", "t.csv", "-o", "out.csv")
    assert Path("out.csv").read_text().splitlines() == [f'"\'{quoted}"', markup]

    streamsvm.train(([[1], [-1]], ["a\nb", "\x1b[2J"]), output="m.npz")
    assert command("predict", "m.npz", "t.csv").out.splitlines() == ["a\\nb", "\\x1b[2J"]
    streamsvm.convert((["ACGTACGT", "TTGCATGC"], ["=1+1", "-ve"]), "f.zarr")
    assert "as a formula" in command("export", "f.zarr", "out.tsv").err
    assert command("export", "f.zarr", "out.txt").code == 0
