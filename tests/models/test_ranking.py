"""The ROC and precision-recall curves of a sorted stream agree with scikit-learn's."""

from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from streamsvm.models import sorting
from streamsvm.models.metrics import Curve, areas


@pytest.mark.parametrize("memory", [10**8, 40_000], ids=["in-memory", "merged-from-disk"])
@pytest.mark.parametrize("distinct", [1, 7, 10**9])
@pytest.mark.parametrize("sign", [1, -1], ids=["descending", "ascending"])
def test_areas_are_scikit_learns_however_ties_straddle_chunks(memory, distinct, sign, monkeypatch):
    monkeypatch.setattr(sorting, "_PAIRS_PER_CHUNK", 100)
    rng = np.random.default_rng(0)
    y, weights = rng.random(5000) < 0.2, rng.exponential(size=5000)
    scores = np.floor(distinct * rng.random(5000) ** np.where(y, 0.5, 1))
    with sorting.PairSorter(memory, Path()) as sorter:
        for part in np.array_split(np.arange(5000), 23):
            sorter.add(sign * scores[part], np.where(y, weights, -weights)[part])
        found = areas(sorter.chunks(is_descending=sign > 0))
    expected = tuple(
        area(y, scores, sample_weight=weights)
        for area in (metrics.roc_auc_score, metrics.average_precision_score)
    )
    assert found == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("distinct", [7, 10**9])
def test_a_curve_is_few_of_scikit_learns_points_with_the_same_areas(distinct):
    rng = np.random.default_rng(0)
    y = rng.random(300_000) < 0.01
    scores = np.floor(distinct * rng.random(len(y)) ** np.where(y, 0.05, 1))
    order, curve = np.argsort(-scores), Curve()
    areas(((scores[part], 2.0 * y[part] - 1) for part in np.array_split(order, 23)), curve)
    recall, false_positive_rate, precision = curve.rates().values()

    exact = metrics.roc_curve(y, scores, drop_intermediate=False)[:2]
    assert set(zip(false_positive_rate, recall, strict=True)) <= set(zip(*exact, strict=True))
    assert len(recall) < 10_000
    roc, average = np.trapezoid(recall, false_positive_rate), np.diff(recall) @ precision[1:]
    assert roc == pytest.approx(metrics.roc_auc_score(y, scores), abs=1e-4)
    assert average == pytest.approx(metrics.average_precision_score(y, scores), abs=1e-4)
