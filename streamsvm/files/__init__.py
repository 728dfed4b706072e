"""These modules write files safely: atomically, under a lock, and never over another kind of file.

Each file has one job:

    atomic.py       files and folders that appear whole or not at all
    locks.py        one run at a time on each output
    outputs.py      the kinds of output, and which existing files each may replace
    checksums.py    the checksums of arrays, and the fingerprints of JSON documents
    spool.py        arrays in scratch files, which together may be larger than memory
"""
