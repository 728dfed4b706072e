"""Gapped k-mers are the features of gkm-SVM, the SVM of regulatory genomics.

`docs/peaks.md` defines them. A sequence has hundreds for each base, so they are never written out.
Its score is a sum of one table over its L-mers, divided by the length of its row.

    feature_map.py   the two maps: of the features themselves, and of the basis that solvers work in
    index.py         which features there are, and their names
    walsh.py         that basis, and the transforms between it, the table and the features
    lmers.py         the walk over a row's L-mers, and the length of its row
    rows.py          the row operations, and a store's blocks as such rows
    products.py      the products of whole passes
    shares.py        each base's share of a score
"""
