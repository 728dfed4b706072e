"""`StreamSVC` and `StreamSVR` are streamsvm as a classifier and a regressor for scikit-learn."""

import inspect
import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from streamsvm.features.coefficients import dense
from streamsvm.models.prediction import predict
from streamsvm.options import Missing
from streamsvm.options.calls import EstimatorCall
from streamsvm.options.declaration import with_signature
from streamsvm.options.objective import DEFAULT_REGRESSION_LOSS, REGRESSION_LOSSES
from streamsvm.readers.cost_matrix import CostMatrix
from streamsvm.readers.labels import cell_label, list_labels, spelled
from streamsvm.readers.matrix_rows import masked_as_nan, require_unmasked
from streamsvm.readers.tables.frames import is_frame, is_numeric
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array
from streamsvm.training.train import train

_MATRIX = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
_OF_CLASSES = "p", "huber_width", "multiclass", "rescale", "class_weight", "cost_matrix"
_OF_TABLES = "categorical", "text", "missing"

Keywords = ParamSpec("Keywords")


def _taking(
    call: Callable[Keywords, Any], *left_out: str
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, Keywords], None]]:
    """Give a method the parameters of a call, but for some. It gets them all as keywords."""
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.signature(call)
    kept = (it for name, it in signature.parameters.items() if name not in left_out)
    signature = signature.replace(parameters=[own, *kept])
    return lambda method: with_signature(method, signature)


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """This is what both estimators do alike."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing in ("zero", "mean")
        return tags

    @property
    def _matrix_checks(self) -> dict[str, Any]:
        return _MATRIX | {"ensure_all_finite": self.missing in (None, "fail")}

    def _checked(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> Any:
        """Return the data as `train` takes it: a store or a path, or (X, y) and any weights."""
        if _is_on_disk(X):
            if y is not None or sample_weight is not None:
                raise UsageError("A store or a file has its own labels and weights. Pass X alone.")
            self.__dict__.pop("feature_names_in_", None)
            return X
        require_unmasked(y, "y")
        require_unmasked(sample_weight, "sample_weight")
        if is_frame(X) and (any(getattr(self, it) for it in _OF_TABLES) or not is_numeric(X)):
            y = validate_data(self, y=y, **checks)
            matrix = validate_data(self, X, skip_check_array=True)
        else:
            matrix, y = validate_data(self, masked_as_nan(X), y, **checks, **self._matrix_checks)
        weights = () if sample_weight is None else (_check_sample_weight(sample_weight, matrix),)
        # A frame stays one, so that the model gets the names of its columns.
        return X if is_frame(X) else matrix, y, *weights

    def _train(self, data: Any, options: dict[str, Any]) -> None:
        self.result_ = result = train(data, **options)
        self.coef_, self.intercept_ = result.model.coef, result.model.intercept
        width = result.model.columns.width or result.model.features
        self.n_features_in_ = width if _is_on_disk(data) else data[0].shape[1]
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
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _scores(self, X: Any, index_base: int | None, absent: Missing | None) -> Array:
        check_is_fitted(self)
        coef = self.coef_ if self.coef_.ndim == 2 else self.coef_[None]
        model = replace(self.result_.model, coef=coef, intercept=self.intercept_)
        if _is_on_disk(X):
            limits = {name: getattr(self, name) for name in ("memory", "threads", "scratch")}
            return predict(model, X, scores=True, **limits, index_base=index_base, absent=absent)
        if (
            self._is_checked
            and (index_base, absent) == (None, None)
            and model.columns.first_index is None
        ):
            is_table = is_frame(X) and (model.columns.design is not None or not is_numeric(X))
            checks = self._matrix_checks | {"skip_check_array": is_table}
            matrix = validate_data(self, masked_as_nan(X), reset=False, **checks)
            X = X if is_frame(X) else matrix
        return model.decision_function(X, index_base=index_base, absent=absent)


class StreamSVC(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A support vector machine, with a proof of how near it is to the optimum.

    The parameters are those of `streamsvm.train`. X is an array, a sparse matrix or a data frame;
    or, with no y, a store or the path of a store or of any file that `convert` reads. A y with a
    column of 0 and 1 for each label trains a multi-label model, which predicts such a matrix too.

    Fitting sets `classes_`, `coef_`, `intercept_`, `n_features_in_` and `n_iter_`, as in
    `LinearSVC`, `feature_names_in_` if the columns have names, and `result_`, which is what `train`
    returned. With a kernel, `coef_` weighs the rows of `result_.model.centers`.

    The methods that score take `index_base` and `absent`, as `streamsvm.predict` does.
    """

    @_taking(EstimatorCall, "epsilon")
    def __init__(self, **parameters: Any) -> None:
        self.__dict__.update(parameters)  # scikit-learn wants each kept as it was given.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        if self.loss in REGRESSION_LOSSES:
            raise UsageError(f"The loss {self.loss} predicts a number. Use StreamSVR.")
        options, classes = self.get_params(deep=False), None
        has_sets = y is not None and is_multilabel(y)
        data = self._checked(X, y, sample_weight, multi_output=has_sets)
        if not _is_on_disk(X):
            check_classification_targets(data[1])
            classes, trained, y = (_indicated_labels if has_sets else _single_labels)(data[1])
            data, options["multilabel"] = (data[0], y, *data[2:]), has_sets
            if isinstance(self.class_weight, Mapping):
                options["class_weight"] = _weights_of(self.class_weight, trained)
            if self.cost_matrix is not None:
                options["cost_matrix"] = CostMatrix(self.cost_matrix).for_classes(list(trained))
        self._train(data, options)
        self.classes_ = self.result_.model.classes if classes is None else classes
        return self

    def decision_function(
        self, X: Any, *, index_base: int | None = None, absent: Missing | None = None
    ) -> Array:
        return self._scores(X, index_base, absent)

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


class StreamSVR(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Support vector regression, with a proof of how near it is to the optimum.

    The parameters and X are as for `StreamSVC`, without those that concern classes. The loss is
    `squared-epsilon-insensitive` unless it is given. With `intercept="free"` and no `epsilon`, that
    is `Ridge(alpha=1 / (2 * C))`.

    Fitting sets the same attributes, apart from `classes_`. As in `LinearSVR`, `coef_` is a vector.
    """

    @_taking(EstimatorCall, *_OF_CLASSES)
    def __init__(self, **parameters: Any) -> None:
        self.__dict__.update(parameters)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        if (loss := self.loss or DEFAULT_REGRESSION_LOSS) not in REGRESSION_LOSSES:
            raise UsageError(f"loss must be {' or '.join(REGRESSION_LOSSES)}, not {loss!r}.")
        data = self._checked(X, y, sample_weight, y_numeric=True)
        self._train(data, self.get_params(deep=False) | {"loss": loss})
        self.coef_ = dense(self.coef_)[0]
        return self

    def predict(
        self, X: Any, *, index_base: int | None = None, absent: Missing | None = None
    ) -> Array:
        return self._scores(X, index_base, absent)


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
