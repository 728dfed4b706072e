#!/usr/bin/env python3
"""Write a seeded synthetic data set as LIBSVM text.

text    like rcv1: 47,236 Zipf-distributed features, about 80 tf-idf values a row, unit length
tall    like HIGGS: 28 dense correlated columns, very noisy labels
clicks  like click logs: 39 ones a row in a million columns

The planted model depends on the shape and the classes alone, so a set with another seed is a test
set.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numba
import numpy as np

from streamsvm.blocks.layout import rows_from_cells
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import trailing_zeros
from streamsvm.store.libsvm_text import format_rows
from streamsvm.system.resources import usable_cores
from streamsvm.system.threads import ordered_map

BATCH_ROWS = 10_000
FEATURES = {"text": 47_236, "tall": 28, "clicks": 1_000_000}

# Draws some rows and their scores: one whose sign is the label, or one for each of many classes.
Draw = Callable[[np.random.Generator, int], tuple[SparseRows, np.ndarray]]


def six_digits(values: np.ndarray) -> np.ndarray:
    scale = 10.0 ** (5 - np.floor(np.log10(np.abs(values) + 1e-30)))
    return (np.rint(values * scale) / scale).astype(np.float32)


def zipf_ranks(rng: np.random.Generator, size, count, offset: float) -> np.ndarray:
    """Ranks below `count`, with chances proportional to 1 / (rank + offset)."""
    return (offset * ((count / offset + 1) ** rng.random(size) - 1)).astype(np.int32)


@numba.njit(nogil=True, error_model="numpy")
def _tf_idf(lengths: np.ndarray, words: np.ndarray, idf: np.ndarray) -> tuple:
    """Turn documents of words into sparse rows of unit length, with values of six digits.

    A bitmap sorts each row's words, several times faster than comparisons would.
    """
    indptr, indices = np.zeros(len(lengths) + 1, np.uint64), np.empty(len(words), np.int32)
    values, row = np.empty(len(words), np.float32), np.empty(len(idf))
    counts, bitmap = np.zeros(len(idf), np.int32), np.zeros(len(idf) // 64 + 1, np.uint64)
    tf, read, filled = 1 + np.log(np.arange(lengths.max() + 1)), 0, 0
    for i, length in enumerate(lengths):
        for word in words[read : read + length]:
            counts[word] += 1
            bitmap[word >> 6] |= np.uint64(1) << np.uint64(word & 63)
        read, size, squares = read + length, 0, 0.0
        for k in range(len(bitmap)):
            while bitmap[k]:
                column = 64 * k + trailing_zeros(bitmap[k])
                bitmap[k] &= bitmap[k] - np.uint64(1)
                indices[filled + size], row[size] = column, tf[counts[column]] * idf[column]
                counts[column] = 0
                squares += row[size] ** 2
                size += 1
        for k in range(size):
            value = row[k] / np.sqrt(squares)
            scale = 1e6 if value >= 0.1 else 1e7 if value >= 0.01 else 1e8
            values[filled + k] = np.rint(value * scale) / scale
        filled += size
        indptr[i + 1] = filled
    return indptr, indices[:filled], values[:filled]


def text(world: np.random.Generator, each: tuple[int, ...]) -> Draw:
    features, offset, mean_words = FEATURES["text"], 10.0, 90
    columns = world.permutation(features).astype(np.int32)
    chance = 1 / (np.arange(features) + offset) / np.log(features / offset + 1)
    idf, truth = np.empty(features), world.normal(size=(features, *each))
    idf[columns] = 1 - np.log(-np.expm1(-mean_words * chance))

    def draw(rng, count):
        words = 1 + rng.lognormal(np.log(mean_words) - 0.125, 0.5, count).astype(int)
        chances = rng.random(words.sum())
        ranks = offset * np.expm1(chances * np.log(features / offset + 1))
        rows = SparseRows(*_tf_idf(words, columns[ranks.astype(np.int32)], idf))
        return rows, rows.matrix(features) @ truth + rng.normal(0, 0.3, (count, *each))

    return draw


def tall(world: np.random.Generator, each: tuple[int, ...]) -> Draw:
    features = FEATURES["tall"]
    mixing = np.eye(features) + world.normal(0, 0.2, (features, features))
    mixing /= np.linalg.norm(mixing, axis=0)
    truth = world.normal(size=(features, *each))
    truth /= np.linalg.norm(mixing @ truth, axis=0)

    def draw(rng, count):
        X = rng.normal(size=(count, features)) @ mixing
        return rows_from_cells(six_digits(X)), X @ truth + 0.1 + rng.normal(0, 2, (count, *each))

    return draw


def clicks(world: np.random.Generator, each: tuple[int, ...]) -> Draw:
    features, fields = FEATURES["clicks"], 39
    sizes = np.geomspace(4, 250_000, fields)
    sizes = np.maximum(sizes * features / sizes.sum(), 2).astype(int)
    sizes[-1] += features - sizes.sum()
    ends = np.cumsum(sizes)
    truth = world.normal(size=(features, *each)) / np.sqrt(fields)

    def draw(rng, count):
        # Counting down from each field's end makes the last column a common one.
        indices = ends - 1 - zipf_ranks(rng, (count, fields), sizes, 1.0)
        rows = SparseRows(fields * np.arange(count + 1, dtype=np.uint64), indices.ravel(), None)
        return rows, truth[indices].sum(axis=1) - 0.8 + rng.normal(0, 1, (count, *each))

    return draw


SHAPES = {"text": text, "tall": tall, "clicks": clicks}


def _drawing(shape: str, rows: int, seed: int, classes: int) -> Callable[[int], tuple]:
    """The rows and the class codes of the batch that starts at a row."""
    each = () if classes == 2 else (classes,)
    draw = SHAPES[shape](np.random.default_rng(list(shape.encode())), each)

    def batch(start: int) -> tuple[SparseRows, np.ndarray]:
        drawn, scores = draw(np.random.default_rng([seed, start]), min(BATCH_ROWS, rows - start))
        return drawn, (scores.argmax(axis=1) if each else scores > 0).astype(np.uint16)

    return batch


def matrices(shape: str, rows: int, classes: int = 2) -> Iterator[tuple]:
    """The set as batches of (X, y), with classes from 0, which spares writing and reading text."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        starts, batch = range(0, rows, BATCH_ROWS), _drawing(shape, rows, 0, classes)
        for drawn, codes in ordered_map(batch, starts, pool, usable_cores() + 1):
            yield drawn.matrix(FEATURES[shape]), codes


