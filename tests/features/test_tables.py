"""Categories, texts and missing numbers give scikit-learn's features, in every front end."""

import json
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import streamsvm
from streamsvm.readers import vocabulary
from streamsvm.readers.tokens import commonest_grams, count_grams
from tests.support.commands import command, forked, signal_at
from tests.support.data import contents
from tests.support.word_tables import FLAGS, table

TRAIN = table(300, 0)
TEST = table(60, 1, ("Lima", "", "Rome", "NA", "Oslo")).iloc[:, ::-1].copy()
TEST.loc[:5, "height"] = np.nan  # It is never missing in training.
TEST.loc[3:9, "note"] += " unheard of"


def saved(frame, kind, name="data"):
    writers = {
        "csv": lambda: frame.to_csv(name, index=False),
        "parquet": lambda: frame.to_parquet(name),
        "jsonl": lambda: frame.to_json(name, orient="records", lines=True),
    }
    if kind == "store":
        return streamsvm.convert(frame, f"{name}.zarr", overwrite=True, **FLAGS)
    return frame if kind == "frame" else writers[kind]() or name


def features_of_sklearn():
    return make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["town", "site"]),
        (SimpleImputer(add_indicator=True), ["age", "height"]),
        (TfidfVectorizer(ngram_range=(1, 2)), "note"),
    )


@pytest.fixture(scope="module")
def model():
    return streamsvm.train(TRAIN, tol=1e-10, **FLAGS).model


@pytest.fixture(scope="module")
def reference():
    features = features_of_sklearn()
    svm = LinearSVC(tol=1e-12, max_iter=10**5).fit(features.fit_transform(TRAIN), TRAIN.label)
    return features, svm


def test_the_weights_are_those_of_scikit_learn_by_name(model, reference):
    features, svm = reference
    encoder, _, words = (it for _, it, _ in features.transformers_[:3])
    names = [name.replace("_", "=", 1) for name in encoder.get_feature_names_out()]
    names += ["age", "height", "age is missing"]
    names += [f"note: {gram}" for gram in words.get_feature_names_out()]
    used = np.flatnonzero(model.coef[0])
    found = dict(zip(model.feature_map.feature_names(used), model.coef[0, used], strict=True))
    assert found.keys() <= set(names)
    assert [found.get(name, 0) for name in names] == pytest.approx(svm.coef_[0], abs=1e-4)


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl", "frame", "store"])
def test_a_saved_model_scores_any_form_as_scikit_learn_does(model, reference, kind, caplog):
    model.save("model.npz")
    scores = streamsvm.predict("model.npz", saved(TEST, kind), scores=True)
    assert f"Ignored {(TEST.town == 'Lima').sum() + 6 * (kind == 'store')} values" in caplog.text
    assert scores == pytest.approx(model.decision_function(TEST), abs=1e-12)
    assert scores == pytest.approx(
        reference[1].decision_function(reference[0].transform(TEST)), abs=1e-4
    )


def test_every_format_gives_the_same_store():
    kinds = "csv", "parquet", "jsonl", "frame"
    stores = [streamsvm.convert(saved(TRAIN, it), f"{it}.zarr", **FLAGS) for it in kinds]
    assert len({(it.manifest.fingerprint, it.manifest.columns) for it in stores}) == 1


@pytest.mark.parametrize("kind", ["csv", "store"])
def test_validation_and_a_warm_start_match_features_by_name(model, kind):
    backwards = saved(TRAIN.iloc[::-1, ::-1], "store", "backwards")
    result = streamsvm.train(backwards, warm_start=model, validate=saved(TEST, kind), tol=1e-6)
    assert result.history[0]["objective"] == pytest.approx(model.meta["result"]["objective"])
    assert result.validation["auroc"] == pytest.approx(streamsvm.evaluate(model, TEST).auroc)


def test_a_row_of_weight_2_counts_twice_in_means_and_idf():
    weights = np.arange(len(TRAIN)) % 3
    results = [
        streamsvm.train(data, tol=1e-8, **FLAGS, **more)
        for data, more in [
            (TRAIN.assign(w=weights), {"weight": "w"}),
            (TRAIN.loc[TRAIN.index.repeat(weights)], {}),
        ]
    ]
    assert results[0].objective == pytest.approx(results[1].objective, rel=1e-7)


