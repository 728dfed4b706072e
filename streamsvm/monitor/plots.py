"""Pictures: of a run's convergence, of a model's curves or confusion, and of a search."""

import itertools
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.files.atomic import atomic_file, require_distinct, require_writable
from streamsvm.files.outputs import PLOT, require_suitable
from streamsvm.reporting.errors import UsageError
from streamsvm.system.arrays import Vector
from streamsvm.system.resources import MB

_FORMATS = "png", "svg", "pdf"
_FIRST, _SECOND, _GOAL, _FAINT = "#1f66b3", "#c8620a", "#2b8a4b", "#9aa1ad"
_HEADROOM = 2.0  # times the last objective. The first ones would flatten all that matters.
_MOST_MARKED = 40
_LONGEST_LABEL = 24


class Picture:
    """A file to draw in. It is checked at once, before any work is spent on it."""

    BYTES = 50 * MB  # matplotlib, and a figure

    def __init__(self, path: Path, *inputs: object) -> None:
        self._path, self._format = path, path.suffix.removeprefix(".").lower()
        if self._format not in _FORMATS:
            raise UsageError(f"Cannot draw {path}: its name must end in .png, .svg or .pdf.")
        require_distinct(path, *inputs)
        require_writable(path)
        require_suitable(path, PLOT)

    def of_convergence(
        self, history: Sequence[Mapping[str, Any]], tol: float | None, title: str
    ) -> None:
        figure, grid = _figure(title, (2, 2), 6.6, sharex="col", sharey="row")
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
        title = f"{name}: {found['rows']:,} rows, with class {found['positive']} as positive"
        figure, [[roc, precision]] = _figure(title, (1, 2))
        sizes = np.sum(found["confusion"], axis=1)
        share = sizes[found["classes"].index(found["positive"])] / sizes.sum()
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

    def of_confusion(self, found: Mapping[str, Any], name: str) -> None:
        title = f"{name}: {found['rows']:,} rows, with an accuracy of {found['accuracy']:.4f}"
        figure, [[axes]] = _figure(title, (1, 1), 8.4)
        classes, colours = found["classes"], {"cmap": "Blues", "vmin": 0, "vmax": 1}
        if found["confusion"]:
            counts = np.array(found["confusion"], float)
            sizes = counts.sum(axis=1, keepdims=True)
            image = axes.imshow(counts / np.where(sizes, sizes, 1), **colours)
            figure.colorbar(image, label="share of the true class")
        else:  # Of very many classes, only the most frequent predictions are known.
            by_label = {label: place for place, label in enumerate(classes)}
            rows = enumerate(found["taken_for"])
            cells = np.array([(by_label[label], true) for true, row in rows for label, _ in row])
            axes.plot(*cells.T, ",", color=_FIRST, rasterized=True)
            axes.set(xlim=(-1, len(classes)), ylim=(len(classes), -1))
        places = range(0, len(classes), math.ceil(len(classes) / _MOST_MARKED))
        labels = [_drawable(str(classes[place]))[:_LONGEST_LABEL] for place in places]
        axes.set_xticks(places, labels, rotation=90, parse_math=False)
        axes.set_yticks(places, labels, parse_math=False)
        axes.set(xlabel="predicted class", ylabel="true class")
        axes.grid(False)
        self._save(figure)

    def of_search(
        self,
        results: Sequence[Mapping[str, Any]],
        grid: Mapping[str, Sequence[float]],
        best: Mapping[str, float],
        metric: str,
    ) -> None:
        """Against the last setting that varies, with a line for each combination of the others."""
        *others, along = [name for name, values in grid.items() if len(values) > 1] or ["C"]
        figure, [[axes]] = _figure(f"The best is {_in_words(best, best)}", (1, 1))
        scored = [entry for entry in results if entry["score"] is not None]
        for label, line in itertools.groupby(scored, lambda entry: _in_words(entry, others)):
            points = ([entry[key] for key in (along, "score", "std")] for entry in line)
            axes.errorbar(*zip(*points, strict=True), marker=".", capsize=3, label=label)
        winner = next(entry for entry in scored if best.items() <= entry.items())
        axes.plot(best[along], winner["score"], "o", ms=14, color=_GOAL, mfc="none", label="best")
        axes.set(xlabel=along, ylabel=f"held-out {metric}")
        axes.set_xscale("log" if along in ("C", "gamma") else "linear")
        axes.legend(loc="best")
        self._save(figure)

    def _save(self, figure: Any) -> None:
        with atomic_file(self._path, PLOT) as file:
            figure.savefig(file, format=self._format, dpi=120)


def _in_words(setting: Mapping[str, float], names: Iterable[str]) -> str:
    return ", ".join(f"{name} = {setting[name]:g}" for name in names)


def _drawable(text: str) -> str:
    """Spell out what XML forbids and no font has, such as controls and a name's stray bytes."""
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)


def _figure(
    title: str, shape: tuple[int, int], height: float = 4.8, **sharing: Any
) -> tuple[Any, Any]:
    from matplotlib.figure import Figure  # Unlike pyplot, this needs no screen and keeps no state.

    figure = Figure(figsize=(10, height), layout="constrained")
    figure.suptitle(textwrap.fill(_drawable(title), 100), parse_math=False)
    grid = figure.subplots(*shape, squeeze=False, **sharing)
    for axes in grid.flat:
        axes.grid(color="#e6e8ec")
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid
