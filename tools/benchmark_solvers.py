#!/usr/bin/env python3
"""The papers' comparisons on two-class LIBSVM files: each solver's work, and accuracy against p.

Accuracy is measured for each file that has test rows beside it, under the same name with `.t`.
"""

import argparse
import tempfile
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

from measure import describe_machine, print_table

import streamsvm
from streamsvm.solvers.dcd.damping import Damping

METHODS = {
    "dcd": {},
    "dcd (undamped)": {},
    "dcd --dcd-order cyclic (undamped)": {"dcd_order": "cyclic"},
    "dcd --no-shrinking": {"shrinking": False},
    "dcd --no-shrinking --dcd-order cyclic": {"shrinking": False, "dcd_order": "cyclic"},
    "newton": {},
    "alm": {},
    "alm --alm-step gradient": {"alm_step": "gradient"},
    "ocas": {},
    "cpa": {},
    "hyperpass": {},
    "pegasos": {},
}
POWERS = 1, 1.2, 1.4, 1.6, 1.8, 2


def work(store, method: str, args: argparse.Namespace) -> str:
    options = {"solver": method.split()[0], "loss": "hinge", "threads": args.threads}
    options |= METHODS[method]
    # The paper's method has no damping, and neither has --no-shrinking.
    with mock.patch.object(Damping, "of", return_value=None) if "(" in method else nullcontext():
        streamsvm.train(store, tol=args.tol, max_time=args.limit, **options)  # It compiles.
        result = streamsvm.train(store, tol=args.tol, max_time=args.limit, **options)
    text = f"{result.iterations:,} / {result.passes:,.0f} / {result.seconds:.2g} s"
    if result.dot_products:
        text += f" / {result.dot_products / store.rows:,.0f}"
    return text if result.converged else f"{text}, gap {result.gap:.0e}"


def accuracy(store, test: Path, p: float) -> str:
    return f"{streamsvm.evaluate(streamsvm.train(store, loss='lp', p=p).model, test).accuracy:.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--tol", type=float, default=0.01)
    parser.add_argument("--limit", type=float, default=10, help="seconds for a run")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory(dir=".") as folder:
        stores = {it: streamsvm.convert(it, Path(folder, f"{it.name}.zarr")) for it in args.files}
        print_table(
            ["`--solver`", *(file.name for file in stores)],
            ([f"`{it}`", *(work(store, it, args) for store in stores.values())] for it in METHODS),
        )
        tests = {file: test for file in stores if (test := Path(f"{file}.t")).exists()}
        print_table(
            ["p", *map(str, POWERS)],
            ([it.name, *(accuracy(stores[it], tests[it], p) for p in POWERS)] for it in tests),
        )


if __name__ == "__main__":
    main()
