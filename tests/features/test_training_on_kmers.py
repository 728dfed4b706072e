"""Training on sequences is training on their explicit matrix of k-mers."""

import functools
from pathlib import Path

import pytest
from sklearn import metrics

import streamsvm
from streamsvm.solvers.dcd.descent import Descent
from tests.support import reference
from tests.support.commands import command
from tests.support.dna import SMALL, kmer_matrix, sequences, table
from tests.support.engines import cramp
from tests.support.methods import METHODS, loss_of, reach
from tests.support.reference import assert_certified

X, Y = sequences()
MATRIX = kmer_matrix(X, **SMALL)
FLAGS = "--wd-order", 3, "--wd-weights", 5, "--spectrum", "1-9,12-20", "--spectrum-order", 2


@pytest.fixture
def store():
    return streamsvm.convert((X, Y), "data.zarr", block_size="4KiB")


@functools.cache
def optimum(**problem):
    return reference.optimum(MATRIX, Y, **problem)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.mostly_long(but=["auto", "dcd", "alm", "lbfgs", "ocas"])
def test_every_method_reaches_the_optimum(store, monkeypatch, method):
    if method != "auto":
        cramp(monkeypatch.setattr)
    limits = {"tol": reach(method), "max_passes": 5000}
    result = streamsvm.train(store, threads=2, **limits, **METHODS[method], **SMALL)
    loss = loss_of(method)
    assert_certified(result, MATRIX, Y, optimum(**loss), reach(method), **loss)


def test_few_features_take_the_explicit_hessian(store):
    problem = {"loss": "logistic", "intercept": "free"}
    result, matrix = streamsvm.train(store, wd_order=2, **problem), kmer_matrix(X, wd_order=2)
    assert_certified(result, matrix, Y, reference.optimum(matrix, Y, **problem), **problem)


def test_a_saved_model_scores_strings_files_and_stores_alike(store):
    assert command("train", "data.zarr", *FLAGS).code == 0
    model = streamsvm.load_model("data.model.npz")
    test_X, test_y = (part * 2 for part in map(list, sequences(seed=1)))
    test_y[:100] = [-label for label in test_y[:100]]  # Equal scores, in both classes.
    scores = kmer_matrix(test_X, **SMALL) @ model.coef[0] + model.intercept[0]
    Path("test.tsv").write_text(table(test_X, test_y))
    assert model.decision_function(test_X) == pytest.approx(scores)
    for data in "test.tsv", streamsvm.convert("test.tsv", "test.zarr", block_size="2KiB"):
        assert streamsvm.predict(model, data, scores=True) == pytest.approx(scores)
        found = streamsvm.evaluate(model, data)
        assert found.auroc == pytest.approx(metrics.roc_auc_score(test_y, scores))
        assert found.auprc == pytest.approx(metrics.average_precision_score(test_y, scores))
    validated = streamsvm.train(store, validate="test.tsv", **SMALL)
    assert validated.validation["auprc"] == pytest.approx(found.auprc)


def test_a_run_resumes_with_its_own_features_alone(store):
    problem = {"loss": "hinge", **SMALL}
    train = functools.partial(streamsvm.train, store, resume=True, output="m.npz", **problem)
    unbroken = streamsvm.train(store, **problem)
    assert not train(max_passes=1.5).converged
    with pytest.raises(streamsvm.StreamSVMError, match="--spectrum was 1-9,12-20, now 2-9"):
        train(spectrum="2-9")
    resumed = train()
    assert resumed.resumed_from > 0
    assert_certified(resumed, MATRIX, Y, optimum())
    assert resumed.objective == pytest.approx(unbroken.objective, rel=1e-3)
    with pytest.raises(streamsvm.StreamSVMError, match="--wd-weights was"):
        train(wd_weights=6)  # The finished model is of other features, so it is no answer.
    other = train(wd_weights=6, resume=False)
    assert other.model.meta["feature_map"]["wd_weights"] == 6
    assert other.objective != resumed.objective


def test_dear_rows_are_not_all_swept(monkeypatch):
    """From α = 0 every row would move, so the first model must come from a few of them."""
    sizes, epoch = [], Descent.epoch

    def counted(self, *arguments):
        sizes.append(self.active)
        return epoch(self, *arguments)

    monkeypatch.setattr(Descent, "epoch", counted)
    store = streamsvm.convert(sequences(6000), "data.zarr", block_size="16KiB")
    assert streamsvm.train(store, loss="hinge", **SMALL).converged
    assert sizes[0] < store.rows / 20
    assert max(sizes) < 0.7 * store.rows


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train data.zarr --wd-order 9", "from 1 to 8"),
        ("train data.zarr --wd-order 0", "from 1 to 8"),
        ("train data.zarr --wd-weights 7", "from 8 to"),
        ("train data.zarr --spectrum 0-5", "ranges of positions"),
        ("train data.zarr --spectrum 9-5", "ranges of positions"),
        ("train data.zarr --spectrum 1-21", "have 20 bases"),
        ("train data.zarr --spectrum-order 3", "Pass --spectrum"),
        ("train data.zarr --memory 250MB", "too small"),
        ("train data.zarr --wd-order 2 --warm-start dna.npz", "--wd-order was 1, now 2"),
        ("train data.zarr --wd-order 1 --validate short.tsv", "sequences of 4 bases"),
        ("train numbers.txt --wd-order 3", "an option for DNA"),
        ("evaluate dna.npz short.tsv", "sequences of 4 bases, but the model takes sequences of 20"),
        ("predict dna.npz numbers.txt", "has numbers, but the model takes sequences"),
        ("predict numbers.npz data.zarr", "but the model takes numbers"),
    ],
)
def test_what_does_not_go_together_is_refused(store, words, message):
    Path("short.tsv").write_text("1\tACGT\n-1\tAAGT\n")
    Path("numbers.txt").write_text("1 1:1\n-1 2:1\n")
    streamsvm.train(store, wd_order=1, output="dna.npz", tol=0.5)
    streamsvm.train("numbers.txt", output="numbers.npz")
    outcome = command(*words.split())
    assert outcome.code == 2
    assert message in " ".join(outcome.err.split())
