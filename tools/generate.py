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

import numpy as np
from scipy import sparse

from streamsvm.blocks.layout import rows_from_cells
from streamsvm.blocks.sparse import SparseRows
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


def text(world: np.random.Generator, each: tuple[int, ...]) -> Draw:
    features, offset, mean_words = FEATURES["text"], 10.0, 90
    columns = world.permutation(features).astype(np.int32)
    chance = 1 / (np.arange(features) + offset) / np.log(features / offset + 1)
    idf, truth = np.empty(features), world.normal(size=(features, *each))
    idf[columns] = 1 - np.log(-np.expm1(-mean_words * chance))

    def draw(rng, count):
        words = 1 + rng.lognormal(np.log(mean_words) - 0.125, 0.5, count).astype(int)
        indptr = np.concatenate([[0], np.cumsum(words)])
        indices = columns[zipf_ranks(rng, indptr[-1], features, offset)]
        X = sparse.csr_array((np.ones(len(indices)), indices, indptr), (count, features))
        X.sum_duplicates()
        X.data = (1 + np.log(X.data)) * idf[X.indices]
        X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
        rows = SparseRows(X.indptr.astype(np.uint64), X.indices, six_digits(X.data))
        return rows, X @ truth + rng.normal(0, 0.3, (count, *each))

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
