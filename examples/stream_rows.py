#!/usr/bin/env python3
"""Print synthetic rows as LIBSVM text, fast enough to fill a large store through a pipe.

A row has one word from each of 50 groups of 900. Its label is the sign of a planted linear score
plus noise. The planted weights do not depend on the seed, so another seed gives a test set.
"""

import argparse
import sys

import numpy as np

GROUPS, WORDS_IN_GROUP, BATCH = 50, 900, 10_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    planted, rng = np.random.default_rng(0), np.random.default_rng([1, arguments.seed])
    tenths = planted.integers(1, 3, GROUPS * WORDS_IN_GROUP)
    effects = planted.normal(size=len(tenths)) * tenths / 10
    # Every pair has the same width, so a batch of lines is one array that needs no formatting.
    pairs = np.array([f" {10_000 + word}:0.{it}" for word, it in enumerate(tenths)], "S")
    line = np.dtype([("label", "S2"), ("pairs", pairs.dtype, GROUPS), ("end", "S1")])
    for first in range(0, arguments.rows, BATCH):
        lines = np.empty(min(BATCH, arguments.rows - first), line)
        words = rng.integers(WORDS_IN_GROUP, size=(len(lines), GROUPS))
        words += np.arange(GROUPS) * WORDS_IN_GROUP
        scores = effects.take(words).sum(axis=1) + rng.normal(0, 0.4, len(lines))
        lines["label"] = np.where(scores > 0, b"+1", b"-1")
        lines["pairs"], lines["end"] = pairs.take(words), b"\n"
        sys.stdout.buffer.write(lines.data)


if __name__ == "__main__":
    main()
