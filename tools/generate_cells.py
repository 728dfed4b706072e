"""Write synthetic single-cell counts as atlas.h5ad and query.h5ad, in the current folder.

Both have normalised values in `X` and the counts in the layer `counts`, as after scanpy's usual
steps. The query was sequenced less deeply, and has 50 more genes.
"""

import argparse

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

TYPES = {"B": 0.2, "NK": 0.1, "T CD4": 0.3, "T CD8": 0.2, "dendritic": 0.05, "monocyte": 0.15}
_EXTRA_GENES, _AT_ONCE = 50, 500


def cells(count: int, genes: int, depth: float, seed: int, extra: int = 0) -> AnnData:
    """Each type has twice the usual rate in one gene of 25. Counts are overdispersed."""
    shared, rng = np.random.default_rng(0), np.random.default_rng(seed)
    shape = len(TYPES), genes + _EXTRA_GENES
    rates = shared.lognormal(0, 1.5, shape[1]) * np.where(shared.random(shape) < 0.04, 2, 1)
    rates = rates[:, : genes + extra] / rates.sum(axis=1, keepdims=True)
    kinds = rng.choice(len(TYPES), count, p=list(TYPES.values()))
    parts = []
    for some in np.split(kinds, range(_AT_ONCE, count, _AT_ONCE)):
        means = rates[some] * depth * rng.lognormal(0, 0.4, (len(some), 1))
        parts.append(sparse.csr_matrix(rng.poisson(rng.gamma(4, means / 4)), dtype=np.float32))
    counts = sparse.vstack(parts, format="csr")
    X = counts.multiply(1e4 / counts.sum(axis=1)).tocsr().log1p()
    obs = pd.DataFrame({"cell_type": pd.Categorical.from_codes(kinds, list(TYPES))})
    var = pd.DataFrame(index=[f"gene{k}" for k in range(genes + extra)])
    return AnnData(X, obs.rename(index=str), var, layers={"counts": counts})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=10_000, help="of the atlas")
    parser.add_argument("--genes", type=int, default=2000)
    given = parser.parse_args()
    cells(given.cells, given.genes, 1000, 1).write_h5ad("atlas.h5ad")
    cells(given.cells // 5, given.genes, 700, 2, _EXTRA_GENES).write_h5ad("query.h5ad")
