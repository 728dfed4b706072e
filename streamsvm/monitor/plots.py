"""Pictures of a run's convergence, and of a model's ROC and precision-recall curves."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.atomic import atomic_file, require_distinct, require_writable
from streamsvm.errors import UsageError
from streamsvm.resources import MB

_FORMATS = "png", "svg", "pdf"
_FIRST, _SECOND, _GOAL, _FAINT = "#1f66b3", "#c8620a", "#2b8a4b", "#9aa1ad"
_HEADROOM = 2.0  # times the last objective. The first ones would flatten all that matters.
_MOST_MARKED = 40


class Picture:
    """A file to draw in. It is checked at once, before any work is spent on it."""

    BYTES = 50 * MB  # matplotlib, and a figure

    def __init__(self, path: Path, *inputs: object) -> None:
        self._path, self._format = path, path.suffix.removeprefix(".").lower()
        if self._format not in _FORMATS:
            raise UsageError(f"Cannot draw {path}: its name must end in .png, .svg or .pdf.")
        require_distinct(path, *inputs)
        require_writable(path)

    def of_convergence(
        self, history: Sequence[Mapping[str, Any]], tol: float | None, title: str
    ) -> None:
        figure, grid = _figure(title, rows=2, sharex="col", sharey="row")
        objective, bound, gap = (
            np.array([entry[name] for entry in history])
            for name in ("objective", "lower_bound", "gap")
        )
        style = {"marker": "." if len(history) <= _MOST_MARKED else ""}
        for (upper, lower), against in zip(grid.T, ("passes", "seconds"), strict=True):
            x = [entry[against] for entry in history]
            upper.plot(x, objective, color=_FIRST, label="objective", **style)
            upper.plot(x, bound, color=_SECOND, label="lower bound", **style)
            # A gap of 0 has no place on this scale.
            lower.semilogy(x, np.maximum(gap, np.finfo(float).eps), color=_FIRST, **style)
            if tol is not None:
                lower.axhline(tol, color=_GOAL, linestyle="--", label=f"tolerance {tol:g}")
            lower.set_xlabel(against)
            lower.set_xlim(left=0)
        (upper, _), (lower, _) = grid
        top = min(objective[0], _HEADROOM * objective[-1])
        upper.set_ylim(0, 1.05 * top)
        upper.set_ylabel("best so far")
        upper.legend(loc="lower right")
        lower.set_ylabel("relative gap")
        if tol is not None:
            lower.legend(loc="best")
        self._save(figure)

    def of_curves(self, rates: Mapping[str, Vector], found: Mapping[str, Any], name: str) -> None:
        """`found` has the keys of an evaluation."""
        title = f"{name}: {found['rows']:,} rows, with class {found['classes'][1]} as positive"
        figure, [[roc, precision]] = _figure(title, rows=1)
        share = sum(found["confusion"][1]) / found["rows"]
        roc.plot(rates["false_alarms"], rates["recall"], color=_FIRST)
        roc.plot([0, 1], [0, 1], color=_FAINT, linestyle="--", label="chance")
        roc.set(xlabel="false positive rate", ylabel="true positive rate")
        # Average precision is the area under these steps.
        precision.step(rates["recall"], rates["precision"], where="pre", color=_FIRST)
        precision.plot([0, 1], [share, share], color=_FAINT, linestyle="--")
        precision.set(xlabel="recall", ylabel="precision")
        for axes, label, area in ((roc, "auROC", "auroc"), (precision, "auPRC", "auprc")):
            value = "undefined: a class is missing" if found[area] is None else f"{found[area]:.4f}"
            axes.set(title=f"{label} {value}", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        roc.legend(loc="lower right")
        self._save(figure)

    def _save(self, figure: Any) -> None:
        with atomic_file(self._path) as file:
            figure.savefig(file, format=self._format, dpi=120)


def _figure(title: str, rows: int, **sharing: Any) -> tuple[Any, Any]:
    from matplotlib.figure import Figure  # Unlike pyplot, this needs no screen and keeps no state.

    figure = Figure(figsize=(10, 3 + 1.8 * rows), layout="constrained")
    figure.suptitle(textwrap.fill(title, 100), parse_math=False)
    grid = figure.subplots(rows, 2, squeeze=False, **sharing)
    for axes in grid.flat:
        axes.grid(color="#e6e8ec")
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid
