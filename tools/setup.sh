#!/usr/bin/env bash
# Makes .venv at the top of the checkout, and installs streamsvm there with the extras named.
# PYTHON chooses the interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
if [ ! -x .venv/bin/pip ]; then
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
        echo "streamsvm needs Python 3.11 or later. Name one with PYTHON=..." >&2
        exit 2
    }
    "$python" -m venv .venv
fi
.venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$1]"
# pip does this for a wheel. With PYTHONDONTWRITEBYTECODE, every command would compile the sources.
.venv/bin/python -m compileall -q streamsvm
