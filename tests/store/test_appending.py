"""`convert --append` gives the rows of one conversion of all parts, once, whenever it is killed."""

import shutil
import signal
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import streamsvm
from streamsvm.blocks.sequences import letters
from streamsvm.readers import vocabulary
from streamsvm.training.new_classes import with_all_classes
from tests.support import dna
from tests.support.commands import command, forked, signal_at
from tests.support.data import contents, libsvm_text, many_classes, snapshot, synthetic
from tests.support.label_sets import label_lists, tagged, tagged_text
from tests.support.stores import KINDS, read_by_the_book
from tests.support.word_tables import FLAGS, table

X, Y = synthetic(rows=240)
DENSE = synthetic("dense", rows=240)[0].toarray()
ONES = synthetic("binary-csr", rows=240)[0]
FRACTIONS = np.arange(240) / 7
SAME = "rows", "features", "nonzeros", "classes", "class_counts", "weighted", "index_base", "dtype"


def files(*texts, ending="txt"):
    paths = [Path(f"part{k}.{ending}") for k in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return paths


def appended(parts, name="data.zarr", **options):
    """Convert the first part with the options, and append the others without them."""
    streamsvm.convert(parts[0], name, block_size="4KiB", **options)
    for part in parts[1:]:
        store = streamsvm.convert(part, name, append=True)
    store.verify()
    return store


def assert_as_one_conversion(parts, name="data.zarr", **options):
    store = appended(parts, name, **options)
    whole = streamsvm.convert(
        parts if isinstance(parts[0], Path) else iter(parts), "whole.zarr", **options
    )
    assert [store.info()[key] for key in SAME] == [whole.info()[key] for key in SAME]
    assert store.manifest.columns == whole.manifest.columns
    texts = []
    for it in (store, whole):
        streamsvm.export(it, "out.txt", weight_file="w.txt" if it.weighted else None)
        texts.append([Path(own).read_text() for own in ("out.txt", "w.txt")[: 1 + it.weighted]])
    assert texts[0] == texts[1]
    for total in () if store.manifest.length else ("nonzeros", "sum_squares", "max_abs"):
        assert store.column(total) == pytest.approx(whole.column(total))
    return store


@KINDS
def test_new_classes_and_columns_in_every_kind_of_store(name, compress):
    wide = sparse.hstack([X, X[:, :5]]).tocsr()
    parts = files(libsvm_text(X[:100], Y[:100]), libsvm_text(wide[100:], Y[100:] + 1))
    store = assert_as_one_conversion(parts, name, compress=compress)
    manifest, found, y = read_by_the_book(name)
    assert bool(manifest["compression"]) == compress
    assert np.array_equal(found.toarray()[100:], wide.toarray()[100:])
    assert y.tolist() == [*Y[:100], *Y[100:] + 1]
    assert store.largest_block_bytes < 4096


CHANGES = {
    "values for ones": lambda: files(libsvm_text(ONES, Y), libsvm_text(X, Y)),
    "ones for values": lambda: files(libsvm_text(X, Y), libsvm_text(ONES, Y)),
    "wider indices": lambda: files(libsvm_text(X, Y), "1 70000:2\n"),
    "index 0 comes late": lambda: files(libsvm_text(X, Y), libsvm_text(X, -Y, base=0)),
    "index 0 came first": lambda: files(libsvm_text(X, Y, base=0), libsvm_text(X, -Y)),
    "decimals for whole numbers": lambda: files("1 1:3 9:4\n", "2 1:0.1\n"),
    "doubles for decimals": lambda: files("1 1:0.1 9:0.7\n", "2 1:0.123456789012\n"),
    "decimals for float32": lambda: [((DENSE / 3).astype("f4"), Y), (DENSE.round(1), Y)],
    "more dense columns": lambda: files(libsvm_text(DENSE, Y), "1 1:2 9:1\n"),
    "dense becomes sparse": lambda: files(libsvm_text(DENSE, Y), libsvm_text(X, Y)),
    "sparse rows for dense": lambda: [(np.tile(DENSE, 8)[:, :60], Y), (X[:60], Y[:60])],
    "halves": lambda: [(DENSE.astype("f2"), Y), (-DENSE.astype("f2"), Y)],
    "singles for halves": lambda: [(DENSE.astype("f2"), Y), ((DENSE / 3).astype("f4"), Y)],
    "first weights": lambda: [(X, Y), (X, -Y, np.arange(240.0)), (2 * X, Y)],
    "no labels": lambda: [(X, None), (2 * X, None)],
    "dna": lambda: files(*(dna.table(*dna.sequences(seed=k)) for k in (0, 1))),
    "whole numbers for measurements": lambda: [(X, FRACTIONS), (X[:3], Y[:3])],
    "measurements for classes": lambda: [(ONES, Y), (X, FRACTIONS)],
    "classes add up to measurements": lambda: [(X[k::6], FRACTIONS[k::6]) for k in range(2)],
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_layout_changes_as_it_must(change):
    parts = CHANGES[change]()
    if change == "no labels":
        assert np.array_equal(contents(appended(parts))[0][240:], 2 * X.toarray())
    else:
        assert assert_as_one_conversion(parts).largest_block_bytes < 2 * 4096


@pytest.mark.parametrize("value", [1, 0.123456789012])
def test_label_sets_gain_labels(value):
    rows, lists = tagged()
    parts = files(tagged_text(rows, lists), f"1,200 1:{value}\n 2:1\n", " 3:1\n")
    store = assert_as_one_conversion(parts, multilabel=True)
    assert label_lists(store) == [*lists, [1, 200], [], []]


@pytest.mark.parametrize("options", [{}, {"hash_bits": 6}])
def test_a_table_is_read_as_the_first_was(options):
    frame = pd.DataFrame(DENSE[:, :3], columns=[*"abc"]).assign(id=range(240), w=2.0)
    frame["kind"] = np.where(Y > 0, "007", "7")
    later = frame.iloc[100:, ::-1].assign(kind="007")
    parts = files(frame[:100].to_csv(index=False), later.to_csv(index=False), ending="csv")
    options |= {"label": "kind", "drop": "id", "weight": "w", "label_type": "text"}
    assert assert_as_one_conversion(parts, **options).classes == ["007", "7"]


@pytest.mark.parametrize("name", ["data.zarr", "data.h5"])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
@pytest.mark.mostly_long(but_every=3)
def test_sequences_gain_lengths_and_names(name, order):
    parts, expected = [], []
    for k in order:
        strings, y = dna.sequences(seed=k, length=20 + 15 * (k > 1))
        names = [f"s{k}é{row}" * (k % 2) for row in range(len(y))]
        rows = list(zip(names, y.tolist(), strings, strict=True))
        fasta = "".join(">{} label={}\n{}\n".format(*row) for row in rows)
        parts.append(fasta if k % 2 else dna.table(strings, y))
        expected += rows
    store, found = appended(files(*parts), name), {}
    for k in range(len(store.blocks)):
        labels = [store.classes[code] for code in store.block_labels(k)]
        strings = map(bytes.decode, letters(store.layout.to_sparse(store.block_rows(k))))
        rows = zip(store.block_names(k).tolist(), labels, strings, strict=True)
        found |= zip(store.block_positions(k).tolist(), rows, strict=True)
    assert [found[row] for row in range(store.rows)] == expected


def week():
    """Each day has a new town and a new word. Missing ages begin on the third."""
    days = [table(30, k, (f"town{k}", "Rome", "Oslo")) for k in range(7)]
    for k, day in enumerate(days):
        day["note"] += f" day{k}"
        day["age"] = day.age.fillna(1) if k < 2 else day.age
    return days


@pytest.mark.parametrize("way", ["files", "stores", "at once"])
def test_seven_days_of_a_table_give_the_store_of_one_conversion(way):
    parts = files(*(day.to_csv(index=False) for day in week()), ending="csv")
    flags = FLAGS | {"ngrams": 1}
    whole = streamsvm.convert(parts, "whole.zarr", **flags)
    if way != "files":
        parts[1:] = [streamsvm.convert(it, f"{it}.zarr", **flags) for it in parts[1:]]
    if way == "at once":
        store = streamsvm.convert(
            [streamsvm.convert(parts[0], "0.h5", **flags), *parts[1:]], "a.h5"
        )
    else:
        store = streamsvm.convert(appended(parts, **flags), "shuffled.zarr", seed=0)
    assert store.manifest.fingerprint == whole.manifest.fingerprint
    ours, theirs = (it.manifest.columns.design for it in (store, whole))
    assert (ours.value_columns, ours.values) == (theirs.value_columns, theirs.values)
    assert sorted(ours.words[0].split("\n")) == sorted(theirs.words[0].split("\n"))


def test_stores_that_were_read_in_other_ways_are_not_joined():
    first, second = week()[:2]
    store = streamsvm.convert(first, "a.zarr", **FLAGS)
    other = streamsvm.convert(second, "b.zarr", **FLAGS | {"categorical": None})
    for data, target, options in (
        ([store, other], "c.zarr", {}),
        (other, "a.zarr", {"append": True}),
    ):
        with pytest.raises(streamsvm.InputError, match="differ in which are numbers, categories"):
            streamsvm.convert(data, target, **options)


def test_later_words_get_names_when_the_record_is_full(monkeypatch):
    monkeypatch.setattr(vocabulary, "MOST_WORDS", 3)
    monkeypatch.setattr(vocabulary, "_LASTING_WORDS", 2)
    assert vocabulary.merged_words("1 a\n2 b\n3 c", "2 x\n4 d\n5 e") == "1 a\n2 b\n4 d"


def test_a_model_of_a_table_scores_the_grown_store_and_starts_the_next_run(caplog):
    days = week()[1:3]
    days[1].loc[:4, "label"] = 2
    model = streamsvm.train(streamsvm.convert(days[0], "data.zarr", **FLAGS)).model
    store, both = streamsvm.convert(days[1], "data.zarr", append=True), pd.concat(days)
    scores = model.decision_function(both)
    assert streamsvm.predict(model, store, scores=True) == pytest.approx(scores)

    is_right, is_known = (scores > 0) == both.label, both.label < 2
    for data in (store, both):
        found = streamsvm.evaluate(model, data)
        assert (found.rows, found.new_classes) == (60, [2])
        assert found.accuracy == pytest.approx(is_right.mean())
        assert found.balanced_error == pytest.approx(1 - is_right.groupby(both.label).mean().mean())
        assert found.auroc == pytest.approx(roc_auc_score(both.label[is_known], scores[is_known]))
    assert "never saw the class 2 of data.zarr. Such rows count as wrong, 5 in all" in caplog.text
    with pytest.raises(streamsvm.InputError, match="has the label 2, but the model knows 0, 1"):
        streamsvm.evaluate(model, days[0].assign(label=days[0].label + 1))
    warm, cold = (streamsvm.train(store, warm_start=it) for it in (model, None))
    assert warm.objective == pytest.approx(cold.objective, rel=2e-3)


def test_a_repeat_is_recognised_after_the_labels_became_measurements():
    appended([(X[:9], Y[:9]), (X[9:12], Y[9:12]), (X, FRACTIONS)])
    with pytest.raises(streamsvm.UsageError, match="these very 3 rows"):
        streamsvm.convert((X[9:12], Y[9:12]), "data.zarr", append=True)


def test_labels_beside_fasta_serve_evaluate():
    strings, y = dna.sequences()
    Path("sites.fa").write_text("".join(f">s\n{it}\n" for it in strings))
    Path("sites.labels").write_text("".join(f"{label}\n" for label in y))
    model = streamsvm.train((strings, y), wd_order=2).model
    assert streamsvm.evaluate(model, "sites.fa") == streamsvm.evaluate(model, (strings, y))


def test_a_store_can_be_the_input_and_unshuffled_rows_stay_in_order():
    new = streamsvm.convert((X[100:], Y[100:]), "new.h5")
    store = appended([(X[:100], Y[:100]), new], shuffle=False)
    positions = [store.block_positions(k) for k in range(len(store.blocks))]
    assert np.concatenate(positions).tolist() == list(range(240))
    assert np.array_equal(contents(store)[0], X.toarray())


def test_the_old_features_are_not_written_again():
    streamsvm.convert((X, Y), "data.zarr", block_size="4KiB")
    chunks = {path: path.stat().st_ino for path in Path("data.zarr/blocks").glob("*/values/c/0")}
    streamsvm.convert((X, Y - 1, np.arange(240.0)), "data.zarr", append=True)
    assert chunks
    assert chunks == {path: path.stat().st_ino for path in chunks}


FRAME = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4], "label": ["x", "y"]})


