#!/usr/bin/env bash
# From two FASTA files of synthetic sequences to a model, its motif and the effect of a variant.
# docs/guides/peaks.md explains each step. Flags after the folder go to train.
set -euo pipefail
if [ $# -lt 1 ]; then
    echo "Usage: $0 FOLDER [FLAGS OF TRAIN]" >&2
    exit 2
fi
here=$(dirname "$0") out=$1
shift

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

show python "$here/simulate.py" "$out"
show streamsvm convert "$out"/train.{pos,neg}.fa "$out/peaks.zarr" --file-labels 1,-1 --overwrite
show streamsvm train "$out/peaks.zarr" "$@"
show streamsvm evaluate "$out/peaks.model.npz" "$out"/test.{pos,neg}.fa --file-labels 1,-1
show streamsvm export "$out/peaks.model.npz" "$out/lmers.tsv" --overwrite
show streamsvm explain "$out/peaks.model.npz" --top 4 --classes 1
show streamsvm predict "$out/peaks.model.npz" "$out/variants.fa" --scores --keep name
show streamsvm explain "$out/peaks.model.npz" "$out/variants.fa" -o "$out/shares.tsv" --overwrite
