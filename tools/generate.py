#!/usr/bin/env python3
"""Write a seeded synthetic data set as LIBSVM text.

text        like rcv1: 47,236 Zipf-distributed features, about 80 tf-idf values a row, unit length
tall        like HIGGS: 28 dense correlated columns, very noisy labels
clicks      like click logs: 39 ones a row in a million columns
tags        rows as in text, each with about four labels, whose frequencies follow a power law
embeddings  like sentence embeddings: 384 correlated values of unit length, in classes that overlap

A name that ends in .parquet gets embeddings as a list column.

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

from streamsvm.blocks.dense import DenseRows
from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.layout import rows_from_cells
from streamsvm.blocks.sparse import SparseRows
from streamsvm.compiled import trailing_zeros
from streamsvm.store.libsvm_text import format_rows
from streamsvm.system.resources import usable_cores
from streamsvm.system.threads import ordered_map

BATCH_ROWS = 10_000
FEATURES = {"text": 47_236, "tall": 28, "clicks": 1_000_000, "tags": 47_236, "embeddings": 384}

# Draws some rows and their scores: one whose sign is the label, or one for each of many classes.
# A shape may instead give the classes' codes, or sets of labels.
Draw = Callable[[np.random.Generator, int], tuple]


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


def _language(world: np.random.Generator) -> tuple[Callable, np.ndarray]:
    """A function that draws documents, as their lengths and their words, and each word's idf."""
    features, offset, mean_words = FEATURES["text"], 10.0, 90
    columns = world.permutation(features).astype(np.int32)
    chance = 1 / (np.arange(features) + offset) / np.log(features / offset + 1)
    idf = np.empty(features)
    idf[columns] = 1 - np.log(-np.expm1(-mean_words * chance))

    def documents(rng, count):
        lengths = 1 + rng.lognormal(np.log(mean_words) - 0.125, 0.5, count).astype(int)
        ranks = offset * np.expm1(rng.random(lengths.sum()) * np.log(features / offset + 1))
        return lengths, columns[ranks.astype(np.int32)]

    return documents, idf


def text(world: np.random.Generator, each: tuple[int, ...]) -> Draw:
    documents, idf = _language(world)
    truth = world.normal(size=(len(idf), *each))

    def draw(rng, count):
        rows = SparseRows(*_tf_idf(*documents(rng, count), idf))
        return rows, rows.matrix(len(idf)) @ truth + rng.normal(0, 0.3, (count, *each))

    return draw


