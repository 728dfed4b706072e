"""`StreamSVC` is streamsvm as a classifier for scikit-learn."""

import inspect
import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from streamsvm.models.prediction import predict
from streamsvm.options import Missing
from streamsvm.options.calls import EstimatorCall
from streamsvm.options.declaration import with_signature
from streamsvm.readers.cost_matrix import CostMatrix
from streamsvm.readers.labels import cell_label, list_labels, spelled
from streamsvm.readers.matrix_rows import masked_as_nan, require_unmasked
from streamsvm.readers.tables.frames import is_frame, is_numeric
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array
from streamsvm.training.train import train

_MATRIX = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
_OF_TABLES = "categorical", "text", "missing"

Keywords = ParamSpec("Keywords")


def _taking(
    call: Callable[Keywords, Any],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, Keywords], None]]:
    """Give a method the parameters of a call, all of which it then gets as keywords."""
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.signature(call)
    signature = signature.replace(parameters=[own, *signature.parameters.values()])
    return lambda method: with_signature(method, signature)


class StreamSVC(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A support vector machine, with a proof of how near it is to the optimum.

    The parameters are those of `streamsvm.train`. X is an array, a sparse matrix or a data frame;
    or, with no y, a store or the path of a store or of any file that `convert` reads. A y with a
    column of 0 and 1 for each label trains a multi-label model, which predicts such a matrix too.

    Fitting sets `classes_`, `coef_`, `intercept_`, `n_features_in_` and `n_iter_`, as in
    `LinearSVC`, `feature_names_in_` if the columns have names, and `result_`, which is what `train`
    returned. With a kernel, `coef_` weighs the rows of `result_.model.centers`.

    The methods that score take `index_base` and `absent`, as `streamsvm.predict` does.
    """

    @_taking(EstimatorCall)
    def __init__(self, **parameters: Any) -> None:
        self.__dict__.update(parameters)  # scikit-learn wants each kept as it was given.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.classifier_tags.multi_label = True
        return tags

    @property
    def _is_finite(self) -> bool:
        return self.missing in (None, "fail")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        options, classes = self.get_params(deep=False), None
        if _is_on_disk(X):
            if y is not None or sample_weight is not None:
                raise UsageError("A store or a file has its own labels and weights. Pass X alone.")
            self.__dict__.pop("feature_names_in_", None)
        else:
            given = X
            require_unmasked(y, "y")
            require_unmasked(sample_weight, "sample_weight")
            has_sets = y is not None and is_multilabel(y)
            if is_frame(X) and (any(options[it] for it in _OF_TABLES) or not is_numeric(X)):
                y = validate_data(self, y=y, multi_output=has_sets)
                validate_data(self, X, skip_check_array=True)
            else:
                checks = _MATRIX | {"multi_output": has_sets, "ensure_all_finite": self._is_finite}
                X, y = validate_data(self, masked_as_nan(X), y, **checks)
            check_classification_targets(y)
            classes, trained, y = (_indicated_labels if has_sets else _single_labels)(y)
            options["multilabel"] = has_sets
            if isinstance(self.class_weight, Mapping):
                options["class_weight"] = _weights_of(self.class_weight, trained)
            if self.cost_matrix is not None:
                options["cost_matrix"] = CostMatrix(self.cost_matrix).for_classes(list(trained))
            weights = () if sample_weight is None else (_check_sample_weight(sample_weight, X),)
            # A frame stays one, so that the model gets the names of its columns.
            X = given if is_frame(given) else X, y, *weights
        self.result_ = result = train(X, **options)
        self.classes_ = result.model.classes if classes is None else classes
        self.coef_, self.intercept_ = result.model.coef, result.model.intercept
        width = result.model.columns.width or result.model.features
        self.n_features_in_ = width if _is_on_disk(X) else X[0].shape[1]
        self.n_iter_ = result.iterations
        # scikit-learn can check only the columns that it has seen, or a plain number of them.
        self._is_checked = hasattr(self, "feature_names_in_") or (
            result.model.columns.is_plain and result.model.columns.width is not None
        )
        if names := result.model.columns.names:
            self.feature_names_in_ = getattr(self, "feature_names_in_", np.array(names, object))
        if not result.converged:
            gap = f"{result.largest_gap:.2e}, above tol={self.tol:g}"
            message = f"Training stopped ({result.stop_reason}) at a gap of {gap}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def decision_function(
        self, X: Any, *, index_base: int | None = None, absent: Missing | None = None
    ) -> Array:
        check_is_fitted(self)
        model = replace(self.result_.model, coef=self.coef_, intercept=self.intercept_)
        if _is_on_disk(X):
            limits = {name: getattr(self, name) for name in ("memory", "threads", "scratch")}
            return predict(model, X, scores=True, **limits, index_base=index_base, absent=absent)
        if (
            self._is_checked
            and (index_base, absent) == (None, None)
            and model.columns.first_index is None
        ):
            is_table = is_frame(X) and (model.columns.design is not None or not is_numeric(X))
            checks = _MATRIX | {"skip_check_array": is_table, "ensure_all_finite": self._is_finite}
            matrix = validate_data(self, masked_as_nan(X), reset=False, **checks)
            X = X if is_frame(X) else matrix
        return model.decision_function(X, index_base=index_base, absent=absent)

    def predict(
        self, X: Any, *, index_base: int | None = None, absent: Missing | None = None
    ) -> Array:
        scores = self.decision_function(X, index_base=index_base, absent=absent)
        chosen = self.result_.model.choose(scores)
        return self.classes_[chosen] if chosen.ndim == 1 else chosen.astype(int)

    @available_if(lambda self: self.loss == "logistic" or self.multiclass == "softmax")  # type: ignore[untyped-decorator]
    def predict_proba(
        self, X: Any, *, index_base: int | None = None, absent: Missing | None = None
    ) -> Array:
        """Return each class's probability. For any other loss, use `CalibratedClassifierCV`."""
        scores, model = (
            self.decision_function(X, index_base=index_base, absent=absent),
            self.result_.model,
        )
        return model.rule.probabilities(scores.reshape(len(scores), -1), model.sigmoids())


def _is_on_disk(X: Any) -> bool:
    return isinstance(X, Store | str | os.PathLike)


def _single_labels(y: Array) -> tuple[Array, dict[Any, Any], Array]:
    """Return the classes, the label under which each is trained, and y in those labels."""
    classes, places = np.unique(y, return_inverse=True)
    labels = _as_trained(classes.tolist())
    return classes, dict(zip(classes.tolist(), labels, strict=True)), np.array(labels)[places]


def _indicated_labels(y: Any) -> tuple[Array, dict[Any, Any], Any]:
    """Do the same for an indicator matrix, whose labels are the numbers of its columns."""
    return np.arange(y.shape[1]), {label: label for label in range(y.shape[1])}, y


def _as_trained(classes: list[Any]) -> list[Any]:
    """Return labels that training keeps apart, and sorts in the order of these classes.

    It reads them as a file would have them, where "10" follows "9" and "1.0" is "1". Where that
    would make a difference, it gets the classes' places instead.
    """
    if len(classes) < 2:
        raise InputError(f"y has only one class, {classes[0]!r}. Training needs two.")
    with suppress(ValueError):
        labels = [cell_label(spelled(label).strip()) for label in classes]
        if labels == classes and all(map(str, labels)):
            return labels
    return list(range(len(classes)))


def _weights_of(given: Mapping[Any, float], trained: Mapping[Any, Any]) -> dict[Any, float]:
    """A fold may lack a class, so as in scikit-learn, others may be named if all here are."""
    unknown = [label for label in given if label not in trained]
    if unknown and not trained.keys() <= given.keys():
        raise UsageError(
            f"class_weight names {list_labels(unknown)}, but y has {list_labels(trained)}."
        )
    return {trained[label]: weight for label, weight in given.items() if label in trained}
