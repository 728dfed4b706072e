import numpy as np
import pytest
from scipy import sparse

from streamsvm.features.columns import StoredColumns
from streamsvm.models.header import new_header
from streamsvm.models.model import Model
from streamsvm.options import Objective

WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu"]
# Each kind has its classes, its number of outputs and its settings.
KINDS = {
    "binary": (WORDS[:2], 1, {"loss": "logistic"}),
    "ovr": ([2, 3, 5, 7, 11, 13, 17], 7, {"loss": "logistic"}),
    "softmax": (WORDS, 7, {"loss": "logistic", "multiclass": "softmax"}),
    "labels": (WORDS, 7, {"loss": "logistic", "multilabel": True}),
    "two labels": ([0, 1], 2, {"loss": "logistic", "multilabel": True}),
    "one label": (WORDS[:1], 1, {"loss": "logistic", "multilabel": True}),
}


@pytest.fixture
def make_model():
    """Return a function that makes a model with random weights, since training is not tested."""

    def make(kind, features=8, is_sparse=False, is_calibrated=False):
        (classes, outputs, settings), rng = KINDS[kind], np.random.default_rng(0)
        coef = rng.normal(size=(outputs, features)) * (rng.random((outputs, features)) < 0.7)
        settings = settings | {"loss": "hinge"} if is_calibrated else settings
        columns = StoredColumns.of_model({}, features)
        meta = new_header(Objective(C=2, **settings).to_document(), None, columns.to_header(), None)
        if is_calibrated:  # The offset makes the sigmoids disagree with many predictions.
            meta["calibration"] = {"slopes": [0.7] * outputs, "offsets": [-0.9] * outputs}
        coef = sparse.csr_array(coef) if is_sparse else coef
        return Model(np.array(classes), coef, rng.normal(-1, 1, outputs), meta, columns)

    return make
