"""What a run has achieved, whichever solver achieved it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.models.linear import LinearModel
from streamsvm.solvers.solver import Candidate, Step

METRICS = ("accuracy", "balanced_error", "auroc", "auprc")  # on held-out rows
_COLUMNS = ("iteration", "passes", "seconds", "objective", "lower_bound")  # of the history
_NO_METRICS = np.full(len(METRICS), np.nan)

_LONGEST_HISTORY = 2000  # Then every other entry goes.
_PROGRESS = 0.9
_HAIR = 1e-7


@dataclass(frozen=True)
class Record:
    """The best model and the best bound so far, which need not come from the same step."""

    w: Vector
    objective: float
    lower_bound: float = 0.0
    iterations: int = 0
    passes: float = 0.0
    seconds: float = 0.0
    history: Array = field(default_factory=lambda: np.zeros((0, len(_COLUMNS + METRICS))))
    metrics: Vector | None = None  # of w, once they are measured
    dot_products: int = 0
    is_spent: bool = False  # as the last step said
    evaluations: int = 0
    last_progress: int = 0  # an evaluation, and the absolute gap that it left
    gap_at_last_progress: float | None = None

    @property
    def gap(self) -> float:
        return relative_gap(self.objective, self.lower_bound)

    def has_stalled(self, patience: int) -> bool:
        """The gap has not fallen by a tenth in so many evaluations, nor in as many as preceded."""
        return self.evaluations - self.last_progress >= max(patience, self.last_progress)

    def has_halved_within(self, evaluations: int) -> bool:
        """Whether the absolute gap has, or this solver has not had that many yet."""
        if min(self.evaluations, len(self.history)) <= evaluations:
            return True
        objective, bound = self.history[-1 - evaluations, 3:5]
        return bool(self.objective - self.lower_bound <= (objective - bound) / 2)

    @classmethod
    def of_model(cls, model: LinearModel) -> "Record":
        result, entries = model.meta["result"], model.meta["history"]
        history = np.full((len(entries), len(_COLUMNS + METRICS)), np.nan)
        for row, entry in zip(history, entries, strict=True):
            figures = entry | entry.get("validation", {})
            row[:] = [figures.get(name) for name in _COLUMNS + METRICS]
        names = "objective", "lower_bound", "iterations", "passes", "seconds"
        return cls(model.weights, history=history, **{name: result[name] for name in names})

    def with_fresh_patience(self) -> "Record":
        return replace(
            self, evaluations=0, last_progress=0, gap_at_last_progress=None, is_spent=False
        )

    def after(self, step: Step[Any]) -> "Record":
        record = replace(
            self.improved(step.candidate, step.lower_bound),
            iterations=self.iterations + step.iterations,
            dot_products=self.dot_products + step.dot_products,
            is_spent=step.is_spent,
        )
        if step.candidate is None and not step.is_milestone:
            return record
        record = replace(record, evaluations=record.evaluations + 1)
        gap, mark = record.objective - record.lower_bound, record.gap_at_last_progress
        if step.is_milestone or mark is None or gap < _PROGRESS * mark:
            record = replace(record, last_progress=record.evaluations, gap_at_last_progress=gap)
        return record

    def improved(self, candidate: Candidate | None, bound: float = 0.0) -> "Record":
        """Only a better number counts, so one that is not a number never does."""
        record = self
        if candidate is not None and candidate.objective < self.objective:
            record = replace(self, w=candidate.w, objective=candidate.objective, metrics=None)
        best_bound = bound if bound > self.lower_bound else self.lower_bound
        # At the optimum itself, rounding can put the bound a hair above the objective. Any more
        # than that is no proof of optimality, but a sign that rounding has spoilt the bound.
        if best_bound > record.objective * (1 + _HAIR):
            best_bound = 0.0
        return replace(record, lower_bound=min(best_bound, record.objective))

    def with_best_of(self, other: "Record | None") -> "Record":
        if other is None:
            return self
        best = self.improved(Candidate(other.w, other.objective), other.lower_bound)
        return replace(best, iterations=max(self.iterations, other.iterations))

    def noted(self) -> "Record":
        """With the present figures as the last entry of the history."""
        entry = [self.iterations, self.passes, self.seconds, self.objective, self.lower_bound]
        entry.extend(_NO_METRICS if self.metrics is None else self.metrics)
        history = self.history
        if len(history) and history[-1, 1] == self.passes:
            history = history[:-1]
        if len(history) >= _LONGEST_HISTORY:
            history = history[::2]
        return replace(self, history=np.vstack([history, entry]))

    def history_entries(self) -> list[dict[str, Any]]:
        entries = []
        for row in self.history:
            entry = dict(zip(_COLUMNS, row.tolist(), strict=False))
            entry["iteration"] = int(entry["iteration"])
            entry["gap"] = relative_gap(entry["objective"], entry["lower_bound"])
            metrics = named_metrics(row[len(_COLUMNS) :])
            entries.append(entry | {"validation": metrics} if metrics else entry)
        return entries


def relative_gap(objective: float, lower_bound: float) -> float:
    return (objective - lower_bound) / objective


def named_metrics(metrics: Vector | None) -> dict[str, float | None] | None:
    if metrics is None or np.isnan(metrics).all():
        return None
    values = (None if np.isnan(value) else float(value) for value in metrics)
    return dict(zip(METRICS, values, strict=True))
