#!/usr/bin/env python3
"""Write seeded synthetic acceptor-like sequences, as `label<TAB>141 bases` with AG at 60 and 61.

The background is a second-order Markov chain, poor in CG, with one of four GC contents. About 0.3%
of the rows are sites. They lean towards a pyrimidine tract without AG, a C or T before the AG and a
G after it, and other words downstream, and may have a branch point and exonic enhancers at varying
places. Sites vary in strength, and some decoys have a weak signal, so the classes overlap.

The planted signal is the same for every seed, so a set with another seed is a test set.
"""

import argparse
import gzip
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numba
import numpy as np

from streamsvm.system.resources import usable_cores
from streamsvm.system.threads import ordered_map

LENGTH, SITE = 141, 59  # The A of the AG, from 0.
POSITIVE_SHARE = 0.003
BATCH_ROWS = 50_000

A, C, G, T = range(4)
GC_CONTENTS = np.array([0.36, 0.41, 0.47, 0.55])
STRENGTHS = np.linspace(0, 2.3, 8)
SITE_STRENGTHS = np.array([0, 0.02, 0.06, 0.14, 0.26, 0.28, 0.16, 0.08])  # their chances
DECOY_STRENGTHS = np.array([0.86, 0.12, 0.018, 0.0018, 0.0002, 0, 0, 0])
BRANCH_POINT = np.array([C, T, G, A, C])


def transitions(world: np.random.Generator) -> np.ndarray:
    """Cumulative chances of the next base, by GC content, strength, position and last two bases."""
    background = world.normal(0, 0.15, (4, 4, 4))
    background[:, C, G] -= 1.4
    gc = np.log([1 - GC_CONTENTS, GC_CONTENTS, GC_CONTENTS, 1 - GC_CONTENTS]).T

    signal = np.zeros((LENGTH, 4, 4, 4))
    tract = np.exp(-(((np.arange(SITE - 2) - (SITE - 9)) / 9) ** 2))
    signal[: SITE - 2] += tract[:, None, None, None] * [-0.55, 0.35, -0.4, 0.6]
    signal[SITE - 16 : SITE, :, A, G] -= 2.5
    signal[SITE - 1] += [-1.0, 1.5, -2.5, 0.6]
    signal[SITE + 2] += [0.0, -0.3, 0.8, -0.6]
    signal[SITE + 3] += [0.0, -0.1, 0.0, 0.3]
    signal[SITE + 4 :] += world.normal(0, 0.16, (4, 4, 4))

    logits = STRENGTHS[:, None, None, None, None] * signal + background
    chances = np.exp(logits + gc[:, None, None, None, None, :])
    chances[:, :, SITE], chances[:, :, SITE + 1] = np.eye(4)[A], np.eye(4)[G]
    cumulative = np.cumsum(chances / chances.sum(axis=-1, keepdims=True), axis=-1)
    return np.rint(2**16 * cumulative[..., :3]).astype(np.int32).reshape(-1, LENGTH, 16, 3)


@numba.njit(nogil=True)
def run_chains(tables, kinds, draws, bases):
    for row in range(len(bases)):
        table, context = tables[kinds[row]], draws[row, LENGTH] & 15
        for position in range(LENGTH):
            limits, draw = table[position, context], draws[row, position]
            base = (draw >= limits[0]) + (draw >= limits[1]) + (draw >= limits[2])
            bases[row, position], context = base, (context << 2 | base) & 15


def plant(rng, bases, chances, words, first: int, last: int) -> None:
    """Write one of the words, with a few wrong bases, somewhere in some of the rows."""
    rows = np.flatnonzero(rng.random(len(bases)) < chances)
    chosen = words[rng.integers(len(words), size=len(rows))]
    chosen = np.where(rng.random(chosen.shape) < 0.15, rng.integers(4, size=chosen.shape), chosen)
    starts = rng.integers(first, last + 1, (len(rows), 1))
    bases[rows[:, None], starts + np.arange(words.shape[1])] = chosen


def generate(rows: int, seed: int = 0, compress: bool = False) -> Iterator[bytes]:
    """The set's text, a batch at a time, and each a gzip member if it is compressed."""
    world = np.random.default_rng(list(b"acceptors"))
    tables, enhancers = transitions(world), world.integers(4, size=(12, 6))
    letters = bytes.maketrans(bytes(range(4)), b"ACGT")

    def batch(start: int) -> bytes:
        rng, count = np.random.default_rng([seed, start]), min(BATCH_ROWS, rows - start)
        is_site = rng.random(count) < POSITIVE_SHARE
        levels = [rng.choice(len(STRENGTHS), count, p=p) for p in (SITE_STRENGTHS, DECOY_STRENGTHS)]
        level = np.where(is_site, *levels)
        kinds = rng.integers(len(GC_CONTENTS), size=count) * len(STRENGTHS) + level
        lines = np.empty((count, LENGTH + 4), np.uint8)
        lines[:, 0], lines[:, 1:3], lines[:, -1] = np.where(is_site, *b"+-"), list(b"1\t"), 10
        bases = lines[:, 3:-1]
        run_chains(tables, kinds, rng.integers(2**16, size=(count, LENGTH + 1), dtype="u2"), bases)
        plant(rng, bases, 0.4 * STRENGTHS[level], BRANCH_POINT[None], SITE - 38, SITE - 20)
        for _ in range(2):
            plant(rng, bases, 0.35 * STRENGTHS[level], enhancers, SITE + 5, LENGTH - 6)
        text = lines.tobytes().translate(letters)
        return gzip.compress(text, 1, mtime=0) if compress else text

    with ThreadPoolExecutor(usable_cores()) as pool:
        yield from ordered_map(batch, range(0, rows, BATCH_ROWS), pool, usable_cores() + 1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", type=int)
    parser.add_argument("output", help="a file, compressed if it ends in .gz; - is standard output")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    to_pipe = args.output == "-"
    with nullcontext(sys.stdout.buffer) if to_pipe else Path(args.output).open("wb") as file:
        file.writelines(generate(args.rows, args.seed, args.output.endswith(".gz")))


if __name__ == "__main__":
    main()
