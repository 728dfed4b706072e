"""Where a row may have several labels, or none, its labels are a set of codes."""

from typing import NamedTuple

from streamsvm.system.arrays import Array


class LabelSets(NamedTuple):
    """Row i has the labels `codes[indptr[i] : indptr[i + 1]]`, which ascend and never repeat."""

    indptr: Array  # uint64, from 0
    codes: Array  # uint16
