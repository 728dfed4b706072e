"""Gapped k-mers that are never written out behave as the matrix in which they are."""

import functools
import itertools
import logging
import signal
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import streamsvm
from streamsvm.engine.view import ViewSpec, open_view
from streamsvm.features.gapped import products
from streamsvm.features.gapped.feature_map import GappedMap, WalshMap
from streamsvm.features.gapped.index import GappedIndex
from streamsvm.features.gapped.walsh import WalshBasis
from streamsvm.readers.dna.strings import packed
from tests.support import reference
from tests.support.commands import command, forked, signal_at
from tests.support.dna import (
    fasta,
    gapped_counts,
    gapped_matrix,
    gapped_names,
    peaks,
    reverse_complement,
    sequences,
)
from tests.support.reference import assert_certified

X, Y = peaks(120, shortest=3)
GAPPED = 6, 4  # These have too many features for an explicit Hessian.
SAMPLES = Path(__file__).parents[2] / "formats/samples"


@functools.cache
def matrix():
    return gapped_matrix(X, *GAPPED)


@pytest.fixture
def store():
    return streamsvm.convert((X, Y), "data.zarr", block_size="4KiB")


@pytest.fixture
def model(store):
    return streamsvm.train(store, gapped=GAPPED, C=10, output="m.npz").model


@pytest.mark.parametrize(("span", "kept"), [(1, 1), (2, 1), (3, 3), (4, 2), (5, 3), (5, 4)])
@pytest.mark.parametrize("strand", ["both", "forward"])
def test_products_are_those_of_the_features_written_out(span, kept, strand):
    rows, rng = X[:30], np.random.default_rng(0)
    store = streamsvm.convert((rows, Y[:30]), "data.zarr", shuffle=False)
    explicit = gapped_matrix(rows, span, kept, strand)
    gapped = GappedMap(GappedIndex(span, kept, 1 + (strand == "both")))
    walsh, r = WalshMap(gapped), rng.normal(size=30)
    basis = walsh.coef(np.eye(walsh.dimension))
    assert np.allclose(basis @ basis.T, np.eye(walsh.dimension))
    assert np.allclose(explicit @ basis.T @ basis, explicit)
    for feature_map, dense in (gapped, explicit), (walsh, explicit @ basis.T):
        dense = np.column_stack([dense, np.ones(30)])
        with open_view(store, ViewSpec(feature_map), Path()) as view:
            operator, block, w = (
                view.operator,
                view.source.block_rows(0),
                rng.normal(size=len(dense.T)),
            )
            assert np.allclose(operator.dot(block, operator.prepare(w)), dense @ w)
            operator.add_rows(block, r, total := operator.new_sum())
            assert np.allclose(operator.finish(total), r @ dense)
            assert np.allclose(np.triu(view.first_gram(30)), np.triu(dense.T @ dense))
    assert gapped.feature_names(range(gapped.dimension)) == gapped_names(span, kept)