@pytest.mark.parametrize(
    ("first", "new", "options", "message"),
    [
        (FRAME, FRAME.assign(c=1.0), {}, "has the column 'c', but earlier parts"),
        (FRAME, FRAME.drop(columns="b"), {}, "lacks the column 'b'"),
        (FRAME, "1 1:2\n", {"format": "libsvm"}, "new rows have the indices of LIBSVM text"),
        (FRAME, FRAME.assign(label=[1, 2]), {}, "new rows have 1, 2.*--label-type text"),
        (FRAME, FRAME, {"hash_bits": 8}, "has no hashing"),
        (FRAME, FRAME, {"compress": True}, "has no compression"),
        (FRAME, FRAME, {"seed": 3}, "has the seed 0"),
        (FRAME, FRAME, {"multilabel": True}, "has one class for each row"),
        (FRAME, FRAME, {"overwrite": True}, "Pass one"),
        ((X, Y), (X[:, :50], Y), {}, "has 50 columns of features, but 60"),
        ((X, Y), (X, None), {}, "new rows have no labels"),
        ((X, Y), dna.sequences(), {}, "new rows have sequences"),
        (FRAME, FRAME.assign(a=["u", "v"]), {}, "'u' in column 'a' is not a number.*in the store"),
        (FRAME, pd.concat([FRAME] * 20).assign(a="u"), {}, "'u'.* where the store has numbers"),
        (FRAME, FRAME, {"missing": "mean"}, "store was not converted with --missing mean"),
        (FRAME.assign(a=""), FRAME, {}, "numbers such as '1' in the column 'a', but is empty"),
        (FRAME, '{"a":1,"b":2,"c":3,"label":"x"}\n', {}, "has the column 'c', but earlier parts"),
        (FRAME, FRAME.loc[[0] * 60].assign(label=FRACTIONS[:60]), {}, "rows have measurements"),
        ((X, FRACTIONS), (X, Y), {"label_type": "text"}, "has measurements for labels"),
        ("1 1:2\n", (X, Y), {}, "has the indices of LIBSVM text, but the new rows have 60"),
        ("1 1:2\n", "1 1:3\n1 1:x\n", {}, "line 2"),
    ],
)
def test_other_columns_and_settings_are_refused(first, new, options, message):
    def given(data, name):
        if isinstance(data, str):
            Path(name).write_text(data)
        return name if isinstance(data, str) else data

    streamsvm.convert(given(first, "first"), "data.zarr")
    new, before = given(new, "new"), snapshot(Path())
    with pytest.raises(streamsvm.StreamSVMError, match=message):
        streamsvm.convert(new, "data.zarr", append=True, **options)
    assert snapshot(Path()) == before


