#!/usr/bin/env bash
# Trains on a synthetic store that is larger than the memory budget, kills the run and resumes it.
# docs/quickstart.md explains each step. It works in examples/output/quickstart.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/setup.sh examples
PATH=$PWD/.venv/bin:$PATH
rm -rf examples/output/quickstart
mkdir -p examples/output/quickstart
cd examples/output/quickstart

# However the script ends, it leaves neither a running trainer nor the large store.
trap 'jobs -pr | xargs -r kill -9; wait; rm -rf big.zarr .big.zarr*' EXIT

step() {
    printf '\n$ %s\n' "$1"
    eval "$1"
}

echo "This needs about 2 GB of free disk in $PWD, and gives it back at the end."

step 'python ../../stream_rows.py 4000000 | streamsvm convert - big.zarr --memory 400MB'

step 'streamsvm train big.zarr --memory 400MB --checkpoint-every 0 &'
step 'while kill -0 $! && ! grep -qs "core.iterations.: [2-9]" big.model.checkpoint/*.json; do sleep 0.02; done'
step 'kill -9 $!'
wait $! || true
if [ -e big.model.npz ]; then
    echo "Training ended before the kill." >&2
    exit 1
fi
step 'streamsvm info big.model.checkpoint'

step 'python ../../peak_memory.py streamsvm train big.zarr --memory 400MB --resume'
step 'du -sh --si big.zarr'

step 'python ../../stream_rows.py 100000 --seed 1 >test.libsvm'
step 'streamsvm evaluate big.model.npz test.libsvm'
step 'rm -r big.zarr test.libsvm'

printf '\nThe run survived the kill. Its certified model is %s.\n' "$PWD/big.model.npz"
