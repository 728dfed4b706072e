"""This is the seam behind which all kinds of features stand.

A run trains *weights* on the features of one map. Its model keeps *coefficients*, which may be on
a simpler one, the `model_map`. For example, weights on scaled columns become coefficients of the
raw columns, and the model needs no scaling.

Every kind has `fit` and `view`. Its size and its saved form default to those of the map that it
wraps. Then there are two ways to go on:

- A linear change of the features, like `Scaled`, names the inner map as its `model_map`, and
  converts with `coef`, `intercept` and `weights`. It is never saved or asked to score.
- Any other kind, like `KernelMap`, is its own `model_map`. It needs `restore`, `align` and
  `batch_scorer`. If its features are columns, like those of `Normalized`, it also needs
  `in_own_columns`, so that other maps can wrap it.

An `InputMap` wraps no other, and knows what the raw rows must look like.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from streamsvm.blocks.sequences import MIXED
from streamsvm.blocks.sparse import SparseRows
from streamsvm.engine.view import Opening, View
from streamsvm.features import coefficients
from streamsvm.features.coefficients import Coefficients
from streamsvm.options import Kmers, Objective, changed_flags
from streamsvm.readers.batch import Batch
from streamsvm.readers.columns import Columns
from streamsvm.readers.matching import Match
from streamsvm.reporting.errors import InputError
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Array, Vector
from streamsvm.system.resources import Resources

logger = logging.getLogger(__name__)

# It returns a batch's scores, and how many of its values are of features that the model lacks.
BatchScorer = Callable[[Batch], tuple[Array, int]]
SpreadsAt = Callable[[Array], Vector]  # It gives the standard deviations of some features.


class Request(NamedTuple):
    """A map is fitted from this."""

    store: Store
    name: str  # of the data, for messages
    objective: Objective
    kmers: Kmers
    resources: Resources
    previous: "FeatureMap | None" = None  # of another setting on the same data, to borrow from


class Saved(NamedTuple):
    """A map is restored from this."""

    header: Mapping[str, Any]
    objective: Objective
    arrays: Mapping[str, Array]
    dimension: int  # that the coefficients have


class Trained(Protocol):
    """This is a model, as far as a feature map needs to know it."""

    @property
    def feature_map(self) -> "FeatureMap": ...

    @property
    def coef(self) -> Coefficients: ...

    @property
    def intercept(self) -> Vector: ...


class LmerWeights(NamedTuple):
    """These are the weights of all L-mers of DNA, in alphabetical order.

    A score is the sum of a sequence's weights over the length of its row, plus the intercept.
    """

    length: int  # L
    by_output: Iterator[Vector]  # Each is computed as it is drawn.


class Alignment(NamedTuple):
    """An alignment tells how a model applies to a store, whose columns may differ from its own."""

    feature_map: "FeatureMap"  # It makes the view of the store.
    in_view: slice | Array = slice(None)  # These features of the view
    in_model: slice | Array = slice(None)  # have these coefficients.
    match: Match = Match()
    count_unseen: Callable[[], int] = int  # the store's values in columns that the model lacks

    def weights(self, model: Trained) -> Array:
        """Return a row for each output: its coefficients in the view's order, and its intercept."""
        weights = np.zeros((len(model.intercept), self.feature_map.dimension + 1))
        rows = coefficients.rows_of(model.coef)
        for w, coef, intercept in zip(weights, rows, model.intercept, strict=True):
            w[:-1][self.in_view], w[-1] = coef[self.in_model], intercept
        return weights

    def matrix(self, model: Trained) -> Coefficients:
        """Return the coefficients, dense or sparse, with a row for each feature of the view."""
        features = self.feature_map.dimension
        return coefficients.by_feature(model.coef, features, self.in_view, self.in_model)

    def matrix_bytes(self, model: Trained) -> int:
        is_in_order = isinstance(self.in_view, slice) and isinstance(self.in_model, slice)
        return coefficients.by_feature_bytes(model.coef, self.feature_map.dimension, is_in_order)

    def report(self, name: str) -> None:
        """Warn of the columns and values that either side lacks."""
        self.match.report(name)
        if not self.match.extra:
            self.feature_map.report_unseen(self.count_unseen())


