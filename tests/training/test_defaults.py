"""What a run does when it is told nothing: its loss, its warnings, and the models that it keeps."""

import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

import streamsvm
from tests.support import dna
from tests.support.commands import command
from tests.support.data import libsvm_text, many_classes, snapshot, synthetic

SAMPLES = Path(__file__).parents[2] / "formats/samples"


def rare_and_overlapping(rows=3000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 6))
    return X, np.where(rng.random(rows) < 1 / (1 + np.exp(3 - 0.6 * X[:, 0])), "bad", "good")


def test_the_default_loss_ranks_rare_overlapping_classes_as_linear_svc_does():
    X, y = rare_and_overlapping()
    theirs = roc_auc_score(y, LinearSVC().fit(X, y).decision_function(X))
    for model in (streamsvm.train((X, y)).model, streamsvm.StreamSVC().fit(X, y)):
        assert roc_auc_score(y, model.decision_function(X)) == pytest.approx(theirs, abs=2e-3)
    assert theirs > 0.6


@pytest.mark.parametrize(
    ("flags", "loss"),
    [
        ("", "squared-hinge"),
        ("--solver dcd", "squared-hinge"),
        *((f"--solver {it}", "hinge") for it in ("ocas", "cpa", "hyperpass", "pegasos")),
        ("--batch-size 4", "hinge"),
        ("--multiclass crammer-singer", "hinge"),
        ("--p 1.2", "lp"),
    ],
)
@pytest.mark.parametrize("job", ["train", "tune --folds 2"])
def test_other_flags_imply_the_loss_and_the_result_names_it(job, flags, loss):
    Path("d.txt").write_text(libsvm_text(*synthetic(rows=60)))
    outcome = command(*job.split(), "d.txt", "-C", 0.1, "--tol", 0.2, "--json", *flags.split())
    assert outcome.json["loss"] == streamsvm.load_model("d.model.npz").objective.loss == loss


@pytest.mark.parametrize(
    ("data", "options", "advice"),
    [
        (rare_and_overlapping(), {"loss": "hinge"}, "'good' for every training row. Try --loss sq"),
        (rare_and_overlapping(), {}, "'good' for every training row. Try --class-weight balanced"),
        (rare_and_overlapping(), {"class_weight": "balanced"}, None),
        ((np.ones((9, 2)), [1, 2, 3, 3, 3, 3, 3, 1, 2]), {}, "the class 3 for every training row"),
        (many_classes(), {}, None),
        (dna.sequences(), dna.SMALL, None),
    ],
)
def test_a_model_that_predicts_one_class_says_so(data, options, advice, caplog):
    model = streamsvm.train(data, **options).model
    assert (len(set(model.predict(data[0]).tolist())) == 1) == bool(advice)
    assert advice in caplog.text if advice else "every training row" not in caplog.text


def test_a_run_that_stops_with_no_weights_is_not_advised_on_its_classes(caplog):
    X, y = synthetic()  # The first step overshoots on rows this long, so zeros stay the best.
    assert not streamsvm.train((1024 * X, y), solver="pegasos", max_passes=1).model.coef.any()
    assert caplog.messages == [
        "Training stopped before it had learnt anything, so all weights are 0."
    ]


def test_one_row_of_the_other_class_in_the_last_block_is_found(caplog):
    X = np.append(np.zeros(999), 100.0)[:, None]
    store = streamsvm.convert((X, X[:, 0] > 0), "d.zarr", shuffle=False, block_size="8KiB")
    assert streamsvm.train(store).model.predict(X).sum() == 1
    assert "every training row" not in caplog.text


@pytest.fixture
def certified():
    Path("d.txt").write_text(libsvm_text(*synthetic()))
    assert command("train", "d.txt").code == 0
    return Path("d.model.npz").read_bytes()


def test_the_last_certified_model_stays_when_a_different_one_replaces_it(certified):
    previous = Path("d.model.previous.npz")
    assert (command("train", "d.txt").code, previous.exists()) == (0, False)
    Path("d.model.npz").chmod(0o600)
    certified = Path("d.model.npz").read_bytes()
    outcome = command("train", "d.txt", "-C", 0.01, "--max-passes", 1, "--quiet")
    assert (outcome.code, f"kept as {previous}" in outcome.err) == (3, True)
    assert (previous.read_bytes(), stat.S_IMODE(previous.stat().st_mode)) == (certified, 0o600)

    assert (
        command("train", "d.txt", "-C", 2, "--restart").code == 0
    )  # It replaces no certified one.
    assert previous.read_bytes() == certified
    second = Path("d.model.npz").read_bytes()
    assert command("tune", "d.txt", "-C", "0.1,1", "--folds", 2).code == 0
    assert previous.read_bytes() == second


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train d.txt -C 0.01 --max-passes 1", "-C was 1.0, now 0.01"),
        ("train other.txt -o d.model.npz", "other data"),
        ("tune d.txt --intercept free", "--intercept was penalized, now free"),
    ],
)
def test_resume_refuses_the_model_of_another_problem(certified, words, cause):
    Path("other.txt").write_text(libsvm_text(*synthetic(seed=1)))
    before, outcome = snapshot(Path()), command(*words.split(), "--resume")
    assert (outcome.code, cause in outcome.err, snapshot(Path())) == (2, True, before)


def test_a_search_may_follow_a_run_of_train_with_resume(certified):
    assert command("tune", "d.txt", "--folds", 2, "--resume").code == 0
    assert Path("d.model.previous.npz").read_bytes() == certified


def test_data_under_the_name_of_the_previous_model_is_refused_before_training(certified):
    np.savez("d.model.previous.npz", X=np.eye(2))
    before, outcome = snapshot(Path()), command("train", "d.txt", "-C", 3)
    assert (outcome.code, "Training with" in outcome.err, snapshot(Path())) == (2, False, before)


def test_a_checkpoint_of_the_earlier_default_says_which_flag_resumes_it():
    shutil.copytree(SAMPLES / "v1/dcd.checkpoint", "m.checkpoint")
    words = "train", SAMPLES / "v1/csr.zarr", "-o", "m.npz", "--solver", "dcd", "--resume", "--json"
    refusal = command(*words)
    assert (refusal.code, "Add --loss hinge to continue" in refusal.err) == (2, True)
    assert "Add --loss" not in command(*words, "-C", 5).err
    resumed = command(*words, "--loss", "hinge")
    assert (resumed.code, resumed.json["resumed_from"] > 0) == (0, True)
