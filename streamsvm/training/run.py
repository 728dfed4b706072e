"""A run begins here: its options are checked and its data is opened, before any work is spent."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from streamsvm import features
from streamsvm.engine.backend import Backend, Threads, deploy
from streamsvm.engine.folds import Folds
from streamsvm.engine.view import View, ViewSpec, open_view
from streamsvm.features.coefficients import bytes_of
from streamsvm.features.decimals import is_rounded
from streamsvm.features.feature_map import FeatureMap, Request
from streamsvm.files.atomic import require_distinct
from streamsvm.models.header import DataSummary
from streamsvm.models.loading import as_model
from streamsvm.models.model import Model
from streamsvm.monitor.watching import Monitor
from streamsvm.options import (
    InputOptions,
    Kmers,
    Limits,
    Method,
    Objective,
    Placement,
    Saving,
    TrainCall,
)
from streamsvm.options.objective import DEFAULT_REGRESSION_LOSS
from streamsvm.problem.certificate import LinearProblem
from streamsvm.problem.targets import Holdout
from streamsvm.readers import Input, require_taken
from streamsvm.readers.columns import Columns
from streamsvm.readers.cost_matrix import CostMatrix
from streamsvm.readers.labels import for_classes
from streamsvm.readers.matching import require_meaning
from streamsvm.reporting.errors import UsageError
from streamsvm.reporting.events import Listener
from streamsvm.solvers.choice import takes_only_hinge
from streamsvm.store.conversion import temporary_store
from streamsvm.store.reading import Store
from streamsvm.store.stored_input import source_of
from streamsvm.system.resources import Resources, format_size
from streamsvm.training.describing import settings_of
from streamsvm.training.label_problems import require_meaning_for_sets
from streamsvm.training.modelling import ModelBuilder
from streamsvm.training.number_problems import require_meaning_for_numbers
from streamsvm.training.paths import certified_model, claiming, paths_of, run_paths
from streamsvm.training.plan import Plan, Planner, require_suitable, require_within_reach
from streamsvm.training.problems import as_class_weight, as_labels, with_classes
from streamsvm.training.reporter import Reporter, collecting_notices
from streamsvm.training.resuming import Checkpointer, Identity, Start
from streamsvm.training.state import History, RunState
from streamsvm.training.validation import HeldOut

logger = logging.getLogger(__name__)


class NamedStore(NamedTuple):
    store: Store
    name: str  # as the user knows the data, which a temporary store's path would not tell


@dataclass(frozen=True)
class Run:
    """A run has everything that training needs, checked and open."""

    data: NamedStore
    held_out: NamedStore | None  # other data to validate on
    objective: Objective
    feature_map: FeatureMap
    method: Method
    limits: Limits
    warm_start: Model | None
    backend: Backend
    model_path: Path | None
    resumes_model: bool  # whether --resume has found no checkpoint, and so looks for a model
    checkpointer: Checkpointer
    listener: Listener
    reporter: Reporter
    spent: History = field(default_factory=History)  # on fitting the feature map

    @property
    def identity(self) -> Identity:
        return Identity(self._data_summary, self.objective, self.feature_map)

    @cached_property
    def builder(self) -> ModelBuilder:
        settings = self.method.to_document() | {"tol": self.limits.tol}
        return ModelBuilder(
            *self.data,
            self._data_summary,
            self.objective,
            self.feature_map,
            settings,
            self.backend.resources.scratch,
        )

    @property
    def _data_summary(self) -> DataSummary:
        store = self.data.store
        return DataSummary(
            rows=store.rows, features=store.features, fingerprint=store.manifest.fingerprint
        )

    @property
    def _earlier_bytes(self) -> int:
        """The memory of a pruned model that --resume would load, which no plan allows for."""
        path = self.model_path
        if not (self.resumes_model and self.builder.is_sparse and path and path.is_file()):
            return 0
        return path.stat().st_size * 9 // 8  # Its check takes a byte for each weight.

    def open_view(self, folds: Folds | None = None) -> AbstractContextManager[View]:
        """Open the training data as the solvers see it."""
        spec = ViewSpec(self.feature_map, folds, keeps_float32=True)
        return open_view(self.data.store, spec, self.backend.resources.scratch)

    @contextmanager
    def open_held_out(self, view: View) -> Iterator[HeldOut]:
        """Open the held-out rows as a model sees them. If it can, this shares the training view."""
        (store, name), model_map = self.held_out or self.data, self.feature_map.model_map
        # The workers of a cluster need not be able to read other data.
        backend = Threads(self.backend.resources) if self.held_out else self.backend
        alignment = model_map.align(store, name)
        share = Holdout(*self.objective.validate) if self.objective.validate else None
        with ExitStack() as stack:
            if self.held_out or model_map is not self.feature_map:
                spec = ViewSpec(alignment.feature_map, view.folds)
                view = stack.enter_context(open_view(store, spec, backend.resources.scratch))
            yield HeldOut(view, name, alignment, share, backend, bool(self.held_out))

    def plan(self, problems: Sequence[LinearProblem], view: View, reserved: int) -> Plan:
        """Plan the solvers of these problems, while others hold `reserved` bytes of the budget."""
        if warm := self.warm_start:  # It stays in memory, and so do its weights for this data.
            reserved += warm.nbytes + bytes_of(warm.coef)
        reserved += self._earlier_bytes
        settings = self.method, self.objective, self.limits.tol
        planner = Planner(
            *settings, view, self.backend, reserved, self.data.name, self.builder.is_sparse
        )
        return planner.plan(problems)

    def resume(self, plan: Plan, initial: RunState) -> Start | None:
        """Return the start in this run's checkpoint, if there is one to resume."""
        if not self.checkpointer.found:
            return None
        return self.checkpointer.resume(plan, initial, is_rounded(self.data.store))

    def earlier_model(self) -> Model | None:
        """Return the certified model that --resume finds in place of a checkpoint, if any."""
        if not self.resumes_model:
            return None
        self.backend.resources.share(self._earlier_bytes, 0, f"load {self.model_path}")
        if (model := certified_model(self.model_path)) is None:
            logger.info("There is no checkpoint to resume, so training starts afresh.")
        return model

    def require_own_model(self, ours: Identity, earlier: dict[str, Any]) -> None:
        """Refuse to continue the earlier model if its identity, as a document, is another."""
        remedy = "leave out --resume to replace it, or name another with -o"
        ours.require_same(earlier, f"The model {self.model_path}", remedy)

    def has_true_figures(self, model: Model) -> bool:
        """Tell whether a model of this data was certified for the written numbers, not float32."""
        return model.meta.get("as_written", False) or not is_rounded(self.data.store)

    def report_settings(self, **searched: Any) -> None:
        """Tell the reporter what is trained. A search has lists for some of the options."""
        memory = {"memory": format_size(self.backend.resources.memory)}
        settings = self.objective.to_document() | self.method.to_document() | searched
        settings |= self.limits.to_document() | memory
        shown = settings_of(settings, self._data_summary, self.feature_map.to_document())
        self.reporter.pose(self.builder.classes, self.objective.multilabel, shown)

    def with_features(self, objective: Objective, kmers: Kmers) -> "Run":
        """Return the same run with other settings, and the feature map that they ask for."""
        request = Request(*self.data, objective, kmers, self.backend.resources, self.feature_map)
        feature_map, spent = _fitted(request)
        return replace(self, objective=objective, feature_map=feature_map, spent=spent)


