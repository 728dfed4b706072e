import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import streamsvm
from streamsvm.cli.console import report
from streamsvm.training.state import Record
from tests.support.commands import command, finish, process, start
from tests.support.data import flip_byte, libsvm_text, snapshot, synthetic

X, Y = synthetic()


@pytest.fixture(autouse=True)
def _files():
    Path("data.libsvm").write_text(libsvm_text(X, Y))
    streamsvm.convert("data.libsvm", "store.zarr", block_size="16KiB")


def test_the_main_job():
    converted = command("convert", "data.libsvm", "new.zarr", "--json").json
    assert converted.items() >= command("info", "new.zarr", "--json").json.items()
    assert converted.items() >= {"rows": 400, "features": 60, "nonzeros": X.nnz}.items()
    assert (converted["classes"], converted["class_counts"]) == ([-1, 1], [sum(Y < 0), sum(Y > 0)])
    assert command("verify", "new.zarr", "--json").json["ok"]

    trained = command("train", "new.zarr", "--solver", "alm", "--resume", "--json")
    assert trained.code == 0
    assert trained.json.keys() >= {"objective", "lower_bound", "iterations", "passes", "seconds"}
    expected = {"solver": "alm", "converged": True, "resumed_from": None, "model": "new.model.npz"}
    assert trained.json.items() >= expected.items()
    assert re.search(
        r"pass [\d.]+  objective [\d.]+  bound [\d.]+  gap \S+  [\d.]+ \w?B/s", trained.err
    )
    assert command("info", "new.model.npz", "--json").json["gap"] == trained.json["gap"] <= 1e-3

    labels = np.array(command("predict", "new.model.npz", "new.zarr").out.split(), int)
    evaluated = command("evaluate", "new.model.npz", "data.libsvm", "--json").json
    assert evaluated["accuracy"] == np.mean(labels == Y) > 0.8
    assert evaluated["objective"] == pytest.approx(trained.json["objective"])


def test_text_trains_through_a_store_that_is_removed():
    outcome = command("train", "data.libsvm", "--quiet")
    assert (outcome.code, outcome.err) == (0, "")
    assert re.search(r"^converged +yes$", outcome.out, re.MULTILINE)
    assert {path.name for path in Path().iterdir()} == {
        "data.libsvm",
        "data.model.npz",
        "store.zarr",
    }


def test_the_forms_of_predictions():
    model = streamsvm.train("store.zarr", output="m.npz").model
    assert command("predict", "m.npz", "data.libsvm", "--scores", "-o", "s", "--json").json == {
        "rows": 400,
        "output": "s",
    }
    assert np.loadtxt("s") == pytest.approx(model.decision_function(X), rel=1e-12)
    listed = command("predict", "m.npz", "store.zarr", "--json").json
    assert listed == {"rows": 400, "predictions": model.predict(X).tolist()}


def test_a_limit_is_exit_3_with_the_gap_and_a_remedy():
    outcome = command("train", "store.zarr", "--max-passes", 2, "--json")
    assert (outcome.code, outcome.json["stop_reason"]) == (3, "max_passes")
    assert f"gap of {outcome.json['gap']:.2e}" in outcome.err
    assert "Raise --max-passes and pass --resume" in outcome.err
    assert command("info", "store.model.checkpoint", "--json").json["stop_reason"] == "max_passes"
    assert Path("store.model.npz").exists()


def test_advice_names_the_limit_that_applied_and_keeps_an_implied_loss(monkeypatch):
    words = "train", "store.zarr", "--batch-size", 8, "--tol", 1e-9
    assert "Stopped at the solver's own limit" in command(*words).err
    monkeypatch.setattr(Record, "has_stalled", lambda self, *_: self.evaluations > 1)
    stalled = command(*words, "--restart")
    monkeypatch.setattr(Record, "has_stalled", lambda *_: False)
    remedy = re.search(r"try (--resume [^,]*),", stalled.err)[1]
    assert command("train", "store.zarr", *remedy.split(), "--json").json["resumed_from"] > 0