def generate(
    shape: str, rows: int, seed: int = 0, sort_by_label: bool = False, classes: int = 2
) -> Iterator[bytes]:
    """The set's text, a batch at a time. Sorting gives the same rows, class by class."""
    drawing = _drawing(shape, rows, seed, classes)
    names = ["-1", "+1"] if classes == 2 else [str(k + 1) for k in range(classes)]

    def batch(job: tuple[bytes, int]) -> bytes:
        prefix, start = job
        lines = format_rows(*drawing(start), names, 1).tobytes()
        if prefix:
            return b"".join(line for line in lines.splitlines(True) if line.startswith(prefix))
        return lines

    prefixes = [f"{name} ".encode() for name in names] if sort_by_label else [b""]
    jobs = ((prefix, start) for prefix in prefixes for start in range(0, rows, BATCH_ROWS))
    with ThreadPoolExecutor(usable_cores()) as pool:
        yield from ordered_map(batch, jobs, pool, usable_cores() + 1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("rows", type=int)
    parser.add_argument("output", help="a file, or - for standard output")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--classes", type=int, default=2)
    parser.add_argument("--sort-by-label", action="store_true")
    args = parser.parse_args()
    to_pipe = args.output == "-"
    with nullcontext(sys.stdout.buffer) if to_pipe else Path(args.output).open("wb") as file:
        file.writelines(
            generate(args.shape, args.rows, args.seed, args.sort_by_label, args.classes)
        )


if __name__ == "__main__":
    main()
