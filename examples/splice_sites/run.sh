#!/usr/bin/env bash
# From a genome and its annotation to a model of acceptor splice sites, and a picture of it.
# It needs streamsvm with its `examples` extra. docs/guides/splice-sites.md explains each step.
set -euo pipefail
if [ $# -ne 3 ]; then
    echo "Usage: $0 GENOME.fa[.gz] ANNOTATION.gff3|gtf[.gz] FOLDER" >&2
    exit 2
fi
here=$(dirname "$0") out=$3

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

show python "$here/windows.py" "$1" "$2" "$out"
show streamsvm convert "$out/train.tsv.gz" "$out/sites.zarr" --overwrite
show streamsvm train "$out/sites.zarr" --spectrum 1-59,62-141 --loss hinge --tol 0.01 --resume
show streamsvm evaluate "$out/sites.model.npz" "$out/test.tsv.gz"
show python "$here/picture.py" "$out/sites.model.npz" "$out/test.tsv.gz" "$out/positions.png"
