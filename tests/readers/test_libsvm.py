"""Each form that users' LIBSVM files take gives the expected rows or error."""

import re
from pathlib import Path

import numpy as np
import pytest

import streamsvm
from tests.support import reference
from tests.support.data import contents, libsvm_text, synthetic

CLEAN = ([[0.25, 0, 2], [0, -1.5, 0]], [1, -1])


@pytest.mark.parametrize(
    "text",
    [
        "1 1:0.25 3:2\n-1 2:-1.5\n",
        "1 0:0.25 2:2\n-1 1:-1.5\n",
        "1 qid:7 1:0.25 3:2\n-1 qid:7 2:-1.5\n",
        "# note\n\n1 1:0.25 3:2 # see 9:9\n   \n-1 2:-1.5#\n",
        "1 1:0.25 3:2\r\n-1 2:-1.5\r\n",
        "1 1:0.25 3:2\r-1 2:-1.5\r",
        "\ufeff1 1:0.25 3:2\n\ufeff-1 2:-1.5\n\x1a",
        "1 1:0.25 3:2\n-1 2:-1.5",
        "1\t1: .25   3:\t2 \n -1 2:-1.5\t\n",
        "1\u00a01:0.25 3:2\n-1 2:-1.5\n",
        "+1.0 1:25E-2 3:2.\n-1e0 002:-0.15e+1\n",
        "1 3:2 1:0.25\n-1 2:-1.5 1:0\n",
        "1 1:0.25 3:2\n-1 2:-1.5\n".encode("utf-16"),
    ],
)
def test_spellings_of_the_same_rows(convert_text, text):
    X, y = contents(convert_text(text))
    assert (X.tolist(), y) == CLEAN


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 0:2 3:1\n", {"index_base": 0, "features": 4}),
        ("1 2:2 3:1\n", {"index_base": 1, "features": 3}),
        ("1 1:1\n+1.0 1:2\n1e0 1:3\n", {"classes": [1], "class_counts": [3]}),
        ("spam 1:2\nham 2:1\nspam 2:1\n", {"classes": ["ham", "spam"], "class_counts": [1, 2]}),
        ("می\u200cرود 1:2\nنه 2:1\n", {"class_counts": [1, 1]}),
        ("PAR1 1:2\na|b 2:1\n", {"classes": ["PAR1", "a|b"]}),
        ("été 1:2\n冬 2:1\n", {"classes": ["été", "冬"]}),
        ("0.5 1:2\n10 1:1\n9 1:1\n", {"classes": [0.5, 9, 10]}),
        ("9007199254740993 1:1\n9007199254740992 1:1\n", {"class_counts": [1, 1]}),
        ("-1\n1 4:0\n", {"rows": 2, "features": 4, "nonzeros": 0}),
        ("1:2 3:1\n2:1\n", {"rows": 2, "classes": []}),
        ("1 1:0.123457\n", {"dtype": "float32"}),
        ("1 1:16777216\n", {"dtype": "float32"}),
        ("1 1:16777217\n", {"dtype": "float64"}),
        ("1 1:1e-60\n", {"dtype": "float64"}),
        ("1 1:1 9:1.0\n", {"dtype": None, "layout": "binary-csr"}),
    ],
)
def test_what_is_recorded(convert_text, text, expected):
    info = convert_text(text).info()
    assert {key: info[key] for key in expected} == expected


FAULTS = [
    ("1 2:1 2:3", "index 2 is repeated in '2:3'"),
    ("1 5:1 2:0 5:1", "index 5 is repeated"),
    ("2,5 1:1", "'2,5' has a separator in it, as in multi-label"),
    ("1 1:nan", "'1:nan' is not finite"),
    ("1 1:-inf", "'1:-inf' is not finite"),
    ("1 1:1e999", "'1:1e999' is not finite"),
    ("1 1:1e200", "'1:1e200' is beyond"),
    ("nan 1:1", "'nan' is not a finite number"),
    ("1 4294967297:1", "'4294967297:1' is above the limit"),
    ("1 268435457:1", "convert and train with --hash-bits"),
    ("1 18446744073709551617:1", "is above the limit"),
    ("1 1:0.52:0.3", "'1:0.52:0.3' is not a number"),
    ("1 1:0,5", "'1:0,5' is not a number"),
    ("1 1:1_0", "'1:1_0' is not a number"),
    ("1 1:2 7", "'7' is not an index:value pair"),
    ("1 -3:1", "'-3:1' is not a whole number"),
    ("1 3:", "'3:' is missing"),
    ("2 3 2", "header of counts"),
    ("spam 1:1", "the label is 'spam', but other rows have numbers"),
    ("1:1 2:1", "the label is missing"),
    ("#N/A 1:1", "the label is '#N/A'"),
]


@pytest.mark.parametrize(("line", "fault"), FAULTS)
def test_a_bad_line_is_named(convert_text, line, fault):
    text = f"1 1:1\n\n-1 2:1\n{line}"
    with pytest.raises(streamsvm.InputError, match=f"^data.libsvm, line 4: .*{re.escape(fault)}"):
        convert_text(text)
    assert [path.name for path in Path().iterdir()] == ["data.libsvm"]