@pytest.mark.parametrize("hash_bits", [None, 2])
def test_the_objective_is_that_of_the_scores_on_dense_rows_with_scaling(hash_bits):
    frame = TRAIN.drop(columns=["town", "site"] if hash_bits else ["town", "site", "note"])
    flags = {"text": "note", "hash_bits": hash_bits} if hash_bits else {}
    store = streamsvm.convert(frame, "data.zarr", missing="mean", **flags)
    result = streamsvm.train(store, scale="max-abs")
    assert store.layout.name == "dense"
    w = np.append(result.model.coef, result.model.intercept)
    w[:2] *= frame[["age", "height"]].abs().max()
    losses = (1 - (2 * frame.label - 1) * result.model.decision_function(frame)).clip(0)
    assert result.objective == pytest.approx(w @ w / 2 + losses @ losses)


def test_hashed_categories_stand_beside_text_and_means(model):
    hashed = streamsvm.train(TRAIN, tol=1e-10, hash_bits=19, **FLAGS).model
    store = streamsvm.convert(TEST, "test.zarr", hash_bits=19, **FLAGS)
    expected = pytest.approx(model.decision_function(TEST), abs=1e-4)
    assert hashed.decision_function(TEST) == expected
    assert streamsvm.predict(hashed, store, scores=True) == expected


def test_the_estimator_takes_categories_strings_and_vectors():
    frame = TRAIN[["town", "site"]].astype({"site": "category", "town": "string"})
    vectors = np.random.default_rng(0).normal(size=(len(frame), 2))
    X = sparse.hstack([OneHotEncoder().fit_transform(frame), vectors])
    frame["v"] = list(vectors)
    ours = streamsvm.StreamSVC(tol=1e-10).fit(frame, TRAIN.label)
    expected = LinearSVC(tol=1e-12).fit(X, TRAIN.label).decision_function(X)
    assert ours.decision_function(frame) == pytest.approx(expected, abs=1e-4)
    assert (ours.n_features_in_, list(ours.feature_names_in_)) == (3, ["town", "site", "v"])


def test_the_estimator_takes_the_flags_of_tables(model):
    ours = streamsvm.StreamSVC(tol=1e-10, **FLAGS).fit(TRAIN.drop(columns="label"), TRAIN.label)
    scores = ours.decision_function(TEST[ours.feature_names_in_])
    assert scores == pytest.approx(model.decision_function(TEST), abs=1e-6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"categorical": None}, "has numbers in the column 'site', where the model has categories"),
        ({"ngrams": 1}, "lacks the model's --ngrams 2"),
        ({"missing": "zero"}, "Convert it with --missing mean"),
    ],
)
def test_a_store_that_was_read_in_another_way_is_refused(model, flags, message):
    with pytest.raises(streamsvm.InputError, match=message):
        streamsvm.predict(model, streamsvm.convert(TEST, "test.zarr", **FLAGS | flags))


def test_a_model_without_means_refuses_a_store_that_waits_for_them():
    whole, gappy = (it[["age", "height", "label"]] for it in (TRAIN.dropna(), TEST))
    model = streamsvm.train(whole).model
    with pytest.raises(streamsvm.InputError, match="not trained with --missing mean"):
        streamsvm.predict(model, streamsvm.convert(gappy, "gappy.zarr", missing="mean"))
    store = streamsvm.convert(whole, "whole.zarr", missing="mean")
    assert streamsvm.predict(model, store).tolist() == model.predict(whole).tolist()


def test_what_cannot_carry_a_table_is_refused(model):
    Path("text").write_text("1 1:1\n")
    for data in ("text", (np.zeros((2, 5)), None)):
        with pytest.raises(streamsvm.InputError, match="as a table with the same columns"):
            streamsvm.predict(model, data)
    with pytest.raises(streamsvm.InputError, match="a table's categories, text or missing"):
        streamsvm.export(model, "model.txt")


@pytest.mark.parametrize("damage", [{"bits": 19}, {"value_columns": [0]}, {"words": []}])
def test_a_model_whose_design_does_not_fit_is_damaged(model, damage):
    model.save("model.npz")
    arrays = dict(np.load("model.npz"))
    meta = json.loads(arrays["meta"].item())
    meta["design"] |= damage
    np.savez("model.npz", **arrays | {"meta": json.dumps(meta)})
    with pytest.raises(streamsvm.DamagedError):
        streamsvm.load_model("model.npz")


