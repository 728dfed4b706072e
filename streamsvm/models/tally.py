"""The metrics of a stream of scores."""

from collections.abc import Sequence

import numpy as np

from streamsvm.arrays import Array
from streamsvm.errors import InputError
from streamsvm.models.linear import LinearModel
from streamsvm.models.ranking import Curve, areas
from streamsvm.models.sorting import PairSorter
from streamsvm.readers.labels import list_labels, missing_labels
from streamsvm.settings import Label


class Tally:
    """Every row counts alike. The areas under the curves need two classes, and a sorter."""

    def __init__(self, model: LinearModel, sorter: PairSorter | None) -> None:
        self._choose, classes = model.choose, len(model.classes)
        self._sorter = sorter if classes == 2 else None
        self.confusion = np.zeros((classes, classes), np.int64)  # by true, then predicted class

    def add(self, scores: Array, truth: Array) -> None:
        cells = len(self.confusion) * truth.astype(np.intp) + self._choose(scores)
        np.add.at(self.confusion.ravel(), cells, 1)
        if self._sorter:
            self._sorter.add(-scores[:, 0], truth)

    def metrics(self, curve: Curve | None = None) -> dict[str, float | None]:
        """None is a metric that a missing class leaves undefined."""
        right, sizes = self.confusion.diagonal(), self.confusion.sum(axis=1)
        found: dict[str, float | None] = {
            "accuracy": float(right.sum() / sizes.sum()),
            "balanced_error": float(1 - np.mean(right[sizes > 0] / sizes[sizes > 0])),
        }
        if self._sorter:
            found["auroc"], found["auprc"] = areas(self._sorter.chunks(), curve)
        return found


def truth_of(model: LinearModel, codes: Array, labels: Sequence[Label | None], name: str) -> Array:
    """The place of each row's class among the model's."""
    positive, classes = model.objective.positive, model.classes.tolist()
    places = {label: place for place, label in enumerate(classes)}
    by_code = np.zeros(int(codes.max()) + 1, np.uint16)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        label = labels[code]
        if label is None:
            raise missing_labels(name, "evaluate")
        if positive and isinstance(label, str) == isinstance(positive[0], str):
            by_code[code] = label in positive
        elif not positive and label in places:
            by_code[code] = places[label]
        else:
            known = (
                f"{list_labels(positive)} against the rest" if positive else list_labels(classes)
            )
            raise InputError(
                f"{name} has the label {label!r}, but the model knows {known}. "
                "Label the test data as the training data was."
            )
    return by_code[codes]
