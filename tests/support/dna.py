"""Small synthetic sequences, and their features as the manual defines them, k-mer by k-mer."""

import itertools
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


def peaks(rows=200, shortest=8, longest=40, seed=0):
    """Strings of many lengths, and labels. Most positives have a motif somewhere, on any strand."""
    rng = np.random.default_rng(seed)
    X, y = [], np.where(rng.random(rows) < 0.4, 1, -1)
    for label in y:
        length = rng.integers(shortest, longest + 1)
        text = "".join(rng.choice(list("ACGTN"), length, p=[0.29, 0.2, 0.2, 0.29, 0.02]))
        if label > 0 and length >= 6 and rng.random() < 0.8:
            start = rng.integers(length - 5)
            text = f"{text[:start]}GGAT{rng.choice(list('ACGT'))}C{text[start + 6 :]}"
        X.append(reverse_complement(text) if rng.random() < 0.5 else text)
    return X, y


def reverse_complement(sequence):
    return sequence[::-1].translate(str.maketrans("ACGT", "TGCA"))


def fasta(X, prefix="peak"):
    return "".join(f">{prefix}{i} a remark\n{sequence}\n" for i, sequence in enumerate(X))


def gapped_names(span, kept):
    return [
        _gapped(dict(zip(pattern, bases, strict=True)), pattern, span)
        for pattern in itertools.combinations(range(span), kept)
        for bases in itertools.product("ACGT", repeat=kept)
    ]


def gapped_counts(sequence, span, kept, strand="both"):
    strands = [sequence, reverse_complement(sequence)][: 1 + (strand == "both")]
    lmers = (text[k : k + span] for text in strands for k in range(len(text) - span + 1))
    return Counter(
        _gapped(lmer, pattern, span)
        for lmer in lmers
        if "N" not in lmer
        for pattern in itertools.combinations(range(span), kept)
    )


def gapped_matrix(X, span, kept, strand="both"):
    names, counts = gapped_names(span, kept), [gapped_counts(x, span, kept, strand) for x in X]
    matrix = np.array([[row[name] for name in names] for row in counts], float)
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1)


def _gapped(letters, pattern, span):
    return "".join(letters[k] if k in pattern else "." for k in range(span))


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
