"""This module turns the weights of a run's problems into a model and a result, and back."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import scipy

from streamsvm.blocks.sparse import SparseRows
from streamsvm.features.coefficients import (
    MOST_DENSE_WEIGHTS,
    Coefficients,
    count_nonzero,
    in_memory_form,
)
from streamsvm.features.feature_map import Alignment, FeatureMap
from streamsvm.features.spreads import spreads_of
from streamsvm.files.spool import Spool
from streamsvm.models.header import (
    DataSummary,
    Figures,
    Header,
    Metrics,
    Report,
    StopReason,
    new_header,
)
from streamsvm.models.metrics import rarer_of
from streamsvm.models.model import Model
from streamsvm.options import Label, LossName, Objective
from streamsvm.problem.penalty import penalty_of
from streamsvm.readers.batch import Batch
from streamsvm.readers.labels import list_labels
from streamsvm.reporting.errors import InputError
from streamsvm.store.reading import Store
from streamsvm.system.arrays import Vector
from streamsvm.training.new_classes import with_all_classes
from streamsvm.training.plan import Plan
from streamsvm.training.problems import label_sizes
from streamsvm.training.state import RunState, Sums, named_metrics
from streamsvm.training.weights import SparseWeights, Weights, dense, spooled

logger = logging.getLogger(__name__)

_FIRST_ROWS, _MOST_CELLS = 64, 2**18  # of a slice. Its cells are its entries and its scores.


@dataclass(frozen=True)
class Result:
    """A result has the model, and the keys of `streamsvm train --json`.

    After one-vs-rest training, the figures are sums over the classes or labels.
    """

    model: Model = field(repr=False)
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
    nonzero_weights: int | None = None  # in `coef`. A model of an earlier release does not say.
    validation: Metrics | None = None
    dot_products: int | None = None
    per_class: list[Figures] | None = field(default=None, repr=False)
    centers: int | None = None
    gap_of: str | None = None

    @classmethod
    def of(cls, model: Model, resumed_from: int | None) -> "Result":
        return cls(model, **model.meta["result"], resumed_from=resumed_from)

    @property
    def loss(self) -> LossName:
        return self.model.objective.loss

    @property
    def history(self) -> list[dict[str, Any]]:
        return list(self.model.meta["history"])

    @property
    def largest_gap(self) -> float:
        """This is the gap that `tol` applies to."""
        return max((own["gap"] for own in self.per_class or ()), default=self.gap)

    def summary(self) -> dict[str, Any]:
        return {"loss": self.loss, **self.model.meta["result"], "resumed_from": self.resumed_from}


@dataclass(frozen=True)
class ModelBuilder:
    """A builder knows how the weight vectors of a run's problems make up a model.

    A model of two classes has one output. Crammer-Singer's two rows of weights add up to 0, so it
    keeps their difference.
    """

    store: Store
    data_name: str
    data: DataSummary
    objective: Objective
    feature_map: FeatureMap
    other_settings: dict[str, Any]  # that the model records beside its objective
    scratch: Path

    @cached_property
    def classes(self) -> list[Label]:
        return self.objective.model_classes(self.store.classes)

    @property
    def outputs(self) -> int:
        return len(self.classes) if len(self.classes) > 2 or self.objective.multilabel else 1

    @property
    def is_sparse(self) -> bool:
        """Whether the model is pruned. Dense rows, DNA and kernels leave few weights near 0."""
        is_large = self.outputs * self.feature_map.dimension > MOST_DENSE_WEIGHTS
        can_prune = self.feature_map.has_columns and self.store.layout.name != "dense"
        return self.objective.multilabel and is_large and can_prune

    def blank(self) -> Model:
        """Return a model of zeros. They take no memory, so this is safe before any is planned."""
        shape = self.outputs, self.feature_map.dimension
        coef = scipy.sparse.csr_array(shape) if self.is_sparse else np.broadcast_to(0.0, shape)
        return self._model(coef, np.zeros(self.outputs))

    def model(self, weights: Sequence[Weights]) -> Model:
        """Return the model of these weights, with no result yet."""
        model = self._model(*(self._sparse_coef if self.is_sparse else self._dense_coef)(weights))
        if self.feature_map.hides_penalty or self.objective.l1_ratio:
            model.meta["penalty"] = sum(map(penalty_of(self.objective).value, self._rows(weights)))
        return model

    def final_model(self, state: RunState, reason: StopReason, plan: Plan, tol: float) -> Model:
        """Return the model that a run ends with, with its result and its history."""
        model = self.model(state.weights)
        feature_map, coef = self.feature_map.finish(model.coef, tol * state.sums.objective)
        model.meta["history"], model.meta["as_written"] = state.history.entries(), True
        model.meta["result"] = self._report(state, reason, plan, feature_map)
        model.meta["result"]["nonzero_weights"] = count_nonzero(coef)
        if self.objective.l1_ratio and feature_map.has_columns:
            coef = in_memory_form(coef)
        spreads = spreads_of(self.feature_map, self.store, self.scratch)
        return replace(model, coef=coef, feature_map=feature_map, spreads=spreads)

    def weights(self, model: Model) -> list[Weights]:
        """Return the weights of each problem, from a model that `require_start` accepts."""
        model = with_all_classes(model, self.classes, self.objective.is_joint)
        alignment = self._alignment(model)
        if self.is_sparse:
            spans = (slice(k, k + 1) for k in range(self.outputs))
            singles = (
                replace(model, coef=model.coef[k], intercept=model.intercept[k]) for k in spans
            )
            spool = Spool(self.scratch)
            return [spooled(self.feature_map.weights(it, alignment)[0], spool) for it in singles]
        rows = self.feature_map.weights(model, alignment)
        if not self.objective.is_joint or (self.objective.is_softmax and len(rows) == 1):
            return list(rows)
        return [(rows if len(rows) > 1 else rows * [[-0.5], [0.5]]).ravel()]

    def require_start(self, model: Model) -> None:
        """Refuse a model that this run cannot start from, and warn of columns that it lacks."""
        model.feature_map.input.require_rows(self.feature_map.input.sequence_length, self.data_name)
        self.feature_map.require_start(model.feature_map)
        if (theirs := model.objective.prediction) != (ours := self.objective.prediction):
            raise InputError(
                f"The model of --warm-start gives each row {theirs}, but a row of "
                f"{self.data_name} has {ours}. Name a model of such data."
            )
        if not set(classes := model.classes.tolist()) <= set(self.classes):
            raise InputError(
                f"The model of --warm-start has the classes {list_labels(classes)}, but this run "
                f"has {list_labels(self.classes)}. Name a model of these or fewer classes."
            )
        self._alignment(model).match.report(self.data_name)

    def _alignment(self, model: Model) -> Alignment:
        """Match a start to the data. It may lack named columns, and the same rows need no names."""
        if model.meta["data"] == self.data:
            return Alignment(model.feature_map)
        store, found = self.store, self.store.manifest.columns
        if model.columns.names and found.names:
            store = store.under(replace(found.options, absent="zero"), self.data_name)
        return model.feature_map.align(store, self.data_name)

    def _rows(self, weights: Sequence[Weights]) -> Iterator[Vector]:
        return (
            row for w in weights for row in dense(w).reshape(-1, self.feature_map.dimension + 1)
        )

    def _dense_coef(self, weights: Sequence[Weights]) -> tuple[Coefficients, Vector]:
        rows = list(self._rows(weights))
        rows = rows if len(rows) == self.outputs else [rows[1] - rows[0]]
        slopes = np.stack([w[:-1] for w in rows]) if self.outputs > 1 else rows[0][None, :-1]
        coef = self.feature_map.coef(slopes)
        return coef, self.feature_map.intercept(coef, np.array([w[-1] for w in rows]))

    def _sparse_coef(self, weights: Sequence[Weights]) -> tuple[Coefficients, Vector]:
        """Write a CSR array to scratch files, row by row, and map them."""
        values, indices = Spool(self.scratch), Spool(self.scratch)
        shape, counts, intercept = (len(weights), self.feature_map.dimension), [0], []
        # scipy would copy the indices if they were narrower than the offsets.
        most = sum(w.places.shape[0] if isinstance(w, SparseWeights) else len(w) for w in weights)
        index_type = np.int32 if max(most, *shape) < 2**31 else np.int64
        for w in self._rows(weights):
            places = np.flatnonzero(w[:-1] != 0)
            indices.put(places.astype(index_type))
            values.put((coef := self.feature_map.coef(w[None, :-1]))[0, places])
            counts.append(len(places))
            intercept.append(self.feature_map.intercept(coef, w[-1:])[0])
        indptr = np.cumsum(counts, dtype=index_type)
        parts = values.mapped(np.float64), indices.mapped(index_type), indptr
        return scipy.sparse.csr_array(parts, shape), np.array(intercept)

    def _model(self, coef: Coefficients, intercept: Vector) -> Model:
        model_map, manifest = self.feature_map.model_map, self.store.manifest
        settings = self.objective.to_document() | self.other_settings
        header = new_header(settings, manifest.index_base, model_map.to_header(), self.data)
        meta = cast(Header, {**header, **manifest.columns.to_document(), **self._class_keys})
        return Model(np.array(self.classes), coef, intercept, meta, model_map)

    @cached_property
    def _class_keys(self) -> dict[str, Any]:
        """These tell an evaluation what the model's classes do not."""
        labels = self.store.classes
        if self.objective.positive:
            return {"training_classes": labels}
        if self.outputs < len(self.classes) == 2 and isinstance(labels[0], str):
            return {"rarer_class": rarer_of(labels, label_sizes(self.store, Objective())[:, 0])}
        return {}

    def _report(
        self, state: RunState, reason: StopReason, plan: Plan, feature_map: FeatureMap
    ) -> Report:
        def figures(sums: Sums, stage: int) -> dict[str, Any]:
            return {
                "solver": plan.stages[stage].name,
                "objective": sums.objective,
                "lower_bound": sums.lower_bound,
                "gap": sums.gap,
                "iterations": sums.iterations,
            }

        problems, history = state.problems, state.history
        report = figures(state.sums, max(problem.stage for problem in problems))
        report |= {"converged": reason == "converged", "stop_reason": reason}
        report["iterations"] = report.pop("iterations")  # It is printed beside the other costs.
        report |= {"passes": history.passes, "seconds": history.seconds}
        has_parts = len(problems) > 1 or self.objective.multilabel
        by_class = zip(self.classes, problems, strict=True) if has_parts else ()
        optional = {
            "validation": named_metrics(history.metrics),
            "dot_products": sum(record.dot_products for record in state.records),
            "per_class": [
                {"class": label} | figures(Sums.of([it.record]), it.stage) for label, it in by_class
            ],
        }
        report |= {key: value for key, value in optional.items() if value}
        return cast(Report, report | feature_map.result_keys(self.objective))