@pytest.mark.parametrize(("span", "kept", "length"), [(12, 11, 150), (9, 7, 300), (3, 2, 900)])
def test_short_and_long_rows_get_their_true_lengths(span, kept, length, monkeypatch):
    rows = [*peaks(3, length - 2, length)[0], "AC" * (length // 2), "N" * 20]
    squares = [sum(n * n for n in gapped_counts(x, span, kept).values()) for x in rows]
    expected = [square and square**-0.5 for square in squares]
    measure = products.WalshOperator(WalshBasis(GappedIndex(span, kept, 2))).measure
    assert measure(packed(rows, 0)) == pytest.approx(expected, rel=1e-14)
    if span < 12:
        monkeypatch.setattr(products, "_PAIRS_PER_ENTRY", 0)
        monkeypatch.setattr(products, "_LEAST_PAIRS", 0)
        assert measure(packed(rows, 0)) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    "problem",
    [
        {"loss": "hinge", "intercept": "free"},
        {"loss": "squared-hinge", "C": 300},
        {"loss": "logistic"},
        {"loss": "huber", "intercept": "none"},
        {"loss": "lp"},
    ],
    ids=lambda problem: problem["loss"],
)
def test_every_loss_reaches_the_optimum(store, problem):
    result = streamsvm.train(store, gapped=GAPPED, threads=2, **problem)
    assert_certified(result, matrix(), Y, reference.optimum(matrix(), Y, **problem), **problem)


def test_a_solver_may_step_on_the_rows_of_few_features(store):
    result = streamsvm.train(store, gapped="4,2", strand="forward", solver="dcd", loss="hinge")
    explicit = gapped_matrix(X, 4, 2, "forward")
    assert_certified(result, explicit, Y, reference.optimum(explicit, Y))


def test_many_classes_and_a_search_take_the_map(store):
    three = streamsvm.train((X, np.arange(len(X)) % 3), gapped=GAPPED, multiclass="softmax")
    assert three.objective == pytest.approx(
        streamsvm.evaluate(three.model, (X, np.arange(len(X)) % 3)).objective
    )
    tuning = streamsvm.tune(store, gapped=GAPPED, C=[0.1, 1], folds=2)
    alone = streamsvm.train(store, gapped=GAPPED, warm_start=tuning.model, **tuning.best)
    assert tuning.final.objective == pytest.approx(alone.objective, rel=1e-3)
    assert alone.history[0]["objective"] == pytest.approx(tuning.final.objective)


def test_strings_files_stores_and_both_strands_score_alike(model, caplog):
    caplog.set_level(logging.INFO, "streamsvm")
    scores, short = matrix() @ model.coef[0] + model.intercept[0], ~matrix().any(axis=1)
    Path("test.fa").write_text(fasta(X))
    assert model.decision_function(X) == pytest.approx(scores)
    assert model.decision_function([*map(reverse_complement, X)]) == pytest.approx(scores)
    for data in "test.fa", "data.zarr":
        assert streamsvm.predict("m.npz", data, scores=True) == pytest.approx(scores)
    assert caplog.text.count(f"{short.sum()} sequences have no 6 unambiguous bases") == 4


@pytest.mark.parametrize(
    ("span", "kept", "strand"), [(6, 4, "both"), (5, 2, "forward"), (3, 3, "both")]
)
def test_a_base_gets_its_share_of_each_gapped_kmer_that_it_is_in(
    store, span, kept, strand, monkeypatch
):
    monkeypatch.setattr("streamsvm.models.base_shares._SHARES_AT_ONCE", 17)
    model = streamsvm.train(store, gapped=(span, kept), strand=strand).model
    rows, weight = [*X[:9], "AC"], dict(zip(gapped_names(span, kept), model.coef[0], strict=True))
    shares = [it["shares"] for it in streamsvm.explain(model, (rows, None)).sequences]
    assert [it.sum() for it in shares] == pytest.approx(model.decision_function(rows))
    for x, found in zip(rows, shares, strict=True):
        expected = np.zeros(len(x))
        sides = [(x, expected), (reverse_complement(x), expected[::-1])][: 1 + (strand == "both")]
        for (text, out), start in itertools.product(sides, range(len(x) - span + 1)):
            for name in gapped_counts(text[start : start + span], span, kept, "forward"):
                out[start : start + span] += [weight[name] / kept * (it != ".") for it in name]
        length = np.linalg.norm([*gapped_counts(x, span, kept, strand).values()]) or 1
        assert found == pytest.approx(expected / length + model.intercept / len(x))


def test_empty_records_get_the_intercept_but_do_not_train(model):
    Path("some.fa").write_text(f">a\n>b\n{X[0].lower()}\n>b\n\n>c\n{X[1]}\n>d")
    Path("none.fa").write_text(">a\n>b\n")
    (b,), (first, second) = model.intercept, model.decision_function(X[:2])
    found = streamsvm.predict(model, "some.fa", scores=True, keep="name")
    assert found["name"].tolist() == list("abbcd")
    assert found["scores"] == pytest.approx([b, first, b, second, b])
    assert streamsvm.predict(model, "none.fa", scores=True) == pytest.approx([b, b])
    for name, lengths in ("some.fa", [0, len(X[0]), 0, len(X[1]), 0]), ("none.fa", [0, 0]):
        explained = command("explain", "m.npz", name, "--json").json["sequences"]
        assert [len(it["shares"]) for it in explained] == lengths
    assert "line 1: the row '>a' has no bases" in command("convert", "some.fa", "s.zarr").err


def test_the_exported_table_gives_the_scores(model):
    assert command("export", "m.npz", "table.tsv").code == 0
    table = dict(line.split("\t") for line in Path("table.tsv").read_text().splitlines())
    assert list(table) == list(map("".join, itertools.product("ACGT", repeat=6)))
    x = max(X, key=len)
    total = sum(float(table.get(x[k : k + 6], 0)) for k in range(len(x)))
    score = total / np.linalg.norm([*gapped_counts(x, *GAPPED).values()]) + model.intercept
    assert score == pytest.approx(model.decision_function([x]))


def test_two_fasta_files_are_the_whole_job():
    for name, label in ("pos.fa", 1), ("neg.fa", -1):
        Path(name).write_text(fasta(np.array(X)[label == Y]))
    files = "pos.fa", "neg.fa", "--file-labels", "1,-1"
    assert command("convert", *files[:2], "s.zarr", *files[2:]).code == 0
    assert command("train", "s.zarr", "--tol", 0.1).code == 0
    model = streamsvm.load_model("s.model.npz")
    assert model.meta["feature_map"] == {"kind": "gapped", "gapped": [11, 7], "strand": "both"}
    found = command("evaluate", "s.model.npz", *files, "--json").json
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(Y, model.decision_function(X)))
    assert found["objective"] == pytest.approx(model.meta["result"]["objective"])


