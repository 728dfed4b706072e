"""From open data and settings to a certified model."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, cast

from streamsvm.arrays import Array
from streamsvm.blocks.kmers.feature_map import KmerMap
from streamsvm.engine.backend import Backend, Threads
from streamsvm.engine.decimal_source import is_rounded, is_small
from streamsvm.engine.folds import Folds
from streamsvm.engine.kernel_source import Expansion
from streamsvm.engine.view import Lens, View, against_itself, open_view
from streamsvm.events import Listener
from streamsvm.models import calibration
from streamsvm.models.alignment import lens_for
from streamsvm.models.kernel import KernelModel
from streamsvm.models.linear import LinearModel
from streamsvm.monitor.dashboard import LivePage
from streamsvm.problem.binary import Problem
from streamsvm.problem.holdout import Holdout
from streamsvm.problem.kernel import KernelProblem, Trainable
from streamsvm.settings import Limits, Method, Objective
from streamsvm.training.basis import Basis
from streamsvm.training.course import run_through
from streamsvm.training.identity import Identity
from streamsvm.training.kernel_stages import plan_kernel_stages, suggesting_centers
from streamsvm.training.log import Log, named_metrics
from streamsvm.training.loop import Run
from streamsvm.training.modelling import Modeller
from streamsvm.training.one_class import warn_of_one_class
from streamsvm.training.posing import label_sizes, problems_of
from streamsvm.training.previous import keep_previous
from streamsvm.training.result import Result, add_result, standing_of
from streamsvm.training.resuming import RunFiles, Start
from streamsvm.training.sources import NamedStore
from streamsvm.training.stages import Stage, plan_stages
from streamsvm.training.standing import Standing
from streamsvm.training.validation import HeldOut, Validation

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Training:
    data: NamedStore
    held_out: NamedStore | None
    objective: Objective
    kmers: KmerMap | None
    warm: LinearModel | None
    method: Method
    limits: Limits
    backend: Backend
    files: RunFiles
    listener: Listener
    page: LivePage | None = None
    basis: Basis | None = None
    spent: Log = field(default_factory=Log)  # on reading the basis

    @property
    def identity(self) -> Identity:
        return Identity.of(self.data.store, self.objective, self.kmers)

    @property
    def modeller(self) -> Modeller:
        settings = self.method.to_document() | {"tol": self.limits.tol}
        return Modeller(self.identity, self.data, settings, self.basis)

    def run(self) -> Result:
        self.files.bind(self.identity)
        result = self.fit()
        self.conclude(result.model, result.converged)
        return result

    def fit(self, reserved: int = 0) -> Result:
        """Beside `reserved` bytes for others. The model is not written yet."""
        began = time.monotonic()
        with ExitStack() as stack:
            view = stack.enter_context(self.open_view())
            spent = replace(self.spent, seconds=self.spent.seconds + time.monotonic() - began)
            validation = None
            if self.held_out or self.objective.validate:
                validation = Validation(
                    stack.enter_context(self.open_held_out(view)), self.modeller
                )
            reserved += validation.bytes if validation else 0
            return self._solve(view, validation, reserved, spent)

    def conclude(self, model: LinearModel, has_converged: bool) -> None:
        if self.files.model_path is not None and not self.files.has_finished:
            keep_previous(self.files.model_path, model)
            model.save(self.files.model_path)
        if has_converged and not self.files.keeps_checkpoint:
            self.files.remove_checkpoint()
        if not self.files.has_finished:
            warn_of_one_class(model, self.data.store, has_converged)
        if self.page:
            self.page.conclude(has_converged)

    def has_true_figures(self, model: LinearModel) -> bool:
        """Whether a model of this data was certified for the written numbers, not for float32."""
        return bool(model.meta.get("as_written")) or not is_rounded(self.data.store)

    @contextmanager
    def open_view(self, folds: Folds | None = None) -> Iterator[View]:
        basis, scratch = self.basis, self.backend.resources.scratch
        lens = Lens(self.kmers, self.objective.scale != "none" and not basis, folds)
        store = self.data.store
        lens = lens._replace(keeps_float32=not (basis or is_small(store)))
        if basis and not basis.is_exact:
            lens = lens._replace(expansion=Expansion(basis.centers, None, basis.whitening.matrix))
        with open_view(store, lens, scratch) as view:
            yield against_itself(view, basis.centers) if basis and basis.is_exact else view

    def problems(self, sizes: Array, held_fold: int | None = None) -> Sequence[Trainable]:
        problems = problems_of(self.objective, self.data.store.classes, sizes, held_fold)
        if not (self.basis and self.basis.is_exact):
            return problems
        return [KernelProblem(cast(Problem, it), self.basis.centers) for it in problems]

    @contextmanager
    def open_held_out(self, view: View) -> Iterator[HeldOut]:
        """Models are of raw features, and so are these rows."""
        (store, name) = self.held_out or self.data
        backend = self.backend
        blank = self.modeller.blank()
        with ExitStack() as stack:
            if self.held_out:  # Workers need not be able to read it.
                blank.require_rows(store.manifest.length, name)
                backend = Threads(backend.resources)
            if self.held_out or self.basis or view.lens.is_scaled:
                lens = lens_for(blank, store.manifest, name)._replace(folds=view.lens.folds)
                view = stack.enter_context(open_view(store, lens, backend.resources.scratch))
            share = self.objective.validate and Holdout(*self.objective.validate)
            yield HeldOut(view, name, share or None, backend, is_other_data=bool(self.held_out))

    def stages(self, problems: Sequence[Trainable], view: View, reserved: int) -> list[Stage]:
        # A warm start's model, and its weights in this data's columns, stay in memory.
        reserved += self.warm.nbytes + self.warm.coef.nbytes if self.warm else 0
        if self.basis and self.basis.is_exact:
            with suggesting_centers(self.objective):
                return plan_kernel_stages(
                    self.method, self.basis.centers, len(problems), view, self.backend, reserved
                )
        settings, linear = (self.method, self.objective, self.limits.tol), cast(Any, problems)
        return plan_stages(*settings, linear, view, self.backend, reserved, self.data.name)

    def _solve(
        self, view: View, validation: Validation | None, reserved: int, spent: Log
    ) -> Result:
        objective, files, modeller = self.objective, self.files, self.modeller
        problems = self.problems(label_sizes(self.data.store, objective))
        stages = self.stages(problems, view, reserved)
        warm = modeller.weights(self.warm) if self.warm else None
        afresh = replace(Standing.afresh(problems, view.features.dimension, warm), log=spent)

        start = files.resumed(stages, afresh)
        if earlier := files.earlier_model(Identity.of_model):
            standing = standing_of(earlier, modeller.weights(earlier))
            start = Start(standing if self.has_true_figures(earlier) else standing.unproven())
            gap = max(record.gap for record in start.standing.records)
            if gap <= self.limits.tol and earlier.columns == self.identity.columns:
                return self._as_it_was(earlier, start.standing, validation)
            logger.info(
                "Starting from the saved model %s, whose gap is %.2e.", files.model_path, gap
            )
        resumed_from = start and start.standing.sums.iterations
        start = start or Start(afresh)
        if not objective.validate:  # An earlier run may have had other data to validate on.
            unmeasured = replace(start.standing.log, metrics=None)
            start = start._replace(standing=replace(start.standing, log=unmeasured))

        run = Run(problems, stages, self.limits, files, self.listener, validation)
        standing, reason = run_through(run, start)
        model = modeller.model(standing.weights)
        if isinstance(model, KernelModel) and objective.is_exact_kernel:
            model = model.pruned()
        add_result(model, standing, reason, stages)
        if self.basis:
            self.basis.warn_of_ridge(model.coef, self.limits.tol * standing.sums.objective)
        if validation and objective.loss != "logistic":
            calibration.attach(validation.calibration(standing.weights), model.meta)
        elif earlier and "calibration" in earlier.meta:  # It had the same optimum.
            model.meta["calibration"] = earlier.meta["calibration"]
        return Result(model, **model.meta["result"], resumed_from=resumed_from)

    def _as_it_was(
        self, model: LinearModel, standing: Standing, validation: Validation | None
    ) -> Result:
        weights, gains_probabilities = standing.weights, False
        if self.held_out and validation:
            model.meta["result"]["validation"] = named_metrics(validation.measure(weights))
            if self.objective.loss != "logistic" and "calibration" not in model.meta:
                calibration.attach(validation.calibration(weights), model.meta)
                gains_probabilities = "calibration" in model.meta
        if not gains_probabilities:
            self.files.note_finished()
        return Result(model, **model.meta["result"], resumed_from=standing.sums.iterations)
