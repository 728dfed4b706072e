"""`explain` ranks features as a dense formula does, and shares out the scores of DNA."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import streamsvm
from tests.support.commands import command
from tests.support.dna import SMALL, fasta, kmer_matrix, peaks, reverse_complement, sequences

RNG = np.random.default_rng(0)
UNITS = 10.0 ** np.arange(-2, 4)
X = RNG.normal(size=(300, 6)) * UNITS
SIGNAL = X / UNITS @ [0.5, -1, 1.5, -2, 2.5, -3] + RNG.normal(size=300)
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def names(features, label):
    return [it["name"] for it in features if it["class"] == label]


def test_two_classes_each_get_their_side_whatever_the_units():
    labels = np.where(SIGNAL > 0, "yes", "no")
    model = streamsvm.train((FRAME, labels), scale="standard", output="m.npz").model
    features = command("explain", "m.npz", "--json").json["features"]
    assert (names(features, "yes"), names(features, "no")) == (list("eca"), list("fdb"))
    for entry in features:
        weight = model.coef[0, entry["index"]]
        assert entry["weight"] == weight
        assert entry["importance"] == pytest.approx(weight * FRAME[entry["name"]].std(ddof=0))
    lines = command("explain", "m.npz", "--top", 1, "--classes", "no").out.splitlines()
    assert [line.split()[:2] for line in lines] == [["class", "name"], ["no", "f"]]


def test_contrasts_do_not_depend_on_an_offset_that_a_category_shares():
    frame = FRAME[["c"]].assign(sex=np.where(SIGNAL > 1, "f", "m"), label=SIGNAL > 0)
    model = streamsvm.train(frame).model
    weights = dict(zip(model.feature_map.feature_names(range(3)), model.coef[0], strict=True))
    half = (weights["sex=f"] - weights["sex=m"]) / 2
    for offset in 0, 5:
        moved = replace(model, coef=model.coef + offset * np.array([0, 1, 1]))
        found = {it["name"]: it.get("contrast") for it in streamsvm.explain(moved).features}
        assert found == pytest.approx({"c": None, "sex=f": half, "sex=m": -half})


def test_a_regression_has_one_list_of_either_sign():
    options = {"loss": "squared-epsilon-insensitive", "scale": "standard"}
    found = streamsvm.explain(streamsvm.train((FRAME, SIGNAL), **options).model, plot="f.png")
    assert names(found.features, None) == list("fedcba")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_many_classes_are_ranked_in_pieces(form, monkeypatch):
    monkeypatch.setattr("streamsvm.models.explanation._WEIGHTS_AT_ONCE", 2)
    model = streamsvm.train((X, np.arange(300) % 4), scale="standard").model
    coef = RNG.normal(size=(4, 6)) / UNITS * (RNG.random((4, 6)) < 0.8) * [[1], [0], [1], [1]]
    features = streamsvm.explain(replace(model, coef=form(coef)), top=2).features
    for label, sizes in enumerate(coef * X.std(axis=0)):
        best = [f"column {k + 1}" for k in np.argsort(-sizes)[:2] if sizes[k] > 0]
        assert names(features, label) == best


def test_a_model_without_spreads_is_ranked_by_weight_with_a_warning():
    header = "solver_type L2R_LR\nnr_class 2\nlabel 1 -1\nnr_feature 3\nbias -1\nw\n"
    Path("m.txt").write_text(f"{header}0.5\n-1\n2\n")
    outcome = command("explain", "m.txt", "--json")
    assert "ranked by weight alone" in outcome.err
    assert names(outcome.json["features"], 1) == ["index 3", "index 1"]


def test_names_stay_text():
    words = ["$\\frac{$", "\x1b[31m<b>", "=1+1\nx"]
    frame = pd.DataFrame({"c": words * 4, "label": ["$\\a$", "b", "b"] * 4})
    streamsvm.train(frame, output="m.npz")
    outcome = command("explain", "m.npz", "--plot", "f.svg")
    assert len(outcome.out.splitlines()) == 4
    assert "c=\\x1b[31m<b>" in outcome.out
    assert "c=$\\frac{$" in Path("f.svg").read_text()
    features = command("explain", "m.npz", "--json").json["features"]
    assert {it["name"] for it in features} == {f"c={word}" for word in words}


def test_a_gapped_kmer_stands_for_its_reverse_complement_too():
    model = streamsvm.train(peaks(), gapped="6,4").model
    features = streamsvm.explain(model, top=30, classes=[1]).features
    pairs = {frozenset([it["name"], reverse_complement(it["name"])]) for it in features}
    assert len(pairs) == 30
    assert frozenset(["GGAT..", "..ATCC"]) in pairs
    left_out = model.feature_map.feature_names(
        np.flatnonzero(model.coef[0] > features[-1]["weight"] + 1e-9)
    )
    assert set(left_out) <= set().union(*pairs)


def test_kmers_at_positions_have_names_spreads_and_shares(monkeypatch):
    monkeypatch.setattr("streamsvm.models.base_shares._SHARES_AT_ONCE", 33)
    rows, y = sequences()
    model = streamsvm.train((rows, y), **SMALL).model
    assert {"CAG at 11", "A at 12"} <= set(names(streamsvm.explain(model).features, 1))
    every, matrix = np.arange(model.features), kmer_matrix(rows, **SMALL).toarray()
    spreads = model.feature_map.index.random_spreads(every)
    assert np.median(spreads[-40:] / matrix.std(axis=0)[-40:]) == pytest.approx(1, abs=0.15)
    titles = model.feature_map.feature_names(every)
    explained = streamsvm.explain(model, (rows[:20], None)).sequences
    for row, values, found in zip(rows, matrix, explained, strict=False):
        expected = np.full(len(row), model.intercept[0] / len(row))
        for j in np.flatnonzero(values):
            kmer, first, last = re.fullmatch(r"(\w+) .. (\d+)-?(\d*)", titles[j]).groups()
            stop = int(last or int(first) + len(kmer) - 1)
            starts = [k for k in range(int(first) - 1, stop) if row[k:stop].startswith(kmer)]
            for k in starts:
                expected[k : k + len(kmer)] += (
                    values[j] * model.coef[0, j] / len(kmer * len(starts))
                )
        assert found["shares"] == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 3])
def test_every_output_of_shares_adds_up_to_the_scores(classes, monkeypatch):
    monkeypatch.setattr("streamsvm.models.base_shares._SHARES_AT_ONCE", 200)
    rows, _ = peaks(40)
    model = streamsvm.train((rows, np.arange(40) % classes), gapped="4,3", output="m.npz").model
    scores = model.decision_function(rows).reshape(40, -1)
    Path("s.fa").write_text(fasta(rows, "=a,"))
    streamsvm.convert("s.fa", "s.zarr")
    Path("s.txt").write_text(command("explain", "m.npz", "s.zarr").out)
    for name in "s.csv.gz", "s.parquet":
        assert command("explain", "m.npz", "s.fa", "-o", name).code == 0
    tables = pd.read_table("s.txt"), pd.read_csv("s.csv.gz"), pd.read_parquet("s.parquet")
    for table, prefix in zip(tables, ["=a,", "'=a,", "=a,"], strict=True):
        groups = table.groupby("name", sort=False)
        assert list(groups["base"].sum().items()) == [
            (f"{prefix}{k}", x) for k, x in enumerate(rows)
        ]
        assert (table["position"] == groups.cumcount() + 1).all()
        assert groups.sum().filter(like="share").to_numpy() == pytest.approx(scores)
    found = command("explain", "m.npz", "s.fa", "--json").json["sequences"]
    assert np.array([np.sum(it["shares"], 0) for it in found]).ravel() == pytest.approx(
        scores.ravel()
    )
    assert (
        "something other than predictions"
        in command("predict", "m.npz", "s.fa", "-o", "s.parquet").err
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("kernel.npz", "--kernel rbf weighs training rows"),
        ("m.npz rows.txt", "does not take DNA"),
        ("m.npz --classes 7", "the classes of the model are"),
        ("m.npz --top 0", "from 1 up"),
        ("m.npz -o f.txt", "-o is for the shares"),
        ("m.npz --format csv", "there is none"),
        ("m.npz --memory 100MB", "too small"),
        ("dna.npz rows.txt", "has numbers"),
        ("dna.npz dna.tsv --top 3", "--top is for a model's features"),
        ("dna.npz dna.tsv -o rows.txt", "so it is kept"),
    ],
)
def test_what_cannot_be_explained_is_refused(words, message):
    Path("rows.txt").write_text("1 1:1\n-1 2:1\n")
    Path("dna.tsv").write_text("1\tACGT\n-1\tAAGT\n")
    model = words.split()[0]
    options = {"kernel.npz": {"kernel": "rbf"}, "dna.npz": {"gapped": "4,3"}}.get(model, {})
    streamsvm.train("dna.tsv" if "gapped" in options else "rows.txt", output=model, **options)
    outcome = command("explain", *words.split())
    assert outcome.code == 2
    assert message in outcome.err
