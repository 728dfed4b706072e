"""What a run has cost, and the history of its figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from streamsvm.arrays import Array, Vector
from streamsvm.models.tally import METRICS
from streamsvm.training.record import Record, relative_gap

_COLUMNS = ("iteration", "passes", "seconds", "objective", "lower_bound")  # of the history
_NO_METRICS = np.full(len(METRICS), np.nan)

_LONGEST_HISTORY = 2000  # Then every other entry goes.


class Sums(NamedTuple):
    """Over some problems."""

    objective: float
    lower_bound: float
    iterations: int

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Sums":
        return cls(
            float(sum(record.objective for record in records)),
            float(sum(record.lower_bound for record in records)),
            sum(record.iterations for record in records),
        )

    @property
    def gap(self) -> float:
        return relative_gap(self.objective, self.lower_bound)


@dataclass(frozen=True)
class Log:
    passes: float = 0.0
    seconds: float = 0.0
    history: Array = field(default_factory=lambda: np.zeros((0, len(_COLUMNS + METRICS))))
    metrics: Vector | None = None  # of the best weights, once they are measured

    @classmethod
    def of_model(cls, meta: Mapping[str, Any]) -> "Log":
        history = np.full((len(meta["history"]), len(_COLUMNS + METRICS)), np.nan)
        for row, entry in zip(history, meta["history"], strict=True):
            figures = entry | entry.get("validation", {})
            row[:] = [figures.get(name) for name in _COLUMNS + METRICS]
        return cls(meta["result"]["passes"], meta["result"]["seconds"], history)

    def noted(self, sums: Sums) -> "Log":
        """With the present figures as the last entry of the history."""
        entry = [sums.iterations, self.passes, self.seconds, sums.objective, sums.lower_bound]
        entry.extend(_NO_METRICS if self.metrics is None else self.metrics)
        history = self.history
        if len(history) and history[-1, :2].tolist() == entry[:2]:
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


def named_metrics(metrics: Vector | None) -> dict[str, float | None] | None:
    if metrics is None or np.isnan(metrics).all():
        return None
    values = (None if np.isnan(value) else float(value) for value in metrics)
    return dict(zip(METRICS, values, strict=True))
