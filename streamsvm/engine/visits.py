"""The blocks that visiting functions see, and the accumulators behind them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamsvm.blocks.operator import Operator
from streamsvm.blocks.rows import Rows
from streamsvm.engine.operations import Totals
from streamsvm.system.arrays import Array, Vector


class Task:
    """One thread's part of an operation. It has one accumulator for each total, not one a block."""

    def __init__(self, features: Operator[Any], prepared: Mapping[str, Array]) -> None:
        self.features, self.prepared = features, prepared
        self.plain: dict[str, Any] = {}
        self.unfinished: dict[str, Array] = {}
        self.squares: set[str] = set()  # the names of those that are sums of squares

    def accumulator(self, name: str) -> Array:
        if name not in self.unfinished:
            self.unfinished[name] = self.features.new_sum()
        return self.unfinished[name]


def combine(tasks: Sequence[Task]) -> Totals:
    """The sums over the tasks, in their order."""
    first = tasks[0]
    for task in tasks[1:]:
        for ours, theirs in ((first.plain, task.plain), (first.unfinished, task.unfinished)):
            add_up(ours, theirs)
        first.squares |= task.squares
    features = first.features
    finished = {
        name: (features.finish_squares if name in first.squares else features.finish)(total)
        for name, total in first.unfinished.items()
    }
    return Totals(first.plain | finished)


def add_up(totals: dict[str, Any], more: Mapping[str, Any]) -> None:
    """The arrays of `more` may become those of `totals`."""
    for name, value in more.items():
        if name in totals:
            totals[name] += value
        else:
            totals[name] = value


class Visit(ABC):
    """The products and sums of a `Block`, wherever its rows and row state come from."""

    def __init__(self, task: Task, index: int) -> None:
        self.task, self.index = task, index
        self._explicit: Rows | None = None

    @property
    @abstractmethod
    def loaded(self) -> Any:
        """The rows as their source has them."""

    @property
    def rows(self) -> Rows:
        if self._explicit is None:
            self._explicit = self.task.features.explicit(self.loaded)
        return self._explicit

    @property
    @abstractmethod
    def labels(self) -> Array: ...

    @property
    @abstractmethod
    def row_weights(self) -> Vector | None: ...

    @property
    @abstractmethod
    def folds(self) -> Array | None: ...

    @property
    @abstractmethod
    def numbers(self) -> Array: ...

    @abstractmethod
    def read(self, name: str) -> Vector: ...

    @abstractmethod
    def write(self, name: str) -> Vector: ...

    @abstractmethod
    def offer(self, scores: Vector, spares: int = 0) -> None: ...

    def dot(self, name: str) -> Vector:
        return self.task.features.dot(self.loaded, self.task.prepared[name])

    def add(self, name: str, value: Any) -> None:
        add_up(self.task.plain, {name: value.copy() if isinstance(value, np.ndarray) else value})

    def add_rows(self, name: str, scales: Vector) -> None:
        self.task.features.add_rows(self.loaded, scales, self.task.accumulator(name))

    def add_squares(self, name: str, scales: Vector) -> None:
        self.task.squares.add(name)
        self.task.features.add_squares(self.loaded, scales, self.task.accumulator(name))

    def add_gram(self, name: str, scales: Vector) -> None:
        if name not in self.task.plain:
            self.task.plain[name] = np.zeros((self.task.features.dimension + 1,) * 2)
        self.task.features.add_gram(self.loaded, scales, self.task.plain[name])
