"""Tables as spreadsheets, pandas and R write them each give the expected rows or error."""

import gzip
import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamsvm
from streamsvm.readers.tables import roles
from tests.support.commands import command, process
from tests.support.data import contents

CLEAN = "size,höhe,wet,label\n0.25,-1500,1,süß\n0,2.5,0,sauer\n3,0.001,1,süß\n"
ROWS = [[0.25, -1500, 1], [0, 2.5, 0], [3, np.float32(0.001), 1]], ["süß", "sauer", "süß"]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(autouse=True)
def _notes(caplog):
    caplog.set_level(logging.INFO, "streamsvm")


def convert(text, **options):
    Path("data").write_bytes(text if isinstance(text, bytes) else text.encode())
    return streamsvm.convert("data", "data.zarr", overwrite=True, **options)


def each_cell(form):
    return re.sub("[^,\n]+", lambda cell: form.format(cell[0]), CLEAN)


def each_line(form):
    lines = CLEAN.splitlines()
    return "".join(form.format(line, k - 1 if k else "") + "\n" for k, line in enumerate(lines))


FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas in quotes": each_cell('"{}"').replace(".", ","),
    "quotes": each_cell('"{}"'),
    "padding": each_cell("  {}\t "),
    "padded quotes": each_cell(' "{}" '),
    "no-break spaces": each_cell("{}\u00a0"),
    "a title": f"Fruit, as measured in 2024\n\n{CLEAN}",
    "a padded title": f"Fruit,,,\n,,,\n{CLEAN}",
    "a title of three cells": f"Fruit,as,measured\n{CLEAN}",
    "a title with a number": f"Year:,2024,,\n{CLEAN}",
    "a title with a label's name": f"Target,Fruit,,\n{CLEAN}",
    "a hint for Excel": f"sep=;\n{EUROPEAN}",
    "comments": f"# fruit\n# {CLEAN}",
    "blank rows": CLEAN.replace("\n", "\n\n , ,,\n  \n"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "an end-of-file mark": f"{CLEAN}\x1a",
    "a byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-32": EUROPEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode()),
    "truth values": CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",false,"),
    "number spellings": CLEAN.replace("0.25", "+.25")
    .replace("-1500", "−1.5E3")
    .replace("\n3,", "\n3.,"),
    "pandas's index": each_line("{1},{0}"),
    "that index saved again": each_line("{1},{1},{0}").replace(",,", ",Unnamed: 0,"),
    "R's row names": each_line('"r{1}",{0}').replace('"r",', ""),
    "a last delimiter": each_line("{},"),
    "a last delimiter in the rows": each_line("{},").replace("label,", "label"),
    "a last delimiter in the header": CLEAN.replace("label", "label,"),
    "empty margins": each_line(",,{},,"),
    "the label first, in capitals": re.sub("(.*),(.*)", r"\2,\1", CLEAN).replace("label", "TARGET"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_the_same_table(form):
    store = convert(FORMS[form])
    X, y = contents(store)
    assert ((X.tolist(), y), store.info()["column_names"]) == (ROWS, ["size", "höhe", "wet"])
    assert store.manifest.fingerprint == convert(CLEAN).manifest.fingerprint


@pytest.mark.parametrize(
    ("text", "options", "rows", "labels"),
    [
        ("1,2,a\n3,4,b\n", {"label": 3}, [[1, 2], [3, 4]], ["a", "b"]),
        ("1,2,a,\n3,4,b,\n", {"label": "-1"}, [[1, 2], [3, 4]], ["a", "b"]),
        ("# note\n5,1,2\n6,3,4\n", {"label": 1}, [[1, 2], [3, 4]], [5, 6]),
        ("y,1,2\nn,3,4\ny,5,6\n", {"label": 1}, [[1, 2], [3, 4], [5, 6]], ["y", "n", "y"]),
        ("0,1,2\n5,1,2\n6,3,4\n", {"label": "0"}, [[1, 2], [3, 4]], [5, 6]),
        ("0,1,2\n5,1,2\n", {"label": 1, "header": False}, [[1, 2], [1, 2]], [0, 5]),
        ("400,410,kind\n1,2,a\n", {"label": "Kind"}, [[1, 2]], ["a"]),
        ("400,410,420\n1,2,3\n", {"label": "410", "header": True}, [[1, 3]], [2]),
        ("x,y\n1,+1\n2,1.0\n3,-1e0\n", {}, [[1], [2], [3]], [1, 1, -1]),
        ("x;y\n0,5;1,0\n2;2,5\n", {}, [[0.5], [2]], [1, 2.5]),
        ("x,y\n1,TRUE\n2,false\n", {}, [[1], [2]], [1, 0]),
        ("x,y\n1,true\n2,half-true\n", {}, [[1], [2]], ["true", "half-true"]),
        ("y,1,2\nn,3,4\nn,5,6\n", {"label": 1}, [[1, 2], [3, 4], [5, 6]], ["y", "n", "n"]),
        ("1,2,a\n3,4,target\n", {"label": 3}, [[1, 2], [3, 4]], ["a", "target"]),
        ("5,,,\n6,3,4,5\n", {"label": 1, "missing": "zero"}, [[0, 0, 0], [3, 4, 5]], [5, 6]),
        ("# a,b,y\n0,1,2\n3,4,5\n", {}, [[0, 1], [3, 4]], [2, 5]),
        ("0,1,2\n5,1,2\n0,1,2\n", {"label": "0"}, [[1, 2], [1, 2]], [5, 0]),
        ("x,spam\n1,spam\n2,ham\n", {"label": 2}, [[1], [2]], ["spam", "ham"]),
        ("of,x,y\nTotal,1,a\nTotal,2,b\n", {"drop": 1}, [[1], [2]], ["a", "b"]),
        ("5,1,2\n6,3,4\n", {"label": 0}, [[1, 2], [3, 4]], [5, 6]),
        ('x,y\n1,"a, ""b"""\n2,猫\n3,5" disk\n', {}, [[1], [2], [3]], ['a, "b"', "猫", '5" disk']),
        ("a,c,class\n1,2,cat\n3,4,attack\n", {}, [[1, 2], [3, 4]], ["cat", "attack"]),
        ("1,2,attack\n3,4,attack\n", {"label": 3}, [[1, 2], [3, 4]], ["attack"] * 2),
        ('id,x,note,y\nu1,1,"two\nlines",a\n', {"drop": "id,note"}, [[1]], ["a"]),
        ("at,x,y\n2024-01-01 12:30,1,a\n", {"drop": [1]}, [[1]], ["a"]),
        ("x,z,y\n,NA,a\n?,2,b\n", {"missing": "zero"}, [[0, 0], [0, 2]], ["a", "b"]),
        ('x,y\n"1,234",a\n"2,000.5",b\n', {"decimal": "point"}, [[1234], [2000.5]], ["a", "b"]),
        ("x;y\n1.234;a\n1,125;b\n", {"decimal": "comma"}, [[1234], [1.125]], ["a", "b"]),
        ("#1,2,0\n3,4,1\n", {"header": False, "drop": 1, "label": 3}, [[2], [4]], [0, 1]),
        ("#id,x,y\n#1,2,0\n#2,4,1\n", {"drop": 1}, [[2], [4]], [0, 1]),
        ("cat,?\ndog,2\n", {"label": 1, "missing": "zero"}, [[0], [2]], ["cat", "dog"]),
        ("1.5,cat\n3,rat\n", {"label": 2}, [[1.5], [3]], ["cat", "rat"]),
        ("seq,gc,y\nACGTAC,.5,0\n", {"drop": "seq"}, [[0.5]], [0]),
        ("x,y\n1,2\n", {"label": "none"}, [[1, 2]], [None]),
        ("x,y\n16777217,9007199254740993\n", {}, [[16777217]], [9007199254740993]),
    ],
)
def test_labels_headers_and_flags(text, options, rows, labels):
    X, y = contents(convert(text, **options))
    assert (X.tolist(), y) == (rows, labels)


@pytest.mark.parametrize(
    ("text", "options", "fault"),
    [
        ("a,b\n1,2\n", {}, "no column named label, target, class or y. Pass --label"),
        ("1,2\n3,4\n", {}, "has no header. Pass --label"),
        ("x,y,class\n1,2,3\n", {}, "'y', 'class' of data could be the label"),
        ("x,kind\n1,2\n", {"label": "knid"}, "--label names 'knid', but .* among them 'kind'"),
        ("x,y\n1,2\n", {"label": 3}, "--label names '3', but data has 2 columns"),
        ("x,y\n1,2\n", {"label": "y", "weight": 2}, "both name column 'y'"),
        ("x,x,y\n1,2,3\n", {}, "the column 'x' more than once"),
        ("x,y\n1,2\n", {"drop": "x"}, "no column left"),
        ("x,y\n", {}, "no rows"),
        ("1,abc,3\n1,2,3\n4,5,6\n", {"label": 1}, "line 1: .* Pass --header or --no-header"),
        ("400,410,kind\n" + "1,2,a\n3,4,b\n" * 5, {"label": -1}, "could be a header or a row"),
        ("x,z,y\n1,2,a\n\n3,,b\n", {}, "line 4: column 'z' is empty. Pass --missing zero"),
        ("x,z,y\n1,2,a\n3,NaN,b\n", {}, "line 3: column 'z' is empty"),
        ("1,2,\n3,4,\n" * 200 + "5,6,7\n", {"label": 1}, "line 401: '7' is in column 3"),
        ("x,day,y\n1,2024-05-01,a\n", {}, "dates or times in the column 'day'.*--drop day"),
        ("x,y\n1,a\n2,b\n3x,a\n", {}, "line 4: '3x' in column 'x' is not a number.*--on-error"),
        ("x,y\n1,a\n1_0,a\n2,b\n", {}, "line 3: '1_0' in column 'x' is not a number"),
        ("x,y\n1,a\n1e999,a\n", {}, "line 3: 'inf' in column 'x' is not finite"),
        ("x,y\n1e39,a\n", {"dtype": "float32"}, "line 2: .*--dtype float64"),
        ("x,y\n1,a\n2,\n", {}, "line 3: in column 'y', the label is empty"),
        ("x,y\n1,1\n2,0\n3,NA\n", {}, "line 4: the label is 'NA', but other rows have numbers"),
        ('x,y\n1,a\n2,"b\nc"\n', {}, r"line 3: in column 'y', 'b\\nc' is not a label"),
        ("x,y\n1,a\n2,b\n3\n", {}, "line 4: the row '3' has 1 cell, but others have 2"),
        ("x,y\n1,a\n2,b\n3,a,4\n", {}, "line 4: the row '3,a,4' has 3 cells"),
        ('x,y\n1,a\n2,b\n3,"a\n', {}, "line 4: .* a quote that is never closed"),
        ('x,y\n1,a\n2,b\n3,"a\n4,b\n', {}, "line 4: .* a quote that is never closed"),
        ("x,y\n1,a\n2,b\ny,x\na,3\n", {"on_error": "skip"}, "line 4: .* header in another order"),
        (f"Fruit,as,measured,here\n{CLEAN}", {}, "line 1: .* has the table's width.* Remove it"),
        ("id,x,y\na,1,1\nb,2,1\nTotal,3,2\n", {"drop": 1}, "line 4: .* spreadsheet's totals"),
        ("1,2,3,4\n5,6,7,8\n", {"drop": "0,1", "label": -1}, "columns 0 and 1 .* count from 1"),
        ("1,2,3,4\n5,6,7,8\n", {"drop": [2], "label": 0}, "columns 0 and 2 .* count from 1"),
        ("x;y\n1,234;a\n", {}, "'1,234' in column 'x' may have decimals or thousands"),
        ("x;y\n1.234;a\n", {}, "may have decimals or thousands. Pass --decimal"),
        ("x;y\n0,5;a\n1.234;b\n", {}, "line 3: '1.234' in column 'x' has a separator.*--decimal"),
        ("x,w,y\n1,-2,a\n", {"weight": "w"}, "line 2: '-2.0' in column 'w' is not a weight"),
        ("1 1:1\n", {"label": "y"}, "--label does not apply to LIBSVM text"),
    ],
)
def test_a_fault_is_named_with_its_remedy(text, options, fault):
    with pytest.raises(streamsvm.StreamSVMError, match=fault):
        convert(text, **options)
    assert [path.name for path in Path().iterdir()] == ["data"]


def test_skipping_drops_whole_rows_and_counts_lines_across_chunks(caplog):
    good = '1,"two\r\nlines",2,a\r\n' * 40_000
    store = convert(
        f"x,note,w,y\r\n{good}2,,,a\r\n3,b\r\n{good}x,,1,b\r\n",
        drop="note",
        weight="w",
        on_error="skip",
    )
    assert (store.rows, store.skipped, store.classes, store.weighted) == (80_000, 3, ["a"], True)
    assert re.findall(r"line (\d+)", caplog.text) == ["80002", "80003", "160004"]


def test_what_is_taken_for_a_header_or_a_label_is_said(caplog):
    convert(FORMS["a title"])
    assert "Took line 3 of data for its header" in caplog.text
    assert "The label of data is column 'label'" in caplog.text


def test_several_files_are_matched_by_name():
    Path("a").write_text("x,z,y\n1,2,a\n")
    Path("b").write_text("y;z;x\nb;4,5;3\n")
    Path("c").write_text("x,z,more,y\n1,2,3,a\n")
    X, y = contents(streamsvm.convert(["a", "b"], "data.zarr"))
    assert (X.tolist(), y) == ([[1, 2], [3, 4.5]], ["a", "b"])
    with pytest.raises(streamsvm.InputError, match="c has the column 'more', but earlier parts"):
        streamsvm.convert(["a", "c"], "other.zarr")


def test_a_table_may_be_far_wider_than_a_files_head(monkeypatch):
    frame = pd.DataFrame(np.arange(60_000).reshape(4, -1)).add_prefix("gene").assign(y=list("abab"))
    assert np.array_equal(contents(convert(frame.to_csv()))[0], frame.iloc[:, :-1])
    monkeypatch.setattr(roles, "MAX_COLUMNS", 15_000)
    with pytest.raises(streamsvm.InputError, match="15,002 columns, above the limit of 15,000"):
        convert(frame.to_csv())


def test_a_table_on_standard_input():
    assert command("convert", "-", "data.zarr", "--json", stdin=EUROPEAN).json["nonzeros"] == 7


ANSWERS = ["stay", "leave"], ["graz", "porto", "leeds"], ["basic", "plus"], ["n"]
SURVEY = [
    [np.random.default_rng([k, j]).choice(words) for j, words in enumerate(ANSWERS)]
    for k in range(220)
]


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("outcome,town,plan,member\n", {}),
        ("outcome,town,plan,member\n", {"header": True}),
        ("A survey\n\noutcome,town,plan,member\n", {"header": True}),
        ("", {}),
    ],
)
def test_no_row_of_words_is_taken_for_a_header_or_a_title(header, options):
    rows = [*SURVEY[:150], ["stay", "graz", "class", "y"], *SURVEY[150:198], [*SURVEY[0][:3], "y"]]
    text = header + "".join(",".join(row) + "\n" for row in rows)
    assert contents(convert(text, label=1, hash_bits=4, **options))[1] == [row[0] for row in rows]


