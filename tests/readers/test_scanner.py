"""The compiled parser agrees with Python's `float` and scikit-learn's loader on generated text."""

import random
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from streamsvm import InputError
from streamsvm.options import InputOptions
from streamsvm.readers.batch import CHUNK_BYTES, MAX_INDEX, MAX_VALUE
from streamsvm.readers.decimals import all_survive_float32
from streamsvm.readers.libsvm import LibsvmReader, parse_line
from streamsvm.readers.libsvm_scanner import LABEL_SLOTS
from streamsvm.readers.reader import Reading
from streamsvm.readers.streams import TextSource
from tests.support.data import as_csr
from tests.support.numbers import near_a_tie, plain_spelling, spelling


def read(text, chunk_bytes=CHUNK_BYTES, **reading):
    Path("data").write_bytes(text)
    reader = LibsvmReader(
        [TextSource(Path("data"))], Reading(2, 0, "float64", InputOptions(**reading)), chunk_bytes
    )
    with ThreadPoolExecutor(2) as pool:
        batches = list(reader.batches(pool))
    X = sparse.vstack([as_csr(batch.rows, MAX_INDEX + 1) for batch in batches], format="csr")
    return X, [reader.encoder.labels[code] for batch in batches for code in batch.labels]


@pytest.mark.parametrize("draw", [spelling, plain_spelling, near_a_tie])
def test_values_are_what_float_gives(draw):
    rng = random.Random(0)
    numbers = [draw(rng) for _ in range(30_000)] + ["9007199254740993", "4.9e-324", "1e23"]
    X, _ = read("".join(f"1 1:{number} 2:1\n" for number in numbers).encode())
    assert X[:, :2].toarray()[:, 1].tolist() == [float(number) for number in numbers]


@pytest.mark.parametrize("chunk_bytes", [1, 7, 64, 1000, CHUNK_BYTES])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_rows_are_scikit_learns_wherever_chunks_end(chunk_bytes, end):
    rng = random.Random(chunk_bytes)
    lines = []
    for _ in range(200):
        indices = sorted(rng.sample(range(500), rng.randint(0, 9)))
        pairs = [f"{index}:{spelling(rng)}" for index in indices]
        note = rng.choice(["", "", " # 1:2"])
        lines.append(rng.choice([" ", "\t", "  "]).join([rng.choice(["1", "-1", "+2.5"]), *pairs]))
        lines[-1] += note
    X, y = read(end.join(lines).encode(), chunk_bytes)
    expected_X, expected_y = load_svmlight_file("data", n_features=500, zero_based=True)
    assert np.array_equal(X[:, :500].toarray(), expected_X.toarray())
    assert y == expected_y.tolist()


@pytest.mark.parametrize("end", [" ", "  ", "\t", "\r\n1 ", "#\n1 "])
def test_pairs_are_read_at_every_length_of_index_and_fraction(end):
    indices = ["123456789"[:digits] for digits in range(1, 10)]
    for sign in ("", "-", "+"):
        numbers = [f"{sign}7.{('987654321' * 4)[:decimals]}" for decimals in range(36)]
        lines = ("1 " + "".join(f"{j}:{number}{end}" for j in indices) for number in numbers)
        X, _ = read("\n".join(lines).encode())
        assert X.indices.tolist() == [int(j) for _ in numbers for j in indices]
        assert X.data.tolist() == [float(number) for number in numbers for _ in indices]


def test_on_mutated_lines_the_scanner_agrees_with_the_plain_grammar():
    rng = random.Random(0)
    lines, expected = [], []
    for _ in range(20_000):
        line = bytearray(b"-1 qid:3 40:-1.25 12:0.12345678901 9:0.5 7:-5e-3 300:1 # x")
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len("-1 "), len(line))
            line[place : place + rng.randint(0, 2)] = rng.choices(b"019.:-+e #\tq\xff", k=1)
        lines.append(line.decode("latin-1").encode())
        with suppress(ValueError):
            pairs = parse_line(lines[-1], MAX_VALUE).pairs
            expected.append({index: value for index, value in pairs.items() if value})
    X, _ = read(b"\n".join(lines), on_error="skip")
    spans = map(slice, X.indptr, X.indptr[1:])
    found = [dict(zip(X.indices[span].tolist(), X.data[span], strict=True)) for span in spans]
    assert 2000 < len(expected) < 18_000
    assert found == expected


def test_a_value_survives_float32_if_it_is_that_float32s_shortest_decimal():
    rng = random.Random(0)
    for _ in range(5000):
        (single,) = struct.unpack("f", struct.pack("I", rng.randrange(0x00800000, 0x7F000000)))
        shortest = float(str(np.float32(single)))
        assert all_survive_float32(np.array([shortest, -shortest]))
        assert not all_survive_float32(np.array([shortest * (1 + 1e-12)]))


def test_more_labels_than_codes_look_like_regression():
    with pytest.raises(InputError, match="looks like regression"):
        read("".join(f"{k}.5 1:1\n" for k in range(66_000)).encode())


def test_labels_beyond_the_scanners_table_are_read_all_the_same():
    spellings = [f"{'0' * (k % 200)}{k // 200}" for k in range(LABEL_SLOTS // 2 + 500)]
    _, y = read("\n".join(spellings).encode(), label_type="number")
    assert y == list(map(int, spellings))