def test_values_are_numbered_as_the_rows_meet_them_whatever_the_threads_and_kills():
    frame = pd.concat([TRAIN] * 300, ignore_index=True)
    frame["town"] = [f"t{k % 7 + k // 9000}" for k in range(len(frame))]
    frame.loc[::9000, "note"] = [f"late{k}" for k in range(10)]
    flags = [word for name, value in FLAGS.items() for word in (f"--{name}", value)]
    whole = streamsvm.convert(saved(frame, "csv"), "whole.zarr", threads=1, **FLAGS)
    design = whole.manifest.columns.design
    assert [it for it in design.values if it and it[0] == "t"] == list(frame.town.unique())
    words = "convert", "data", "killed.zarr", *flags, "--threads", 2, "--resume"
    killed = forked(*words, prelude=signal_at(3, signal.SIGKILL, names=("replace",)))
    assert (killed.code, "more to read" in command(*words).err) == (-signal.SIGKILL, True)
    assert streamsvm.open_store("killed.zarr").manifest == whole.manifest


@pytest.mark.parametrize(("early", "missing"), [("", None), ("", "mean"), ("7", None)])
def test_words_may_begin_far_down_a_column(early, missing):
    rows = [f"{k % 5},{early if k < 70_000 else 'ab'[k % 2]},{k % 2}\n" for k in range(70_100)]
    Path("data").write_text(text := "x,late,label\n" + "".join(rows))
    store = streamsvm.convert("data", "data.zarr", missing=missing)
    assert store.manifest.columns.design.values == (early, "a", "b")
    assert store.column("nonzeros")[1:].tolist() == [70_000, 50, 50]
    if early:
        assert "--categorical" in command("convert", "-", "piped.zarr", stdin=text).err


@pytest.mark.parametrize(
    ("early", "late", "message"),
    [("", "1.5", "empty in the first rows.*--missing"), ("1", "1.5x", "line 30002.*not a number")],
)
def test_numbers_are_not_taken_for_categories(early, late, message):
    Path("data").write_text("x,late,label\n" + f"1,{early},0\n" * 30_000 + f"1,{late},1\n")
    with pytest.raises(streamsvm.InputError, match=message):
        streamsvm.convert("data", "data.zarr")


PRICES = [f"{k % 97}.5" for k in range(400)]
BLANK = [""] * 25_000


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["unknown", "unknown", "-"] * 300 + PRICES, r"numbers such as '0\.5'.* beside 'unknown'"),
        (PRICES * 60 + ["unknown"] * 50, "numbers such as .* beside 'unknown'"),
        (["none"] * 25_000 + PRICES, "numbers such as .* beside 'none'"),
        ([*BLANK, "1O.5", *PRICES], r"numbers such as .* beside '1O\.5'"),
        ([f"${price}" for price in PRICES], "Save them as plain numbers"),
        ([f"{price}%" for price in PRICES], "Save them as plain numbers"),
        ([f"{price} kg" for price in PRICES], "Save them as plain numbers"),
        (["never"] * 25_000 + ["3 mars 2024", "4 mars 2024"], "dates or times.*'3 mars 2024'"),
        (BLANK + [f"id{k}" for k in range(50)], "--drop x"),
        (BLANK + [f"it is the note number {k}" for k in range(9)], "--text x"),
    ],
)
def test_a_guess_of_categories_must_hold_for_all_rows(cells, message):
    frame = pd.DataFrame({"x": cells, "label": np.arange(len(cells)) % 2})
    with pytest.raises(streamsvm.InputError, match=message):
        streamsvm.convert(saved(frame, "csv"), "data.zarr")
    assert streamsvm.convert("data", "data.zarr", categorical="x").features == len(set(cells))


def test_words_below_numbers_are_bad_rows_to_skip():
    Path("data").write_text("x,label\n" + "1.5,0\n" * 25_000 + "unknown,1\n" * 50)
    store = streamsvm.convert("data", "data.zarr", on_error="skip")
    assert (store.skipped, store.manifest.columns.design) == (50, None)


