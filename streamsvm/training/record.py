"""What has been achieved on one problem, whichever solver achieved it."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from streamsvm.arrays import Vector
from streamsvm.problem.certificate import Candidate
from streamsvm.solvers.solver import Step

_PROGRESS = 0.9
_HAIR = 1e-7
_HOPELESS = 1e-3  # of the objective. A smaller bound may creep up for ever.
_HALVING = 8  # evaluations, in which a brisk solver halves the gap


@dataclass(frozen=True)
class Record:
    """The best model and the best bound so far, which need not come from the same step."""

    w: Vector
    objective: float
    lower_bound: float = 0.0
    iterations: int = 0
    dot_products: int = 0
    is_spent: bool = False  # These three are as the last step said.
    is_crowded: bool = False
    stride: int = 1
    evaluations: int = 0
    last_progress: int = 0  # an evaluation, and the absolute gap that it left
    gap_at_last_progress: float | None = None
    last_rise: int = 0  # of the bound
    bound_at_last_progress: float = 0.0
    recent_gaps: Sequence[float] = ()
    # Rounding may have lowered the objective by the doubt. `lower_bound` is that much below the
    # proven one, so that the gap is true.
    doubt: float = 0.0
    proven: float = 0.0

    @property
    def best(self) -> Candidate:
        return Candidate(self.w, self.objective, self.doubt)

    @property
    def gap(self) -> float:
        return relative_gap(self.objective, self.lower_bound)

    @property
    def is_slow(self) -> bool:
        gaps = self.recent_gaps
        return len(gaps) > _HALVING and gaps[-1] > gaps[0] / 2

    def has_stalled(self, patience: int, heeds_bound: bool = False) -> bool:
        """There was no progress in so many evaluations, nor in as many as preceded them."""
        is_heeded = heeds_bound and self.lower_bound > _HOPELESS * self.objective
        last = max(self.last_progress, self.last_rise * is_heeded)
        return self.evaluations - last >= max(patience, last)

    def with_fresh_patience(self) -> "Record":
        figures = self.objective, self.lower_bound, self.iterations, self.dot_products
        return Record(self.w, *figures, doubt=self.doubt, proven=self.proven)

    def unproven(self) -> "Record":
        """With the weights alone, for figures that are of other numbers than the written ones."""
        return Record(
            self.w, self.objective, 0.0, self.iterations, self.dot_products, doubt=math.inf
        )

    def after(self, step: Step[Any]) -> "Record":
        record = replace(
            self.improved(step.candidate, step.lower_bound),
            iterations=self.iterations + step.iterations,
            dot_products=self.dot_products + step.dot_products,
            is_spent=step.is_spent,
            is_crowded=step.is_crowded,
            stride=step.stride,
        )
        if step.candidate is None and not step.is_milestone:
            return record
        gap, mark = float(record.objective - record.lower_bound), record.gap_at_last_progress
        recent = (*self.recent_gaps[-_HALVING:], gap)
        record = replace(record, evaluations=record.evaluations + 1, recent_gaps=recent)
        if step.is_milestone or mark is None or gap < _PROGRESS * mark:
            record = replace(record, last_progress=record.evaluations, gap_at_last_progress=gap)
        if _PROGRESS * (bound := record.lower_bound) > record.bound_at_last_progress:
            record = replace(record, last_rise=record.evaluations, bound_at_last_progress=bound)
        return record

    def improved(self, candidate: Candidate | None, bound: float = 0.0) -> "Record":
        """Only a better number counts, so one that is not a number never does."""
        best, proven = self.best, max(self.proven, self.lower_bound)
        if candidate is not None and sum(candidate[1:]) < sum(best[1:]):
            best = candidate
        proven = bound if bound > proven else proven
        # At the optimum itself, rounding can put the bound a hair above the objective.
        if proven > (best.objective + best.doubt) * (1 + _HAIR):
            warnings.warn(
                f"A solver's lower bound, {proven!r}, is above the objective {best.objective!r}, "
                "so it is discarded. Please report this as a bug.",
                RuntimeWarning,
                stacklevel=2,
            )
            proven = 0.0
        lower_bound = min(max(proven - best.doubt, 0.0), best.objective)
        return replace(self, **best._asdict(), lower_bound=lower_bound, proven=proven)

    def with_best_of(self, other: "Record | None") -> "Record":
        if other is None:
            return self
        best = self.improved(other.best, max(other.proven, other.lower_bound))
        return replace(best, iterations=max(self.iterations, other.iterations))


def relative_gap(objective: float, lower_bound: float) -> float:
    return (objective - lower_bound) / objective
