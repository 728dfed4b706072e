"""JSON Lines are a table, whether pyarrow parses a chunk or each line is parsed by itself."""

import gzip
import json
from pathlib import Path

import pytest

import streamsvm
from tests.support.commands import command
from tests.support.data import contents

ROWS = [
    {"x": 1, "user": {"town": "Oslo", "v": [1, 2]}, "label": "NA"},
    {"label": "EU", "user": {"v": [3, 4.5], "town": "Rome"}, "x": 2.5},
    {"x": -1, "user": {"v": [0, 1]}, "label": "NA"},
]
TEXT = "".join(f"{json.dumps(row)}\n" for row in ROWS)
MATRIX = [[1, 1, 2, 1, 0, 0], [2.5, 3, 4.5, 0, 1, 0], [-1, 0, 1, 0, 0, 1]]


@pytest.mark.parametrize(
    "text",
    [TEXT, TEXT.strip(), "\ufeff" + TEXT.replace("\n", "\r\n\r\n"), TEXT.replace("2.5", '"2.5"')],
)
def test_keys_are_columns_in_any_order_and_at_any_depth(text):
    Path("data").write_bytes(text.encode())
    store = streamsvm.convert("data", "data.zarr")
    assert store.manifest.columns.names == ("x", "user.town", "user.v[0]", "user.v[1]")
    assert (contents(store)[0].tolist(), store.classes) == (MATRIX, ["EU", "NA"])


def test_a_pipe_and_a_folder_of_compressed_parts_are_read():
    assert command("convert", "-", "piped.zarr", stdin=TEXT).code == 0
    assert contents(streamsvm.open_store("piped.zarr"))[0].tolist() == MATRIX
    for name, text in [("day=1/part-0", TEXT), ("day=1/part-1", ""), ("day=2/part-0", TEXT)]:
        (path := Path(f"data/{name}.json.gz")).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()))
    Path("data/_SUCCESS").touch()
    X = contents(streamsvm.convert("data", "data.zarr"))[0]
    assert X.tolist() == [[*row[:3], day, *row[3:]] for day in (1, 2) for row in MATRIX]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"x": 1, "y"', "is no JSON object"),
        ("[1, 0]", "is no JSON object"),
        ("null", "is no JSON object"),
        ('{"x": 1, "y": 0} {"x": 1, "y": 0}', "Extra data"),
        ('{"x": 1, "x": 2, "y": 0}', "a key twice"),
        ('{"x": ' + "[" * 10**5, "is no JSON object"),
        ('{"x": 1, "y": 0, "z": 3}', "the key 'z' is in none of the first rows"),
        ('{"x": 1' + "0" * 400 + ', "y": 0}', "not finite"),
        ('{"y": 0}', "'x' is empty"),
        ('{"x": 1}', "label is empty"),
    ],
    ids=range(10),
)
def test_a_bad_line_is_named_or_skipped(line, message):
    good = '{"x": 1, "y": 1}' + " " * 500 + "\n"
    Path("data").write_text(f"{good * 2200}{line}\n{good}")
    with pytest.raises(streamsvm.InputError, match=f"data, line 2201: .*{message}"):
        streamsvm.convert("data", "data.zarr")
    store = streamsvm.convert("data", "data.zarr", on_error="skip")
    assert (store.rows, store.skipped) == (2201, 1)


@pytest.mark.parametrize(
    "text", [json.dumps(ROWS), json.dumps(ROWS[0], indent=1), f"// Rows\n{TEXT}"]
)
def test_other_json_is_told_how_to_become_lines(text):
    Path("data").write_text(text)
    with pytest.raises(streamsvm.InputError, match="jq -c"):
        streamsvm.convert("data", "data.zarr")
