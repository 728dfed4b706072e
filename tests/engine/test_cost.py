"""The predicted cost favours sharing where reads are dear, and not where memory is short."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from streamsvm.engine import cost
from streamsvm.options import Method
from streamsvm.solvers.choice import build
from streamsvm.system.resources import Resources

GB = 10**9


def cheapest_group(solver, features, row_bytes, gigabytes, memory, outputs=1):
    """Of ten problems, on a store that is only described."""
    rows = 2**24 // row_bytes
    source = SimpleNamespace(
        blocks=[SimpleNamespace(rows=rows, entries=rows * row_bytes)] * (60 * gigabytes),
        layout=SimpleNamespace(bytes_for=lambda rows, entries: entries),
        weighted=False,
    )
    alone, resources = (
        build(Method(solver=solver), outputs).needs(features),
        Resources(memory, 2, Path()),
    )
    costs = {
        size: cost.predicted_cost(source, alone.together(size, 2), alone, resources)
        for size in range(1, 11)
    }
    return min(costs, key=costs.get)


@pytest.mark.parametrize(
    ("case", "size"),
    [
        (("dcd", 50_000, 500, 2, 16 * GB), 10),  # All rows fit, whatever the group.
        (("dcd", 50_000, 500, 2, GB // 2), 1),  # The rows take turns, and reads are cached.
        (("dcd", 50_000, 500, 60, 4 * GB), 2),  # Reads from the disk are worth some crowding.
        (("lbfgs", 50_000, 500, 2, GB), 10),  # One sample serves all.
        (("newton", 28, 120, 2, GB), 2),  # A third problem's margins would go to disk.
        (("lbfgs", 384, 1536, 2, 4 * GB, 100), 1),  # Softmax gains more from warm starts.
        (("lbfgs", 384, 1536, 60, 4 * GB, 3), 10),  # With few classes it waits for the disk.
    ],
)
def test_the_cheapest_group(case, size, monkeypatch):
    monkeypatch.setattr(cost, "_machine_memory", lambda: 24 * GB)
    assert cheapest_group(*case) == size