@contextmanager
def open_run(call: TrainCall, command: str = "train") -> Iterator[Run]:
    """Check the options, claim the output files, open the data and fit the feature map."""
    method, limits, saving = call.part(Method), call.part(Limits), call.part(Saving)
    objective, kmers = _objective_of(call, method), call.part(Kmers)
    placement, options = call.part(Placement), call.part(InputOptions)
    if objective.is_regression:
        require_meaning_for_numbers(objective, call.class_weight)
        options = replace(options, label_type="measurement")
    require_suitable(method, objective, placement)
    class_weight = as_class_weight(call.class_weight)
    costs = None if call.cost_matrix is None else CostMatrix(call.cost_matrix, options.encoding)
    warm_start = as_model(call.warm_start) if call.warm_start else None
    other_data = None if objective.validate else call.validate

    model_path, folder = run_paths(call.data, other_data, saving)
    for path in filter(None, (model_path, folder)):
        require_distinct(path, call.cost_matrix)
    resources = call.resources(model_path, folder, *paths_of(call.data))
    with ExitStack() as stack:
        stack.enter_context(claiming(model_path, folder))
        notices = stack.enter_context(collecting_notices())
        checkpointer = Checkpointer(folder, saving)
        inputs = _Inputs(call.data, other_data, options)
        require_meaning(options, *inputs.sides, *([warm_start.columns] if warm_start else []))
        backend, dashboard = stack.enter_context(
            deploy(placement, resources.beside(inputs.held_bytes))
        )
        monitor = Monitor.of(call.listener)
        title = f"{command} {_name_of(call.data) or 'on data from Python'}"
        reporter = Reporter(monitor, title, limits, checkpointer, notices)
        if dashboard:
            from streamsvm.monitor.page import live_page  # Its templates are slow to import.

            stack.enter_context(live_page(dashboard, monitor))
        stack.enter_context(reporter.running())

        reporter.begin("Opening the data")
        data, held_out = inputs.as_stores(backend.resources, monitor, stack)
        reporter.begin("Preparing the features")
        if objective.multilabel and not data.store.multilabel:
            raise UsageError(
                f"{data.name} has one class for each row. Leave out --multilabel, or convert the "
                "data again with it."
            )
        objective = with_classes(objective, class_weight, costs, *data)
        require_within_reach(method, objective, data.store.rows, data.name)
        feature_map, spent = _fitted(Request(*data, objective, kmers, backend.resources))
        run = Run(
            data=data,
            held_out=held_out,
            objective=feature_map.settled(objective),
            feature_map=feature_map,
            method=method,
            limits=limits,
            warm_start=warm_start,
            backend=backend,
            model_path=model_path,
            resumes_model=saving.resume and not checkpointer.found,
            checkpointer=checkpointer,
            listener=monitor,
            reporter=reporter,
            spent=spent,
        )
        run.report_settings()
        if warm_start:
            run.builder.require_start(warm_start)
        stack.enter_context(checkpointer.with_some_folder(backend))
        yield run


