"""Small synthetic data sets, and plain ways to write them and to read them back."""

import numpy as np
from scipy import sparse

from streamsvm.engine.folds import Folds

LAYOUTS = ("csr", "binary-csr", "dense")


def synthetic(layout="csr", rows=400, features=None, seed=0):
    """Two overlapping, unbalanced classes, in rows that convert to the given layout."""
    rng = np.random.default_rng(seed)
    features = features or (8 if layout == "dense" else 60)
    if layout == "dense":
        X = sparse.csr_array(rng.normal(size=(rows, features)))
    else:
        X = sparse.random_array((rows, features), density=6 / features, format="csr", rng=rng)
        X.data = np.ones(X.nnz) if layout == "binary-csr" else rng.normal(size=X.nnz)
    X.data = (np.floor(8 * X.data) + 0.5 * (layout != "binary-csr")) / 8  # Exact in float32.
    scores = X @ rng.normal(size=features)
    noisy = scores / scores.std() + rng.normal(0.4, 0.5, rows)
    return X, np.where(noisy > 0, 1, -1)


def many_classes(layout="csr", rows=300, features=None, classes=(3, 5, 8, 13), seed=0):
    """Rows as from `synthetic`, in overlapping classes of unequal sizes."""
    X, _ = synthetic(layout, rows, features, seed)
    rng = np.random.default_rng([seed, 1])
    scores = X @ rng.normal(size=(X.shape[1], len(classes)))
    scores -= scores.mean(axis=0)
    noisy = scores / scores.std() + rng.normal(np.linspace(0, 0.5, len(classes)), 0.4, scores.shape)
    return X, np.array(classes)[noisy.argmax(axis=1)]


def libsvm_text(X, y, base=1):
    X = sparse.csr_array(X)
    lines = []
    for label, start, stop in zip(y, X.indptr, X.indptr[1:], strict=False):
        pairs = zip(X.indices[start:stop].tolist(), X.data[start:stop].tolist(), strict=True)
        lines.append(" ".join([str(label), *(f"{j + base}:{value!r}" for j, value in pairs)]))
    return "\n".join(lines) + "\n"


def as_csr(rows, features):
    """Rows of any layout as a scipy matrix, by their arrays alone."""
    if not hasattr(rows, "indptr"):
        return sparse.csr_array(rows.values.astype(np.float64))
    values = np.ones(len(rows.indices)) if rows.values is None else rows.values
    indptr = rows.indptr.astype(np.int64)
    span = slice(indptr[0], indptr[-1])
    parts = values[span].astype(np.float64), rows.indices[span].astype(np.int64), indptr - indptr[0]
    return sparse.csr_array(parts, (len(indptr) - 1, features))


def stored(store):
    """X, y and the rows' positions in the input, in the store's order."""
    blocks = range(len(store.blocks))
    X = sparse.vstack([as_csr(store.block_rows(k), store.features) for k in blocks], format="csr")
    codes = np.concatenate([store.block_labels(k) for k in blocks])
    positions = np.concatenate([store.block_positions(k) for k in blocks])
    return X, np.array(store.classes or [None])[codes], positions


def contents(store):
    """A dense X and y, in the input's order."""
    X, y, positions = stored(store)
    order = np.argsort(positions)
    return X[order].toarray(), y[order].tolist()


def folds_of(store, count, seed=0):
    """Each row's fold in `tune`, in the input's order."""
    folds, blocks = Folds.of(store, count, seed), range(len(store.blocks))
    found = np.concatenate([folds.of_block(k, store.block_labels(k)) for k in blocks])
    return found[np.argsort(np.concatenate([store.block_positions(k) for k in blocks]))]


def snapshot(folder):
    """Every file and folder below, with its content."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def flip_byte(path, offset=0):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)
