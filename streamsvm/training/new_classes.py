"""A model can start a run on data that has gained classes, as a store may by `convert --append`."""

from dataclasses import replace

import numpy as np
import scipy

from streamsvm.models.model import Model
from streamsvm.options import Label


def with_all_classes(model: Model, classes: list[Label], is_joint: bool) -> Model:
    """Return the model with an output for each class. Those that it lacks get zeros."""
    if (own := model.classes.tolist()) == classes:
        return model
    outputs, factors = np.arange(len(own)), np.ones(len(own))
    if model.outputs < len(own):  # One score stands for two: against the rest, or their difference.
        outputs, factors = np.zeros(2, int), np.array([-1.0, 1.0]) / (1 + is_joint)
    places = {label: place for place, label in enumerate(classes)}
    cells = [places[label] for label in own], outputs
    placing = scipy.sparse.csr_array((factors, cells), (len(classes), model.outputs))
    coef, intercept = placing @ model.coef, placing @ model.intercept
    return replace(model, classes=np.array(classes), coef=coef, intercept=intercept)