def _fitted(request: Request) -> tuple[FeatureMap, History]:
    """Return the feature map that a request asks for, and what fitting it has cost."""
    began, feature_map = time.monotonic(), features.fit(request)
    return feature_map, History(feature_map.fitting_passes, time.monotonic() - began)


def _objective_of(call: TrainCall, method: Method) -> Objective:
    """Return the objective as far as the options tell it. `with_classes` completes it."""
    loss = call.loss
    if loss is None:  # Other options may call for one.
        is_hinge = call.multiclass == "crammer-singer" or takes_only_hinge(method.solver)
        loss = "lp" if call.p is not None else "hinge" if is_hinge else Objective.loss
        loss = loss if call.epsilon is None else DEFAULT_REGRESSION_LOSS
        loss = "logistic" if call.multiclass == "softmax" else loss
    objective = call.part(
        Objective,
        loss=loss,
        positive=as_labels(call.positive),
        validate=(float(call.validate), method.seed) if isinstance(call.validate, Real) else None,
        centers_seed=None if call.centers is None else method.seed,
        class_weight=None,
        cost_matrix=None,
    )
    if objective.multilabel:
        require_meaning_for_sets(objective)
    if call.cost_matrix is not None and not objective.is_crammer_singer:
        raise UsageError(
            "--cost-matrix is an option of --multiclass crammer-singer. Pass that too."
        )
    return objective


class _Inputs:
    """These are the training data and any held-out data. What is no store is converted into one."""

    def __init__(self, data: Any, held_out: Any, options: InputOptions) -> None:
        given = [data] if held_out is None else [data, held_out]
        self._names, self._options = [_name_of(it) or "the data" for it in given], options
        self._sources: list[Store | Input] = [source_of(data, options)]
        self._sources += [source_of(it, replace(options, file_labels=None)) for it in given[1:]]
        require_taken(
            options, [it.kind if isinstance(it, Input) else "store" for it in self._sources]
        )
        libraries = {it.library_bytes for it in self._sources if isinstance(it, Input)}
        stores = (it.held_bytes for it in self._sources if isinstance(it, Store))
        self.held_bytes = sum(libraries) + sum(stores)

    @property
    def sides(self) -> list[str | Columns]:
        """For each input, this has the name of its format, or the columns of a store."""
        return [it.kind if isinstance(it, Input) else it.manifest.columns for it in self._sources]

    def as_stores(
        self, resources: Resources, listener: Listener, stack: ExitStack
    ) -> tuple[NamedStore, NamedStore | None]:
        def opened(k: int, like: Store | None = None) -> NamedStore:
            options = for_classes(self._options, like.classes if like else ())
            if like and like.multilabel:
                options = replace(options, multilabel=True)
            if isinstance(source := self._sources[k], Input):
                known = _columns_to_read(source, like)
                converted = temporary_store(source, options, known, resources, listener)
                source = stack.enter_context(converted)
            return NamedStore(source.under(options, self._names[k]), self._names[k])

        # The held-out data is smaller and goes first, so that a fault in it costs little. But a
        # table or a matrix has to be read as the training data was.
        if self.sides in (["libsvm"] * 2, ["dna"] * 2):
            other = opened(1)
            return opened(0), other
        data = opened(0)
        return data, opened(1, like=data.store) if self._sources[1:] else None


def _columns_to_read(source: Input, training: Store | None) -> Columns:
    """Return the columns to read data into, since only a reader can hash them or give them roles.

    Any others are read as they are, and matched once they are a store.
    """
    known = training.manifest.columns if training else Columns()
    is_table = not known.is_plain and source.kind != "libsvm"
    return known if known.hash_bits or is_table else Columns()


def _name_of(data: Any) -> str:
    return ", ".join(map(str, paths_of(data)))