def test_an_append_may_repeat_the_flags_of_a_text():
    notes = FRAME.assign(note=["good film", "bad film"])
    flags = {"text": "note", "hash_bits": 6, "append": True}
    streamsvm.convert(notes, "data.zarr", **flags)
    assert streamsvm.convert(notes.assign(note="fine"), "data.zarr", **flags).rows == 4
    with pytest.raises(streamsvm.UsageError, match="has --hash-bits 6"):
        streamsvm.convert(notes, "data.zarr", **flags | {"hash_bits": 7})


def test_rows_are_added_twice_only_on_request(caplog):
    parts = files(*(libsvm_text(X[k::3], Y[k::3]) for k in range(3)))

    def rows_after(data, **options):
        return streamsvm.convert(data, "data.h5", append=True, **options).rows

    assert [rows_after(part) for part in (parts[0], parts[0])] == [80, 80]
    assert "already has the rows" in caplog.text
    with pytest.raises(streamsvm.UsageError, match="these very 80 rows"):
        rows_after(shutil.copy(parts[0], "copy.txt"))
    assert [rows_after(part) for part in (parts[1], parts[0], parts[1])] == [160] * 3
    with pytest.raises(streamsvm.UsageError, match=r"already has the rows of part1\.txt"):
        rows_after(parts[1:])
    parts[1].touch()
    with pytest.raises(streamsvm.UsageError, match="--allow-repeat"):
        rows_after(parts[1], block_size="1KiB")
    assert rows_after(parts[1], resume=True) == 160
    assert rows_after(parts[1], allow_repeat=True) == 240


