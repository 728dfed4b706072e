#!/usr/bin/env bash
# Tells handwritten 3s from the other digits, in the folder given.
# It needs streamsvm and scikit-learn, which ships the UCI digits of E. Alpaydin and C. Kaynak.
set -euo pipefail
mkdir -p "$1"
cd "$1"

python - <<'PYTHON'
from sklearn.datasets import dump_svmlight_file, load_digits

X, y = load_digits(return_X_y=True)
dump_svmlight_file(X[:1200] / 16, y[:1200], "digits.libsvm", zero_based=False)
dump_svmlight_file(X[1200:] / 16, y[1200:], "test.libsvm", zero_based=False)
PYTHON

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

show streamsvm convert digits.libsvm digits.zarr --overwrite
show streamsvm train digits.zarr --positive 3 --resume
show streamsvm evaluate digits.model.npz test.libsvm
