#!/usr/bin/env bash
# Installs a wheel twice in a folder and runs the main job on each: with the oldest dependencies that
# pyproject.toml allows, and with the newest on the newest Python. It needs the `lint` extra in .venv.
set -euo pipefail
wheel=$(realpath "$1") folder=$(realpath "$2")
checkout=$(realpath "$(dirname "$0")/..")
uv=$checkout/.venv/bin/uv
newest=3.14 # h5py has no wheels for 3.15.
unset PYTHONPATH

# Arguments: a name, a Python, and flags for the installer.
check() {
    local venv=$folder/$1
    "$uv" venv --quiet --no-project --python "$2" "$venv"
    "$uv" pip install --quiet --python "$venv" --extra examples "${@:3}" -r "$checkout/pyproject.toml"
    "$uv" pip install --quiet --python "$venv" --no-deps "$wheel"
    (
        PATH=$venv/bin:$PATH
        printf '\n== The %s dependencies, on %s\n' "$1" "$(python --version)"
        "$checkout/examples/digits.sh" "$venv/job"
        cd "$venv/job"
        # These steps load the dependencies that the example does not.
        printf 'x,label\n1,a\n2,a\n-1,b\n-2,b\n' >table.csv
        streamsvm convert table.csv table.h5 --quiet
        streamsvm verify digits.zarr --quiet
        streamsvm train digits.zarr --positive 3 -o m.npz --workers 2 --dashboard 0 --quiet
        streamsvm plot m.npz --quiet
        streamsvm predict m.npz test.libsvm -o labels.txt.zst --quiet
    )
}

check oldest "$checkout/.venv/bin/python" --resolution lowest-direct

python=$newest # uv finds or fetches it.
if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$folder/python" --channel conda-forge "python=$newest"
    python=$folder/python/bin/python
fi
check newest "$python"
