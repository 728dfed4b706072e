"""What a run has achieved, whichever solver achieved it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.solvers.solver import Candidate, Step

HISTORY_COLUMNS = ("iteration", "passes", "seconds", "objective", "lower_bound")

_LONGEST_HISTORY = 2000  # Then every other entry goes.
# A run has stalled when the gap has not fallen by a tenth in this many evaluations, nor in as
# many as came before them.
_PATIENCE = 50
_PROGRESS = 0.9


@dataclass(frozen=True)
class Record:
    """The best model and the best bound so far, which need not come from the same step."""

    w: Vector
    objective: float
    lower_bound: float = 0.0
    iterations: int = 0
    passes: float = 0.0
    seconds: float = 0.0
    history: Array = field(default_factory=lambda: np.zeros((0, len(HISTORY_COLUMNS))))
    evaluations: int = 0
    last_progress: int = 0  # an evaluation, and the absolute gap that it left
    gap_at_last_progress: float | None = None

    @property
    def gap(self) -> float:
        return (self.objective - self.lower_bound) / self.objective

    @property
    def has_stalled(self) -> bool:
        return self.evaluations - self.last_progress >= max(_PATIENCE, self.last_progress)

    def with_fresh_patience(self) -> "Record":
        return replace(self, evaluations=0, last_progress=0, gap_at_last_progress=None)

    def after(self, step: Step[Any], passes: float, seconds: float) -> "Record":
        iterations = self.iterations + step.ends_iteration
        record = replace(self, iterations=iterations, passes=passes, seconds=seconds)
        record = record.improved(step.candidate, step.lower_bound)
        if step.candidate is None:
            return record
        record = replace(record, evaluations=record.evaluations + 1)
        gap, mark = record.objective - record.lower_bound, record.gap_at_last_progress
        if mark is None or gap < _PROGRESS * mark:
            record = replace(record, last_progress=record.evaluations, gap_at_last_progress=gap)
        return record.noted()

    def improved(self, candidate: Candidate | None, bound: float = 0.0) -> "Record":
        """Only a better number counts, so one that is not a number never does."""
        w, objective = self.w, self.objective
        if candidate is not None and candidate.objective < objective:
            w, objective = candidate
        best_bound = bound if bound > self.lower_bound else self.lower_bound
        # At the optimum itself, rounding can put the bound a hair above the objective.
        return replace(self, w=w, objective=objective, lower_bound=min(best_bound, objective))

    def noted(self) -> "Record":
        """With the present figures as the last entry of the history."""
        entry = [self.iterations, self.passes, self.seconds, self.objective, self.lower_bound]
        history = self.history
        if len(history) and history[-1, 1] == self.passes:
            history = history[:-1]
        if len(history) >= _LONGEST_HISTORY:
            history = history[::2]
        return replace(self, history=np.vstack([history, entry]))

    def history_entries(self) -> list[dict[str, float]]:
        entries = [dict(zip(HISTORY_COLUMNS, row, strict=True)) for row in self.history.tolist()]
        return [
            entry
            | {"iteration": int(entry["iteration"])}
            | {"gap": (entry["objective"] - entry["lower_bound"]) / entry["objective"]}
            for entry in entries
        ]