def warn_of_one_class(model: Model, store: Store, has_converged: bool) -> None:
    """Warn if a model predicts one class for all rows, as an optimum can where classes overlap.

    This scores training rows only until a second class is predicted, which mostly takes a few.
    """
    if not has_converged and not model.meta["result"]["nonzero_weights"]:
        logger.warning("Training stopped before it had learnt anything, so all weights are 0.")
        return
    score, predicted = model.batch_scorer(0), set[int]()
    for batch in _slices(store, model.outputs):
        predicted.update(np.unique(model.choose(score(batch)[0])).tolist())
        if len(predicted) > 1:
            return
    objective = model.objective
    remedies = ["--loss squared-hinge"] * (
        objective.loss in ("hinge", "huber") and not objective.is_joint
    )
    remedies += ["--class-weight balanced"] * (objective.class_weight is None)
    if not (remedies and "search" in model.meta):  # A search has its own advice on C.
        remedies += ["a larger -C" if has_converged else "training for longer"]
    logger.warning(
        "The model predicts the class %r for every training row. Try %s.%s",
        model.classes.tolist()[predicted.pop()],
        ", or ".join(remedies),
        " Its scores may still rank rows well: see the auroc of evaluate." * (model.outputs == 1),
    )


def _slices(store: Store, outputs: int) -> Iterator[Batch]:
    height = _FIRST_ROWS
    for index, block in enumerate(store.blocks):
        rows, start = store.block_rows(index), 0
        most = max(_MOST_CELLS // (block.entries // block.rows + outputs), 1)
        while start < block.rows:
            stop = min(start + min(height, most), block.rows)
            some = store.layout.to_sparse(rows.slice(start, stop))
            yield Batch(_on_their_own(some), np.zeros(stop - start, np.uint16))
            start, height = stop, min(4 * height, _MOST_CELLS)


def _on_their_own(rows: SparseRows) -> SparseRows:
    """Copy a slice out of its block, all of whose indices scoring would otherwise copy."""
    span = slice(rows.indptr[0], rows.indptr[-1])
    values = None if rows.values is None else rows.values[span].astype(np.float64)
    return SparseRows(rows.indptr - rows.indptr[0], rows.indices[span].astype(np.uint32), values)