def test_a_stall_is_exit_3_and_its_remedy_works():
    scaled = X.toarray()
    scaled[:, 0] = 1e6
    Path("scaled.libsvm").write_text(libsvm_text(scaled, Y))
    stalled = command("train", "scaled.libsvm", "--solver", "dcd", "--json")
    assert (stalled.code, stalled.json["stop_reason"]) == (3, "stalled")
    remedy = re.search(r"try (--resume --solver \w+ --loss [\w-]+)", stalled.err)[1]
    solved = command("train", "scaled.libsvm", *remedy.split(), "--json")
    assert solved.code == 0
    assert stalled.json["lower_bound"] <= solved.json["objective"] < stalled.json["objective"]


BAD_FILES = {
    "malformed": "1 1:1\n-1 2:x\n",
    "nan": "1 1:1\n-1 2:1\n1 3:nan\n",
    "single": "1 1:2\n1 2:1\n",
    "three": "1 1:1\n2 2:1\n3 3:1\n",
    "unlabelled": "1:2 3:1\n",
    "fractions": "".join(f"{k / 7} 1:1\n" for k in range(3000)),
    "words": "a 1:1\nb 2:1\n",
    "table": "x,label\n1,a\n2,b\n",
    "earlier": "1\n-1\n",
    "other": "1 1:1\n-1 2:1\n",
}


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("convert malformed store.zarr --overwrite", "malformed, line 2: the value in '2:x'"),
        ("convert absent new.zarr", "absent: no such file"),
        ("convert data.libsvm nowhere/new.zarr", "nowhere does not exist"),
        ("convert table new.zarr --index-base 0", "--index-base does not apply"),
        ("convert data.libsvm new.zarr --memory 50MB", r"Pass --memory \d+MB or more"),
        ("convert data.libsvm new.zarr --memory lots", "'lots' is not a size"),
        ("train nan -o m.npz --restart", "nan, line 3: the value in '3:nan'"),
        ("train single -o m.npz --restart", "single has only one class"),
        ("train three --positive 4", "--positive names 4"),
        ("train three --positive 1,2,3", "leave some out"),
        ("train unlabelled", "labels are missing from unlabelled"),
        ("train fractions", "looks like regression"),
        ("train absent.zarr", "absent.zarr: no such store"),
        ("train damaged.zarr", "damaged.zarr is damaged: blocks/000000/values"),
        ("train damaged.zarr -o m.npz --restart", "damaged.zarr is damaged"),
        ("train other -o m.npz --resume", "m.checkpoint belongs to other data"),
        ("train store.zarr -o m.npz", "m.checkpoint holds an unfinished run"),
        ("train store.zarr -o store.zarr/m.npz", "would change the input"),
        ("train store.zarr -o new --checkpoint new", "would take the model's place"),
        ("train store.zarr --memory 100MB", r"Pass --memory \d+MB or more"),
        ("train absent --solver dcd --loss lp", "does not take the lp loss. Use --solver a"),
        ("train absent --solver dcd --alm-step exact", "an option of --solver alm"),
        ("train absent --solver ocas --intercept free", "a free intercept. Use --solver auto, alm"),
        (
            "train absent --solver pegasos --loss huber",
            "Use --solver auto, newton, lbfgs or barrier",
        ),
        ("train absent --solver ocas --batch-size 4", "an option of --solver pegasos"),
        ("train absent --huber-width 0.1", "needs --loss huber"),
        ("train absent --class-weight 1=-2", "--class-weight must be balanced, or like"),
        ("train store.zarr --class-weight 2=3", "--class-weight names 2, but"),
        ("train store.zarr --class-weight 1=3,+1=4", "names a class twice"),
        ("train store.zarr --class-weight 1=0", "with the label 1 weighs 0"),
        ("train store.zarr --validate 1.5", "a fraction between 0 and 1"),
        ("train store.zarr --validate 1e-9", "holds out none"),
        ("train store.zarr --validate three", "three has the label 2, but the model knows"),
        ("train store.zarr --validate other -o other", "would change the input"),
        ("train store.zarr --warm-start absent", "absent: no such model"),
        ("train words --warm-start m.npz", "has the classes -1, 1, but this run has 'a', 'b'"),
        ("convert other new.zarr --weight-file three", "three, line 1: '1 1:1' is not a weight"),
        ("train absent --loss lp --p 3", "--p must be between 1 and 2"),
        ("train absent -C nan", "-C must be a positive number"),
        ("train absent --tol 0", "--tol must be above 0"),
        ("train -", "Name it with -o"),
        ("predict m.npz malformed -o earlier --overwrite", "malformed, line 2"),
        ("predict m.npz other -o other", "would change the input"),
        ("predict data.libsvm other", "is not a streamsvm model"),
        ("evaluate m.npz damaged.zarr", "damaged.zarr is damaged"),
        ("evaluate absent other", "absent: no such model"),
        ("export damaged.zarr other --overwrite", "damaged.zarr is damaged"),
        ("verify damaged.zarr", "blocks/000000/values does not match its checksum"),
        ("verify store.zarr --scratch nowhere", "The scratch folder nowhere does not exist"),
        ("info absent", "absent: no such file"),
    ],
)
def test_bad_input_is_exit_2_with_one_message_and_changes_nothing(line, fault, tmp_path):
    for name, text in BAD_FILES.items():
        Path(name).write_text(text)
    streamsvm.train("store.zarr", output="m.npz", max_passes=2)
    streamsvm.convert("data.libsvm", "damaged.zarr")
    flip_byte(Path("damaged.zarr/blocks/000000/values/c/0"))
    before = snapshot(tmp_path)

    outcome = command(*line.split(), "--json", "--quiet")
    assert (outcome.code, outcome.out) == (2, "")
    assert re.fullmatch(f"Error: .*{fault}.*\n", outcome.err)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("words", [["--help"], ["train", "--help"], ["--version"]])
