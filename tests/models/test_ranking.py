from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from streamsvm.models import sorting
from streamsvm.models.ranking import areas


@pytest.mark.parametrize("memory", [10**8, 40_000], ids=["in-memory", "merged-from-disk"])
@pytest.mark.parametrize("distinct", [1, 7, 10**9])
def test_areas_are_scikit_learns_however_ties_straddle_chunks(memory, distinct, monkeypatch):
    monkeypatch.setattr(sorting, "_PAIRS_PER_CHUNK", 100)
    rng = np.random.default_rng(0)
    y = rng.random(5000) < 0.2
    scores = np.floor(distinct * rng.random(5000) ** np.where(y, 0.5, 1))
    with sorting.PairSorter(memory, Path()) as sorter:
        for part in np.array_split(np.arange(5000), 23):
            sorter.add(-scores[part], y[part])
        found = areas(sorter.chunks())
    expected = metrics.roc_auc_score(y, scores), metrics.average_precision_score(y, scores)
    assert found == pytest.approx(expected, rel=1e-12)