class FeatureMap(ABC):
    ARRAYS: ClassVar[tuple[str, ...]] = ()  # the names that this kind may add in `arrays`

    inner: "FeatureMap"

    # Making a map.

    @classmethod
    @abstractmethod
    def fit(cls, inner: "FeatureMap", request: Request) -> "FeatureMap":
        """Wrap `inner` in a map of this kind if the request asks for one, or else return it."""

    @classmethod
    def restore(cls, inner: "FeatureMap", saved: Saved) -> "FeatureMap":
        """Do the same for a saved model. A kind that is never a `model_map` keeps this default."""
        return inner

    def to_document(self) -> dict[str, Any]:
        """Return the `feature_map` key of a checkpoint, which resumes with no other."""
        return self.inner.to_document()

    def to_header(self) -> dict[str, Any]:
        """Return that of a model, which may also say how the data was read."""
        return self.inner.to_header()

    def arrays(self) -> dict[str, Array]:
        """Return the arrays that a model must save for `restore`."""
        return self.inner.arrays()

    def settled(self, objective: Objective) -> Objective:
        """Return the objective with the settings that fitting has taken from the data."""
        return self.inner.settled(objective)

    @property
    def fitting_passes(self) -> float:
        return self.inner.fitting_passes

    # Its size, and its rows.

    @property
    def input(self) -> "InputMap":
        return self.inner.input

    @property
    def dimension(self) -> int:
        return self.inner.dimension

    @property
    def nbytes(self) -> int:
        return self.inner.nbytes

    @property
    def has_columns(self) -> bool:
        """Whether a row's features are the entries of a dense or sparse row, as in a table."""
        return self.inner.has_columns

    @property
    def normalization(self) -> str:
        """The value of --normalize."""
        return self.inner.normalization

    @property
    def variances(self) -> Vector | None:
        """The variance in training of each feature of `model_map`, if fitting has found it."""
        return None

    @abstractmethod
    def view(self, opening: Opening) -> View:
        """Return a store's rows as these features. This also runs on each worker of a cluster."""

    # From a solver's weights to a model's coefficients, and back.

    @property
    def model_map(self) -> "FeatureMap":
        return self

    @property
    def hides_penalty(self) -> bool:
        """Whether a model has to record its penalty, because its coefficients do not tell it."""
        return False

    def coef(self, weights: Array) -> Array:
        """Return the coefficients on `model_map`. Neither side includes the intercepts.

        If `weights` owns its memory, it may be overwritten.
        """
        return weights

    def intercept(self, coef: Array, intercept: Vector) -> Vector:
        """Return the model's intercepts, given what `coef` returned and the solver's intercepts."""
        return intercept

    def finish(self, coef: Array, allowed_error: float) -> tuple["FeatureMap", Array]:
        """Return the map and the coefficients that a run's final model keeps."""
        return self.model_map, coef

    def weights(self, model: Trained, alignment: Alignment) -> Array:
        """Return a model's weights and intercepts, if `require_start` accepts its map."""
        return alignment.weights(model)

    def require_start(self, other: "FeatureMap") -> None:
        """Refuse a warm start from a model whose map has other features."""
        changes = self.input.changes(other.to_document())
        changes += changed_flags(*({"normalize": it.normalization} for it in (other, self)))
        if changes:
            raise InputError(
                f"The model of --warm-start has other features ({'; '.join(changes)}). "
                "Name a model of the same ones."
            )
        if type(other) is not type(self.model_map):
            raise InputError(
                f"The model of --warm-start is of {other.flags}. "
                f"Name a model of {self.model_map.flags}."
            )

    @property
    def flags(self) -> str:
        """The flags that choose this map, for messages."""
        return "--kernel linear"

    def feature_names(self, indices: Iterable[int]) -> list[str]:
        """Return what a user would call each of some features."""
        return self.inner.feature_names(indices)

    def result_keys(self, objective: Objective) -> dict[str, Any]:
        """Return what the result of a run says about its model's map."""
        return {}

    # Scoring. Only a `model_map` is asked these.

    def align(self, store: Store, name: str) -> Alignment:
        """Match a store to this map's input, or refuse it."""
        raise NotImplementedError

    def batch_scorer(self, model: Trained, shift: int) -> BatchScorer:
        """Return a scorer of matched batches, whose column j is the input's column j + `shift`."""
        raise NotImplementedError

    def report_unseen(self, count: int) -> None:
        """Tell the user what that scorer, or an alignment, has counted as unseen."""
        warn_of_unseen(count)

    def in_own_columns(self, batch: Batch, shift: int) -> tuple[SparseRows, int]:
        """Return such a batch as rows of these features, if they are columns.

        Values of unseen features go to one more column, and their count is returned too.
        """
        raise NotImplementedError

    def as_matrix(self, X: Any) -> Any:
        """Return X as a matrix of these features, or None if a reader has to make batches of it."""
        return None

    def scoring_bytes(self, outputs: int, reader_bytes: int) -> tuple[int, int]:
        """Return that scorer's own memory, and that of a thread whose reader takes so much."""
        return 0, reader_bytes

    def products(self, X: Any, coef: Coefficients) -> Array | None:
        """Multiply a matrix from Python, or return None to have a reader make batches of it."""
        return None

    def sqnorm(self, coef: Coefficients) -> float:
        """Return ‖w‖² in the space of the features, summed over the outputs."""
        return float(sum(w @ w for w in np.atleast_2d(coefficients.values_of(coef))))

    # What a model has learnt. These too are only for a `model_map`.

    @property
    def expected_spreads(self) -> SpreadsAt | None:
        """The spreads of the features, if they follow from the map without any data."""
        return None

    @property
    def has_both_strands(self) -> bool:
        """Whether each feature names a k-mer whose reverse complement has the same weight."""
        return False

    def lmer_weights(self, model: Trained) -> LmerWeights | None:
        """Return the model as a table of L-mers, if it scores DNA by one."""
        return None

    @property
    def why_not_exportable(self) -> str | None:
        """Why other tools' formats cannot express a model on this map, if they cannot."""
        return "its features are not plain columns"