def test_help_imports_nothing_heavy(words):
    list_modules = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    )
    outcome = process(*words, prelude=list_modules)
    modules = set(outcome.err.split())
    assert (outcome.code, "click" in modules) == (0, True)
    assert not modules & {"numba", "dask", "zarr", "scipy", "matplotlib"}


def test_kernels_compile_once_with_a_message_even_when_two_runs_race(tmp_path):
    fresh = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    np.savez("data.npz", X=X.toarray(), y=Y)  # The scanner of text would take long to compile.
    racers = [start("convert", "data.npz", f"{name}.zarr", env=fresh) for name in "ab"]
    outcomes = list(map(finish, racers))
    assert [outcome.code for outcome in outcomes] == [0, 0]
    assert max(outcome.err.count("Compiling kernels") for outcome in outcomes) == 1
    assert process("convert", "data.npz", "c.zarr", env=fresh).err == ""


def test_a_terminal_gets_a_live_bar():
    ours, theirs = pty.openpty()
    words = sys.executable, "-m", "streamsvm", "train", "store.zarr"
    terminal = os.environ | {"TERM": "xterm", "COLUMNS": "150"}
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=theirs, env=terminal) as child:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # That is how a terminal's other end closes.
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert child.returncode == 0
    assert re.search(r"━.*pass [\d.]+  objective", shown.decode())


def test_of_many_classes_only_the_largest_gaps_are_printed(capsys):
    per_class = [{"class": k, "objective": 1.0, "gap": k / 1e6} for k in range(1000)]
    report({"gap": 0.1, "per_class": per_class}, as_json=False)
    _, note, *lines = capsys.readouterr().out.splitlines()
    assert "5 largest gaps of 1,000" in note
    assert [line.split()[1] for line in lines] == ["999", "998", "997", "996", "995"]
