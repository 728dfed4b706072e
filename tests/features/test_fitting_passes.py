"""A feature map reports as many passes as fitting it has read."""

import numpy as np
import pytest

import streamsvm
from streamsvm import features
from streamsvm.features.feature_map import Request
from streamsvm.options import Kmers, Objective
from streamsvm.store.reading import Store
from streamsvm.system.resources import Resources
from tests.support import dna
from tests.support.word_tables import FLAGS, table


@pytest.fixture
def count_passes(monkeypatch):
    """Return a function that fits a map, and gives the passes that it reports and that it made."""
    reads, read = [], Store.block_rows
    monkeypatch.setattr(Store, "block_rows", lambda it, k: reads.append(k) or read(it, k))

    def count(store, **kmers):
        reads.clear()
        request = Request(
            store, "data", Objective(), Kmers(**kmers), Resources.resolve(None, 1, None)
        )
        return features.fit(request).fitting_passes, len(reads) / len(store.blocks)

    return count


@pytest.mark.parametrize(
    ("missing", "has_weights", "passes"),
    [("zero", False, 1), ("zero", True, 2), ("mean", False, 2), ("mean", True, 2)],
)
def test_a_table_with_text(missing, has_weights, passes, count_passes):
    frame, flags = table(60, 0), FLAGS | {"missing": missing, "dtype": "float64"}
    if has_weights:
        frame, flags = frame.assign(w=1 + np.arange(len(frame)) % 3), flags | {"weight": "w"}
    assert count_passes(streamsvm.convert(frame, "data.zarr", **flags)) == (passes, passes)


def test_gapped_kmers(count_passes):
    assert count_passes(streamsvm.convert(dna.sequences(), "data.zarr"), gapped=(4, 3)) == (1, 1)
