"""Categories are told from free text and ids, and one refusal lists the flags a table needs."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamsvm
from tests.support.commands import command
from tests.support.data import contents

RNG = np.random.default_rng(0)
ROWS = 3000
FRAME = pd.DataFrame({"x": RNG.normal(size=ROWS), "label": np.arange(ROWS) % 2})
IDS = [f"u{k}" for k in range(ROWS)]
REVIEWS = [" ".join(RNG.choice(list("abcdefgh"), 12)) for _ in range(ROWS)]
REMARKS = [it if k % 3 else "no comment" for k, it in enumerate(REVIEWS)]


@pytest.fixture(params=["csv", "parquet", "frame"])
def saved(request):
    def save(frame):
        if request.param == "frame":
            return frame
        getattr(frame, f"to_{request.param}")("data", index=False)
        return "data"

    return save


def convert(data, **options):
    return streamsvm.convert(data, "data.zarr", overwrite=True, **options)


@pytest.mark.parametrize("hash_bits", [None, 8])
@pytest.mark.parametrize("cells", [IDS, REVIEWS, REMARKS], ids=["ids", "reviews", "remarks"])
def test_free_text_and_ids_are_no_categories_unless_named(saved, cells, hash_bits):
    data = saved(FRAME.assign(note=cells))
    with pytest.raises(
        streamsvm.InputError, match=f"so pass --{'drop' if cells is IDS else 'text'} note"
    ) as refusal:
        convert(data, hash_bits=hash_bits)
    assert "--hash-bits" not in str(refusal.value)
    assert convert(data, hash_bits=8, categorical="note").info()["nonzeros"] > 1.9 * ROWS


def test_many_categories_are_told_from_ids_though_the_first_rows_all_differ(saved):
    store = convert(saved(FRAME.assign(site=IDS[:1000] * 3)), hash_bits=8)
    assert store.info()["nonzeros"] > 1.9 * ROWS


@pytest.mark.parametrize("hash_bits", [None, 10])
def test_numbers_are_categories_on_request_and_the_model_remembers(saved, hash_bits):
    sites = np.arange(60) % 6 + 1000
    data = saved(pd.DataFrame({"site": sites, "label": sites % 2}))
    model = streamsvm.train(data, hash_bits=hash_bits, categorical="site").model
    assert np.array_equal(streamsvm.predict(model, data), sites % 2)  # No line would part them.


def test_lists_are_no_categories_even_on_request():
    pd.DataFrame({"v": [[1], [2]], "label": [0, 1]}).to_parquet("data")
    with pytest.raises(streamsvm.InputError, match="lists or records in the column 'v'"):
        convert("data", hash_bits=4, categorical="v")


def test_codes_that_were_saved_as_floats_are_not_scored_as_unknown_ones():
    Path("train").write_text("code,label\n" + "A1,1\nB2,0\nC3,1\n101,1\n102,0\n" * 4)
    Path("test").write_text("code,label\n101.0,1\n102.0,0\n")
    model = streamsvm.train("train", hash_bits=10).model
    with pytest.raises(streamsvm.InputError, match=r"'101\.0' in the column 'code'"):
        streamsvm.predict(model, "test")
    assert streamsvm.predict(model, pd.read_csv("test")).tolist() == [1, 0]


def test_two_spellings_of_no_category_are_one_only_on_request(saved):
    data = saved(pd.DataFrame({"region": ["NA", None, "EU", "AS"], "label": [1, 0, 1, 0]}))
    with pytest.raises(streamsvm.InputError, match=r"'' and 'NA' in the column 'region'"):
        convert(data, hash_bits=8)
    assert contents(convert(data, hash_bits=8, missing="zero"))[0].sum(1).tolist() == [0, 0, 1, 1]


def test_one_refusal_lists_every_flag_that_a_file_needs():
    rows = [
        f"u{k};{'Köln' if k % 3 else 'Graz'};{'' if k == 900 else '1,250'};{k};{'ab'[k % 2]}\n"
        for k in range(1000)
    ]
    Path("data.csv").write_text("id;town;2023;2024;kind\n" + "".join(rows), "cp1252")
    refusal = command("convert", "data.csv", "data.zarr").err
    flags = {
        "--encoding": "cp1252",
        "--decimal": "comma",
        "--label": "kind",
        "--missing": "zero",
        "--drop": "id",
    }
    assert {*flags, "--header"} <= set(re.findall(r"--[a-z-]+", refusal))
    words = (word for pair in flags.items() for word in pair)
    outcome = command("convert", "data.csv", "data.zarr", "--header", *words, "--json")
    assert outcome.json["rows"] == 1000


def test_the_refusal_of_a_typed_table_lists_them_too(saved):
    frame = FRAME.assign(x=FRAME.x.where(FRAME.index != 2500), a="Oslo", b="Rome", id=IDS)
    frame["at"] = pd.Timestamp("2024-01-02")
    with pytest.raises(streamsvm.InputError) as refusal:
        convert(saved(frame.rename(columns={"label": "kind"})))
    for remedy in ("--label", "--drop id", "'at'", "--missing"):
        assert remedy in str(refusal.value)
