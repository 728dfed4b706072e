#!/usr/bin/env python3
"""Write the small input files of a guide in docs/guides, into examples/output/GUIDE.

The handwritten digits are those of E. Alpaydin and C. Kaynak, from the UCI repository, as
scikit-learn ships them. All other data is synthetic.
"""

import argparse
import contextlib
import csv
import os
import textwrap
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.random import Generator


def write_csv(name: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    with Path(name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def libsvm(_: Generator) -> None:
    """Write images of handwritten digits, with 64 pixels from 0 to 1."""
    from sklearn.datasets import dump_svmlight_file, load_digits

    X, y = load_digits(return_X_y=True)
    dump_svmlight_file(X[:1200] / 16, y[:1200], "digits.libsvm", zero_based=False)
    dump_svmlight_file(X[1200:-3] / 16, y[1200:-3], "test.libsvm", zero_based=False)
    with Path("new.libsvm").open("w") as file:
        for row in X[-3:] / 16:
            print(*(f"{k}:{value:g}" for k, value in enumerate(row, 1) if value), file=file)


def tables(rng: Generator) -> None:
    """Write customers, who leave if they are new, call support often and pay by the month."""
    contracts = {"monthly": 1.2, "yearly": -0.6, "two-year": -1.8}

    def customer(number: int) -> list[object]:
        age, months, calls = rng.integers(18, 80), rng.integers(1, 72), rng.poisson(1.5)
        contract = rng.choice(list(contracts), p=[0.5, 0.3, 0.2])
        region = rng.choice(["north", "south", "east", "west"])
        leaves = contracts[contract] + 0.9 * calls - 0.07 * months + rng.logistic() > 0.5
        known_age = age if rng.random() < 0.9 else ""
        return [number, known_age, months, calls, contract, region, "left" if leaves else "stayed"]

    header = ["id", "age", "months", "calls", "contract", "region", "outcome"]
    rows = [customer(number) for number in range(10_001, 14_004)]
    write_csv("customers.csv", header, rows[:3000])
    write_csv("test.csv", header, rows[3000:4000])
    write_csv("new.csv", header[:-1], (row[:-1] for row in rows[4000:]))


def text(rng: Generator) -> None:
    """Write reviews of three remarks, most of which agree with the review's label."""
    things = ["plot", "acting", "music", "ending", "script", "pace", "cast", "camera"]
    praise = ["great", "moving", "clever", "fine", "not bad"], [0.4, 0.25, 0.1, 0.1, 0.15]
    blame = ["bad", "dull", "silly", "weak", "not great"], [0.4, 0.25, 0.1, 0.1, 0.15]

    def review() -> tuple[str, str]:
        is_liked, remarks = rng.random() < 0.5, []
        for thing in rng.choice(things, 3, replace=False):
            words, chances = praise if is_liked == (rng.random() < 0.85) else blame
            remarks.append(f"The {thing} was {rng.choice(words, p=chances)}.")
        return " ".join(remarks), "liked" if is_liked else "disliked"

    write_csv("reviews.csv", ["review", "verdict"], (review() for _ in range(2000)))
    write_csv("test.csv", ["review", "verdict"], (review() for _ in range(500)))
    new = "What a great and moving film!", "It was not great.", "It was not bad."
    write_csv("new.csv", ["review"], ([it] for it in new))


def embeddings(rng: Generator) -> None:
    """Write Parquet shards of unit vectors, which scatter around a centre for each topic."""
    import pyarrow as pa
    from pyarrow import parquet

    topics, width = np.array(["business", "science", "sport", "travel"]), 64
    centres = rng.normal(0, 0.3, (len(topics), width))

    def shard(first: int, rows: int) -> pa.Table:
        kinds = rng.integers(len(topics), size=rows)
        vectors = centres[kinds] + rng.normal(size=(rows, width))
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        lists = pa.FixedSizeListArray.from_arrays(vectors.astype(np.float32).ravel(), width)
        ids = [f"doc{first + k}" for k in range(rows)]
        return pa.table({"id": ids, "embedding": lists, "topic": topics[kinds]})

    Path("shards").mkdir(exist_ok=True)
    for k in range(3):
        parquet.write_table(shard(1000 * k, 1000), f"shards/part-{k}.parquet")
    parquet.write_table(shard(3000, 1000), "test.parquet")
    parquet.write_table(shard(4000, 3).drop_columns("topic"), "new.parquet")


def splice_sites(rng: Generator) -> None:
    """Write a chromosome of genes with one intron each, which ends in a T-rich tract and CAG."""

    def bases(count: int, chances: list[float] | None = None) -> str:
        return "".join(rng.choice(list("ACGT"), count, p=chances))

    def gene() -> str:
        """Return 300 bases, with exons at 61 to 100 and 181 to 220."""
        acceptor = bases(12, [0.1, 0.2, 0.1, 0.6]) + bases(1, [0.05, 0.7, 0.02, 0.23]) + "AG"
        return bases(100) + "GT" + bases(63) + acceptor + bases(120)

    genes = [gene() for _ in range(500)]
    Path("genome.fa").write_text(f">chr1 synthetic\n{textwrap.fill(''.join(genes), 60)}\n")
    with Path("genes.gff3").open("w") as file:
        for k in range(len(genes)):
            for start in 300 * k + 61, 300 * k + 181:
                file.write(f"chr1\t.\texon\t{start}\t{start + 39}\t.\t+\t.\tParent=gene{k}\n")
    site, decoy = gene()[119:260], bases(59) + "AG" + bases(80)
    Path("candidates.fa").write_text(f">a_site\n{site}\n>a_decoy\n{decoy}\n")


def cells(rng: Generator) -> None:
    """Write single-cell counts, in which each type has three times the rate in a few genes.

    As after scanpy's usual steps, `X` has normalised values and a layer has the counts.
    """
    from anndata import AnnData
    from scipy import sparse

    types, genes = np.array(["B", "NK", "T", "monocyte"]), 300
    rates = rng.lognormal(0, 1.2, genes) * np.where(rng.random((len(types), genes)) < 0.04, 3, 1)
    rates /= rates.sum(axis=1, keepdims=True)
    for name, count in ("atlas", 2000), ("query", 500):
        kinds = rng.choice(len(types), count, p=[0.2, 0.1, 0.5, 0.2])
        means = rates[kinds] * rng.lognormal(np.log(400), 0.4, (count, 1))
        counts = sparse.csr_matrix(rng.poisson(rng.gamma(4, means / 4)), dtype=np.float32)
        normalised = counts.multiply(1e4 / counts.sum(axis=1)).tocsr().log1p()
        data = AnnData(normalised, {"cell_type": types[kinds]}, layers={"counts": counts})
        data.obs_names = [f"cell{k}" for k in range(count)]
        data.var_names = [f"gene{k}" for k in range(genes)]
        data.write_h5ad(f"{name}.h5ad")


GUIDES = {
    "libsvm": libsvm,
    "tables": tables,
    "text": text,
    "embeddings": embeddings,
    "splice-sites": splice_sites,
    "cells": cells,
    "clusters": libsvm,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("guide", choices=GUIDES)
    guide = parser.parse_args().guide
    folder = Path(__file__).resolve().parent / "output" / guide
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(folder):
        GUIDES[guide](np.random.default_rng(0))
    print(f"Wrote the example's files to {os.path.relpath(folder)}")


if __name__ == "__main__":
    main()
