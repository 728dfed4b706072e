#!/usr/bin/env python3
"""Iterations and passes of each solver on the hinge, for the two-class LIBSVM files named."""

import argparse
import tempfile
from pathlib import Path

from measure import print_table, streamsvm

METHODS = (
    "dcd",
    "alm",
    "alm --alm-step gradient",
    "alm --alm-step exact",
    "newton",
    "ocas",
    "cpa",
    "hyperpass",
    "hyperpass --no-shrinking",
    "pegasos",
)


def describe(store: Path, rows: int, method: str, threads: int) -> str:
    words = "train", store, "--restart", "--threads", threads, "--solver", *method.split()
    result = streamsvm(*words).result
    text = f"{result['iterations']:,} / {result['passes']:,.0f}"
    if "dot_products" in result:
        text += f" / {result['dot_products'] / rows:,.0f}"
    return text if result["converged"] else f"{text}, gap {result['gap']:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--scratch", default=".")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        rows = {}
        for number, file in enumerate(args.files):
            store = Path(folder, f"{number}.zarr")
            rows[store] = streamsvm("convert", file, store).result["rows"]
        print_table(
            ["`--solver`", *(file.name.removesuffix(".xz") for file in args.files)],
            (
                [f"`{method}`", *(describe(*case, method, args.threads) for case in rows.items())]
                for method in METHODS
            ),
        )


if __name__ == "__main__":
    main()
