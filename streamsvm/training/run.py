"""From open data and settings to a certified model."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

import streamsvm
from streamsvm.arrays import Vector
from streamsvm.blocks.features import StoredFeatures
from streamsvm.errors import InputError
from streamsvm.events import Listener
from streamsvm.models import linear
from streamsvm.models.linear import LinearModel
from streamsvm.readers.labels import list_labels
from streamsvm.resources import Resources
from streamsvm.settings import Label, Limits, Method, Objective, SolverName
from streamsvm.store.reading import Store
from streamsvm.training.classes import ClassWeight, pose
from streamsvm.training.loop import Run, StopReason
from streamsvm.training.record import Record, named_metrics
from streamsvm.training.resuming import Identity, RunFiles, Start
from streamsvm.training.stages import Stage, plan_stages
from streamsvm.training.validation import Validation


@dataclass(frozen=True)
class Result:
    """A model, and the keys of `streamsvm train --json`."""

    model: LinearModel = field(repr=False)
    solver: str
    objective: float
    lower_bound: float
    gap: float
    converged: bool
    stop_reason: StopReason
    iterations: int
    passes: float
    seconds: float
    resumed_from: int | None
    validation: dict[str, float | None] | None = None
    dot_products: int | None = None

    @property
    def history(self) -> list[dict[str, Any]]:
        return list(self.model.meta["history"])

    def summary(self) -> dict[str, Any]:
        return {**self.model.meta["result"], "resumed_from": self.resumed_from}


class NamedStore(NamedTuple):
    store: Store
    name: str  # as the user knows the data, which a temporary store's path would not tell


@dataclass(frozen=True)
class Training:
    data: NamedStore
    held_out: NamedStore | None
    method: Method
    limits: Limits
    resources: Resources
    files: RunFiles
    listener: Listener

    def run(self, objective: Objective, weighing: ClassWeight, warm: LinearModel | None) -> Result:
        (store, name), files, tol = self.data, self.files, self.limits.tol
        objective, problem = pose(objective, weighing, store, name)
        identity, features = Identity.of(store, objective), StoredFeatures(store.features)
        zero = Record(np.zeros(features.dimension + 1), problem.objective_at_zero())

        validation = None
        if self.held_out or problem.holdout:
            model_of = functools.partial(self._model, identity)
            validation = Validation(
                *(self.held_out or self.data), problem.holdout, model_of, zero.w, self.resources
            )
        # A warm start's model, and its weights in this data's columns, stay in memory.
        reserved = (validation.bytes if validation else 0) + (2 * warm.coef.nbytes if warm else 0)
        stages = plan_stages(
            self.method, objective, problem, tol, store, self.resources, reserved, name
        )
        afresh = Start(zero)
        if warm is not None:
            afresh = Start(zero, problem.movable(self._warm_weights(objective, warm)), is_warm=True)

        start = files.find_start(identity, stages, tol, afresh)
        if not problem.holdout:  # An earlier run may have had other data to validate on.
            start = replace(start, record=replace(start.record, metrics=None))
        if (model := start.finished) is None:
            scratch, listener = self.resources.scratch, self.listener
            run = Run(store, features, problem, self.limits, files, validation, scratch, listener)
            model = self._saved(identity, *run.through(stages, start))
        elif self.held_out and validation:
            model.meta["result"]["validation"] = named_metrics(validation.measure(model.weights))
        result = Result(model, **model.meta["result"], resumed_from=start.resumed_from)
        if result.converged and not files.keeps_checkpoint:
            files.remove_checkpoint()
        return result

    def _classes(self, objective: Objective) -> list[Label]:
        return [-1, 1] if objective.positive else self.data.store.classes

    def _warm_weights(self, objective: Objective, model: LinearModel) -> Vector:
        store, classes = self.data.store, self._classes(objective)
        if model.classes.tolist() != classes:
            raise InputError(
                f"The model of --warm-start has the classes {list_labels(model.classes.tolist())}, "
                f"but this run has {list_labels(classes)}. Name a model of the same classes."
            )
        return model.weights_for(store.features, store.manifest.index_base)

    def _saved(
        self, identity: Identity, record: Record, reason: StopReason, stage: Stage
    ) -> LinearModel:
        model = self._model(identity, record.w)
        model.meta["result"] = _result(record, reason, stage.name)
        model.meta["history"] = record.history_entries()
        if self.files.model_path is not None:
            model.save(self.files.model_path)
        return model

    def _model(self, identity: Identity, w: Vector) -> LinearModel:
        settings = identity.objective.to_document() | self.method.to_document()
        meta = {
            "format": linear.FORMAT,
            "version": linear.VERSION,
            "written_by": f"streamsvm {streamsvm.__version__}",
            "settings": settings | {"tol": self.limits.tol},
            "index_base": self.data.store.manifest.index_base,
            "feature_map": {"kind": "identity"},
            "data": identity.data,
        }
        classes = np.array(self._classes(identity.objective))
        return LinearModel(classes, w[None, :-1].copy(), w[-1:].copy(), meta)


def _result(record: Record, reason: StopReason, solver: SolverName) -> dict[str, Any]:
    optional = {"validation": named_metrics(record.metrics), "dot_products": record.dot_products}
    return {
        "solver": solver,
        "objective": float(record.objective),
        "lower_bound": float(record.lower_bound),
        "gap": float(record.gap),
        "converged": reason == "converged",
        "stop_reason": reason,
        "iterations": record.iterations,
        "passes": record.passes,
        "seconds": record.seconds,
    } | {name: value for name, value in optional.items() if value}