def test_a_bare_na_beside_quoted_labels_is_one_value_in_training_and_scoring(caplog):
    Path("data").write_text('"n","town","label"\n' + '1,"Oslo","yes"\n1,NA,"no"\n' * 5)
    model = streamsvm.train("data").model
    assert streamsvm.predict(model, "data").tolist() == ["yes", "no"] * 5
    assert "never saw" not in caplog.text


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_matrix_gets_its_means(form):
    X, later = (frame[["age", "height"]].to_numpy() for frame in (TRAIN, TEST))
    imputer = SimpleImputer(add_indicator=True).fit(X)
    expected = LinearSVC(tol=1e-12).fit(imputer.transform(X), TRAIN.label)
    ours = streamsvm.StreamSVC(tol=1e-10, missing="mean").fit(form(X), TRAIN.label)
    scores = pytest.approx(expected.decision_function(imputer.transform(later)), abs=1e-4)
    assert ours.decision_function(form(later)) == scores
    np.savez("later.npz", X=later, y=TEST.label)
    store = streamsvm.convert("later.npz", "later.zarr", missing="mean")
    assert ours.decision_function("later.npz") == scores
    assert ours.decision_function(store) == scores


def test_too_many_values_are_refused_with_a_way_out(monkeypatch):
    monkeypatch.setattr(vocabulary, "MOST_VALUES", 4)
    frame = TRAIN[["site", "town", "label"]]
    with pytest.raises(
        streamsvm.InputError, match=r"over 4 values in the column 'town'.*--hash-bits"
    ):
        streamsvm.convert(frame, "data.zarr", categorical="site")


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y %I:%M %p", "%Y-%m-%dT%H:%M:%S.%fZ", "%d %b %Y", "%B %d, %Y",
     "%H:%M", "%c", "%b-%y", "%Y-%m", "%m/%Y", "%d-%b", "%Y-%m-%d %H:%M Europe/Oslo", None],
)  # fmt: skip
def test_dates_are_never_categories(form):
    dates = pd.Series(pd.date_range("2024-01-30 09:15", periods=4).repeat(5))
    frame = pd.DataFrame({"at": dates.dt.strftime(form) if form else dates, "label": [0, 1] * 10})
    with pytest.raises(streamsvm.InputError, match=r"dates or times|a date or a time"):
        streamsvm.convert(saved(frame, "csv" if form else "parquet", "data.csv"), "data.zarr")


def test_a_value_is_the_same_in_every_spelling_of_its_number():
    Path("data").write_text(
        "code,label\n101,1\n101.0,1\n 101 ,1\n0101,0\nNA,0\n,0\nTRUE,1\ntrue,1\n"
    )
    store = streamsvm.convert("data", "data.zarr", categorical="code")
    assert store.manifest.columns.design.values == ("101", "0101", "NA", "", "true")
    assert contents(store)[0].argmax(axis=1).tolist() == [0, 0, 0, 1, 2, 3, 4, 4]


def test_values_that_look_alike_get_a_warning(caplog):
    frame = pd.DataFrame({"town": ["Oslo", "Rome", "OSLO."], "label": [0, 1, 0]})
    assert streamsvm.convert(frame, "data.zarr").features == 3
    assert "column 'town' look alike, such as 'Oslo' and 'OSLO.'" in caplog.text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Naïve nai\u0308ve, ÉTÉ\u00a0été a 😀 𝐀𝐁", {"naïve", "été", "𝐀𝐁"}),
        ("हिन्दी भाषा है।", {"हिन्दी", "भाषा", "है"}),
        ("我爱NLP模型。カタ", {*"我爱模型カタ", "nlp"}),
        ("น้ำดี 한국어 مرحبا", {"น้", "ำ", "ดี", "한국어", "مرحبا"}),
        ("ΟΔΟΣ οδος Trenn\u00adung trennung", {"οδος", "trenn\u00adung"}),
        ("- ! x", set()),
    ],
)
def test_words_are_found_in_any_script(text, words):
    found = commonest_grams([text.encode()], 20, 1, 100)
    assert set(found.values()) == words
    assert next(count_grams([text.encode()], 20, 1)).indices.tolist() == sorted(found)


def test_counts_are_those_of_scikit_learn_across_many_pieces():
    texts = [*TRAIN.note, "", "good " * 1000]
    parts = count_grams([text.encode() for text in texts], 27, 3)
    ours = sparse.vstack([rows.matrix(2**27) for rows in parts], "csr")
    counter = TfidfVectorizer(ngram_range=(1, 3), use_idf=False, norm=None)
    theirs = counter.fit_transform(texts)
    names = commonest_grams([text.encode() for text in texts], 27, 3, 10**4)
    columns = [counter.vocabulary_[names[bucket]] for bucket in ours.indices.tolist()]
    assert (sparse.csr_array((ours.data, columns, ours.indptr), theirs.shape) != theirs).nnz == 0
