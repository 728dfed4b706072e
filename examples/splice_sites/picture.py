#!/usr/bin/env python3
"""Draw what a model of acceptor sites has learned at each position, by mutagenesis in silico.

Each of the four bases is put at each position of some true sites, and the model scores the
mutants. The picture shows how far each base moves the mean score.
"""

import argparse
import gzip
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from windows import BEFORE

import streamsvm

BASES = "ACGT"
COLOURS = "#009e73", "#0072b2", "#e69f00", "#d55e00"
MOST_SITES = 1000


def effects(score: Callable[[list[str]], np.ndarray], sites: list[str]) -> np.ndarray:
    """By position and base: the mutants' mean score, less that of all four bases there."""
    length = len(sites[0])
    totals = np.zeros(length * len(BASES))
    for first in range(0, len(sites), 200):
        mutants = [
            site[:position] + base + site[position + 1 :]
            for site in sites[first : first + 200]
            for position in range(length)
            for base in BASES
        ]
        totals += score(mutants).reshape(-1, len(totals)).sum(axis=0)
    means = totals.reshape(length, len(BASES)) / len(sites)
    means[BEFORE : BEFORE + 2] = 0  # Decoys have the AG too, so the model has seen nothing else.
    return means - means.mean(axis=1, keepdims=True)


def draw(effects: np.ndarray) -> Figure:
    figure = Figure((12, 4), layout="constrained")
    axes = figure.subplots()
    offsets = np.arange(len(effects)) - (BEFORE + 1.5)  # The exon starts at 0.
    above, below = np.zeros((2, len(effects)))
    for base, colour, heights in zip(BASES, COLOURS, effects.T, strict=True):
        bottoms = np.where(heights > 0, above, below)
        axes.bar(offsets, heights, 0.9, bottoms, color=colour, label=base)
        above, below = above + np.maximum(heights, 0), below + np.minimum(heights, 0)
    axes.axvspan(-2, 0, color="0.9")
    axes.text(-1, 0, "AG", ha="center", va="center", rotation=90)
    axes.set_xlabel("Bases from the splice site, with the intron on the left")
    axes.set_ylabel("Change in the score")
    axes.margins(x=0.005)
    axes.legend(ncols=len(BASES), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("windows", type=Path, help="a file that windows.py wrote")
    parser.add_argument("picture", type=Path, help="a .png, .svg or .pdf file to write")
    args = parser.parse_args()
    with gzip.open(args.windows, "rt") as file:
        sites = list(islice((line.split()[1] for line in file if line[0] == "1"), MOST_SITES))
    if not sites:
        parser.error(f"{args.windows} has no sites")
    model = streamsvm.load_model(args.model)
    draw(effects(model.decision_function, sites)).savefig(args.picture, dpi=100)
    print(f"Wrote {args.picture}, from {len(sites):,} sites")


if __name__ == "__main__":
    main()
