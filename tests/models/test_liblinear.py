"""LIBLINEAR's own programs read our models, and we read theirs."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import streamsvm
from tests.support import dna
from tests.support.commands import command
from tests.support.data import libsvm_text, many_classes, synthetic

needs_liblinear = pytest.mark.skipif(
    not shutil.which("liblinear-predict"), reason="needs Debian's liblinear-tools"
)
LABELS = [(1, -1), (-1, 1), (7, 2), (0, 5), (4, -3, 9, 1), (1, 2, 3)]
MODEL = "solver_type L2R_LR\nnr_class 2\nlabel 1 -1\nnr_feature 2\nbias -1\nw\n0.5 \n-2 \n"


def write_data(labels):
    """Training meets the labels in this order. The test rows have ties, and unseen features."""
    X, y = many_classes(features=20, classes=labels)
    order = np.argsort([labels.index(label) for label in y], kind="stable")
    Path("train").write_text(libsvm_text(X[order], y[order]))
    empty = f"{labels[0]}\n{labels[1]} 25:3\n"
    Path("test").write_text(libsvm_text(*many_classes(features=24, classes=labels, seed=1)) + empty)


def liblinear(program, *words):
    subprocess.run([f"liblinear-{program}", "-q", *map(str, words)], check=True)


def their_labels(model):
    liblinear("predict", "test", model, "labels")
    return Path("labels").read_text().split()


@needs_liblinear
@pytest.mark.parametrize("labels", LABELS)
def test_liblinear_gives_our_labels(labels):
    write_data(labels)
    for flags in (
        "--intercept none",
        "--loss squared-hinge --scale max-abs",
        "--loss huber --intercept free",
        "--multiclass crammer-singer --tol 0.1",
    ):
        assert command("train", "train", "-o", "m.npz", *flags.split()).code == 0
        assert command("export", "m.npz", "exported").code == 0
        ours = command("predict", "m.npz", "test").out.split()
        assert their_labels("exported") == ours
        assert set(ours) == set(map(str, labels))


@needs_liblinear
@pytest.mark.parametrize("labels", LABELS)
def test_we_give_liblinears_labels(labels):
    write_data(labels)
    truth = [line.split()[0] for line in Path("test").read_text().splitlines()]
    for solver, bias in enumerate([-1, 1, 2.5, 0, -1, 1, 0.5, -1]):
        liblinear("train", "-s", solver, "-B", bias, "train", "theirs")
        expected = their_labels("theirs")
        assert command("predict", "theirs", "test").out.split() == expected
        found = command("evaluate", "theirs", "test", "--json").json
        assert found["accuracy"] == pytest.approx(np.mean(np.array(truth) == expected))

        streamsvm.load_model("theirs").save("kept.npz")
        streamsvm.export("kept.npz", "again")
        assert their_labels("again") == expected


@needs_liblinear
@pytest.mark.parametrize("labels", [(7, 2), (4, -3, 9, 1)])
def test_probabilities_agree_both_ways(labels):
    write_data(labels)
    liblinear("train", "-s", 0, "-B", 1, "train", "theirs")
    streamsvm.export(streamsvm.train("train", loss="logistic").model, "ours")
    for model in ("theirs", "ours"):
        liblinear("predict", "-b", 1, "test", model, "chances")
        header, *lines = Path("chances").read_text().splitlines()
        expected = np.loadtxt(lines)[:, 1 + np.argsort(np.array(header.split()[1:], int))]
        found = streamsvm.predict(model, "test", probabilities=True)
        assert found == pytest.approx(expected, abs=1e-5)


def test_weights_survive_the_text_exactly():
    model = streamsvm.train(many_classes()).model
    streamsvm.export(model, "exported")
    assert streamsvm.load_model("exported").weights.tolist() == model.weights.tolist()


def test_what_the_format_cannot_express_is_refused():
    X, y = synthetic()
    Path("from 0").write_text(libsvm_text(X, y, base=0))
    for data, options, message in (
        ((X, np.where(y > 0, "yes", "no")), {}, "'no' is no whole number"),
        ((X, y / 2), {}, "-0.5 is no whole number"),
        ("from 0", {}, "index 0"),
        ((X, y), {"hash_bits": 4}, "hashed"),
        (dna.sequences(), dna.SMALL, "k-mers"),
    ):
        with pytest.raises(streamsvm.StreamSVMError, match=message):
            streamsvm.export(streamsvm.train(data, **options).model, "exported")
        assert not Path("exported").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("L2R_LR", "ONECLASS_SVM", "does not know"),
        ("L2R_LR", "L2R_L2LOSS_SVR", "has classes, though it is a regression"),
        ("bias -1\n", "", "header has no bias"),
        ("bias -1\n", "bias -1\nrho 0.5\n", "the line 'rho 0.5'"),
        ("1 -1", "1 1", "2 different labels"),
        ("nr_feature 2", "nr_feature 2000000000", "2 weights, where its header promises 2,000,"),
        ("-2 \n", "-2 3\n", "3 weights"),
        ("-2 \n", "-2", "may be cut short"),
        ("0.5", "nan", "not a finite number"),
        ("w\n0.5 \n-2 \n", "", "ends before its weights"),
    ],
)
def test_a_faulty_file_gets_one_message(old, new, message):
    Path("model").write_text(MODEL.replace(old, new))
    outcome = command("info", "model")
    assert outcome.code == 2
    assert message in " ".join(outcome.err.split())
