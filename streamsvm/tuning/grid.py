"""The settings that a search tries."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from streamsvm.errors import UsageError
from streamsvm.settings import Kmers, Objective, Selection, as_ranges, flag
from streamsvm.training.run import Training
from streamsvm.training.train import kmer_map

Setting = dict[str, float]

# In the order of the search. Settings that differ only in the last two can share passes.
_OF_KMERS = "wd_order", "wd_weights", "spectrum_order"
_OF_FEATURES = *_OF_KMERS, "gamma"
AXES = *_OF_FEATURES, "p", "C"
_LIMITS = {"p": (1, 2), "wd_order": (0, Kmers.MOST_ORDER), "spectrum_order": (1, Kmers.MOST_ORDER)}


@dataclass(frozen=True)
class Grid:
    axes: dict[str, list[float]]  # those that were given, each in ascending order

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Grid":
        """From the arguments of `tune`. Every value is checked."""
        given = {name: options[name] for name in AXES if options.get(name) is not None}
        if isinstance(given.get("gamma"), str) and given["gamma"] in Objective.GAMMA_RULES:
            del given["gamma"]
        axes = {name: _values(name, values) for name, values in given.items()}
        if "C" not in axes:
            is_search = any(len(values) > 1 for values in axes.values())
            axes["C"] = [Objective.C] if is_search else list(Selection.DEFAULT_COSTS)
        grid, ranges = cls(axes), as_ranges(options.get("spectrum"))
        for setting in grid.settings:
            loss = options.get("loss") or ("lp" if "p" in setting else Objective.loss)
            kernel = options.get("kernel", Objective.kernel)
            Objective(loss=loss, kernel=kernel, **_of_objective(setting))
            Kmers(spectrum=ranges, **_of_kmers(setting))
        return grid

    @property
    def settings(self) -> list[Setting]:
        rows = itertools.product(*self.axes.values())
        return [dict(zip(self.axes, values, strict=True)) for values in rows]

    def edges_at(self, setting: Setting) -> list[str]:
        """Return the lists that end at this setting, though values beyond it are allowed."""
        return [
            name
            for name, values in self.axes.items()
            if len(values) > 1
            and setting[name] in (values[0], values[-1])
            and setting[name] not in _LIMITS.get(name, ())
        ]

    def alike_from(self, first: int) -> list[Setting]:
        """That setting, and the next ones that have the same features."""
        runs = itertools.groupby(self.settings[first:], lambda it: list(map(it.get, _OF_FEATURES)))
        _, alike = next(runs)
        return list(alike)


def with_setting(training: Training, setting: Setting) -> Training:
    objective = replace(training.objective, **_of_objective(setting))
    training = replace(training, basis=training.basis and training.basis.for_objective(objective))
    kmers = replace(training.kmers.settings if training.kmers else Kmers(), **_of_kmers(setting))
    return replace(training, objective=objective, kmers=kmer_map(kmers, *training.data))


def _of_objective(setting: Setting) -> dict[str, Any]:
    return {name: value for name, value in setting.items() if name not in _OF_KMERS}


def _of_kmers(setting: Setting) -> dict[str, Any]:
    return {name: setting[name] for name in _OF_KMERS if name in setting}


def _values(name: str, given: Any) -> list[float]:
    """From a number, some numbers, or a string with commas as on the command line."""
    try:
        items = given.split(",") if isinstance(given, str) else given
        values = {float(it) for it in (items if isinstance(items, Iterable) else [items])}
    except (TypeError, ValueError):
        values = set()
    if not values:
        raise UsageError(f"{flag(name)} must be a number or a list like 1,2,4, not {given!r}.")
    is_count = name in _OF_KMERS
    return [int(it) if is_count and it.is_integer() else it for it in sorted(values)]
