"""The ROC and precision-recall curves and their areas, from a sorted stream.

Rows with equal scores share one threshold, as in scikit-learn.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from streamsvm.system.arrays import Array, Vector


class Curve:
    """Both curves, in a bounded number of their exact points.

    A point is kept where the count of either class has grown by a step since the last one, and so
    is the point before it. Steps are in proportion to the counts, since the totals are not known
    yet, and since the first rows decide the shape of the precision.
    """

    _STEPS_PER_E = 500

    def __init__(self) -> None:
        self._kept = [np.zeros((2, 1))]  # true and false positives
        self._last = self._kept[0]

    def add(self, counts: Array) -> None:
        points = np.hstack([self._last, counts])
        ends = np.flatnonzero(np.diff(np.floor(self._STEPS_PER_E * np.log1p(points))).any(axis=0))
        self._kept.append(points[:, np.union1d(ends, ends + 1)])
        self._last = points[:, -1:]

    def rates(self) -> dict[str, Vector]:
        """From the highest threshold down. A rate that needs a missing class is NaN."""
        hits, misses = np.unique(np.hstack([*self._kept, self._last]), axis=1)
        with np.errstate(invalid="ignore"):
            precision = hits / (hits + misses)
            rates = {"recall": hits / hits[-1], "false_alarms": misses / misses[-1]}
        return rates | {"precision": np.append(precision[1], precision[1:])}


def areas(
    chunks: Iterable[tuple[Vector, Vector]], curve: Curve | None = None
) -> tuple[float | None, float | None]:
    """auROC and average precision, or None where a class is missing.

    A chunk has scores, with the most positive rows first, and the rows' weights. That of a negative
    row has a minus sign, and none is 0.
    """
    roc = precision = 0.0
    last = np.zeros((2, 1))
    for counts in _counts_at_thresholds(chunks):
        if curve:
            curve.add(counts)
        (hits, misses), (new_hits, new_misses) = counts, np.diff(counts, prepend=last)
        roc += float(new_misses @ (hits - new_hits / 2))
        precision += float(new_hits @ (hits / (hits + misses)))
        last = counts[:, -1:]
    positives, negatives = last.ravel().tolist()
    return (
        roc / (positives * negatives) if positives and negatives else None,
        precision / positives if positives else None,
    )


def _counts_at_thresholds(chunks: Iterable[tuple[Vector, Vector]]) -> Iterator[Array]:
    """The positive and the negative rows' weight up to the end of each run of equal keys."""
    # The last row so far waits, since only the next one tells whether its run has ended.
    last_key, last = np.zeros(0), np.zeros((2, 0))
    for keys, weights in chunks:
        counts = np.maximum([weights, -weights], 0).cumsum(axis=1)
        counts += last.sum(axis=1, keepdims=True)
        keys, counts = np.append(last_key, keys), np.hstack([last, counts])
        if len(ends := np.flatnonzero(keys[1:] != keys[:-1])):
            yield counts[:, ends]
        last_key, last = keys[-1:], counts[:, -1:]
    if len(last_key):
        yield last
