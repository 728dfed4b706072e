"""All readers are checked on seeded random input. Mutations also run with bounds checks on."""

import csv
import io
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import streamsvm
from streamsvm.readers.tables import csv_reader
from tests.support.data import contents
from tests.support.mutations import FORMATS, mutants, read_all
from tests.support.numbers import near_a_tie, plain_spelling, spelling


@pytest.mark.parametrize("chunk_bytes", [1, 50, 1000, 10**6])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_a_table_is_what_csv_and_float_give_wherever_chunks_end(
    chunk_bytes, delimiter, monkeypatch
):
    monkeypatch.setattr(csv_reader.CsvReader.__init__, "__defaults__", (chunk_bytes,))
    monkeypatch.setattr(csv_reader, "CHUNK_BYTES_PER_COLUMN", 0)
    rng, text = random.Random(f"{chunk_bytes}{delimiter}"), io.StringIO()
    quoting, end = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\r\n", "\n"])
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=end)
    text.write(f"A title{end * 3}")
    writer.writerow(["a", "two\nlines", "b", "c", "y"])
    numbers, labels = [], []
    for _ in range(150):
        numbers.append([draw(rng) for draw in (spelling, plain_spelling, near_a_tie)])
        labels.append(rng.choice(["a,b", 'say "c"', "d;e", "é"]))
        a, b, c = (it.replace(".", ",") if delimiter == ";" else it for it in numbers[-1])
        writer.writerow(
            [a, "".join(rng.choices('x"\n,;\t ', k=rng.randint(0, 5))), b, c, labels[-1]]
        )
        text.write(end * (rng.random() < 0.1))
    Path("data").write_bytes(text.getvalue().encode())
    X, y = contents(streamsvm.convert("data", "data.zarr", dtype="float64", drop=2))
    assert (X.tolist(), y) == ([list(map(float, row)) for row in numbers], labels)


@pytest.mark.parametrize("seed", range(24))
def test_export_then_convert_is_lossless(seed):
    rng = random.Random(seed)
    draw = rng.choice([spelling, plain_spelling, lambda _: "1", lambda it: f"{it.gauss():.4g}"])
    labels = rng.choice([["1", "-1"], ["0.5", "7", "1e30"], ["ham", "été", "=x"], [""]])
    base, width = rng.randint(0, 1), rng.choice([1, 6, 300, 70_000])
    lines = [
        " ".join([rng.choice(labels), *(f"{j + base}:{draw(rng)}" for j in columns)])
        for _ in range(rng.randint(1, 200))
        for columns in [rng.sample(range(width), rng.randint(not labels[0], min(width, 6)))]
    ]
    Path("text").write_text("\n".join(lines))
    np.savetxt("weights", [rng.choice([0, 1, rng.random()]) for _ in lines])
    options = {"block_size": 4096, "compress": rng.random() < 0.5}
    first = streamsvm.convert(
        "text", rng.choice(["a.zarr", "a.h5"]), weight_file="weights", **options
    )
    streamsvm.export(first, "out", weight_file="out.weights")
    second = streamsvm.convert("out", "b.zarr", weight_file="out.weights", **options)
    assert second.manifest.fingerprint == first.manifest.fingerprint


@pytest.mark.parametrize("name", FORMATS)
def test_mutated_bytes_give_rows_or_an_error_that_says_where(name):
    outcomes = [read_all(content, name) for content in mutants(name, seed=0, count=250)]
    errors = [it for it in outcomes if it]
    assert 0 < len(errors) < len(outcomes)
    assert all("data" in error and error.endswith(".") for error in errors)
    if name == "libsvm":
        assert all(
            re.match(r"data, line \d+: |data (is a binary file|has the labels)", error)
            for error in errors
        )


@pytest.mark.long
def test_no_mutation_makes_a_compiled_loop_read_out_of_bounds(tmp_path):
    checked = {
        "NUMBA_BOUNDSCHECK": "1",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": str(Path(__file__).parents[2]),
    }
    words = sys.executable, "-m", "tests.support.mutations", "600", "libsvm", "csv"
    outcome = subprocess.run(
        words, env=os.environ | checked, capture_output=True, text=True, timeout=400
    )
    assert (outcome.returncode, outcome.stderr) == (0, "")
    assert outcome.stdout.startswith("bounds checks on")
