"""A run's work, its checkpoints and its memory must not grow faster than its problems."""

import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path
from unittest import mock

import jsonschema
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import MultiLabelBinarizer

import streamsvm
from streamsvm.engine import backend, memory
from streamsvm.features import decimals
from streamsvm.files.spool import Spooled
from streamsvm.reporting.errors import BudgetError
from streamsvm.training import modelling, plan, state
from streamsvm.training.loop import Loop
from streamsvm.training.schedule import Schedule
from streamsvm.training.validation import Validation
from tests.support.commands import forked, signal_at
from tests.support.many_labels import assert_each_certified, many_labels, rows_of

FORMATS = Path(__file__).parents[2] / "formats"
CHECKPOINT = Path("m.checkpoint/checkpoint.json")
PRUNED = """
from streamsvm.solvers import stacked
from streamsvm.training import modelling, plan
modelling.MOST_DENSE_WEIGHTS, plan.LARGEST_GROUP, stacked._MOST_EPOCHS = 0, 64, 5
"""


def store_of(labels, **options):
    data = many_labels(rows=100, labels=labels)
    return streamsvm.convert(data, f"{labels}.h5", multilabel=True, **options)


def spy(kind, name):
    return mock.patch.object(kind, name, autospec=True, side_effect=getattr(kind, name))


def test_a_step_looks_at_no_problem_outside_its_page(monkeypatch):
    monkeypatch.setattr(plan, "LARGEST_GROUP", 32)
    counts = []
    for labels in (state.PAGE, 3 * state.PAGE):
        with spy(Schedule, "verdict") as verdict, spy(Validation, "measure") as measure:
            assert streamsvm.train(store_of(labels), C=0.1, validate=0.2).converged
        counts.append(verdict.call_count)
    assert counts[1] <= 3.3 * counts[0]
    assert measure.call_count == 1


@pytest.mark.parametrize("most_dense", [0, 10**6])
def test_finished_pages_are_written_once_and_resume(most_dense, monkeypatch):
    monkeypatch.setattr(modelling, "MOST_DENSE_WEIGHTS", most_dense)
    monkeypatch.setattr(plan, "LARGEST_GROUP", 64)
    store, first_pages = store_of(5 * 64), []

    def look(event):
        if getattr(event, "certified", 0) >= 3 * 64:
            manifest = json.loads(CHECKPOINT.read_text())
            first_pages.append(manifest["arrays"]["pages.0"]["file"])
            assert len(manifest["arrays"]) + len(manifest["scalars"]) < 20

    options = {"C": 0.1, "output": "m.npz", "resume": True, "checkpoint_every": 0}
    whole = streamsvm.train(store, listener=look, **options)
    assert len(first_pages) > 1 == len(set(first_pages))

    Path("m.npz").unlink()
    stopped = streamsvm.train(store, max_passes=0.5 * whole.passes, **options)
    resumed = streamsvm.train(store, **options)
    assert (stopped.converged, resumed.resumed_from) == (False, stopped.iterations)
    assert rows_of(resumed.model).tobytes() == rows_of(whole.model).tobytes()
    assert resumed.per_class == whole.per_class


def least_budget(store, **options):
    with pytest.raises(BudgetError) as refusal:
        streamsvm.train(store, memory="201MB", **options)
    return refusal.value.needed


def test_groups_shrink_to_make_room_for_decimals(monkeypatch, caplog):
    monkeypatch.setattr(decimals, "_FEW_ENTRIES", 0)
    caplog.set_level("INFO", "streamsvm")
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, 5000), density=0.02, format="csr", rng=rng)
    X.data = rng.integers(1, 1000, X.nnz) / 1000
    store = streamsvm.convert((X, rng.integers(8, size=3000)), "data.h5")
    options = {"solver": "dcd", "C": 0.01, "tol": 1e-9, "threads": 1}
    least = least_budget(store, **options)
    assert streamsvm.train(store, memory=least, **options).converged
    assert "share passes" in caplog.text
    assert "as their decimals" in caplog.text

    options |= {"checkpoint": "m.checkpoint", "resume": True}
    assert not streamsvm.train(store, max_passes=3, **options).converged
    assert json.loads(CHECKPOINT.read_text())["scalars"]["core.needs_decimals"]
    assert streamsvm.train(store, memory=least, **options).converged


def test_a_pruned_run_resumes_without_its_group_in_memory(monkeypatch):
    monkeypatch.setattr(modelling, "MOST_DENSE_WEIGHTS", 0)
    options = {"solver": "dcd", "tol": 1e-9, "checkpoint": "m.checkpoint", "resume": True}
    store = store_of(3)
    streamsvm.train(store, max_passes=3, **options)
    assert "core.0.w" in json.loads(CHECKPOINT.read_text())["arrays"]
    with spy(Loop, "run") as run:
        assert streamsvm.train(store, **options).converged
    _, start = run.call_args.args
    assert all(isinstance(w.values, Spooled) for w in start.state.weights)


def test_a_smaller_group_of_stacks_still_has_every_row(monkeypatch):
    def make_plan(source, needs, *arguments):
        """Fewer problems can leave room for a thread, which then takes that of some rows."""
        roomy = memory.make_plan(source, needs, *arguments)
        return replace(roomy, working_rows=50) if needs.problems < 16 else roomy

    monkeypatch.setattr(backend, "make_plan", make_plan)
    monkeypatch.setattr(plan, "LARGEST_GROUP", 16)
    result = streamsvm.train(store_of(18), C=0.1)
    assert result.solver == "stacked-dcd"
    assert_each_certified(result, *many_labels(rows=100), 0.1, stride=9)


def test_a_frozen_checkpoint_of_pruned_weights_resumes():
    text = FORMATS / "samples/v6/pruned.libsvm"
    shutil.copytree(text.with_suffix(".checkpoint"), CHECKPOINT.parent)
    saved = json.loads(CHECKPOINT.read_text())
    jsonschema.validate(saved, json.loads((FORMATS / "schemas/checkpoint.schema.json").read_text()))
    result = streamsvm.train(text, multilabel=True, C=0.1, output="m.npz", resume=True)
    assert result.resumed_from == saved["scalars"]["core.iterations"] > 0
    X, sets = load_svmlight_file(str(text), multilabel=True)
    assert_each_certified(result, X, MultiLabelBinarizer().fit_transform(sets), 0.1, stride=200)


def test_kills_of_a_pruned_run_with_two_solvers():
    X, Y = many_labels(rows=100, labels=140)
    store_of(140, block_size="4KiB")
    words = "train", "140.h5", "-C", 0.1, "--resume", "--threads", 2, "--json"
    expected = forked(*words, "-o", "unbroken.npz", prelude=PRUNED).json
    assert len({own["solver"] for own in expected["per_class"]}) == 2
    trap, codes = signal_at(2, signal.SIGKILL, names=("replace",)), []
    while len(codes) < 20 and set(codes) <= {-signal.SIGKILL}:
        outcome = forked(*words, "-o", "m.npz", "--checkpoint-every", 0, prelude=PRUNED + trap)
        codes.append(outcome.code)
    assert (codes[-1], len(codes) > 3) == (0, True)
    assert outcome.json["per_class"] == expected["per_class"]
    ours, theirs = (streamsvm.load_model(name) for name in ("m.npz", "unbroken.npz"))
    assert rows_of(ours).tobytes() == rows_of(theirs).tobytes()
    assert_each_certified(modelling.Result.of(ours, None), X, Y, 0.1, stride=50)
