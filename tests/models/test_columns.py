"""A model matches the columns of other data by name, or hashes them as it did in training."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xxhash
from scipy import sparse

import streamsvm
from tests.support import reference
from tests.support.commands import command
from tests.support.data import contents, libsvm_text, synthetic

X, Y = synthetic("dense")
FEATURES = pd.DataFrame(X.toarray()).add_prefix("x")
FRAME = FEATURES.assign(id=[f"u{k}" for k in range(len(Y))], kind=Y, w=np.arange(len(Y)) % 3)
FLAGS = {"label": "kind", "weight": "w", "drop": "id"}


def as_csv(frame, name="test.csv", **options):
    frame.to_csv(name, index=False, **options)
    return name


def as_parquet(frame):
    frame.to_parquet("test.parquet")
    return "test.parquet"


def as_store(frame, **options):
    drop = [name for name in frame if name == "id"]
    flags = {
        "label": "kind" if "kind" in frame else "none",
        "drop": drop,
        "weight": "w" if "w" in frame else None,
    }
    return streamsvm.convert(frame, "test.zarr", overwrite=True, **flags | options)


@pytest.fixture(params=[as_csv, as_parquet, as_store, pd.DataFrame.copy])
def source(request):
    return request.param


@pytest.mark.parametrize("hash_bits", [None, 3])
def test_scoring_needs_no_flags_and_takes_any_order(source, hash_bits, caplog):
    result = streamsvm.train(as_csv(FRAME, "train.csv"), hash_bits=hash_bits, output="m", **FLAGS)
    scores = result.model.decision_function(X)
    backwards = FRAME.iloc[:, ::-1]
    assert streamsvm.evaluate("m", source(backwards)).objective == pytest.approx(result.objective)
    for frame in (backwards, backwards.drop(columns=["kind", "w"])):
        assert streamsvm.predict("m", source(frame), scores=True) == pytest.approx(scores)
        assert streamsvm.load_model("m").decision_function(frame) == pytest.approx(scores)
    assert streamsvm.predict("m", pd.DataFrame(X.toarray()), scores=True) == pytest.approx(scores)
    assert "Ignored" not in caplog.text
    assert streamsvm.predict("m", source(backwards.assign(more=1)), scores=True) == pytest.approx(
        scores
    )
    assert "never saw" in caplog.text
    with pytest.raises(streamsvm.InputError, match="lacks the column 'x7'"):
        streamsvm.predict("m", source(FRAME.drop(columns="x7")))


def test_the_command_line_takes_a_table_everywhere():
    as_csv(FRAME, "train.csv", sep=";", decimal=",")
    flags = "--label", "kind", "--drop", "id", "--drop", "w", "--loss", "hinge"
    trained = command(
        "train", "train.csv", *flags, "--validate", as_csv(FRAME.iloc[:, ::-1]), "-o", "m", "--json"
    ).json
    model = streamsvm.load_model("m")
    assert trained["objective"] == pytest.approx(reference.objective_of(model, X, Y))
    assert trained["validation"]["accuracy"] == np.mean(model.predict(X) == Y)
    assert command("info", "m", "--json").json["column_names"] == list(FEATURES)
    as_csv(FRAME.rename(columns={"kind": "truth"}))
    assert "Pass --label" in command("evaluate", "m", "test.csv").err
    assert command("evaluate", "m", "test.csv", "--label", "truth", "--json").json["accuracy"] > 0.8
    assert "does not apply to a store" in command("train", as_store(FRAME).path, *flags).err


@pytest.mark.parametrize("header", [True, False])
def test_without_names_columns_go_by_position_if_there_is_no_doubt(header):
    frame = FRAME[["kind", *FEATURES]]
    model = streamsvm.train(as_csv(frame, "train.csv", header=header), label=1).model
    Path("text").write_text(libsvm_text(X, Y))
    for data in ("text", as_csv(frame, "a", header=False), as_csv(FEATURES, "b", header=False)):
        assert np.array_equal(streamsvm.predict(model, data), model.predict(X))
    with pytest.raises(streamsvm.InputError, match="7 columns of features, but 8 are expected"):
        streamsvm.predict(model, as_csv(FEATURES.iloc[:, 1:], header=False))

    plain = streamsvm.train("text").model
    with pytest.raises(streamsvm.InputError, match=r"9 columns of features, but 8 .* --label"):
        streamsvm.predict(plain, "train.csv")
    assert np.array_equal(streamsvm.predict(plain, "train.csv", label=1), plain.predict(X))


def test_position_never_overrules_a_name_a_flag_or_a_width():
    model = streamsvm.train(as_csv(FRAME[["kind", *FEATURES]], header=False), label=1).model
    last = FEATURES.assign(label=Y)
    FEATURES.to_csv("indexed")
    for data, flags in ((last, {}), ("indexed", {}), (as_csv(last, header=False), {"label": -1})):
        assert np.array_equal(streamsvm.predict(model, data, **flags), model.predict(X))
    narrow = as_csv(last.iloc[:, 1:], header=False)
    for trained in (model, streamsvm.train((X, Y)).model):
        store = streamsvm.convert(narrow, "data.zarr", label=-1, overwrite=True)
        for data, flags in ((store, {}), (narrow, {"label": -1})):
            with pytest.raises(streamsvm.InputError, match="7 columns of features, but 8"):
                streamsvm.predict(trained, data, **flags)


@pytest.mark.parametrize(
    ("train", "flags", "test", "rows"),
    [
        ("400,410,kind\n1,2,a\n3,1,b\n", {"label": "kind"}, "410,400\n5,6\n", [[6, 5]]),
        (
            "a\tb\ty\n1.200\t0,5\t1\n3\t2\t0\n",
            {"decimal": "comma"},
            "a\tb\n2.500\t1\n",
            [[2500, 1]],
        ),
        ("x,y\n1,a\n-1,b\n", {}, "2\n-3\n", [[2], [-3]]),
    ],
)
def test_the_model_settles_what_a_test_file_leaves_in_doubt(train, flags, test, rows):
    Path("train").write_text(train), Path("test").write_text(test)
    model = streamsvm.train("train", **flags).model
    assert streamsvm.predict(model, "test", scores=True) == pytest.approx(
        model.decision_function(rows)
    )


def test_hashing_keeps_the_place_of_an_arrays_first_column():
    Path("text").write_text(libsvm_text(X, Y, base=0))
    model = streamsvm.train("text", hash_bits=8).model
    scores = pytest.approx(streamsvm.predict(model, "text", scores=True))
    for data in ((X, Y), as_csv(FEATURES), streamsvm.convert((X, Y), "data.zarr")):
        assert streamsvm.predict(model, data, scores=True) == scores
    with pytest.raises(streamsvm.InputError, match="not as the model's data was"):
        streamsvm.predict(model, streamsvm.convert((X, Y), "hashed.zarr", hash_bits=8))


def test_a_frame_given_as_a_matrix_must_have_the_models_names():
    model = streamsvm.train((FEATURES, Y)).model
    for frame in (FEATURES.add_prefix("other"), FEATURES.rename(columns={"x0": "z"})):
        store = streamsvm.convert((frame, Y), "data.zarr", overwrite=True)
        for data in (store, (frame, Y)):
            with pytest.raises(streamsvm.InputError, match=r"lacks the columns? 'x0'"):
                streamsvm.predict(model, data)
        with pytest.raises(streamsvm.InputError, match=r"lacks the columns? 'x0'"):
            model.decision_function(frame)
    with pytest.raises(streamsvm.InputError, match="lacks the column 'x0'"):
        model.predict(FEATURES.iloc[:, 1:])
    with pytest.raises(streamsvm.InputError, match="'x0' more than once"):
        model.predict(FEATURES.rename(columns={"x1": "x0"}))


def test_a_warm_start_follows_the_names_and_a_finished_run_takes_new_ones():
    first = streamsvm.train((FEATURES, Y), loss="hinge", output="m", tol=1e-5)
    warm = streamsvm.train((FEATURES.iloc[:, ::-1], Y), warm_start="m", max_passes=1, solver="cpa")
    assert warm.objective == pytest.approx(first.objective)
    streamsvm.train((FEATURES.add_prefix("new"), Y), loss="hinge", output="m", resume=True)
    assert streamsvm.load_model("m").meta["column_names"][0] == "newx0"


def test_empty_cells_are_read_as_in_training():
    gappy = FRAME.assign(x0=FRAME.x0.where(FRAME.x0 > 0))
    model = streamsvm.train(as_csv(gappy), missing="zero", **FLAGS).model
    scores = pytest.approx(
        gappy[list(FEATURES)].fillna(0).to_numpy() @ model.coef[0] + model.intercept
    )
    assert streamsvm.predict(model, "test.csv", scores=True) == scores
    assert model.decision_function(gappy[list(FEATURES)].to_numpy()) == scores


def hashed(rows, bits):
    """Hash rows as the specification says, given a dict of keys and values for each row."""
    matrix = np.zeros((len(rows), 2**bits))
    for i, row in enumerate(rows):
        for key, value in row.items():
            matrix[i, reference.mix(0, key % 2**64) >> 64 - bits] += value
    return matrix


@pytest.mark.parametrize("largest", [60, 2**40, 2**64, 10**40])
def test_indices_of_any_size_are_hashed(largest):
    wide, y = synthetic()
    keys = [largest - 1 - k * (largest // 60) for k in range(60)]
    rows = [
        {keys[j]: value for j, value in enumerate(row) if value} for row in wide.toarray().tolist()
    ]
    blanks = np.resize([" ", "\u00a0"], len(y))  # The second blank takes the slow parser.
    lines = (
        blank.join([str(label), *(f"{j}:{value}" for j, value in row.items())])
        for label, row, blank in zip(y, rows, blanks, strict=True)
    )
    Path("text").write_text("\n".join(lines))
    expected = hashed(rows, 5)
    assert np.array_equal(
        contents(streamsvm.convert("text", "data.zarr", hash_bits=5))[0], expected
    )

    model = streamsvm.train("data.zarr").model
    assert model.meta["feature_map"] == {"kind": "hashed", "hash_bits": 5}
    scores = pytest.approx(expected @ model.coef[0] + model.intercept)
    assert streamsvm.predict(model, "text", scores=True) == scores
    if largest == 60:
        assert (
            streamsvm.predict(model, streamsvm.convert("text", "plain.zarr"), scores=True) == scores
        )
    if largest == 2**40:
        matrix = sparse.csr_array(
            (wide.data, np.array(keys)[wide.indices] - 1, wide.indptr), (len(y), largest)
        )
        assert model.decision_function(matrix, index_base=1) == scores
    with pytest.raises(streamsvm.InputError, match="hashed into 4 bits, and not as the model's"):
        streamsvm.predict(model, streamsvm.convert("text", "other.zarr", hash_bits=4))


def test_text_columns_are_hashed_as_categories(source):
    towns = np.random.default_rng(0).choice(["Oslo", "Rome", "Lima", "NA", "1e5"], len(Y))
    frame = pd.DataFrame({"x": FRAME.x0, "town": towns, "kind": Y})
    x, town = (xxhash.xxh3_64_intdigest(name) for name in (b"x", b"town"))
    rows = [
        {x: value} | ({xxhash.xxh3_64_intdigest(name.encode(), town): 1} if name != "NA" else {})
        for value, name in zip(frame.x, towns, strict=True)
    ]
    store = streamsvm.convert(as_csv(frame, "train.csv"), "data.zarr", label="kind", hash_bits=6)
    assert np.array_equal(contents(store)[0], hashed(rows, 6))

    model, backwards = streamsvm.train(store).model, frame.iloc[:, ::-1]
    data = as_store(backwards, hash_bits=6) if source is as_store else source(backwards)
    scores = pytest.approx(hashed(rows, 6) @ model.coef[0] + model.intercept)
    assert (streamsvm.predict(model, data, scores=True), model.decision_function(frame)) == (
        scores,
        scores,
    )
    Path("text").write_text("1 1:1\n")
    with pytest.raises(streamsvm.InputError, match="hashes columns by their names"):
        streamsvm.predict(model, "text")