WORDS = "town,plan,label\nleeds,plus,yes\nporto,basic,no\n"


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        (WORDS, WORDS, {"hash_bits": 6}),
        (WORDS, "\ufeff" + re.sub(r"\w+", r'"\g<0>"', WORDS), {"hash_bits": 6}),
        ("\ufeffyes,1,2\nno,2,3\n", "\ufeffyes,1,2\nno,2,3\n", {"label": 1}),
        (FORMS["R's row names"], FORMS["R's row names"], {}),
        (FORMS["CRLF"], FORMS["CRLF"], {}),
        (*[pd.DataFrame(np.eye(12)).to_csv(index=False)] * 2, {"label": 1}),
    ],
    ids=["header", "quoted header", "mark", "R", "CRLF", "numbered columns"],
)
def test_joined_files_give_the_rows_of_their_parts(first, second, options):
    X, y = contents(convert(first, **options))
    joined_X, joined_y = contents(convert(first + second, **options))
    assert (joined_X.tolist(), joined_y) == (X.tolist() * 2, y * 2)


def test_the_empty_parts_of_a_folder_are_passed_over():
    for name, text in {"_SUCCESS": "", "part-0": CLEAN, "part-1": "", "part-2": CLEAN}.items():
        Path(name).write_text(text)
    assert contents(streamsvm.convert(sorted(Path().iterdir()), "data.zarr"))[1] == ROWS[1] * 2


