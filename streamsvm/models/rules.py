"""A decision rule turns the scores of a row into its labels and their probabilities.

This is the seam between rows that have one class, a set of labels and a number. Scores come with a
column for each output.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy

from streamsvm.models.calibration import Sigmoids, by_class, log_probabilities
from streamsvm.options import Objective
from streamsvm.reporting.errors import UsageError
from streamsvm.system.arrays import Array

# A prediction leads what it is levelled with by this share, which survives float32.
LEAD = 1e-6


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    noun: ClassVar[str]  # for a row's prediction

    classes: Array
    tie_order: Array  # the indices of the classes. Of equal scores, the first here wins.

    @property
    def is_binary(self) -> bool:
        """Whether one score decides between two classes."""
        return False

    @property
    def has_lone_score(self) -> bool:
        """Whether users get a row's score as a number, and not as a row of a matrix."""
        return self.is_binary

    @property
    def outputs(self) -> int:
        return 1 if self.has_lone_score else len(self.classes)

    @abstractmethod
    def margins(self, scores: Array, truth: Array) -> Array:
        """Return the margin that the loss of each row and output is a function of."""

    def ranked(self, scores: Array, count: int) -> Array:
        """Return the indices of each row's `count` best classes, or of all, from the best on."""
        scores = by_class(scores) if self.is_binary else scores
        left, rows = np.take(scores, self.tie_order, axis=1), np.arange(len(scores))
        if (count := min(count, len(self.classes))) ** 2 > 16 * len(self.classes):
            return self.tie_order[np.argsort(-left, axis=1, kind="stable")[:, :count]]
        best = np.empty((len(scores), count), np.intp)
        for column in best.T:  # For a few places, this is far quicker than sorting.
            column[:] = left.argmax(axis=1)
            left[rows, column] = -np.inf
        return self.tie_order[best]

    @abstractmethod
    def choose(self, scores: Array) -> Array:
        """Return each row's prediction, in the form in which metrics take the truth."""

    @abstractmethod
    def named(self, chosen: Array) -> Array:
        """Return a vector of the user's own labels for these predictions, which may be floats."""

    @abstractmethod
    def tabulated(self, chosen: Array) -> Array:
        """Do the same, but without lists, for a format whose rows all have one size."""

    @abstractmethod
    def probabilities(self, scores: Array, sigmoids: Sigmoids) -> Array:
        """Return a column for each class. The probabilities agree with the predictions."""


class OneClass(Rule):
    """A row gets the class of the highest score. A prediction is the index of that class."""

    noun = "label"

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    def choose(self, scores: Array) -> Array:
        if self.is_binary:
            return (scores[:, 0] >= 0 if self.tie_order[0] else scores[:, 0] > 0).astype(np.intp)
        return self.ranked(scores, 1)[:, 0]

    def named(self, chosen: Array) -> Array:
        return self.classes[chosen.ravel().astype(np.intp)]

    tabulated = named

    def margins(self, scores: Array, truth: Array) -> Array:
        is_own = truth[:, None] == (1 if self.is_binary else np.arange(self.outputs))
        return np.where(is_own, scores, -scores)

    def probabilities(self, scores: Array, sigmoids: Sigmoids) -> Array:
        probabilities: Array = np.exp(self._log_probabilities(sigmoids.log_odds(scores)))
        predicted = self.choose(scores)
        rows = np.flatnonzero(probabilities.argmax(axis=1) != predicted)
        probabilities[rows] = _levelled(probabilities[rows], predicted[rows])
        return probabilities

    def _log_probabilities(self, log_odds: Array) -> Array:
        return log_probabilities(by_class(log_odds))


class Softmax(OneClass):
    """The classes were trained together, so their probabilities are the softmax of the scores."""

    def _log_probabilities(self, log_odds: Array) -> Array:
        logs: Array = scipy.special.log_softmax(log_odds, axis=1)
        return logs


class LabelSet(Rule):
    """A row gets every label that scores above 0. A prediction is a row of booleans."""

    noun = "labels"

    def choose(self, scores: Array) -> Array:
        return scores > 0

    def named(self, chosen: Array) -> Array:
        labels = self.classes[np.nonzero(chosen)[1]].tolist()
        counts = np.count_nonzero(chosen, axis=1)
        spans = zip(counts.cumsum().tolist(), counts.tolist(), strict=True)
        return np.fromiter((labels[end - count : end] for end, count in spans), object, len(chosen))

    def tabulated(self, chosen: Array) -> Array:
        return chosen.astype(bool)

    def margins(self, scores: Array, truth: Array) -> Array:
        return np.where(truth, scores, -scores)

    def probabilities(self, scores: Array, sigmoids: Sigmoids) -> Array:
        probabilities: Array = scipy.special.expit(sigmoids.log_odds(scores))
        predicted = self.choose(scores)
        wrong = (probabilities > 0.5) != predicted
        # These move just across a half, and keep their order.
        probabilities[wrong] = 0.5 + LEAD * (probabilities[wrong] + 2 * predicted[wrong] - 1)
        return probabilities


class Number(Rule):
    """A row's prediction is its score. There are no classes."""

    noun = "prediction"

    @property
    def has_lone_score(self) -> bool:
        return True

    def choose(self, scores: Array) -> Array:
        return scores[:, 0]

    def named(self, chosen: Array) -> Array:
        return chosen.ravel()

    tabulated = named

    def margins(self, scores: Array, truth: Array) -> Array:
        errors: Array = scores - truth[:, None]
        return errors

    def ranked(self, scores: Array, count: int) -> Array:
        raise only_for_classes("--top")

    def probabilities(self, scores: Array, sigmoids: Sigmoids) -> Array:
        raise only_for_classes("--probabilities")


def only_for_classes(option: str) -> UsageError:
    return UsageError(f"{option} is for classes, but the model predicts a number. Leave it out.")


def rule_of(objective: Objective, classes: Array, tie_order: Array) -> Rule:
    """Return the rule of a model. A softmax of two classes is plain logistic regression."""
    if objective.is_regression:
        return Number(classes, tie_order)
    if objective.multilabel:
        return LabelSet(classes, tie_order)
    return (Softmax if objective.is_softmax and len(classes) > 2 else OneClass)(classes, tie_order)


def _levelled(probabilities: Array, predicted: Array) -> Array:
    """Return the nearest probabilities, in relative entropy, in which the predicted class leads.

    That class shares one level with the classes that would stay above it, and then gets a slight
    lead.
    """
    rows = np.arange(len(predicted))
    own = probabilities[rows, predicted]
    probabilities[rows, predicted] = np.inf
    ranked = np.sort(probabilities, axis=1)[:, ::-1]
    ranked[:, 0] = own
    level = (ranked.cumsum(axis=1) / np.arange(1, ranked.shape[1] + 1)).max(axis=1)
    probabilities = np.minimum(probabilities, level[:, None])
    # The lead grows with the class's own probability, so that levelled rows keep their order.
    probabilities[rows, predicted] += LEAD * (level + own)
    levelled: Array = probabilities / probabilities.sum(axis=1, keepdims=True)
    return levelled
