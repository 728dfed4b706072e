"""A linear model for two classes, and its file. `formats/model.md` is the specification."""

import json
import logging
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.atomic import atomic_file
from streamsvm.blocks.features import StoredFeatures
from streamsvm.blocks.kmers.feature_map import KmerMap
from streamsvm.blocks.kmers.folded import KmerFeatures
from streamsvm.blocks.kmers.rows import KmerRows
from streamsvm.columns import Columns
from streamsvm.errors import DamagedError, InputError, require_version
from streamsvm.readers.batch import Batch
from streamsvm.resources import PathLike
from streamsvm.settings import Objective

logger = logging.getLogger(__name__)

FORMAT = "streamsvm-model"
VERSION = 3  # the newest. A model has the lowest version that can express it.

# A batch's scores, and how many of its values are of features that training never saw.
Scoring = Callable[[Batch], tuple[Vector, int]]


@dataclass(frozen=True, eq=False)
class LinearModel:
    classes: Array  # A score above 0 means classes[1].
    coef: Array  # (1, features)
    intercept: Array  # (1,)
    meta: dict[str, Any] = field(repr=False)

    @property
    def features(self) -> int:
        return int(self.coef.shape[1])

    @property
    def weights(self) -> Vector:
        """The coefficients, and then the intercept."""
        return np.append(self.coef[0], self.intercept)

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
        return Columns.from_document(self.meta)

    def require_rows(self, length: int | None, name: str) -> None:
        """Refuse data of another kind. `length` is that of its sequences, if it is DNA."""
        ours = self.kmers and self.kmers.length
        if length != ours:
            has, takes = (f"sequences of {n:,} bases" if n else "numbers" for n in (length, ours))
            raise InputError(
                f"{name} has {has}, but the model takes {takes}. "
                "Prepare the data as the training data was."
            )

    def column_offset(self, base: int | None) -> int:
        """What to add to a column of some data, whose indices start at `base`, to get ours."""
        own_base = self.meta["index_base"]
        return 0 if base is None else base - (1 if own_base is None else int(own_base))

    def known_columns(self, features: int, base: int | None) -> slice:
        """The columns of such data that have a weight here."""
        start = max(-self.column_offset(base), 0)
        return slice(start, max(min(features, self.features - self.column_offset(base)), start))

    def weights_for(self, features: int, base: int | None) -> Vector:
        """`weights`, in the columns of such data."""
        known, offset = self.known_columns(features, base), self.column_offset(base)
        w = np.zeros(features + 1)
        w[known], w[-1] = (
            self.coef[0, known.start + offset : known.stop + offset],
            self.intercept[0],
        )
        return w

    def decision_function(self, X: Any) -> Vector:
        """The score of each row of a matrix or a data frame, or of each DNA string."""
        # These import scipy.sparse and the compiled scanner, slowly.
        from streamsvm.readers.dna.strings import as_strings, packed
        from streamsvm.readers.matrix_rows import as_matrix
        from streamsvm.readers.tables.frames import is_frame

        strings = as_strings(X)
        if strings is None and self.kmers:
            raise InputError("The model takes DNA, so X must be a list or a 1-D array of strings.")
        self.require_rows(None if strings is None else len(strings[0]), "X")
        if strings is not None and (kmers := self.kmers):
            features = KmerFeatures(kmers)
            sequences = packed(strings, kmers.length, 0)
            return features.dot(KmerRows.measured(kmers, sequences), features.prepare(self.weights))
        if (
            self.columns.hash_bits
            or self.columns.missing == "zero"
            or (self.columns and is_frame(X))
        ):
            return self._scores_as_read(X)
        matrix = as_matrix(X)
        width = min(matrix.shape[1], self.features)
        if matrix.shape[1] > width:
            warn_of_unseen(int((matrix[:, width:] != 0).sum()))
            matrix = matrix[:, :width]
        with np.errstate(all="ignore"):
            scores: Vector = matrix @ self.coef[0, :width] + self.intercept[0]
        if len(bad := np.flatnonzero(~np.isfinite(scores))):
            raise InputError(f"Row {bad[0]} of X has a value that is not finite.")
        return scores

    def _scores_as_read(self, X: Any) -> Vector:
        """A reader matches columns by name, hashes them and fills them in, as in training."""
        from streamsvm.readers.matrices import MatrixReader
        from streamsvm.readers.reader import Reading

        reading = Reading(1, 0, "float64", labels=False, known=self.columns, features=self.features)
        reader, parts, unseen = MatrixReader((X, None), reading), [np.zeros(0)], 0
        for scores, count in map(self.scoring(reader.indexed), reader.batches(None)):
            parts.append(scores)
            unseen += count
        warn_of_unseen(unseen)
        return np.concatenate(parts)

    def scoring(self, is_indexed: bool) -> Scoring:
        """For a reader that was told `columns`, and so has hashed or reordered its own."""
        # Every unseen feature becomes one more column, whose weight is 0.
        unseen_column, features = np.uint32(self.features), StoredFeatures(self.features + 1)
        w = np.concatenate([self.coef[0], [0.0], self.intercept])
        offset = self.column_offset(0 if is_indexed else None)

        def score(batch: Batch) -> tuple[Vector, int]:
            # A column below the first wraps around, and so is unseen too.
            columns = np.minimum(batch.rows.indices - np.uint32(-offset), unseen_column)
            scores = features.dot(batch.rows._replace(indices=columns), w)
            return scores, int(np.count_nonzero(columns == unseen_column))

        return score

    def predict(self, X: Any) -> Array:
        """The class of each row of a matrix or a data frame, or of each DNA string."""
        return self.classes_for(self.decision_function(X))

    def classes_for(self, scores: Vector) -> Array:
        return self.classes[(scores > 0).astype(np.intp)]

    def save(self, path: PathLike) -> None:
        """Write the model, replacing any older file atomically."""
        meta = np.array(json.dumps(self.meta))
        with atomic_file(Path(path)) as file:
            np.savez(
                file, classes=self.classes, coef=self.coef, intercept=self.intercept, meta=meta
            )

    def info(self) -> dict[str, Any]:
        """What `streamsvm info` prints."""
        return {
            "kind": "model",
            "format_version": self.meta["version"],
            "features": self.features,
            "classes": self.classes.tolist(),
            "index_base": self.meta["index_base"],
            "feature_map": self.meta["feature_map"],
            **self.columns.summary(),
            "settings": self.meta["settings"],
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


def as_model(model: LinearModel | PathLike) -> LinearModel:
    return model if isinstance(model, LinearModel) else load_model(model)


def load_model(path: PathLike) -> LinearModel:
    """Read a model that `train` or `save` wrote."""
    if not Path(path).exists():
        raise InputError(f"{path}: no such model. Check the path.")
    unreadable = DamagedError(f"{path} is damaged, or is not a streamsvm model. Train it again.")
    if not zipfile.is_zipfile(path):
        raise unreadable
    with Path(path).open("rb") as file:
        try:
            arrays = dict(np.load(file, allow_pickle=False))
            meta = json.loads(arrays["meta"].item())
            is_ours = meta["format"] == FORMAT
        except Exception as error:  # A damaged archive can fail in a dozen ways.
            raise unreadable from error
    if not is_ours:
        raise unreadable
    require_version(meta.get("version"), VERSION, f"The model {path}")
    try:
        model = LinearModel(arrays["classes"], arrays["coef"], arrays["intercept"], meta)
        if _is_sound(model):
            return model
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise unreadable


def _is_sound(model: LinearModel) -> bool:
    shapes = model.classes.shape, model.coef.shape[:-1], model.intercept.shape
    return bool(
        shapes == ((2,), (1,), (1,))
        and model.coef.dtype == model.intercept.dtype == np.float64
        and np.isfinite(model.weights).all()
        and model.meta["index_base"] in (0, 1, None)
        and model.meta.keys() >= {"feature_map", "data", "result", "history"}
        and (model.kmers is None or model.kmers.dimension == model.features)
        and model.columns.suits(model.features)
        and model.objective
    )
