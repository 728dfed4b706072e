"""The example, on a synthetic genome whose genes are written out and then put on either strand."""

import gzip
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

EXAMPLE = Path(__file__).parents[2] / "examples/splice_sites"
GFF3 = "chr1\t.\texon\t{start}\t{end}\t.\t{strand}\t.\tID=e{start};Parent=t{gene},u{gene}\n"
GTF = 'chr1\t.\texon\t{start}\t{end}\t.\t{strand}\t.\tgene_id "g{gene}"; transcript_id "t{gene}";\n'


def write_genome(exon_line):
    """Returns the lines that the windows should be."""
    rng, chromosome, annotation, expected = np.random.default_rng(0), "", "", []

    def bases(count):
        return "".join(rng.choice(list("ACGT"), count))

    for gene in range(30):
        # 100 bases of no gene, exon, intron, exon, and 100 of no gene.
        text = bases(100) + bases(50) + "GT" + bases(40) + "TTTTTCAG" + bases(50) + bases(100)
        for at in range(100, 249):
            if text[at : at + 2] == "AG":
                expected.append(f"{1 if at == 198 else -1}\t{text[at - 59 : at + 82]}")
        strand = "+-"[gene % 2]
        for start in len(chromosome) + 101, len(chromosome) + 201:  # The gene is symmetric.
            annotation += exon_line.format(start=start, end=start + 49, strand=strand, gene=gene)
        chromosome += text if strand == "+" else text[::-1].translate(str.maketrans("ACGT", "tgca"))
    Path("genome.fa").write_text(f">chr1 synthetic\n{textwrap.fill(chromosome, 60)}\n")
    Path("genes").write_text(annotation)
    return sorted(expected)


def lines(part):
    return gzip.decompress(Path(f"out/{part}.tsv.gz").read_bytes()).decode().splitlines()


@pytest.mark.parametrize("exon_line", [GFF3, GTF], ids=["gff3", "gtf"])
def test_the_windows_are_those_of_both_strands(exon_line):
    expected = write_genome(exon_line)
    subprocess.run(
        [sys.executable, EXAMPLE / "windows.py", "genome.fa", "genes", "out"], check=True
    )
    assert sorted(lines("train") + lines("test")) == expected
    assert sum(line.startswith("1") for line in lines("test")) == 6


@pytest.mark.long  # Its guide takes the same steps with fewer features.
def test_it_runs_to_a_picture():
    write_genome(GFF3)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    line = [EXAMPLE / "run.sh", "genome.fa", "genes", "out"]
    subprocess.run(line, check=True, env=os.environ | {"PATH": path})
    assert imread("out/positions.png").std() > 0.05