def tags(world: np.random.Generator, each: tuple[int, ...]) -> Draw:
    """A fifth of a document's words come from its topics, and a tenth of its topics get no tag."""
    (labels,), own_words = each or (2,), 30
    documents, idf = _language(world)
    topics = documents(world, labels * own_words // 20 + 20)[1][: labels * own_words]
    topics = topics.reshape(labels, own_words)
    by_rank = world.permutation(labels)

    def draw(rng, count):
        lengths, words = documents(rng, count)
        sizes = 1 + rng.poisson(3.5, count)
        codes = by_rank[zipf_ranks(rng, sizes.sum(), labels, 3.0)]
        topical = np.flatnonzero(rng.random(len(words)) < 0.2)
        owners = np.repeat(np.arange(count), lengths)[topical]
        chosen = codes[(np.cumsum(sizes) - sizes)[owners] + rng.integers(sizes[owners])]
        words[topical] = topics[chosen, zipf_ranks(rng, len(topical), own_words, 3.0)]
        is_tagged = rng.random(len(codes)) > 0.1
        kept = np.bincount(np.repeat(np.arange(count), sizes)[is_tagged], minlength=count)
        return SparseRows(*_tf_idf(lengths, words, idf)), LabelSets.of(kept, codes[is_tagged])

    return draw


def embeddings(world: np.random.Generator, each: tuple[int, ...]) -> Draw:
    """Rows scatter around their class's centre, with a spectrum that decays, and share an offset.

    Classes come in families of five, whose centres are close. Their sizes differ up to fourfold.
    """
    features, (classes,) = FEATURES["embeddings"], each or (2,)
    spread = 1 / np.sqrt(np.arange(features) + 4) * np.exp(-np.arange(features) / 400)
    spread /= np.linalg.norm(spread)
    rotation = np.linalg.qr(world.normal(size=(features, features)))[0]
    mixing = (spread[:, None] * rotation).astype(np.float32)
    offset = (0.6 * world.normal(size=features) / np.sqrt(features)).astype(np.float32)
    families = world.normal(size=(classes // 5 + 1, features))[np.arange(classes) // 5]
    closeness = 2 / np.sqrt(np.arange(features) + 4)  # Classes differ most where rows vary most.
    centres = closeness * (0.7 * families + 0.55 * world.normal(size=(classes, features)))
    centres, chances = centres.astype(np.float32), world.uniform(1, 4, classes)

    def draw(rng, count):
        codes = rng.choice(classes, count, p=chances / chances.sum()).astype(np.uint16)
        X = (centres[codes] + rng.standard_normal((count, features), np.float32)) @ mixing + offset
        return DenseRows(X / np.linalg.norm(X, axis=1, keepdims=True)), codes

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


SHAPES = {"text": text, "tall": tall, "clicks": clicks, "tags": tags, "embeddings": embeddings}


def _drawing(shape: str, rows: int, seed: int, classes: int) -> Callable[[int], tuple]:
    """The rows, and the class codes or the label sets, of the batch that starts at a row."""
    each = () if classes == 2 else (classes,)
    draw = SHAPES[shape](np.random.default_rng(list(shape.encode())), each)

    def batch(start: int) -> tuple:
        drawn, scores = draw(np.random.default_rng([seed, start]), min(BATCH_ROWS, rows - start))
        if isinstance(scores, LabelSets) or scores.dtype == np.uint16:
            return drawn, scores
        return drawn, (scores.argmax(axis=1) if each else scores > 0).astype(np.uint16)

    return batch


def matrices(shape: str, rows: int, classes: int = 2, seed: int = 0) -> Iterator[tuple]:
    """The set as batches of (X, y), with classes from 0, which spares writing and reading text.

    For tags, y is a sparse indicator matrix.
    """
    with ThreadPoolExecutor(usable_cores()) as pool:
        starts, batch = range(0, rows, BATCH_ROWS), _drawing(shape, rows, seed, classes)
        for drawn, codes in ordered_map(batch, starts, pool, usable_cores() + 1):
            y = SparseRows(*codes, None).matrix(classes) if shape == "tags" else codes
            yield drawn.matrix(FEATURES[shape]), y


def write_parquet(path: Path, rows: int, classes: int, seed: int = 0, dtype="float32") -> None:
    """Write embeddings as a list column, beside their labels."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    vector = pa.list_(pa.from_numpy_dtype(np.dtype(dtype)), FEATURES["embeddings"])
    schema = pa.schema({"embedding": vector, "label": pa.uint16()})
    with ParquetWriter(path, schema) as file:
        for X, y in matrices("embeddings", rows, classes, seed):
            vectors = pa.FixedSizeListArray.from_arrays(X.astype(dtype).ravel(), X.shape[1])
            file.write_table(pa.table([vectors, y], schema=schema))


def generate(
    shape: str, rows: int, seed: int = 0, sort_by_label: bool = False, classes: int = 2
) -> Iterator[bytes]:
    """The set's text, a batch at a time. Sorting gives the same rows, class by class."""
    drawing = _drawing(shape, rows, seed, classes)
    names = ["-1", "+1"] if classes == 2 else [str(k + 1) for k in range(classes)]

    def batch(job: tuple[bytes, int]) -> bytes:
        prefix, start = job
        (drawn, codes), texts = drawing(start), names
        if isinstance(drawn, DenseRows):
            drawn = rows_from_cells(six_digits(drawn.values))
        if isinstance(codes, LabelSets):
            sets = np.split(codes.codes, codes.indptr[1:-1].astype(int))
            texts = [",".join(map(str, labels.tolist())) for labels in sets]
            codes = np.arange(len(texts))
        lines = format_rows(drawn, codes, texts, 1).tobytes()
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
    parser.add_argument("--dtype", choices=["float32", "float16"], default="float32")
    args = parser.parse_args()
    if args.shape == "tags" and args.sort_by_label:
        parser.error("Rows with several labels cannot be sorted by label.")
    if args.output.endswith(".parquet"):
        if args.shape != "embeddings" or args.sort_by_label:
            parser.error("Only embeddings are written as Parquet, and they are not sorted.")
        write_parquet(Path(args.output), args.rows, args.classes, args.seed, args.dtype)
        return
    to_pipe = args.output == "-"
    with nullcontext(sys.stdout.buffer) if to_pipe else Path(args.output).open("wb") as file:
        file.writelines(
            generate(args.shape, args.rows, args.seed, args.sort_by_label, args.classes)
        )


if __name__ == "__main__":
    main()