class InputMap(FeatureMap):
    """An input map takes the raw rows: numbers in columns, or sequences."""

    @property
    @abstractmethod
    def columns(self) -> Columns:
        """The columns of the training data, which readers match other data to."""

    @property
    @abstractmethod
    def sequence_length(self) -> int | None: ...

    @property
    def input(self) -> "InputMap":
        return self

    @property
    def nbytes(self) -> int:
        return 0

    @property
    def fitting_passes(self) -> float:
        return 0.0

    @property
    def has_columns(self) -> bool:
        return bool(self.columns)

    @property
    def normalization(self) -> str:
        return "none"

    def to_header(self) -> dict[str, Any]:
        return self.to_document()

    def arrays(self) -> dict[str, Array]:
        return {}

    def settled(self, objective: Objective) -> Objective:
        return objective

    def feature_names(self, indices: Iterable[int]) -> list[str]:
        return [f"feature {index + 1}" for index in indices]

    def changes(self, document: Mapping[str, Any]) -> list[str]:
        """List the flags in which an earlier `to_document` differs from this map."""
        return []

    def require_rows(self, length: int | None, name: str) -> None:
        """Refuse data of another kind. `length` is that of its sequences, if it has any."""
        ours = self.sequence_length  # MIXED stands for any length here.
        if length != ours and not (length and ours == MIXED):
            kinds = {None: "numbers", MIXED: "sequences of different lengths"}
            has, takes = (kinds.get(n) or f"sequences of {n:,} bases" for n in (length, ours))
            raise InputError(
                f"{name} has {has}, but the model takes {takes}. "
                "Prepare the data as the training data was."
            )

    def require_python_rows(self, X: Any) -> None:
        """Do the same for a matrix, a data frame or a list of strings."""
        from streamsvm.readers.dna.strings import as_strings  # Its compiled scanner loads slowly.

        strings = as_strings(X)
        if strings is None and self.sequence_length:
            raise InputError("The model takes DNA, so X must be a list or a 1-D array of strings.")
        self.require_rows(None if strings is None else len(strings[0]) or MIXED, "X")


def warn_of_unseen(count: int) -> None:
    if count:
        noun = "value" if count == 1 else "values"
        logger.warning("Ignored %s %s of features that training never saw.", f"{count:,}", noun)
