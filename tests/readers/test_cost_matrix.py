"""A cost matrix is read in any order and dialect, and its faults are named."""

from pathlib import Path

import pandas as pd
import pytest

from streamsvm.readers.cost_matrix import CostMatrix
from streamsvm.reporting.errors import InputError

CLASSES = ["cat", "dog", "sea lion"]
COSTS = (0, 1, 2), (3, 0, 4), (5, 0.5, 0)
FRAME = pd.DataFrame(COSTS, CLASSES, CLASSES).iloc[[2, 0, 1], [1, 2, 0]]


def from_text(text):
    Path("costs").write_bytes(text.encode())
    return CostMatrix("costs")


@pytest.mark.parametrize(
    "text",
    [
        "0 1 2\n3  0 4\n5 .5 0",
        "\ufeff# true by predicted\r\n0,1,2\r\n\r\n3, 0, 4\r\n5,5e-1,0\r\n",
        'dog;cat;"sea lion"\n0;3;4\n1;0;2\n0.5;5;0\n',
        "0,1,2,\n3,0,4,\n5,0.5,0,\n,,,\n",
        FRAME.to_csv(),
        FRAME.to_csv(sep="\t"),
    ],
)
def test_a_file_in_any_order_and_dialect(text):
    assert from_text(text).for_classes(CLASSES) == COSTS


def test_frames_and_arrays():
    assert CostMatrix(FRAME).for_classes(CLASSES) == CostMatrix(COSTS).for_classes(CLASSES) == COSTS


def test_numbers_name_their_classes_by_value():
    assert from_text("+1 -1.0\n0 7\n2 0\n").for_classes([-1, 1]) == ((0, 2), (7, 0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1\n1 0\n", "2 rows of 2 cells, but there are 3 classes"),
        ("0 1 1\n1 0\n1 1 0\n", "3 rows of 2 or 3 cells"),
        ("1 1 1\n1 0 1\n1 1 0\n", "'cat' for 'cat'. That must be 0"),
        ("0 -1 1\n1 0 1\n1 1 0\n", "'cat' for 'dog'. That must be a number above 0"),
        ("0 1 1\nnan 0 1\n1 1 0\n", "'dog' for 'cat'. That must be a number above 0"),
        ("cat dog cow\n0 1 1\n1 0 1\n1 1 0\n", "names .*cow"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(InputError, match=message):
        from_text(text).for_classes(CLASSES)
