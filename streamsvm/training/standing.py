"""Where a run stands. It has one problem, or one for each class, fold and setting."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.problem.kernel import Trainable
from streamsvm.training.log import Log, Sums
from streamsvm.training.record import Record


@dataclass(frozen=True)
class Member:
    """How far one problem has come."""

    record: Record
    stage: int = 0
    has_begun: bool = True
    warm: Vector | None = None  # weights to begin with, whose objective is not known
    reached: Record | None = None  # before lost workers set the run back

    @property
    def start(self) -> Vector | None:
        """For a solver that has no state of its own yet."""
        return self.record.w if self.has_begun else self.warm

    @property
    def best(self) -> Record:
        return self.record.with_best_of(self.reached)


@dataclass(frozen=True)
class Standing:
    members: tuple[Member, ...]
    log: Log = field(default_factory=Log)
    needs_decimals: bool = False  # whether float32 rows have turned out to be too coarse

    @classmethod
    def afresh(
        cls, problems: Sequence[Trainable], dimension: int, warm: Sequence[Vector] | None
    ) -> "Standing":
        zeros = np.zeros(problems[0].outputs * (dimension + 1))
        members = (
            Member(
                Record(zeros, problem.objective_at_zero()),
                has_begun=False,
                warm=None if warm is None else problem.movable(warm[place]),
            )
            for place, problem in enumerate(problems)
        )
        return cls(tuple(members))

    @property
    def records(self) -> list[Record]:
        return [member.record for member in self.members]

    @property
    def weights(self) -> list[Vector]:
        return [member.record.w for member in self.members]

    @property
    def sums(self) -> Sums:
        return Sums.of(self.records)

    def lane(self, place: int) -> str:
        """What a problem's names begin with, in an engine and in a checkpoint."""
        return f"{place}." if len(self.members) > 1 else ""

    def with_members(self, changed: Mapping[int, Member]) -> "Standing":
        members = tuple(changed.get(place, old) for place, old in enumerate(self.members))
        is_same = all(it.record.w is self.members[k].record.w for k, it in changed.items())
        return replace(
            self, members=members, log=self.log if is_same else replace(self.log, metrics=None)
        )

    def with_records(self, changed: Mapping[int, Record]) -> "Standing":
        return self.with_members(
            {place: replace(self.members[place], record=it) for place, it in changed.items()}
        )

    def unproven(self) -> "Standing":
        begun = {k: it.record.unproven() for k, it in enumerate(self.members) if it.has_begun}
        return self.with_records(begun)

    def with_costs_of(self, log: Log) -> "Standing":
        return replace(self, log=replace(self.log, passes=log.passes, seconds=log.seconds))


class Cohort(NamedTuple):
    """The problems that one solver takes through the same passes."""

    stage: int
    places: Sequence[int]
    seats: int  # as memory was planned. Some may have left since.
