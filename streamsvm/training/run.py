"""From open data and settings to a certified model."""

import functools
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import streamsvm
from streamsvm.arrays import Vector
from streamsvm.blocks.kmers.feature_map import KmerMap
from streamsvm.engine.backend import Backend, Threads
from streamsvm.engine.view import View, open_view
from streamsvm.errors import InputError
from streamsvm.events import Listener
from streamsvm.models import linear
from streamsvm.models.alignment import align
from streamsvm.models.linear import LinearModel
from streamsvm.problem.binary import Problem
from streamsvm.readers.labels import list_labels
from streamsvm.settings import Label, Limits, Method, Objective, SolverName
from streamsvm.training.classes import ClassWeight, pose
from streamsvm.training.course import run_through
from streamsvm.training.loop import Run, StopReason
from streamsvm.training.record import Record, named_metrics
from streamsvm.training.resuming import Identity, RunFiles, Start
from streamsvm.training.sources import NamedStore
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


@dataclass(frozen=True)
class Training:
    data: NamedStore
    held_out: NamedStore | None
    method: Method
    limits: Limits
    backend: Backend
    files: RunFiles
    listener: Listener

    def run(
        self,
        objective: Objective,
        weighing: ClassWeight,
        kmers: KmerMap | None,
        warm: LinearModel | None,
    ) -> Result:
        store, name = self.data
        objective, problem = pose(objective, weighing, store, name)
        identity = Identity.of(store, objective, kmers)
        with ExitStack() as stack:
            scratch = self.backend.resources.scratch
            view = stack.enter_context(open_view(store, kmers, scratch))
            if self.backend.can_lose_workers:
                stack.enter_context(self.files.with_some_checkpoint(scratch))
            validation = self._validation(identity, problem, view, stack)
            return self._solve(identity, problem, view, validation, warm)

    def _validation(
        self, identity: Identity, problem: Problem, view: View, stack: ExitStack
    ) -> Validation | None:
        if not (self.held_out or problem.holdout):
            return None
        store, name = self.held_out or self.data
        model_of = functools.partial(self._model, identity)
        # These zeros take no memory, of which the run has yet to be granted any.
        model = model_of(np.broadcast_to(0.0, view.features.dimension + 1))
        backend = self.backend
        if self.held_out:  # Workers need not be able to read it.
            model.require_rows(store.manifest.length, name)
            backend = Threads(backend.resources)
            view = stack.enter_context(open_view(store, identity.kmers, backend.resources.scratch))
        return Validation(view, name, problem.holdout, model, model_of, backend)

    def _solve(
        self,
        identity: Identity,
        problem: Problem,
        view: View,
        validation: Validation | None,
        warm: LinearModel | None,
    ) -> Result:
        objective, files, tol = identity.objective, self.files, self.limits.tol
        # A warm start's model, and its weights in this data's columns, stay in memory.
        reserved = (validation.bytes if validation else 0) + (2 * warm.coef.nbytes if warm else 0)
        stages = plan_stages(
            self.method, objective, problem, tol, view, self.backend, reserved, self.data.name
        )
        zero = Record(np.zeros(view.features.dimension + 1), problem.objective_at_zero())
        afresh = Start(zero)
        if warm is not None:
            afresh = Start(zero, problem.movable(self._warm_weights(identity, warm)), is_warm=True)

        start = files.find_start(identity, stages, tol, afresh)
        if not problem.holdout:  # An earlier run may have had other data to validate on.
            start = replace(start, record=replace(start.record, metrics=None))
        if (model := start.finished) is None:
            run = Run(problem, self.limits, files, validation, self.listener)
            model = self._saved(identity, *run_through(run, stages, start))
        elif self.held_out and validation:
            model.meta["result"]["validation"] = named_metrics(validation.measure(model.weights))
        result = Result(model, **model.meta["result"], resumed_from=start.resumed_from)
        if result.converged and not files.keeps_checkpoint:
            files.remove_checkpoint()
        return result

    def _classes(self, objective: Objective) -> list[Label]:
        return [-1, 1] if objective.positive else self.data.store.classes

    def _warm_weights(self, identity: Identity, model: LinearModel) -> Vector:
        (store, name), classes = self.data, self._classes(identity.objective)
        model.require_rows(store.manifest.length, name)
        if model.kmers != identity.kmers:
            raise InputError(
                "The model of --warm-start has other k-mer features "
                f"({'; '.join(identity.kmer_changes(model.kmers))}). Name a model of the same ones."
            )
        if model.classes.tolist() != classes:
            raise InputError(
                f"The model of --warm-start has the classes {list_labels(model.classes.tolist())}, "
                f"but this run has {list_labels(classes)}. Name a model of the same classes."
            )
        features = identity.kmers.dimension if identity.kmers else store.features
        return align(model, store.manifest, name, "zero").weights(model, features)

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
        columns = identity.columns
        meta = {
            "format": linear.FORMAT,
            "version": 3 if columns else 2 if identity.kmers else 1,
            "written_by": f"streamsvm {streamsvm.__version__}",
            "settings": settings | {"tol": self.limits.tol},
            "index_base": self.data.store.manifest.index_base,
            "feature_map": linear.describe_features(identity.kmers, columns.hash_bits),
            **columns.to_document(),
            "data": identity.data,
        }
        classes = np.array(self._classes(identity.objective))
        return LinearModel(classes, w[None, :-1], w[-1:], meta)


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
