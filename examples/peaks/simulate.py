#!/usr/bin/env python3
"""Write synthetic peaks and background as FASTA, to train on and to test on.

Sequences have 100 to 300 bases, each with a GC content of its own. Nine peaks in ten have the motif
TGA[CG]TCAGC at some place, on either strand, and one base in twenty of a planted motif is drawn
anew. variants.fa has one peak twice more: with a change inside its motif, and with one outside.
"""

import argparse
from pathlib import Path

import numpy as np

MOTIFS = "TGACTCAGC", "TGAGTCAGC"
COMPLEMENT = str.maketrans("ACGT", "TGCA")


def background(rng: np.random.Generator, length: int) -> str:
    gc = rng.uniform(0.35, 0.55)
    return "".join(rng.choice(list("ACGT"), length, p=np.array([1 - gc, gc, gc, 1 - gc]) / 2))


def sequence(rng: np.random.Generator, is_peak: bool) -> str:
    text = background(rng, rng.integers(100, 301))
    if is_peak and rng.random() < 0.9:
        motif = "".join(
            background(rng, 1) if rng.random() < 0.05 else it for it in rng.choice(MOTIFS)
        )
        start = rng.integers(len(text) - len(motif) + 1)
        text = text[:start] + motif + text[start + len(motif) :]
    return text if rng.random() < 0.5 else text[::-1].translate(COMPLEMENT)


def write(path: Path, records: dict[str, str]) -> None:
    path.write_text("".join(f">{name}\n{text}\n" for name, text in records.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=2000, help="of each class, to train on")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for part, rows in ("train", arguments.rows), ("test", arguments.rows // 4):
        for kind in "pos", "neg":
            records = {f"{kind}{k}": sequence(rng, kind == "pos") for k in range(rows)}
            write(arguments.folder / f"{part}.{kind}.fa", records)
    left, right = background(rng, 100), background(rng, 100)
    variants = {
        "reference": left + MOTIFS[0] + right,
        "inside_the_motif": left + MOTIFS[0].replace("TCA", "GCA") + right,
        "outside_it": left[:50] + left[50].translate(COMPLEMENT) + left[51:] + MOTIFS[0] + right,
    }
    write(arguments.folder / "variants.fa", variants)


if __name__ == "__main__":
    main()
