"""Rows with several labels, and plain ways to write them and to read them back."""

from itertools import pairwise

import numpy as np

from tests.support.data import libsvm_text, stored, synthetic


def tagged(rows=200, labels=(0, 3, 10, 17, 200), layout="csr"):
    """X and each row's sorted labels. Some rows have none, and the first has several."""
    X, _ = synthetic(layout, rows)
    has = np.random.default_rng(1).random((rows, len(labels))) < 0.3
    has[0], has[1] = True, False
    return X, [[labels[k] for k in np.flatnonzero(row)] for row in has]


def joined(lists, separator=","):
    """Each row's labels as text, in descending order, so that a reader has to sort them."""
    return [separator.join(map(str, reversed(labels))) for labels in lists]


def tagged_text(X, lists):
    return libsvm_text(X, joined(lists))


def label_lists(store):
    """Each row's labels, in the input's order."""
    found = []
    for indptr, codes in map(store.block_label_sets, range(len(store.blocks))):
        labels = [store.classes[code] for code in codes]
        found += [labels[start:stop] for start, stop in pairwise(indptr)]
    positions = [store.block_positions(k) for k in range(len(store.blocks))]
    return [found[row] for row in np.argsort(np.concatenate(positions))]


def features(store):
    """A dense X, in the input's order."""
    X, _, positions = stored(store)
    return X[np.argsort(positions)].toarray()
