"""Columns are matched beyond doubt or refused, for every kind of input and every command."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import streamsvm
from streamsvm import InputError, StreamSVC, UsageError
from tests.support.commands import command
from tests.support.data import contents, libsvm_text, synthetic

FULL, Y = synthetic("dense", rows=60)
FULL = FULL.toarray()
X = FULL * (np.arange(8) > 0)  # Text that counts from 0 then never uses index 0.
FRAME = pd.DataFrame(FULL).add_prefix("x")


def text(matrix, base, name="text"):
    Path(name).write_text(libsvm_text(matrix, Y, base))
    return name


def stored(data, **options):
    return streamsvm.convert(data, "data.h5", overwrite=True, **options)


def as_table(matrix):
    pd.DataFrame(matrix).add_prefix("x").assign(label=Y).to_csv("table.csv", index=False)
    return "table.csv"


def as_archive(matrix, name="matrix.npz"):
    np.savez(name, X=matrix, y=Y)
    return name


HOLDERS = {
    "array": lambda matrix: (matrix, Y),
    "sparse": lambda matrix: (sparse.csr_array(matrix), Y),
    "archive": as_archive,
    "table": as_table,
    "store": lambda matrix: stored((matrix, Y)),
}


def scores(model, data, **flags):
    return streamsvm.predict(model, data, scores=True, **flags)


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("options", [{}, {"hash_bits": 9}, {"kernel": "rbf"}])
def test_text_meets_a_model_of_arrays_only_from_a_known_base(options, is_stored):
    def given(matrix, base):
        return stored(text(matrix, base)) if is_stored else text(matrix, base)

    model = streamsvm.train((FULL, Y), **options).model
    with pytest.raises(InputError, match=r"never uses index 0.*--index-base"):
        scores(model, given(X, 0))
    expected = pytest.approx(model.decision_function(X))
    assert scores(model, given(X, 0), index_base=0) == expected
    assert scores(model, given(X, 1)) == expected
    assert scores(model, given(X, 1), index_base=1) == expected
    assert scores(model, given(FULL, 0)) == pytest.approx(model.decision_function(FULL))
    with pytest.raises(InputError, match="uses index 0, so --index-base 1 is wrong"):
        scores(model, given(FULL, 0), index_base=1)


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("hash_bits", [None, 9])
def test_a_model_of_text_meets_columns_only_from_a_known_base(holder, hash_bits):
    model = streamsvm.train(text(X, 0), hash_bits=hash_bits).model
    expected = pytest.approx(scores(model, "text"))
    with pytest.raises(InputError, match=r"never used index 0.*--index-base"):
        scores(model, holder(X))
    assert scores(model, holder(X), index_base=0) == expected

    stated = streamsvm.train("text", hash_bits=hash_bits, index_base=0, output="m.npz").model
    assert scores("m.npz", holder(X)) == pytest.approx(scores(stated, "text"))
    with pytest.raises(InputError, match="--index-base 1 is wrong"):
        scores(stated, holder(X), index_base=1)


def test_a_stated_base_is_kept_and_changes_the_rows_only_if_it_moves_them():
    unstated = stored(text(X, 1)).info()["fingerprint"]
    store = stored("text", index_base=1)
    assert store.info()["fingerprint"] == unstated
    model = streamsvm.train(store).model
    assert model.decision_function(np.c_[X, Y]) == pytest.approx(model.decision_function(X))
    assert np.array_equal(contents(stored(text(X, 0), index_base=0))[0], X)
    rebased = streamsvm.convert(stored("text"), "other.h5", index_base=0)
    assert np.array_equal(contents(rebased)[0], X)
    with pytest.raises(InputError, match="uses index 0"):
        stored(text(FULL, 0), index_base=1)


def test_the_last_line_can_settle_the_base_and_nothing_is_printed_before():
    model = streamsvm.train((FULL, Y), output="m.npz").model
    padded = f"1 1:1 7:2 # {'.' * 5000}\n" * 1000  # These lines fill several chunks.
    Path("text").write_text(padded)
    outcome = command("predict", "m.npz", "text", "--scores")
    assert (outcome.code, outcome.out, "--index-base" in outcome.err) == (2, "", True)
    for last, columns in (("1 0:1\n", [1, 7]), ("1 8:1\n", [0, 6])):
        Path("text").write_text(padded + last)
        first = model.coef[0, columns] @ [1, 2] + model.intercept[0]
        assert scores(model, "text")[:-1] == pytest.approx(np.full(1000, first))


@pytest.mark.parametrize("holder", [HOLDERS["array"], as_table])
def test_validation_and_a_warm_start_need_the_base_too(holder):
    of_text = streamsvm.train(text(X, 0), tol=1e-6)
    for options in ({"validate": "text"}, {"warm_start": of_text.model}):
        with pytest.raises(InputError, match="--index-base"):
            streamsvm.train(holder(X), **options)
    result = streamsvm.train(holder(X), validate="text", index_base=0)
    assert result.validation["accuracy"] == np.mean(result.model.predict(X) == Y)
    warm = streamsvm.train(
        holder(X), warm_start=of_text.model, index_base=0, solver="dcd", max_passes=1
    )
    assert warm.objective == pytest.approx(of_text.objective, rel=1e-5)


def test_a_flag_that_can_mean_nothing_is_refused():
    model = streamsvm.train((X, Y)).model
    for holder in HOLDERS.values():
        with pytest.raises(UsageError, match="--index-base does not apply"):
            scores(model, holder(X), index_base=0)
    with pytest.raises(UsageError, match="--absent does not apply"):
        streamsvm.train((["ACGT", "TTGA"], [0, 1]), wd_order=1).model.predict(
            ["ACGT"], absent="zero"
        )


@pytest.mark.parametrize("other", [FULL[:, :7], np.c_[FULL, Y]], ids=["narrower", "wider"])
@pytest.mark.parametrize("hash_bits", [None, 9])
def test_another_width_is_refused_with_both(other, hash_bits):
    streamsvm.train((FULL, Y), hash_bits=hash_bits, output="m.npz")
    model, both = streamsvm.load_model("m.npz"), f"{other.shape[1]} columns of features, but 8"
    np.save("plain.npy", other)
    parts = [as_archive(FULL, "first.npz"), as_archive(other)]
    stores = [streamsvm.convert(part, f"{part}.h5", hash_bits=hash_bits) for part in parts]
    attempts = [
        *(lambda holder=holder: scores(model, holder(other)) for holder in HOLDERS.values()),
        lambda: scores(model, "plain.npy"),
        lambda: model.predict(other),
        lambda: streamsvm.train((FULL, Y), hash_bits=hash_bits, validate=(other, Y)),
        lambda: streamsvm.train((other, Y), hash_bits=hash_bits, warm_start=model),
        lambda: stored(iter([(FULL, Y), (other, Y)]), hash_bits=hash_bits),
        lambda: stored(parts, hash_bits=hash_bits),
        lambda: stored(stores),
    ]
    for attempt in attempts:
        with pytest.raises(InputError, match=both):
            attempt()


@pytest.mark.parametrize("values", [["a", "b", "c"], [1, 2, 5]])
def test_chunks_with_their_own_dummies_are_refused(values):
    first, second = (pd.get_dummies(np.resize(pair, 60)) for pair in (values[:2], values[1:]))
    with pytest.raises(InputError, match=f"'{values[2]}', but earlier parts of the input do not"):
        stored(iter([(first, Y), (second, Y)]))
    with pytest.raises(InputError, match=f"lacks the column '{values[0]}'"):
        streamsvm.train((first, Y)).model.predict(second)
    with pytest.raises(InputError, match="differ in their columns' names"):
        stored(iter([(first.to_numpy(), Y), (first, Y), (second, Y)]))
    joined = stored(iter([(pd.DataFrame(), []), (first, Y), (first.iloc[:, ::-1], Y)]))
    assert np.array_equal(contents(joined)[0], np.vstack([first, first]))


@pytest.mark.parametrize("kind", ["dask", "file", "store"])
def test_the_estimator_knows_the_names_of_any_data(kind):
    data = {
        "dask": lambda: (dd.from_pandas(FRAME, npartitions=2), Y),
        "file": lambda: (as_table(FULL),),
        "store": lambda: (stored((FRAME, Y)),),
    }[kind]()
    fitted = StreamSVC().fit(*data)
    assert fitted.feature_names_in_.tolist() == list(FRAME)
    expected = FULL @ fitted.coef_[0] + fitted.intercept_
    assert fitted.decision_function(FRAME.iloc[:, ::-1]) == pytest.approx(expected)
    with pytest.raises(ValueError, match="x0"):
        fitted.predict(FRAME.rename(columns={"x0": "z"}))


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_an_absent_column_is_an_error_whatever_empty_cells_are(holder, caplog):
    model, fewer = streamsvm.train(as_table(FULL), missing="zero").model, FULL[:, :5]
    with pytest.raises(InputError, match="--absent zero"):
        scores(model, holder(fewer))
    expected = fewer @ model.coef[0, :5] + model.intercept
    assert scores(model, holder(fewer), absent="zero") == pytest.approx(expected)
    assert caplog.text.count("lacks 3 columns, which count as 0") == 1

    with pytest.raises(InputError, match="--absent zero"):
        streamsvm.train((FRAME, Y), missing="zero", validate=holder(fewer))
    result = streamsvm.train((FRAME, Y), absent="zero", validate=holder(fewer))
    assert result.validation["accuracy"] == np.mean(result.model.predict(fewer, absent="zero") == Y)


def test_a_masked_cell_is_an_empty_one():
    masked, model = np.ma.masked_greater(FULL, 1), streamsvm.train((FULL, Y)).model
    for attempt in (
        lambda: stored((masked, Y)),
        lambda: model.predict(masked),
        lambda: stored((FULL, np.ma.masked_less(Y, 0))),
        lambda: stored((FULL, Y, np.ma.masked_less(Y + 2, 2))),
    ):
        with pytest.raises(InputError, match="masked"):
            attempt()
    with pytest.raises(ValueError, match="NaN"):
        StreamSVC().fit(masked, Y)
    assert np.array_equal(contents(stored((masked, Y), missing="zero"))[0], masked.filled(0))
    assert np.array_equal(model.predict(np.ma.masked_array(FULL)), model.predict(FULL))


def test_train_refuses_a_base_for_a_table():
    with pytest.raises(streamsvm.UsageError, match="--index-base does not apply"):
        streamsvm.train((np.eye(2), [0, 1]), index_base=0)


def test_a_frame_whose_numbered_columns_are_out_of_order_is_refused():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)))
    y, turned = frame[0] > 0, frame[[2, 1, 0]]
    with pytest.raises(streamsvm.InputError, match="out of order"):
        streamsvm.train((frame, y)).model.predict(turned)
    with pytest.raises(streamsvm.InputError, match="out of order"):
        streamsvm.train(iter([(frame, y), (turned, y)]))
