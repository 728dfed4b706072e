"""The k-mer features of DNA are computed from the bases as needed, and are never stored.

They are the features of section 5.1 of Franc and Sonnenburg (JMLR 2009). `docs/dna.md` defines
them.

    feature_map.py   the map, as training and models see it
    source.py        a store's blocks as rows of k-mers
    index.py         which features there are, their values and their places in w
    rows.py          the walk over one row's k-mers, and the row operations that sweeps use
    spectra.py       the length of each row's spectra
    folded.py        the products of whole passes, on tables in which a k-mer includes its prefixes
    shares.py        each base's share of a score
"""
