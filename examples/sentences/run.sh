#!/usr/bin/env bash
# From labelled texts to a linear probe on their embeddings, and its ONNX file.
# It needs streamsvm with its `embeddings` and `onnx` extras.
# docs/guides/embeddings.md explains each step.
set -euo pipefail
if [ $# -lt 3 ]; then
    echo "Usage: $0 TRAIN.csv TEST.csv FOLDER [options of embed.py]" >&2
    exit 2
fi
here=$(dirname "$0") train=$1 test=$2 out=$3
shift 3

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

show python "$here/embed.py" "$train" "$out/train" "$@"
show python "$here/embed.py" "$test" "$out/test" "$@"
show streamsvm convert "$out/train" "$out/train.zarr"
show streamsvm tune "$out/train.zarr" --multiclass softmax -C 0.1,1,10,100 --metric log-loss
show streamsvm evaluate "$out/train.model.npz" "$out/test"
show streamsvm predict "$out/train.model.npz" "$out/test" --top 2 --probabilities -o "$out/top.parquet"
show streamsvm export "$out/train.model.npz" "$out/probe.onnx"
