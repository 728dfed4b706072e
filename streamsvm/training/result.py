"""What a run reports, and keeps in its model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from streamsvm.arrays import Vector
from streamsvm.models.kernel import KernelModel
from streamsvm.models.linear import LinearModel
from streamsvm.settings import LossName
from streamsvm.training.log import Log, Sums, named_metrics
from streamsvm.training.loop import StopReason
from streamsvm.training.record import Record
from streamsvm.training.stages import Stage
from streamsvm.training.standing import Member, Standing


@dataclass(frozen=True)
class Result:
    """A model, and the keys of `streamsvm train --json`. One-vs-rest has sums over the classes."""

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
    per_class: list[dict[str, Any]] | None = field(default=None, repr=False)
    centers: int | None = None
    gap_of: str | None = None

    @property
    def loss(self) -> LossName:
        return self.model.objective.loss

    @property
    def history(self) -> list[dict[str, Any]]:
        return list(self.model.meta["history"])

    @property
    def largest_gap(self) -> float:
        """The one that `tol` is for."""
        return max((own["gap"] for own in self.per_class or ()), default=self.gap)

    def summary(self) -> dict[str, Any]:
        return {"loss": self.loss, **self.model.meta["result"], "resumed_from": self.resumed_from}


def add_result(
    model: LinearModel, standing: Standing, reason: StopReason, stages: Sequence[Stage]
) -> None:
    def figures(members: Sequence[Member]) -> dict[str, Any]:
        sums = Sums.of([member.record for member in members])
        return {
            "solver": stages[max(member.stage for member in members)].name,
            "objective": sums.objective,
            "lower_bound": sums.lower_bound,
            "gap": sums.gap,
            "iterations": sums.iterations,
        }

    members, log = standing.members, standing.log
    pairs = zip(model.classes.tolist(), members, strict=True) if len(members) > 1 else ()
    optional: dict[str, Any] = {
        "validation": named_metrics(log.metrics),
        "dot_products": sum(record.dot_products for record in standing.records),
        "per_class": [{"class": label} | figures([member]) for label, member in pairs],
    }
    if isinstance(model, KernelModel):
        which = "exact" if model.objective.is_exact_kernel else "reduced"
        optional |= {"centers": model.expansion.count, "gap_of": f"the {which} problem"}
    whole = figures(members)
    model.meta["history"], model.meta["result"] = log.history_entries(), whole
    model.meta["as_written"] = True
    whole |= {"converged": reason == "converged", "stop_reason": reason}
    whole |= {"iterations": whole.pop("iterations"), "passes": log.passes, "seconds": log.seconds}
    whole |= {name: value for name, value in optional.items() if value}


def standing_of(model: LinearModel, weights: Sequence[Vector]) -> Standing:
    """Where the run that wrote a model had come to. `weights` are those of its problems.

    A model does not record its doubt, so a problem that goes on has its objective computed again.
    """
    result = model.meta["result"]
    members = (
        Member(Record(w, own["objective"], own["lower_bound"], own["iterations"], doubt=math.inf))
        for w, own in zip(weights, result.get("per_class", [result]), strict=True)
    )
    return Standing(tuple(members), Log.of_model(model.meta))
