"""Between a model, of raw features, and the weights of its problems, as solvers have them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.engine.scaled_source import divisors_of
from streamsvm.errors import InputError
from streamsvm.models import linear
from streamsvm.models.alignment import Alignment, align
from streamsvm.models.kernel import KernelModel
from streamsvm.models.linear import LinearModel
from streamsvm.models.tally import rarer_of
from streamsvm.readers.labels import list_labels
from streamsvm.settings import Label, Objective
from streamsvm.training.basis import Basis
from streamsvm.training.identity import Identity
from streamsvm.training.posing import label_sizes
from streamsvm.training.sources import NamedStore


@dataclass(frozen=True)
class Modeller:
    """Crammer-Singer's weights add up to 0, so a model of two classes keeps their difference."""

    identity: Identity
    data: NamedStore
    settings: dict[str, Any]  # beside the objective
    basis: Basis | None = None

    @property
    def classes(self) -> list[Label]:
        return self.identity.objective.modelled(self.data.store.classes)

    @property
    def shape(self) -> tuple[int, int]:
        """That of `coef`."""
        kmers, count = self.identity.kmers, len(self.classes)
        features = kmers.dimension if kmers else self.data.store.features
        return count if count > 2 else 1, self.basis.centers.count if self.basis else features

    def blank(self) -> LinearModel:
        """Its zeros take no memory, of which the run may have yet to be granted any."""
        return self._model(np.broadcast_to(0.0, self.shape), np.zeros(self.shape[0]))

    def model(self, weights: Sequence[Vector]) -> LinearModel:
        objective, (outputs, features) = self.identity.objective, self.shape
        rows = [row for w in weights for row in w.reshape(-1, features + 1)]
        is_penalized = objective.intercept == "penalized"
        penalty = sum(w[:-1] @ w[:-1] + is_penalized * w[-1] ** 2 for w in rows) / 2
        rows = rows if len(rows) == outputs else [rows[1] - rows[0]]
        coef = np.stack([w[:-1] for w in rows]) if outputs > 1 else rows[0][None, :-1]
        intercept = np.array([w[-1] for w in rows])
        if self.basis:
            return self._model(self.basis.coef(coef), intercept)
        if objective.scale == "none":
            return self._model(coef, intercept)
        coef = np.divide(coef, divisors_of(self.data.store), out=coef if outputs > 1 else None)
        return self._model(coef, intercept, penalty=float(penalty))

    def weights(self, model: LinearModel) -> list[Vector]:
        """For each problem, from a model that `require_suitable` accepts."""
        store, objective = self.data.store, self.identity.objective
        alignment = self._aligned(model)
        if self.basis and isinstance(model, KernelModel):
            coef = self.basis.weights(model.coef, model.expansion.rows)
            rows = np.column_stack([coef, model.intercept])
        else:
            rows = alignment.weights(model, self.shape[1])
            if objective.scale != "none":
                rows[:, :-1] *= divisors_of(store)
        if not objective.is_joint:
            return list(rows)
        return [(rows if len(rows) > 1 else rows * [[-0.5], [0.5]]).ravel()]

    def _aligned(self, model: LinearModel) -> Alignment:
        """A start needs no more than some of its named columns, and the same rows need no names."""
        manifest, known = self.data.store.manifest, model.columns
        if model.meta["data"] == self.identity.data:
            return Alignment()
        if known.names and (found := manifest.columns).names:
            found = found.under(replace(found.options, absent="zero"))
            manifest = replace(manifest, columns=found)
        return align(model, manifest, self.data.name)

    def require_suitable(self, warm: LinearModel) -> None:
        store, name = self.data
        warm.require_rows(store.manifest.length, name)
        if changes := self.identity.kmer_changes(warm.kmers):
            raise InputError(
                f"The model of --warm-start has other k-mer features ({'; '.join(changes)}). "
                "Name a model of the same ones."
            )
        if isinstance(warm, KernelModel) != bool(self.basis):
            raise InputError(
                f"The model of --warm-start is of --kernel {warm.objective.kernel}. Name a model "
                f"of --kernel {self.identity.objective.kernel}."
            )
        if (
            self.basis
            and isinstance(warm, KernelModel)
            and not self.basis.has_all(warm.expansion.rows)
        ):
            raise InputError(
                "The model of --warm-start has centres that this run lacks. "
                "Name one of the same rows, --centers and --seed."
            )
        if (classes := warm.classes.tolist()) != self.classes:
            raise InputError(
                f"The model of --warm-start has the classes {list_labels(classes)}, but this run "
                f"has {list_labels(self.classes)}. Name a model of the same classes."
            )
        self._aligned(warm).match.report(name)

    @cached_property
    def _of_classes(self) -> dict[str, Any]:
        """The keys that tell an evaluation what the model's classes do not."""
        store = self.data.store
        if self.identity.objective.positive:
            return {"training_classes": store.classes}
        if len(store.classes) == 2 and isinstance(store.classes[0], str):
            return {"rarer_class": rarer_of(store.classes, label_sizes(store, Objective())[:, 0])}
        return {}

    def _model(self, coef: Array, intercept: Vector, **more: Any) -> LinearModel:
        identity, columns = self.identity, self.identity.columns
        is_plain = len(coef) == 1 and identity.objective.is_plain
        version = 4 if not is_plain else 3 if not columns.is_plain else 2 if identity.kmers else 1
        meta = linear.meta_header(5 if self.basis else version) | {
            "settings": identity.objective.to_document() | self.settings,
            "index_base": self.data.store.manifest.index_base,
            "feature_map": linear.describe_features(identity.kmers, columns.hash_bits),
            **columns.to_document(),
            "data": identity.data,
            **self._of_classes,
        }
        parts = np.array(self.classes), coef, intercept, meta | more
        return KernelModel(*parts, self.basis.centers) if self.basis else LinearModel(*parts)