@pytest.mark.parametrize(
    "rows",
    [
        '3,"big,a\n4,low,b\n5,low,b\n',
        '3,"big,a\n4,low,b\n5,"low",b\n',
        '3,low,"a\n4,low,b\n5,low,b"\n',
        '3,"big,a\n4,low,b\n5,low,b"\n',
    ],
)
def test_a_stray_quote_is_never_skipped_with_the_rows_below_it(rows):
    with pytest.raises(streamsvm.InputError, match=r"line 22: .* has a quote that"):
        convert("x,note,y\n" + "1,low,a\n2,low,b\n" * 10 + rows, drop="note", on_error="skip")


@pytest.mark.parametrize(("sep", "decimal"), [(",", "."), (";", ",")])
def test_a_wide_table_is_read_a_row_at_a_time_like_any_other(sep, decimal):
    values = np.random.default_rng(0).normal(size=(6, 3000)).round(4)
    frame = pd.DataFrame(values).add_prefix("g").assign(wet=True, y=['a, "b"', "c"] * 3)
    frame.loc[2, "g7"] = np.nan
    text = frame.to_csv(sep=sep, decimal=decimal)
    X, y = contents(convert(text, missing="zero", dtype="float64"))
    assert np.array_equal(X, frame.iloc[:, :-1].astype(float).fillna(0))
    assert y == list(frame.y)
    with pytest.raises(streamsvm.InputError, match="line 4: column 'g7' is empty"):
        convert(text)
    with pytest.raises(streamsvm.InputError, match="line 4: '3x' in column 'g7' is not a number"):
        convert(frame.to_csv(sep=sep, decimal=decimal, na_rep="3x"))


def test_a_hundred_thousand_columns_fit_a_small_budget():
    X = np.random.default_rng(0).integers(3, size=(5, 100_000))
    lines = [",".join(f"g{k}" for k in range(X.shape[1])) + ",y"]
    lines += [",".join(map(str, [*row, k % 2])) for k, row in enumerate(X.tolist())]
    assert np.array_equal(contents(convert("\n".join(lines), memory="400MB"))[0], X)


def test_reading_tables_does_not_import_pandas():
    """The budget has no room for pandas, which many of pyarrow's calls import."""
    Path("a.csv").write_text(FORMS["truth values"] + "x,1,1,süß\n")
    frame = pd.read_csv("a.csv", nrows=3).astype({"label": "category", "höhe": str})
    frame.to_parquet("a.parquet")
    prelude = "import sys, streamsvm; streamsvm.convert('a.parquet', 'b.zarr')\n"
    prelude += "import atexit; atexit.register(lambda: print('pandas' in sys.modules))"
    outcome = process("convert", "a.csv", "a.zarr", "--on-error", "skip", prelude=prelude)
    assert (outcome.code, outcome.out.split()[-1]) == (0, "False")
