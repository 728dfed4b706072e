"""This module plots a run's convergence, a search, and a model's metrics and features."""

import itertools
import logging
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.files.atomic import atomic_file, require_distinct, require_writable
from streamsvm.files.outputs import PLOT, require_suitable
from streamsvm.monitor import words
from streamsvm.reporting.errors import UsageError
from streamsvm.system.arrays import Vector
from streamsvm.system.resources import MB

logger = logging.getLogger(__name__)

_FORMATS = "png", "svg", "pdf"
_FIRST, _SECOND, _GOAL, _FAINT = "#1f66b3", "#c8620a", "#2b8a4b", "#9aa1ad"
# The axis ends near this multiple of the last objective, or the first ones would flatten the rest.
_HEADROOM = 2.0
_MOST_MARKED = 40  # the most points that get a marker, and the most classes that get a tick
_LONGEST_LABEL = 24  # in characters
_MOST_PANELS, _MOST_BARS, _LONGEST_NAME = 12, 30, 40


class PlotFile:
    """This is a file to plot into. Its path is checked at once, before any work is spent on it."""

    BYTES = 50 * MB  # the memory of matplotlib and one figure

    def __init__(self, path: Path, *inputs: object) -> None:
        self._path, self._format = path, path.suffix.removeprefix(".").lower()
        if self._format not in _FORMATS:
            raise UsageError(f"Cannot draw {path}: its name must end in .png, .svg or .pdf.")
        require_distinct(path, *inputs)
        require_writable(path)
        require_suitable(path, PLOT)

    def draw_convergence(
        self, history: Sequence[Mapping[str, Any]], tol: float | None, title: str
    ) -> None:
        """Plot the objective, the lower bound and the gap, against passes and against seconds."""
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
            # A logarithmic scale cannot show a gap of 0.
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

    def draw_curves(
        self, rates: Mapping[str, Vector], evaluation: Mapping[str, Any], name: str
    ) -> None:
        """Plot the ROC and precision-recall curves of two classes."""
        title = (
            f"{name}: {evaluation['rows']:,} rows, with class {evaluation['positive']} as positive"
        )
        figure, [[roc, precision]] = _figure(title, (1, 2))
        sizes = np.sum(evaluation["confusion"], axis=1)
        share = sizes[evaluation["classes"].index(evaluation["positive"])] / sizes.sum()
        roc.plot(rates["false_positive_rate"], rates["recall"], color=_FIRST)
        roc.plot([0, 1], [0, 1], color=_FAINT, linestyle="--", label="chance")
        roc.set(xlabel="false positive rate", ylabel="true positive rate")
        # Average precision is the area under these steps.
        precision.step(rates["recall"], rates["precision"], where="pre", color=_FIRST)
        precision.plot([0, 1], [share, share], color=_FAINT, linestyle="--")
        precision.set(xlabel="recall", ylabel="precision")
        for axes, label, area in ((roc, "auROC", "auroc"), (precision, "auPRC", "auprc")):
            value = (
                "undefined: a class is missing"
                if evaluation[area] is None
                else f"{evaluation[area]:.4f}"
            )
            axes.set(title=f"{label} {value}", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        roc.legend(loc="lower right")
        self._save(figure)

    def draw_confusion(self, evaluation: Mapping[str, Any], name: str) -> None:
        """Plot the confusion matrix, as shares of each true class."""
        title = (
            f"{name}: {evaluation['rows']:,} rows, with an accuracy of {evaluation['accuracy']:.4f}"
        )
        figure, [[axes]] = _figure(title, (1, 1), 8.4)
        classes, colours = evaluation["classes"], {"cmap": "Blues", "vmin": 0, "vmax": 1}
        if evaluation["confusion"]:
            counts = np.array(evaluation["confusion"], float)
            sizes = counts.sum(axis=1, keepdims=True)
            image = axes.imshow(counts / np.where(sizes, sizes, 1), **colours)
            figure.colorbar(image, label="share of the true class")
        else:  # With very many classes, only the most frequent predictions are known.
            by_label = {label: place for place, label in enumerate(classes)}
            rows = enumerate(evaluation["taken_for"])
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

    def draw_errors(
        self, predicted: Vector, true: Vector, evaluation: Mapping[str, Any], name: str
    ) -> None:
        """Plot a sample of a regression's predictions against the truth, and their errors."""
        title = f"{name}: {evaluation['rows']:,} rows, with an RMSE of {evaluation['rmse']:.6g}"
        figure, [[fit, errors]] = _figure(title, (1, 2))
        style = {"s": 8, "alpha": 0.4, "color": _FIRST, "linewidths": 0, "rasterized": True}
        fit.scatter(predicted, true, **style)
        fit.axline((true.mean(),) * 2, slope=1, color=_FAINT, linestyle="--")
        fit.set(xlabel="prediction", ylabel="label", title=f"{len(true):,} of the rows")
        errors.scatter(predicted, true - predicted, **style)
        errors.axhline(0, color=_FAINT, linestyle="--")
        errors.set(xlabel="prediction", ylabel="label − prediction")
        errors.set_title(f"mean absolute error {evaluation['mae']:.6g}")
        for axes in (fit, errors):
            axes.locator_params(nbins=6)  # Labels may have many digits.
            axes.set_axisbelow(True)
        self._save(figure)

    def draw_search(
        self,
        results: Sequence[Mapping[str, Any]],
        grid: Mapping[str, Sequence[float]],
        best: Mapping[str, float],
        metric: str,
    ) -> None:
        """Plot the score against the last varied setting, with a line for each of the rest."""
        *others, along = [name for name, values in grid.items() if len(values) > 1] or ["C"]
        figure, [[axes]] = _figure(f"The best is {words.setting(best, best)}", (1, 1))
        scored = [entry for entry in results if entry["score"] is not None]
        for label, line in itertools.groupby(scored, lambda entry: words.setting(entry, others)):
            points = ([entry[key] for key in (along, "score", "std")] for entry in line)
            axes.errorbar(*zip(*points, strict=True), marker=".", capsize=3, label=label)
        winner = next(entry for entry in scored if best.items() <= entry.items())
        axes.plot(best[along], winner["score"], "o", ms=14, color=_GOAL, mfc="none", label="best")
        axes.set(xlabel=along, ylabel=f"held-out {metric}")
        axes.set_xscale("log" if along in ("C", "gamma") else "linear")
        axes.legend(loc="best")
        self._save(figure)

    def draw_features(self, features: Sequence[Mapping[str, Any]], name: str) -> None:
        """Plot a bar for each feature, in a panel for each class."""
        groups = [list(own) for _, own in itertools.groupby(features, lambda it: it["class"])]
        if not groups:
            raise UsageError(f"{name} has no feature to draw. Train it with a larger -C.")
        if len(groups) > _MOST_PANELS:
            logger.info("The plot has the first %d classes. --classes picks others.", _MOST_PANELS)
        if max(map(len, groups)) > _MOST_BARS:
            logger.info("The plot has the first %d features of a class.", _MOST_BARS)
        groups = [own[:_MOST_BARS] for own in groups[:_MOST_PANELS]]
        key = "weight" if features[0]["importance"] is None else "importance"
        bars, across = max(map(len, groups)), min(len(groups), 2)
        down = math.ceil(len(groups) / across)
        height = 0.5 + down * (0.9 + 0.19 * bars)
        figure, grid = _figure(f"The main features of {name}", (down, across), height)
        longest = 1.05 * max(abs(own[0][key]) for own in groups)
        for axes, own in zip(grid.flat, groups, strict=False):
            sizes, places = np.array([entry[key] for entry in own]), range(len(own))
            axes.barh(places, sizes, color=np.where(sizes > 0, _FIRST, _SECOND))
            labels = [_shortened(entry["name"], _LONGEST_NAME) for entry in own]
            is_aligned = "reverse_complement" in own[0]
            font = {"size": 9, "family": "monospace" if is_aligned else "sans-serif"}
            axes.set_yticks(places, labels, parse_math=False, **font)
            limits = -longest * (sizes < 0).any(), longest * (sizes > 0).any()
            axes.set(xlim=limits, ylim=(bars - 0.4, -0.6), axisbelow=True)
            axes.set_xlabel("weight" if key == "weight" else "weight × spread")
            axes.locator_params("x", nbins=5)
            axes.grid(False, axis="y")
            if (label := own[0]["class"]) is not None:
                axes.set_title(f"class {_shortened(str(label), _LONGEST_LABEL)}", parse_math=False)
        for axes in grid.flat[len(groups) :]:
            axes.remove()
        self._save(figure)

    def _save(self, figure: Any) -> None:
        with atomic_file(self._path, PLOT) as file:
            figure.savefig(file, format=self._format, dpi=120)


def _drawable(text: str) -> str:
    """Escape what XML forbids and no font has, such as control codes and a name's stray bytes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _shortened(text: str, length: int) -> str:
    """Cut out the middle of a long name, since a category's value stands at its end."""
    text, half = _drawable(text), length // 2
    return text if len(text) <= length else f"{text[: half - 1]}…{text[-half:]}"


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
