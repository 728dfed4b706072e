"""A model is linear in the features of its feature map. `formats/model.md` specifies its file."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.features import coefficients
from streamsvm.features.feature_map import BatchScorer, FeatureMap
from streamsvm.features.spreads import Spreads
from streamsvm.files.atomic import atomic_file
from streamsvm.files.outputs import MODEL
from streamsvm.files.spool import save_arrays
from streamsvm.models.calibration import Sigmoids
from streamsvm.models.header import VERSION, Header
from streamsvm.models.rules import Rule, only_for_classes, rule_of
from streamsvm.options import InputOptions, Label, Missing, Objective
from streamsvm.options.calls import Ranking
from streamsvm.readers import identify, is_anndata
from streamsvm.readers.columns import Columns
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.system.arrays import Array, Vector
from streamsvm.system.paths import PathLike


@dataclass(frozen=True, eq=False)
class Model:
    """Two classes have one score, which is above 0 for `classes[1]`. More have a score each.

    So do the labels of a multi-label model, which `classes` lists, however few they are. A
    regression has one score, which is its prediction, and no classes.
    """

    classes: Array
    coef: coefficients.Coefficients  # (outputs, the feature map's dimension), perhaps in CSR form
    intercept: Array  # (outputs,)
    meta: Header = field(repr=False)
    feature_map: FeatureMap = field(repr=False)
    # The features' standard deviations in training. Kernels, DNA and older models have none.
    spreads: Spreads | None = field(default=None, repr=False)

    @property
    def features(self) -> int:
        """The number of features before any kernel."""
        return self.feature_map.input.dimension

    @property
    def centers(self) -> Any:
        """The rows that the coefficients of a kernel model weigh. No other model has this."""
        return self.feature_map.centers  # type: ignore[attr-defined]

    @property
    def nbytes(self) -> int:
        beside = self.feature_map.nbytes + (self.spreads.nbytes if self.spreads else 0)
        return coefficients.bytes_of(self.coef) + beside

    @property
    def outputs(self) -> int:
        return len(self.intercept)

    @property
    def weights(self) -> Vector:
        """For each output in turn, its coefficients and then its intercept."""
        return np.column_stack([coefficients.dense(self.coef), self.intercept]).ravel()

    @property
    def tie_order(self) -> list[int]:
        """The indices of the classes. Among classes with equal scores, the first here wins."""
        return list(self.meta.get("tie_order", range(len(self.classes))))

    @cached_property
    def rule(self) -> Rule:
        return rule_of(self.objective, self.classes, np.array(self.tie_order))

    @property
    def positive(self) -> Label | None:
        """The class that auPRC is for: the larger of two numbers, or the word rarer in training.

        It is None for more classes, and for two words in a model that has no record of them.
        """
        if not self.rule.is_binary or self.classes.dtype.kind == "U":
            return self.meta.get("rarer_class")
        larger: Label = self.classes[1].item()
        return larger

    @property
    def training_classes(self) -> list[Label]:
        """The labels that training saw. After --positive, an older model knows only those named."""
        known = self.meta.get("training_classes", self.objective.positive)
        return list(known or self.classes.tolist())

    @property
    def imported_type(self) -> str | None:
        """The `solver_type` of a model that LIBLINEAR trained."""
        return self.meta.get("liblinear_type")

    @property
    def objective(self) -> Objective:
        return Objective.from_document(self.meta["settings"])

    @property
    def columns(self) -> Columns:
        """The columns of its training data."""
        return self.feature_map.input.columns

    def decision_function(
        self, X: Any, *, index_base: int | None = None, absent: Missing | None = None
    ) -> Array:
        """Return the scores of each row of a matrix, a data frame or an AnnData, or of DNA strings.

        Two classes give a vector, and more give a column for each class. Columns are matched as
        by `streamsvm.predict`, which explains `index_base` and `absent`.
        """
        return self.squeezed(self._scores(X, index_base, absent))

    def predict(
        self,
        X: Any,
        *,
        top: int | None = None,
        index_base: int | None = None,
        absent: Missing | None = None,
    ) -> Array:
        """Return each row's class, labels or number, or a matrix of its `top` best labels."""
        top, scores = Ranking(top=top).top, self._scores(X, index_base, absent)
        if top is None:
            return self.rule.named(self.rule.choose(scores))
        return self.classes[self.rule.ranked(scores, top)]

    def predict_proba(
        self, X: Any, *, index_base: int | None = None, absent: Missing | None = None
    ) -> Array:
        """Return the probability of each class, for each row."""
        sigmoids, scores = self.sigmoids(), self._scores(X, index_base, absent)
        return self.rule.probabilities(scores, sigmoids)

    @property
    def has_probabilities(self) -> bool:
        return self.objective.loss == "logistic" or "calibration" in self.meta

    def sigmoids(self) -> Sigmoids:
        """Return the sigmoids that turn scores into probabilities, or refuse if there are none."""
        if self.objective.is_regression:
            raise only_for_classes("--probabilities")
        if not self.objective.needs_calibration:
            return Sigmoids.exact(self.outputs)
        if not self.has_probabilities:
            raise UsageError(
                "The model has no probabilities. They need --loss logistic, or held-out scores: "
                "train it with tune, or with --validate."
            )
        return Sigmoids(**self.meta["calibration"])

    def squeezed(self, scores: Array) -> Array:
        """Reshape scores that have a column for each output as `decision_function` gives them."""
        return scores[:, 0] if self.rule.has_lone_score else scores

    def choose(self, scores: Array) -> Array:
        """Return the index of each row's predicted class, or a row of booleans for its labels."""
        return self.rule.choose(scores.reshape(len(scores), self.outputs))

    def batch_scorer(self, shift: int) -> BatchScorer:
        """Return a scorer of matched batches, whose column j is our column j + `shift`."""
        return self.feature_map.batch_scorer(self, shift)

    def save(self, path: PathLike) -> None:
        """Write the model, replacing any older file atomically."""
        arrays: dict[str, Any] = {
            **({} if self.objective.is_regression else {"classes": self.classes}),
            **coefficients.to_arrays(self.coef, omits_zeros=self.objective.l1_ratio > 0),
            "intercept": self.intercept,
            "meta": np.array(json.dumps(self.meta | {"version": VERSION})),
            **self.feature_map.arrays(),
            **(self.spreads.to_arrays() if self.spreads else {}),
        }
        with atomic_file(Path(path), MODEL) as file:
            save_arrays(file, arrays)

    def info(self) -> dict[str, Any]:
        """Return what `streamsvm info` prints."""
        of_classes = {"classes": self.classes.tolist(), "positive": self.positive}
        return {
            "kind": "model",
            "format_version": self.meta["version"],
            "features": self.features,
            **({} if self.objective.is_regression else of_classes),
            "index_base": self.meta["index_base"],
            "feature_map": self.meta["feature_map"],
            **self.columns.summary(),
            "settings": self.meta["settings"],
            **({"liblinear_type": self.imported_type} if self.imported_type else {}),
            **self.meta["result"],
        }

    def _scores(self, X: Any, index_base: int | None, absent: Missing | None) -> Array:
        options = InputOptions(index_base=index_base, absent=absent)
        self.feature_map.input.require_python_rows(X)
        is_read = options.given or is_anndata(X)
        with np.errstate(all="ignore"):
            scores = None if is_read else self.feature_map.products(X, self.coef)
        if scores is None:
            return self._scores_as_read(X, options)
        scores = scores + self.intercept
        if len(bad := np.flatnonzero(~np.isfinite(scores).all(axis=1))):
            raise InputError(f"Row {bad[0]} of X has a value that is not finite.")
        return scores

    def _scores_as_read(self, X: Any, options: InputOptions) -> Array:
        """Have a reader match the columns, hash them and fill them in, as in training."""
        from streamsvm.readers.matching import require_meaning
        from streamsvm.readers.reader import Reading

        require_meaning(options, self.columns)
        known = self.columns.under(options)
        reading = Reading(1, 0, "float64", options, False, known=known, features=self.features)
        reader = identify(X if is_anndata(X) else (X, None), options).reader(reading)
        parts, unseen = [np.zeros((0, self.outputs))], 0
        for scores, count in map(self.batch_scorer(known.shift_for(False)), reader.batches(None)):
            parts.append(scores)
            unseen += count
        self.feature_map.report_unseen(unseen)
        return np.concatenate(parts)
