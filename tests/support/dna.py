"""Small synthetic sequences, and their features as the manual defines them, k-mer by k-mer."""

from collections import Counter
from pathlib import Path

import numpy as np
from scipy import sparse

import streamsvm

SMALL = {"wd_order": 3, "wd_weights": 5, "spectrum": [(1, 9), (12, 20)], "spectrum_order": 2}


def sequences(rows=300, length=20, ambiguous=0.01, seed=0):
    """Strings and labels. Many positives have a word at one place, and lean to T before it."""
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(rows) < 0.3, 1, -1)
    letters = rng.choice(list("ACGT"), (rows, length))
    for row in np.flatnonzero((y > 0) & (rng.random(rows) < 0.8)):
        letters[row, : length // 3][rng.random(length // 3) < 0.4] = "T"
        letters[row, length // 2 :][:3] = list("CAG")[: length - length // 2]
    letters[rng.random(letters.shape) < ambiguous] = "N"
    return ["".join(row) for row in letters], y


def table(X, y):
    return "".join(f"{label}\t{sequence}\n" for label, sequence in zip(y, X, strict=True))


def exported(store):
    streamsvm.export(store, "exported.tsv")
    return Path("exported.tsv").read_text()


def kmer_matrix(X, wd_order=8, wd_weights=40, spectrum=(), spectrum_order=8):
    length = len(X[0])
    positional = length * _slot_size(wd_order)
    beta = {k: _beta(k, wd_weights) for k in range(1, wd_order + 1)}
    c = np.sqrt(sum(max(length - k + 1, 0) * beta[k] for k in beta))
    entries = []
    for row, sequence in enumerate(X):
        for position, kmer in _kmers(sequence, wd_order):
            column = position * _slot_size(wd_order) + _place(kmer)
            entries.append((np.sqrt(beta[len(kmer)]) / c, row, column))
        for number, (first, last) in enumerate(spectrum):
            counts = Counter(kmer for _, kmer in _kmers(sequence[first - 1 : last], spectrum_order))
            values = {
                positional + number * _slot_size(spectrum_order) + _place(kmer): count
                * np.sqrt(_beta(len(kmer), spectrum_order))
                for kmer, count in counts.items()
            }
            norm = np.linalg.norm(list(values.values()))
            entries += [(value / norm, row, column) for column, value in values.items()]
    values, *places = zip(*entries, strict=True)
    shape = len(X), positional + len(spectrum) * _slot_size(spectrum_order)
    return sparse.csr_array((values, places), shape)


def _kmers(sequence, order):
    for k in range(1, order + 1):
        for position in range(len(sequence) - k + 1):
            if "N" not in (kmer := sequence[position : position + k]):
                yield position, kmer


def _beta(k, degree):
    return 2 * (degree - k + 1) / (degree * (degree + 1))


def _slot_size(order):
    return sum(4**k for k in range(1, order + 1))


def _place(kmer):
    return _slot_size(len(kmer) - 1) + int(kmer.translate(str.maketrans("ACGT", "0123")), 4)
