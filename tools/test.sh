#!/usr/bin/env bash
# Sets up .venv and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/setup.sh test
# More processes than cores, since the cluster tests mostly wait.
processes=$(($(getconf _NPROCESSORS_ONLN) + 1))
exec .venv/bin/python -m pytest --numprocesses "$processes" --maxprocesses 4 \
    --dist loadfile --no-loadscope-reorder "$@"
