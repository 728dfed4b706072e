"""`train`: from settings and data to a certified model."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import streamsvm
from streamsvm.atomic import require_distinct, require_writable
from streamsvm.blocks.features import StoredFeatures
from streamsvm.engine.plan import make_plan
from streamsvm.engine.threaded import ThreadedEngine
from streamsvm.errors import UsageError
from streamsvm.events import Listener, ignore
from streamsvm.models import linear
from streamsvm.models.linear import LinearModel
from streamsvm.problem.binary import Problem
from streamsvm.readers import as_paths
from streamsvm.resources import PathLike, Resources
from streamsvm.settings import (
    AlmStep,
    DcdOrder,
    Intercept,
    Label,
    Limits,
    LossName,
    Method,
    Objective,
    SolverName,
)
from streamsvm.solvers.solver import Job
from streamsvm.store.conversion import temporary_store
from streamsvm.store.reading import Store, as_store, is_store
from streamsvm.training.choice import as_labels, choose_solver, split_classes
from streamsvm.training.loop import Loop, StopReason
from streamsvm.training.paths import checkpoint_path, model_path
from streamsvm.training.record import Record
from streamsvm.training.resuming import Identity, RunFiles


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

    @property
    def history(self) -> list[dict[str, float]]:
        return list(self.model.meta["history"])

    def summary(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "model"}


def train(
    data: Any,
    *,
    output: PathLike | None = None,
    solver: SolverName = Method.solver,
    C: float = Objective.C,
    loss: LossName = Objective.loss,
    p: float | None = None,
    intercept: Intercept = Objective.intercept,
    positive: Label | Iterable[Label] | None = None,
    tol: float = Limits.tol,
    max_passes: float | None = None,
    max_time: float | None = None,
    seed: int = Method.seed,
    alm_step: AlmStep = Method.alm_step,
    dcd_order: DcdOrder = Method.dcd_order,
    shrinking: bool = Method.shrinking,
    resume: bool = False,
    restart: bool = False,
    checkpoint: PathLike | None = None,
    checkpoint_every: float = Limits.checkpoint_every,
    keep_checkpoint: bool = False,
    memory: int | str | None = None,
    threads: int | None = None,
    scratch: PathLike | None = None,
    listener: Listener = ignore,
) -> Result:
    """Train on a store, or on anything that `convert` reads, until the gap is at most `tol`.

    The arguments are the flags of `streamsvm train`. The model is written only if `output` is
    given, and checkpoints are kept only with `output`, `checkpoint` or `resume`. A run that a
    limit stops returns its best model, with `converged` false.
    """
    objective = Objective(C, loss, p, intercept, as_labels(positive))
    method = Method(solver, seed, alm_step, dcd_order, shrinking)
    limits = Limits(tol, max_passes, max_time, checkpoint_every)
    choose_solver(method, objective)

    inputs = [data.path] if isinstance(data, Store) else as_paths(data) or []
    target = None if output is None else Path(output)
    folder = None if checkpoint is None else Path(checkpoint)
    if folder is None and (target or resume):
        folder = checkpoint_path(target or model_path(inputs))
    for path in filter(None, (target, folder)):
        require_distinct(path, *inputs)
    if target is not None:
        require_writable(target)
        if target.is_dir():
            raise UsageError(f"Cannot write the model to {target}: it is a folder.")
    if folder is not None:
        require_writable(
            next(p for p in (folder, *folder.absolute().parents) if p.absolute().parent.exists())
        )
    resources = Resources.resolve(memory, threads, scratch, target, folder, *inputs)
    files = RunFiles(target, folder, resume, restart, keep_checkpoint)

    opened = (
        nullcontext(as_store(data))
        if is_store(data)
        else temporary_store(data, resources, listener)
    )
    with opened as store:
        name = ", ".join(map(str, inputs)) or "the data"
        return _Run(store, name, method, limits, resources, files).train(objective, listener)


@dataclass(frozen=True)
class _Run:
    store: Store
    name: str
    method: Method
    limits: Limits
    resources: Resources
    files: RunFiles

    def train(self, objective: Objective, listener: Listener) -> Result:
        store, files = self.store, self.files
        objective, is_positive = split_classes(objective, store.classes, self.name)
        problem, solver = Problem.of(objective, is_positive), choose_solver(self.method, objective)
        features = StoredFeatures(store.features)
        job = f"train on {self.name} with {self.method.solver}"
        plan = make_plan(store, solver.needs(features.dimension), self.resources, job)

        identity = Identity.of(store, objective, self.method)
        class_costs = problem.class_costs * store.manifest.class_counts
        at_zero = problem.total_loss(np.zeros(len(class_costs)), class_costs)
        zero = Record(np.zeros(features.dimension + 1), at_zero)
        start = files.find_start(identity, solver, self.limits.tol, zero)
        if (model := start.finished) is None:
            with ThreadedEngine(store, features, plan, self.resources.scratch) as engine:
                task = Job(problem, engine.extent, self.limits.tol)
                record, reason = Loop(solver, task, engine, self.limits, files, listener).run(start)
            model = self._model(identity, record, reason)
            if files.model_path is not None:
                model.save(files.model_path)
        result = Result(model, **model.meta["result"], resumed_from=start.resumed_from)
        if result.converged and not files.keeps_checkpoint:
            files.remove_checkpoint()
        return result

    def _model(self, identity: Identity, record: Record, reason: StopReason) -> LinearModel:
        meta = {
            "format": linear.FORMAT,
            "version": linear.VERSION,
            "written_by": f"streamsvm {streamsvm.__version__}",
            "settings": identity.objective.to_document()
            | asdict(self.method)
            | {"tol": self.limits.tol},
            "index_base": self.store.manifest.index_base,
            "feature_map": {"kind": "identity"},
            "data": identity.data,
            "result": {
                "solver": self.method.solver,
                "objective": float(record.objective),
                "lower_bound": float(record.lower_bound),
                "gap": float(record.gap),
                "converged": reason == "converged",
                "stop_reason": reason,
                "iterations": record.iterations,
                "passes": record.passes,
                "seconds": record.seconds,
            },
            "history": record.history_entries(),
        }
        classes = np.array([-1, 1] if identity.objective.positive else self.store.classes)
        return LinearModel(classes, record.w[None, :-1].copy(), record.w[-1:].copy(), meta)
