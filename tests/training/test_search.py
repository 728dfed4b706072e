"""`tune` against scikit-learn's cross-validation on the same folds."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.calibration import _sigmoid_calibration
from sklearn.model_selection import PredefinedSplit, cross_val_predict, cross_val_score
from sklearn.svm import LinearSVC

import streamsvm
from streamsvm.models import store_scores
from streamsvm.options import TuneCall
from streamsvm.training import plan, search
from streamsvm.training.keys import flatten
from tests.support import dna, reference
from tests.support.commands import command
from tests.support.data import folds_of, libsvm_text, many_classes, snapshot, synthetic
from tests.support.engines import cramp

EXACT = {"loss": "squared-hinge", "tol": 1e-12}
COSTS = [0.001, 0.1, 30]
SCORINGS = {
    "accuracy": "accuracy",
    "balanced-error": "balanced_accuracy",
    "auroc": "roc_auc",
    "auprc": "average_precision",
}


def peer(C):
    return LinearSVC(C=C, tol=1e-12, dual=False)


def their_scores(store, X, y, metric="accuracy", folds=3):
    split, X = PredefinedSplit(folds_of(store, folds)), X.toarray()
    scores = np.array(
        [cross_val_score(peer(C), X, y, cv=split, scoring=SCORINGS[metric]) for C in COSTS]
    )
    return 1 - scores if metric == "balanced-error" else scores


def fold_scores(tuning):
    return np.array([entry["fold_scores"] for entry in tuning.results])


@pytest.mark.parametrize("metric", SCORINGS)
def test_scores_winner_and_final_model(metric):
    X, y = synthetic()
    store = streamsvm.convert((X, y), "data.h5", block_size="4KiB")
    tuning = streamsvm.tune(store, C=COSTS, folds=3, metric=metric, **EXACT)
    expected = their_scores(store, X, y, metric)
    assert fold_scores(tuning) == pytest.approx(expected)
    best = COSTS[np.argmax(expected.mean(axis=1) * (-1 if metric == "balanced-error" else 1))]
    assert tuning.best == {"C": best}
    assert tuning.model.coef == pytest.approx(peer(best).fit(X.toarray(), y).coef_, abs=1e-4)


def test_the_default_metric_tells_apart_models_of_a_rare_class():
    X, y = synthetic("dense")
    y = np.where(np.cumsum(y < 0) < 20, y, 1)
    store = streamsvm.convert((X, y), "data.h5")
    tuning = streamsvm.tune(store, C=COSTS, folds=3, **EXACT)
    assert tuning.metric == "auroc"
    assert fold_scores(tuning) == pytest.approx(their_scores(store, X, y, "auroc"))
    for options, metric in (({}, "accuracy"), ({"positive": 3}, "auroc")):
        assert streamsvm.tune(many_classes(), C=1, folds=2, **options).metric == metric


def test_the_default_metric_leaves_out_folds_that_lack_a_class():
    X, y = synthetic("dense")
    tuning = streamsvm.tune((X, np.where(np.cumsum(y < 0) <= 3, y, 1)), C=1)
    scores = [score for score in tuning.results[0]["fold_scores"] if score is not None]
    assert (len(scores), tuning.score) == (3, pytest.approx(np.mean(scores)))


def test_a_winner_at_the_edge_of_its_list_is_pointed_out(caplog):
    data, options = synthetic(), {"metric": "accuracy", "folds": 2}
    assert streamsvm.tune(data, C=[1e-6, 1, 1e3], **options, **EXACT).at_edge == []
    assert streamsvm.tune(data, p=[1, 2], loss="lp", **options).at_edge == []
    assert search.Grid.of(TuneCall("dna", wd_order=[1, 2])).edges_at({"wd_order": 1, "C": 1}) == []
    assert "edge" not in caplog.text
    assert streamsvm.tune(data, C=[1e-6, 1], **options).summary()["at_edge"] == ["C"]
    assert "The best -C, 1, is at the edge of its list. Add larger values" in caplog.text


def test_a_matrix_of_all_weights_scores_as_the_engine_does(monkeypatch):
    monkeypatch.setattr(store_scores, "_MOST_IN_ROW_STATE", 1)
    monkeypatch.setattr(store_scores, "SCORES_AT_ONCE", 200)
    for layout in ("dense", "binary-csr"):
        X, y = many_classes(layout)
        store = streamsvm.convert((X, y), f"{layout}.h5", block_size="4KiB")
        tuning = streamsvm.tune(store, C=COSTS, folds=3, **EXACT)
        assert fold_scores(tuning) == pytest.approx(their_scores(store, X, y))


def test_scores_that_ignored_weights_are_not_resumed(monkeypatch, caplog):
    monkeypatch.setattr(plan, "LARGEST_GROUP", 2)
    X, y = synthetic("dense")
    data, options = (X, y, 1 + 8 * (y < 0)), {"C": [0.01, 1], "folds": 2, "solver": "ocas"}
    unbroken = streamsvm.tune(data, **options)
    with monkeypatch.context() as earlier:  # Its ledger does not say that weights count.
        earlier.setattr(
            search, "flatten", lambda it, name: flatten(replace(it, counts_weights=False), name)
        )
        streamsvm.tune(data, output="m.npz", max_passes=0.8 * unbroken.passes, **options)
    resumed = streamsvm.tune(data, output="m.npz", resume=True, **options)
    assert ("starts afresh" in caplog.text, resumed.results) == (True, unbroken.results)


@pytest.mark.parametrize("seats", [5, 12, 256])
@pytest.mark.mostly_long(but=["12"])
def test_many_classes_in_any_room(seats, monkeypatch):
    monkeypatch.setattr(plan, "LARGEST_GROUP", seats)
    cramp(monkeypatch.setattr)
    X, y = many_classes("dense")
    store = streamsvm.convert((X, y), "data.h5", block_size="4KiB")
    tuning = streamsvm.tune(store, C=COSTS, folds=3, **EXACT)
    assert fold_scores(tuning) == pytest.approx(their_scores(store, X, y))


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "dcd", "loss": "hinge", "class_weight": {3: 2}},
        {"solver": "dcd", "loss": "squared-hinge"},
        {"solver": "alm", "loss": "lp", "intercept": "free"},
        {"multiclass": "crammer-singer"},
    ],
)
@pytest.mark.mostly_long(but_every=2)
def test_the_folds_are_separate_runs_on_their_rows(options, monkeypatch):
    cramp(monkeypatch.setattr)
    X, y = many_classes("dense", classes=(3, 5, 8))
    store, options = (
        streamsvm.convert((X, y), "data.h5", block_size="4KiB"),
        options | {"tol": 1e-5},
    )
    tuning = streamsvm.tune(store, C=[0.01, 0.1], folds=2, **options)
    for entry in tuning.results:
        assert entry["converged"]
        for fold, score in enumerate(entry["fold_scores"]):
            held = folds_of(store, 2) == fold
            model = streamsvm.train((X[~held], y[~held]), C=entry["C"], **options).model
            assert score == pytest.approx(np.mean(model.predict(X[held]) == y[held]), abs=0.007)


def test_problems_share_passes_and_nothing_is_copied(tmp_path):
    store = streamsvm.convert(synthetic("dense"), "data.h5")
    before, options = snapshot(tmp_path), {"solver": "newton", "loss": "logistic"}
    tuning = streamsvm.tune(store, C=COSTS, **options)
    hardest = streamsvm.train(store, C=COSTS[-1], **options)
    assert hardest.passes < tuning.passes <= 2 * hardest.passes + 2
    assert snapshot(tmp_path) == before


def test_probabilities_come_from_the_winners_held_out_scores():
    X, y = synthetic()
    store = streamsvm.convert((X, y), "data.h5")
    tuning = streamsvm.tune(store, C=COSTS, **EXACT)
    split, chosen = PredefinedSplit(folds_of(store, 5)), peer(tuning.best["C"])
    scores = cross_val_predict(chosen, X.toarray(), y, cv=split, method="decision_function")
    slope, offset = _sigmoid_calibration(scores, y > 0)
    odds = -slope * tuning.model.decision_function(X) - offset
    odds = np.where((odds > 0) == (tuning.model.predict(X) > 0), odds, 0)
    assert tuning.model.predict_proba(X)[:, 1] == pytest.approx(1 / (1 + np.exp(-odds)), abs=1e-4)


@pytest.mark.parametrize("validate", [0.3, synthetic(rows=200)])
def test_validation_replaces_the_folds_and_the_winner_gets_all_rows(validate):
    X, y = synthetic()
    store, options = streamsvm.convert((X, y), "data.h5"), {"loss": "lp", "tol": 1e-7}
    tuning = streamsvm.tune(store, p=[1.2, 2], validate=validate, metric="auroc", **options)
    for entry in tuning.results:
        alone = streamsvm.train(store, p=entry["p"], validate=validate, **options)
        assert entry["fold_scores"] == [pytest.approx(alone.validation["auroc"], abs=1e-3)]
    problem = {"loss": "lp", "p": tuning.best["p"]}
    reference.assert_certified(tuning.final, X, y, reference.optimum(X, y, **problem), **problem)


def test_orders_of_kmers():
    X, y = dna.sequences(rows=200)
    store = streamsvm.convert((X, y), "data.h5")
    options = {"wd_weights": 5, "C": COSTS, "folds": 3, "metric": "auroc", **EXACT}
    tuning = streamsvm.tune(store, wd_order=[3, 1], **options)
    expected = [their_scores(store, dna.kmer_matrix(X, k, 5), y, "auroc") for k in (1, 3)]
    assert fold_scores(tuning) == pytest.approx(np.vstack(expected), abs=2e-3)
    assert tuning.model.feature_map.index.settings.wd_order == tuning.best["wd_order"]


def test_the_command_prints_a_table_and_draws_it(convert_text):
    convert_text(libsvm_text(*synthetic()))
    words = "tune", "data.zarr", "-C", "30,0.001,0.1", "--folds", 3
    found = command(*words, "--json").json
    assert [entry["C"] for entry in found["results"]] == COSTS
    assert found["best"]["C"] == streamsvm.load_model(found["model"]).objective.C

    outcome = command(*words, "--resume", "--plot", "search.svg")
    assert "finished" in outcome.err
    (line,) = (line for line in outcome.out.splitlines() if line.rstrip().endswith("best"))
    assert line.split()[:2] == [f"{found['best']['C']:g}", f"{found['score']:.4f}"]
    assert "auroc" in Path("search.svg").read_text()


@pytest.mark.parametrize("seats", [3, 256])
def test_limits_stop_the_search_and_it_goes_on_from_there(seats, monkeypatch):
    monkeypatch.setattr(plan, "LARGEST_GROUP", seats)
    streamsvm.convert(synthetic("dense"), "data.h5")
    words = "tune", "data.h5", "-C", "0.01,1", "--folds", 3, "--solver", "ocas", "--json"
    unbroken = command(*words, "-o", "unbroken.npz").json
    for share in (0.2, 0.6, 0.9):
        stopped = command(*words, "--resume", "--max-passes", share * unbroken["passes"])
        assert (stopped.code, stopped.json["stop_reason"]) == (3, "max_passes")
    other = command(*words, "--resume", "--folds", 4)
    assert (other.code, "--folds" in other.err) == (2, True)
    assert command("train", "data.h5", "--resume").code == 2
    resumed = command(*words, "--resume").json
    assert resumed["results"] == unbroken["results"]
    assert resumed["final"]["objective"] == unbroken["final"]["objective"]
    assert resumed["passes"] <= unbroken["passes"] + 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-C 1,x", "-C must be a number or a list"),
        ("-C 1,-1", "-C must be"),
        ("--folds 1", "--folds must be"),
        ("--folds 301", "at most 300 folds"),
        ("--folds 3 --validate 0.2", "Pass one of them"),
        ("--p 1,2 --loss hinge", "--loss lp"),
        ("--wd-order 2,8", "option for DNA"),
        ("--metric auroc", "is for two classes"),
        ("--metric auprc --positive 3 --folds 200", "needs both classes"),
        ("--plot search.doc", ".png"),
        ("--plot search.png --memory 240MB", "too small to draw search.png"),
    ],
)
def test_a_search_that_cannot_work_is_refused(flags, message, tmp_path):
    streamsvm.convert(many_classes(), "data.h5")
    before, outcome = snapshot(tmp_path), command("tune", "data.h5", *flags.split())
    assert outcome.code == 2
    assert message in " ".join(outcome.err.split())
    assert snapshot(tmp_path) == before
