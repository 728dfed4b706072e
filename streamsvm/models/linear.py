"""A linear model, as it scores and is saved. `formats/model.md` is the specification."""

import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import numpy as np

import streamsvm
from streamsvm.arrays import Array, Vector
from streamsvm.atomic import atomic_file
from streamsvm.blocks.features import StoredFeatures
from streamsvm.blocks.kmers.feature_map import KmerMap
from streamsvm.blocks.kmers.folded import KmerFeatures
from streamsvm.blocks.kmers.rows import KmerRows
from streamsvm.blocks.sparse import SparseRows
from streamsvm.columns import Columns
from streamsvm.errors import InputError, UsageError
from streamsvm.models.calibration import Sigmoids
from streamsvm.outputs import MODEL
from streamsvm.readers.batch import Batch
from streamsvm.resources import PathLike
from streamsvm.settings import InputOptions, Label, Objective, TableFlags

logger = logging.getLogger(__name__)

FORMAT = "streamsvm-model"
VERSION = 5  # the newest. A model has the lowest version that can express it.

# A batch's scores by row of weights, and how many of its values are of unseen features.
Scoring = Callable[[Batch], tuple[Array, int]]


@dataclass(frozen=True, eq=False)
class LinearModel:
    """Two classes have one score, above 0 for `classes[1]`. More have a score each."""

    classes: Array
    coef: Array  # (outputs, features)
    intercept: Array  # (outputs,)
    meta: dict[str, Any] = field(repr=False)

    @property
    def features(self) -> int:
        return int(self.coef.shape[1])

    @property
    def nbytes(self) -> int:
        return self.coef.nbytes

    @property
    def outputs(self) -> int:
        return len(self.coef)

    @property
    def weights(self) -> Vector:
        """For each output in turn, its coefficients and then its intercept."""
        return np.column_stack([self.coef, self.intercept]).ravel()

    @property
    def tie_order(self) -> list[int]:
        """The places of the classes. Of those with equal scores, the first here is chosen."""
        return list(self.meta.get("tie_order", range(len(self.classes))))

    @property
    def positive(self) -> Label | None:
        """Of two classes, that of auPRC: the larger number, or the word that was rarer in training.

        It is None for more classes, and for two words in a model that has no record of them.
        """
        if self.outputs > 1 or self.classes.dtype.kind == "U":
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
    def kmers(self) -> KmerMap | None:
        """The features of a model of DNA."""
        return kmers_of(self.meta)

    @cached_property
    def columns(self) -> Columns:
        """Those of its training data."""
        return Columns.from_document(self.meta, None if self.kmers else self.features)

    def sqnorm(self) -> float:
        """‖w‖², summed over the outputs."""
        return float(sum(w @ w for w in self.coef))

    def require_rows(self, length: int | None, name: str) -> None:
        """Refuse data of another kind. `length` is that of its sequences, if it is DNA."""
        ours = self.kmers and self.kmers.length
        if length != ours:
            has, takes = (f"sequences of {n:,} bases" if n else "numbers" for n in (length, ours))
            raise InputError(
                f"{name} has {has}, but the model takes {takes}. "
                "Prepare the data as the training data was."
            )

    def decision_function(self, X: Any, **flags: Unpack[TableFlags]) -> Array:
        """The scores of each row of a matrix or a data frame, or of each DNA string.

        Two classes give a vector, and more give a column for each class. Columns are matched as
        by `streamsvm.predict`, whose keywords `index_base` and `absent` apply here too.
        """
        return self.as_given(self._scores(X, InputOptions(**flags)))

    def predict(self, X: Any, **flags: Unpack[TableFlags]) -> Array:
        """The class of each row."""
        return self.classes[self.choose(self._scores(X, InputOptions(**flags)))]

    def predict_proba(self, X: Any, **flags: Unpack[TableFlags]) -> Array:
        """The probability of each class, for each row."""
        sigmoids, scores = self.sigmoids(), self._scores(X, InputOptions(**flags))
        return sigmoids.probabilities(scores, self.choose(scores))

    def sigmoids(self) -> Sigmoids:
        if self.objective.loss == "logistic":
            return Sigmoids.exact(self.outputs)
        if "calibration" not in self.meta:
            raise UsageError(
                "The model has no probabilities. They need --loss logistic, or held-out scores: "
                "train it with tune, or with --validate."
            )
        return Sigmoids(**self.meta["calibration"])

    def as_given(self, scores: Array) -> Array:
        """Scores that have a column for each output, in the shape of `decision_function`."""
        return scores[:, 0] if self.outputs == 1 else scores

    def choose(self, scores: Array) -> Array:
        """The place of each row's class."""
        scores = scores.reshape(len(scores), self.outputs)
        if self.outputs == 1:
            return (scores[:, 0] >= 0 if self.tie_order[0] else scores[:, 0] > 0).astype(np.intp)
        if "tie_order" not in self.meta:
            return np.asarray(scores.argmax(axis=1))
        best: Array = scores[:, self.tie_order].argmax(axis=1)
        return np.take(self.tie_order, best)

    def _scores(self, X: Any, options: InputOptions) -> Array:
        # These import scipy.sparse and the compiled scanner, slowly.
        from streamsvm.readers.dna.strings import as_strings
        from streamsvm.readers.matrix_rows import as_matrix
        from streamsvm.readers.tables.frames import is_frame

        strings, known = as_strings(X), self.columns
        if strings is None and self.kmers:
            raise InputError("The model takes DNA, so X must be a list or a 1-D array of strings.")
        self.require_rows(None if strings is None else len(strings[0]), "X")
        is_changed = known.hash_bits or known.missing == "zero" or known.shift_for(False)
        if self.kmers or is_changed or options.given or is_frame(X) or np.ma.isMaskedArray(X):
            return self._scores_as_read(X, options)
        if (matrix := as_matrix(X)).shape[1] != self.features:
            return self._scores_as_read(matrix, options)
        with np.errstate(all="ignore"):
            scores: Array = self._products(matrix) + self.intercept
        if len(bad := np.flatnonzero(~np.isfinite(scores).all(axis=1))):
            raise InputError(f"Row {bad[0]} of X has a value that is not finite.")
        return scores

    def _products(self, matrix: Any) -> Array:
        products: Array = matrix @ self.coef.T
        return products

    def _scores_as_read(self, X: Any, options: InputOptions) -> Array:
        """A reader matches the columns, hashes them and fills them in, as in training."""
        from streamsvm.readers import require_taken
        from streamsvm.readers.matching import require_meaning
        from streamsvm.readers.matrices import MatrixReader
        from streamsvm.readers.reader import Reading

        require_taken(options, ["python"])
        require_meaning(options, self.columns)
        known = self.columns.under(options)
        reading = Reading(1, 0, "float64", options, False, known=known, features=self.features)
        reader, parts, unseen = MatrixReader((X, None), reading), [np.zeros((0, self.outputs))], 0
        for scores, count in map(self.scoring(known.shift_for(False)), reader.batches(None)):
            parts.append(scores)
            unseen += count
        warn_of_unseen(unseen)
        return np.concatenate(parts)

    def scoring(self, shift: int) -> Scoring:
        """For batches that a reader has matched, and whose column j is our column j + `shift`."""
        if kmers := self.kmers:
            return self._scoring_sequences(kmers)
        features = StoredFeatures(self.features + 1)
        weights = np.zeros((self.features + 2, self.outputs))
        weights[:-2], weights[-1] = self.coef.T, self.intercept

        def score(batch: Batch) -> tuple[Array, int]:
            rows, unseen = self.in_own_columns(batch, shift)
            if self.outputs == 1:
                return features.dot(rows, weights.ravel())[:, None], unseen
            return rows.matrix(features.dimension) @ weights[:-1] + weights[-1], unseen

        return score

    def in_own_columns(self, batch: Batch, shift: int) -> tuple[SparseRows, int]:
        """Values of unseen features go to one more column, and are counted."""
        unseen = np.uint32(self.features)
        # A column below the first wraps around, and so is unseen too.
        columns = np.minimum(batch.rows.indices - np.uint32(-shift), unseen)
        return batch.rows._replace(indices=columns), int(np.count_nonzero(columns == unseen))

    def _scoring_sequences(self, kmers: KmerMap) -> Scoring:
        features = KmerFeatures(kmers)
        prepared = [
            features.prepare(np.append(*own)) for own in zip(self.coef, self.intercept, strict=True)
        ]

        def score(batch: Batch) -> tuple[Array, int]:
            rows = KmerRows.measured(kmers, batch.rows)
            return np.array([features.dot(rows, w) for w in prepared]).T, 0

        return score

    def save(self, path: PathLike) -> None:
        """Write the model, replacing any older file atomically."""
        with atomic_file(Path(path), MODEL) as file:
            np.savez(file, **self._arrays())

    def _arrays(self) -> dict[str, Any]:
        arrays = {"classes": self.classes, "coef": self.coef, "intercept": self.intercept}
        return arrays | {"meta": np.array(json.dumps(self.meta))}

    def info(self) -> dict[str, Any]:
        """What `streamsvm info` prints."""
        return {
            "kind": "model",
            "format_version": self.meta["version"],
            "features": self.features,
            "classes": self.classes.tolist(),
            "positive": self.positive,
            "index_base": self.meta["index_base"],
            "feature_map": self.meta["feature_map"],
            **self.columns.summary(),
            "settings": self.meta["settings"],
            **({"liblinear_type": self.imported_type} if self.imported_type else {}),
            **self.meta["result"],
        }


def describe_features(kmers: KmerMap | None, hash_bits: int | None = None) -> dict[str, Any]:
    """The `feature_map` of a model or a checkpoint."""
    if hash_bits:
        return {"kind": "hashed", "hash_bits": hash_bits}
    return kmers.to_document() if kmers else {"kind": "identity"}


def kmers_of(document: Mapping[str, Any]) -> KmerMap | None:
    feature_map = document.get("feature_map", describe_features(None))
    return (
        None
        if feature_map["kind"] in ("identity", "hashed")
        else KmerMap.from_document(feature_map)
    )


def warn_of_unseen(count: int) -> None:
    if count:
        noun = "value" if count == 1 else "values"
        logger.warning("Ignored %s %s of features that training never saw.", f"{count:,}", noun)


def meta_header(version: int) -> dict[str, Any]:
    written_by = f"streamsvm {streamsvm.__version__}"
    return {"format": FORMAT, "version": version, "written_by": written_by}