@pytest.mark.parametrize(("name", "labels"), [("data.zarr", None), ("data.h5", [1, 0, 1])])
def test_each_file_of_the_first_conversion_is_recognised(name, labels):
    parts = files(*(libsvm_text(X[k::3], Y[k::3]) for k in range(3)))

    def rows_after(some, **options):
        own = labels and labels[some]
        return streamsvm.convert(parts[some], name, file_labels=own, **options).rows

    assert rows_after(slice(2)) == rows_after(slice(2), resume=True) == 160
    with pytest.raises(streamsvm.UsageError, match=r"already has the rows of part0\.txt"):
        rows_after(slice(3), append=True)
    assert rows_after(slice(1, 2), append=True) == 160
    assert rows_after(slice(2, 3), append=True) == 240


@pytest.mark.parametrize("name", ["data.zarr", pytest.param("data.h5", marks=pytest.mark.long)])
def test_a_kill_at_any_moment_leaves_a_whole_store_and_the_repeat_adds_the_rows_once(name):
    parts = files(libsvm_text(ONES[:20], Y[:20]), libsvm_text(X[20:40], Y[20:40] + 1))
    words, seen = ("convert", parts[1], name, "--append"), set()
    streamsvm.convert(parts[0], name)
    expected = streamsvm.convert(parts[1], name, append=True).manifest.fingerprint
    for turn in count():
        streamsvm.convert(parts[0], name, overwrite=True)
        call = 1 + turn * (9 if name == "data.zarr" else 11)
        if (killed := forked(*words, prelude=signal_at(call, signal.SIGKILL))).code == 0:
            break
        assert killed.code == -signal.SIGKILL
        (store := streamsvm.open_store(name)).verify()
        seen.add(store.rows)
        assert command(*words, *["--resume"] * (turn % 2)).code == 0
        assert streamsvm.open_store(name).manifest.fingerprint == expected
        assert {path.name for path in Path().iterdir()} == {name, "part0.txt", "part1.txt"}
    assert seen == {20, 40}


