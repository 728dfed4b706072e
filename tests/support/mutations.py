"""Small files of each format with some bytes changed, and what the readers make of them.

    NUMBA_BOUNDSCHECK=1 python -m tests.support.mutations COUNT [FORMAT ...]

runs a longer series in the current folder, and fails on anything but rows or a refusal.
"""

import logging
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np

from streamsvm import StreamSVMError
from streamsvm.options import InputOptions
from streamsvm.readers import identify
from streamsvm.readers.reader import Reading
from tests.support.data import libsvm_text, synthetic

FORMATS = "libsvm", "csv", "parquet", "npz"
_TELLING = b'0159.,;:-+eE #\t\r\n"qx\xff\x00'


def _sample(name):
    X, y = synthetic(rows=12, features=9)
    if name == "libsvm":
        return (
            b"# note\n1 qid:3 40:-1.25e-3 12:0.123456789012345678901\n" + libsvm_text(X, y).encode()
        )
    if name == "csv":
        return b'Title\n,a,"b c",wet,y\n' + b'0,1.5,"-2e3",TRUE,"x, z"\r\n1, 0 ,.25,false,w\r\n' * 4
    with Path("sample").open("wb") as file:
        if name == "npz":
            arrays = {part: getattr(X, part) for part in ("data", "indices", "indptr", "shape")}
            np.savez(file, format=b"csr", y=y, **arrays)
        else:
            import pyarrow.parquet

            columns = {"a": X.toarray()[:, 0], "b": y, "y": y.astype(str)}
            pyarrow.parquet.write_table(pyarrow.table(columns), file, compression=None)
    return Path("sample").read_bytes()


def mutants(name, seed, count):
    sample, rng = _sample(name), random.Random(seed)
    for _ in range(count):
        content = bytearray(sample)
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(content) + 1)
            if name not in ("libsvm", "csv"):  # Any shift would spoil the directory at the end.
                content[place % len(content)] = rng.randrange(256)
            elif rng.random() < 0.1:
                del content[place + 1 :]
            else:
                some = bytes(rng.choices(_TELLING, k=rng.randint(0, 2))) * rng.choice([1, 1, 30])
                content[place : place + rng.randint(0, 3)] = some
        yield bytes(content)


def read_all(content, name, **options):
    """The refusal, or "" once every batch has been checked."""
    Path("data").write_bytes(content)
    options = InputOptions(format=name, **options)
    try:
        reader = identify("data", options).reader(Reading(1, 0, options=options))
        with ThreadPoolExecutor(1) as pool:
            for batch in reader.batches(pool):
                indptr, indices, values = batch.rows
                assert indptr[-1] == len(indices)
                assert len(indptr) - 1 == len(batch.labels)
                assert batch.length or not len(indices) or indices.max() <= batch.highest_index
                assert values is None or (np.isfinite(values).all() and values.all())
    except StreamSVMError as error:
        return str(error)
    return ""


if __name__ == "__main__":
    logging.disable()
    print(f"bounds checks {'on' if numba.config.BOUNDSCHECK else 'off'}")  # noqa: T201
    for name in sys.argv[2:] or FORMATS:
        refused = 0
        for k, content in enumerate(mutants(name, 1, int(sys.argv[1]))):
            options = {"on_error": ("fail", "skip")[k % 2], "hash_bits": (None, None, 4)[k % 3]}
            refused += bool(read_all(content, name if k % 5 else None, **options))
        print(f"{name}: {refused:,} of {k + 1:,} refused")  # noqa: T201
