#!/usr/bin/env python3
"""Cut labelled windows around the acceptor splice sites of a genome, and around their decoys.

An intron ends in AG. So every AG inside a transcript, read along the transcript's strand, is a
candidate: +1 if an annotated intron ends there, and -1 if none does. A window is 141 bases of that
strand, with the AG at 60 and 61. The last fifth of each chromosome is kept apart for testing.
"""

import argparse
import gzip
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import gffutils
import numpy as np
from Bio import SeqIO

BEFORE, AFTER = 59, 80  # bases on each side of the AG
TEST_SHARE = 0.2

Exons = list[tuple[int, int]]  # as slices: from 0, and without the end


def read_transcripts(annotation: Path) -> dict[tuple[str, str], list[Exons]]:
    """The transcripts on each strand of each chromosome."""
    found = defaultdict(lambda: defaultdict(list))
    for feature in gffutils.DataIterator(str(annotation)):
        if feature.featuretype == "exon":
            # GFF3 names an exon's transcripts in Parent, and GTF in transcript_id.
            names = feature.attributes.get("Parent") or feature.attributes.get("transcript_id", [])
            for name in names:
                found[feature.seqid, feature.strand][name].append((feature.start - 1, feature.end))
    return {place: list(transcripts.values()) for place, transcripts in found.items()}


def mirrored(exons: Exons, length: int) -> Exons:
    """The same exons, counted from the chromosome's other end."""
    return [(length - stop, length - start) for start, stop in exons]


def candidates(bases: str, transcripts: list[Exons]) -> Iterator[tuple[int, bool]]:
    """Where each candidate's AG starts on this strand, and whether it is a site."""
    is_transcribed, sites = np.zeros(len(bases), bool), set()
    for exons in map(sorted, transcripts):
        is_transcribed[exons[0][0] : exons[-1][1] - 1] = True
        sites.update(start - 2 for (_, stop), (start, _) in pairwise(exons) if start > stop)
    for match in re.compile("AG").finditer(bases, BEFORE, len(bases) - AFTER):
        if is_transcribed[match.start()]:
            yield match.start(), match.start() in sites


def windows(genome: Path, annotation: Path) -> Iterator[tuple[str, bool, str]]:
    """For each candidate: "train" or "test", whether it is a site, and its window."""
    transcripts = read_transcripts(annotation)
    with (gzip.open if genome.suffix == ".gz" else open)(genome, "rt") as file:
        for chromosome in SeqIO.parse(file, "fasta"):
            length = len(chromosome)
            for strand in "+-":
                here, sequence = transcripts.pop((chromosome.id, strand), []), chromosome.seq
                if strand == "-":
                    here = [mirrored(exons, length) for exons in here]
                    sequence = sequence.reverse_complement()
                bases = str(sequence).upper()
                for at, is_site in candidates(bases, here):
                    is_late = (at if strand == "+" else length - at) > (1 - TEST_SHARE) * length
                    yield (
                        "test" if is_late else "train",
                        is_site,
                        bases[at - BEFORE : at + 2 + AFTER],
                    )
    if missing := sorted({name for name, strand in transcripts if strand in "+-"}):
        print(f"Not in {genome}, and so left out: {', '.join(missing[:10])}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("genome", type=Path, help="FASTA, plain or .gz")
    parser.add_argument("annotation", type=Path, help="GFF3 or GTF, plain or .gz")
    parser.add_argument("folder", type=Path, help="for train.tsv.gz and test.tsv.gz")
    args = parser.parse_args()
    for path in args.genome, args.annotation:
        if not path.is_file():
            parser.error(f"{path}: no such file")
    args.folder.mkdir(parents=True, exist_ok=True)
    counts = Counter()
    with ExitStack() as stack:
        files = {
            part: stack.enter_context(gzip.open(args.folder / f"{part}.tsv.gz", "wt", 1))
            for part in ("train", "test")
        }
        for part, is_site, window in windows(args.genome, args.annotation):
            files[part].write(f"{1 if is_site else -1}\t{window}\n")
            counts[part, is_site] += 1
    for part in files:
        print(f"{part}: {counts[part, True]:,} sites and {counts[part, False]:,} decoys")
    if not counts["train", True]:
        sys.exit("No sites. Are both files of one assembly, with the same chromosome names?")


if __name__ == "__main__":
    main()
