import numpy as np
import pytest

import streamsvm
from tests.support.data import folds_of, many_classes


@pytest.mark.parametrize("count", [2, 5, 7])
def test_folds_are_even_in_each_class_and_in_all(count):
    X, y = many_classes()
    folds = folds_of(streamsvm.convert((X, y), "data.h5", block_size="2KiB"), count)
    for rows in (y > 0, *(y == label for label in set(y))):
        assert np.ptp(np.bincount(folds[rows], minlength=count)) <= 1


def test_folds_follow_the_seed_and_not_the_blocks():
    data = many_classes()
    one, many = (
        streamsvm.convert(data, f"{size}.h5", block_size=size) for size in ("1MiB", "2KiB")
    )
    assert (folds_of(one, 5) == folds_of(many, 5)).all()
    assert np.mean(folds_of(one, 5) == folds_of(one, 5, seed=1)) < 0.4


def test_no_period_of_unshuffled_rows_falls_into_one_fold():
    X, _ = many_classes(rows=1000)
    store = streamsvm.convert((X, np.arange(1000) // 500), "data.h5", shuffle=False)
    assert np.bincount(folds_of(store, 5)[::5]).max() < 70
