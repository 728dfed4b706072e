"""The keys of a checkpoint do not depend on what the fields are called."""

import numpy as np
import pytest

from streamsvm import DamagedError
from streamsvm.training.keys import flatten, unflatten
from streamsvm.training.state import History, Record, SearchState


def test_renamed_fields_keep_the_keys_of_the_format():
    table = np.ones((1, 9))
    flat = flatten(History(2.0, 3.0, table), "core")
    assert flat.keys() == {"core.passes", "core.seconds", "core.history"}
    assert unflatten(History, flat, "core").table is table
    assert "search.neighbours" in flatten(SearchState(last_weights=table), "search")


def test_only_optional_keys_may_be_absent():
    flat = flatten(Record(np.zeros(2), 5.0, iterations=7), "core", omits_defaults=True)
    assert flat.keys() == {"core.w", "core.objective", "core.iterations", "core.recent_gaps"}
    assert unflatten(Record, flat, "core").stride == 1
    del flat["core.objective"]
    with pytest.raises(DamagedError, match=r"lacks core\.objective"):
        unflatten(Record, flat, "core")
