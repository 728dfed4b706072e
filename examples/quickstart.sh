#!/usr/bin/env bash
# Sets up .venv, then converts, trains and evaluates on real data, in examples/output.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/setup.sh examples
PATH=$PWD/.venv/bin:$PATH exec examples/digits.sh examples/output