def test_a_killed_run_resumes_to_the_same_bits(store):
    words = "train", "data.zarr", "--gapped", "6,4", "--loss", "hinge", "--threads", 2, "--resume"
    assert command(*words, "-o", "unbroken.npz").code == 0
    trap = signal_at(6, signal.SIGKILL, names=("replace",))
    assert forked(*words, "--checkpoint-every", 0, prelude=trap).code == -signal.SIGKILL
    assert "--strand was both, now forward" in command(*words, "--strand", "forward").err
    assert command(*words, "--json").json["resumed_from"] > 0
    resumed, unbroken = map(streamsvm.load_model, ("data.model.npz", "unbroken.npz"))
    assert resumed.weights.tobytes() == unbroken.weights.tobytes()


def test_a_store_of_an_earlier_release_takes_the_features():
    labels, rows = zip(
        *map(str.split, (SAMPLES / "v2/dna.tsv").read_text().splitlines()), strict=True
    )
    y, explicit = np.array(labels, int), gapped_matrix(rows, 4, 3)
    result = streamsvm.train(SAMPLES / "v2/dna.zarr", gapped="4,3", loss="hinge")
    assert_certified(result, explicit, y, reference.optimum(explicit, y))


def test_a_store_of_few_blocks_is_cut_for_the_threads():
    rows, y = sequences(400, length=400)
    whole, small = (streamsvm.convert((rows, y), f"{k}.zarr", block_size=2**k) for k in (24, 13))
    with open_view(whole, ViewSpec(GappedMap(GappedIndex(4, 3, 2))), Path()) as view:
        loaded = [view.source.block_rows(k).entries() for k in range(len(view.source.blocks))]
        assert [block.entries for block in view.source.blocks] == loaded
    assert len(loaded) > 1
    one, other = (streamsvm.train(it, gapped="6,4", tol=1e-9).objective for it in (whole, small))
    assert one == pytest.approx(other, rel=1e-9)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train data.zarr --gapped 13,7", "L <= 12"),
        ("train data.zarr --gapped 5,6", "K <= L"),
        ("train data.zarr --gapped 11", "must be L,K"),
        ("train data.zarr --gapped 12,8 --memory 500MB", "too small"),
        ("train data.zarr --wd-order 8", "or pass --gapped"),
        ("tune data.zarr --spectrum 1-3", "or pass --gapped"),
        ("train data.zarr --gapped 4,3 --wd-order 2", "Pass one"),
        ("train data.zarr --solver dcd", "Use --solver auto"),
        ("train data.zarr --kernel rbf", "has DNA"),
        ("train data.zarr --gapped 4,3 --warm-start m.npz", "--gapped was 6,4, now 4,3"),
        ("train even.tsv --strand forward", "an option of --gapped"),
        ("train even.tsv --wd-order 1 --warm-start m.npz", "--gapped was given"),
        ("train numbers.txt --gapped 4,3", "an option for DNA"),
        ("predict m.npz numbers.txt", "has numbers, but the model takes sequences"),
        ("predict even.npz data.zarr", "different lengths, but the model takes sequences of 4"),
        ("export m.npz m.onnx", "ends in .tsv"),
    ],
)
def test_what_does_not_go_together_is_refused(model, words, message):
    Path("even.tsv").write_text("1\tACGT\n-1\tAAGT\n")
    Path("numbers.txt").write_text("1 1:1\n-1 2:1\n")
    if "even.npz" in words:
        streamsvm.train("even.tsv", wd_order=1, output="even.npz")
    outcome = command(*words.split())
    assert outcome.code == 2
    assert message in " ".join(outcome.err.split())