def test_skipping_drops_each_bad_row_whole_and_says_where(convert_text, caplog):
    text = "".join(f"1 1:{k + 2}\n-1 1:-{k + 2}\n{line}\n" for k, (line, _) in enumerate(FAULTS))
    store = convert_text(text, on_error="skip")
    X, y = contents(store)
    assert X.tolist() == [[sign * (k + 2)] for k in range(len(FAULTS)) for sign in (1, -1)]
    assert (y, store.skipped) == ([1, -1] * len(FAULTS), len(FAULTS))
    assert f"Skipped {len(FAULTS)} bad rows:\n  data.libsvm, line 3: index 2" in caplog.text


def test_lines_are_counted_across_chunks(convert_text):
    with pytest.raises(streamsvm.InputError, match="line 600001: "):
        convert_text("1 1:1 2:1\r\n" * 600_000 + "1 1:x\r\n")


def test_lines_are_counted_within_each_file():
    Path("a").write_text("1 1:1\n" * 5)
    Path("b").write_text("1 1:1\n1 x\n")
    with pytest.raises(streamsvm.InputError, match=r"^b, line 2: "):
        streamsvm.convert(["a", "b"], "data.zarr")


@pytest.mark.parametrize(
    ("text", "fault"),
    [(b"", "no rows"), (b"# only a note\n", "no rows"), (b"\x89PNG\r\n\0\0", "binary file")],
)
def test_a_file_without_rows_is_refused(convert_text, text, fault):
    with pytest.raises(streamsvm.InputError, match=fault):
        convert_text(text)


def test_a_line_may_be_longer_than_a_chunk_but_not_than_the_budget(convert_text):
    width = 700_000
    text = "-1 1:3\n1 " + " ".join(f"{j + 1}:2" for j in range(width)) + "\n"
    X, _ = contents(convert_text(text))
    assert np.array_equal(X[1], np.full(width, 2))
    with pytest.raises(streamsvm.InputError, match=r"line 2: the line has no end.*--memory"):
        convert_text(text, memory="350MB")


def test_float32_on_request_rounds_but_does_not_overflow(convert_text):
    X, _ = contents(convert_text("1 1:16777217\n", dtype="float32"))
    assert X.tolist() == [[16777216]]
    with pytest.raises(streamsvm.InputError, match="--dtype float64"):
        convert_text("1 1:1e39\n", dtype="float32")


def test_a_first_line_of_counts_or_of_text_is_never_a_class(convert_text):
    with pytest.raises(streamsvm.InputError, match="line 1: '2 3 2' looks like a header of counts"):
        convert_text("2 3 2\n1 1:1\n-1 2:1\n")
    assert convert_text("2 3 2\n1 1:1\n-1 2:1\n", on_error="skip").classes == [-1, 1]
    with pytest.raises(streamsvm.InputError, match="line 1: the label is 'python'"):
        convert_text("python 2:2.5\n2.0 5:1\n3.0 20:27\n")


@pytest.mark.parametrize("line", ["1,0 2:2.5 10:-5", "1,0\t2:2.5\t10:-5", "1 1:0,5 2:0,25"])
def test_commas_on_every_line_do_not_make_a_table(convert_text, line):
    with pytest.raises(streamsvm.InputError, match=r"line 1: .*(multi-label|is not a number)"):
        convert_text(f"{line}\n" * 3)


def test_a_line_with_no_end_stops_at_the_limit_whatever_the_budget(convert_text, monkeypatch):
    for module in ("text", "streams"):
        monkeypatch.setattr(f"streamsvm.readers.{module}.MAX_LINE_BYTES", 5 * 2**20)
    with pytest.raises(streamsvm.InputError, match=r"line 2: .* no end within 5\.24 MB.*the limit"):
        convert_text("1 1:1\n1 " + "1:1 " * 2**22, memory="100GB")


@pytest.mark.parametrize("shuffle", [True, False])
def test_rows_sorted_by_label_give_the_same_optimum(convert_text, shuffle):
    X, y = synthetic()
    order = np.argsort(y, kind="stable")
    store = convert_text(libsvm_text(X[order], y[order]), shuffle=shuffle, block_size="8KiB")
    assert shuffle or len(set(store.block_labels(0))) == 1
    reference.assert_certified(streamsvm.train(store, loss="hinge"), X, y, reference.optimum(X, y))


@pytest.mark.parametrize("solver", ["auto", "dcd", "alm", "ocas", "pegasos"])
@pytest.mark.mostly_long(but_every=3)
def test_badly_scaled_columns_are_never_a_false_success(convert_text, solver):
    result = streamsvm.train(convert_text("1 1:1000000 2:1\n-1 1:1000000 2:-1\n"), solver=solver)
    assert result.lower_bound <= 0.5 * (1 + 1e-9)  # w = (0, 1) has no loss.
    assert result.converged == (result.gap <= 1e-3)
    assert result.objective <= 0.5 / (1 - 1e-3) or (solver != "auto" and not result.converged)