@pytest.mark.parametrize("multiclass", ["ovr", "softmax"])
@pytest.mark.parametrize("known", [(5, 13), (3, 8, 13)])
def test_an_earlier_model_scores_the_store_and_starts_the_next_run(known, multiclass):
    rows, y = many_classes()
    is_old, options = np.isin(y, known), {"multiclass": multiclass, "scale": "standard", "C": 0.05}
    store = streamsvm.convert((rows[is_old], y[is_old]), "data.zarr")
    model = streamsvm.train(store, **options).model
    streamsvm.train(store, output="m", max_passes=1, **options)
    store = streamsvm.convert((rows[~is_old], y[~is_old]), "data.zarr", append=True)

    expected = model.decision_function(contents(store)[0])
    assert streamsvm.predict(model, store, scores=True) == pytest.approx(expected)
    with pytest.raises(streamsvm.InputError, match=rf"other data \({is_old.sum()} rows.*now 300"):
        streamsvm.train(store, output="m", resume=True, **options)
    warm, cold = (streamsvm.train(store, warm_start=it, **options) for it in (model, None))
    assert warm.converged
    assert warm.objective == pytest.approx(cold.objective, rel=2e-3)


@pytest.mark.parametrize(("is_joint", "factor"), [(False, 1), (True, 0.5)])
def test_a_start_of_two_classes_gets_a_row_for_each_class(is_joint, factor):
    model = streamsvm.train((X, Y)).model
    start, w = with_all_classes(model, [-1, 0, 1], is_joint), factor * model.weights
    assert start.weights.tolist() == [*-w, *0 * w, *w]
