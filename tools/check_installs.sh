#!/usr/bin/env bash
# Installs streamsvm twice in a folder outside the checkout, and runs the main job on each:
#   - from a wheel, with the oldest dependencies that pyproject.toml allows;
#   - from a git URL of the sources, with the newest dependencies on the newest Python.
# It needs the `lint` extra in .venv. Usage: check_installs.sh WHEEL FOLDER
set -euo pipefail
wheel=$(realpath "$1") folder=$(realpath "$2")
checkout=$(realpath "$(dirname "$0")/..")
uv=$checkout/.venv/bin/uv
newest=3.14 # h5py has no wheels for 3.15.
unset PYTHONPATH

# Arguments: a name, a Python, what to install, and flags for installing the dependencies.
check() {
    local venv=$folder/$1
    "$uv" venv --quiet --no-project --python "$2" "$venv"
    "$uv" pip install --quiet --python "$venv" --extra examples "${@:4}" -r "$checkout/pyproject.toml"
    "$uv" pip install --quiet --python "$venv" --no-deps "$3"
    (
        PATH=$venv/bin:$PATH
        printf '\n== The %s dependencies, on %s, with %s\n' "$1" "$(python --version)" "$3"
        "$checkout/examples/digits.sh" "$venv/job"
        cd "$venv/job"
        # These steps load the dependencies that the example does not.
        printf 'x,label\n1,a\n2,a\n-1,b\n-2,b\n' >table.csv
        streamsvm convert table.csv table.h5 --quiet
        streamsvm verify digits.zarr --quiet
        streamsvm train digits.zarr --positive 3 -o m.npz --workers 2 --dashboard 0 --quiet
        streamsvm plot m.npz --quiet
        streamsvm plot m.npz -o report.html --quiet
        streamsvm predict m.npz test.libsvm -o labels.txt.zst --quiet
    )
}

check oldest "$checkout/.venv/bin/python" "$wheel" --resolution lowest-direct

python=$newest # uv finds or fetches it.
if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$folder/python" --channel conda-forge "python=$newest"
    python=$folder/python/bin/python
fi
# The checkout may be shallow or have no history, so its sources get a repository of their own.
git init --quiet "$folder/repository"
sources=(git --git-dir "$folder/repository/.git" --work-tree "$checkout" -C "$checkout")
"${sources[@]}" add pyproject.toml README.md LICENSE streamsvm
"${sources[@]}" -c user.name=streamsvm -c user.email= commit --quiet --message "The sources"
check newest "$python" "streamsvm @ git+file://$folder/repository"
