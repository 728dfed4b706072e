"""The k-mer features of DNA, which are computed from the bases and never stored.

They are those of section 5.1 of Franc and Sonnenburg (JMLR 2009). `docs/dna.md` defines them.

    feature_map.py   the map, as training and models see it
    source.py        a store's blocks as rows of k-mers
    index.py         which features there are, their values and their places in w
    rows.py          the one walk over a row's k-mers, and the row operations of sweeps
    folding.py       from weights to tables, and back
    folded.py        whole passes, on tables in which a k-mer stands for its prefixes too
"""
