"""`explain` names the features that matter most to each class of a model.

A feature's *importance* is its weight times its spread: how far the score moves when the feature
moves by one standard deviation. Unlike the weight, it does not depend on the feature's unit.

A row has one value of each category, so the weights of those values share an offset that the
intercept could as well have had. A value's *contrast* is its weight without that offset.
"""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamsvm.features.coefficients import Coefficients, count_nonzero, dense, is_sparse
from streamsvm.features.feature_map import SpreadsAt
from streamsvm.features.gapped.index import reverse_complement
from streamsvm.models.base_shares import collect_shares
from streamsvm.models.classes import find_class, spelled_as
from streamsvm.models.evaluation import Evaluation
from streamsvm.models.loading import as_model
from streamsvm.models.model import Model
from streamsvm.monitor.plots import PlotFile
from streamsvm.options import InputOptions, Label, flag, takes
from streamsvm.options.calls import ExplainCall, Ranking
from streamsvm.reporting.errors import UsageError
from streamsvm.system.arrays import Array, Vector
from streamsvm.system.resources import MB

logger = logging.getLogger(__name__)

_WEIGHTS_AT_ONCE, _WORKING_BYTES = 2**18, 40 * MB
_BYTES_PER_ENTRY = 1500  # of the result, and of its text


class Explanation(Evaluation):
    """This dict has the keys of `streamsvm explain --json`, which are also its attributes."""


class _Side(NamedTuple):
    """A class has the features whose weights in one output have a sign. 0 stands for either."""

    label: Label | None
    output: int
    sign: int


@takes(ExplainCall)
def explain(call: ExplainCall) -> Explanation:
    """Return the `features` that speak most for each class, or with data its `sequences`.

    A feature has a `name`, a `class`, its `weight` and `index` in the model's `coef`, its `spread`
    and their product `importance`. A category's value also has a `contrast`. `plot` names a picture
    of them to write. A sequence of DNA has a `name`, and `shares` of its score with a row for each
    base, which come on top of `memory`.
    """
    if call.data is not None:
        return Explanation(sequences=collect_shares(call))
    if given := call.part(InputOptions).given:
        raise UsageError(f"{flag(given[0])} says how to read data, but there is none.")
    top = call.part(Ranking).top or ExplainCall.TOP
    picture = None if call.plot is None else PlotFile(Path(call.plot), call.model)
    model = as_model(call.model)
    if model.objective.kernel != "linear":
        raise UsageError(
            f"A model of --kernel {model.objective.kernel} weighs training rows, so its features "
            "have no weights to rank. Train one with --kernel linear to see which of them matter."
        )
    sides, spreads = _sides(model, call.classes), _spreads(model)
    entries = min(top * len(sides), count_nonzero(model.coef))
    fixed = model.nbytes + 4 * model.columns.nbytes + _BYTES_PER_ENTRY * entries
    fixed += PlotFile.BYTES * bool(picture)
    call.resources(call.model).share(fixed, _WORKING_BYTES, "explain this model")
    features = _features(model, sides, top, spreads)
    if not features:
        logger.warning("No feature has a weight that counts, so there is none to list.")
    if picture:
        picture.draw_features(features, "the model" if call.model is model else str(call.model))
    return Explanation(features=features, ranked_by="importance" if spreads else "weight")


def _sides(model: Model, wanted: Label | Iterable[Label] | None) -> list[_Side]:
    classes: list[Label] = model.classes.tolist()
    if model.objective.is_regression:
        if wanted is not None:
            raise UsageError("--classes is for classes, but the model predicts a number.")
        return [_Side(None, 0, 0)]
    sides = [_Side(label, k, 1) for k, label in enumerate(classes)]
    if model.rule.is_binary:
        sides = [_Side(classes[1], 0, 1), _Side(classes[0], 0, -1)]
    if wanted is None:
        return sides
    if isinstance(wanted, str):
        wanted = wanted.split(",") if spelled_as(wanted, classes) is None else [wanted]
    given = wanted if isinstance(wanted, Iterable) else [wanted]
    by_label = {side.label: side for side in sides}
    labels = dict.fromkeys(find_class(it, classes, "the model", "--classes") for it in given)
    return [by_label[label] for label in labels]


def _spreads(model: Model) -> SpreadsAt | None:
    if expected := model.feature_map.expected_spreads:
        return expected
    if model.spreads is None and model.feature_map.has_columns:  # Only columns get a record.
        logger.warning(
            "The model does not record how much its features vary, so they are ranked by weight "
            "alone, which favours those of small values. A model that is trained anew records it."
        )
    return None if model.spreads is None else model.spreads.at


def _features(
    model: Model, sides: list[_Side], top: int, spreads: SpreadsAt | None
) -> list[dict[str, Any]]:
    feature_map = model.feature_map
    has_twins = feature_map.has_both_strands
    best = [_best(model.coef, side, top * (1 + has_twins), spreads) for side in sides]
    used = np.unique(np.concatenate([np.zeros(0, int), *(it for it, _ in best)])).tolist()
    names = dict(zip(used, feature_map.feature_names(used), strict=True))
    features: list[dict[str, Any]] = []
    for side, (indices, weights) in zip(sides, best, strict=True):
        own = spreads(indices).tolist() if spreads else [None] * len(indices)
        entries = [
            {"name": names[index], "class": side.label, "weight": weight, "spread": spread}
            | {"importance": None if spread is None else weight * spread, "index": index}
            for index, weight, spread in zip(indices.tolist(), weights.tolist(), own, strict=True)
        ]
        _add_contrasts(entries, model, side.output)
        features += (_one_of_each_pair(entries) if has_twins else entries)[:top]
    return features


def _best(
    coef: Coefficients, side: _Side, count: int, spreads: SpreadsAt | None
) -> tuple[Array, Vector]:
    """Return the indices and weights of a side's best features. Of equal ones, the first wins."""
    best: list[Array] = [np.zeros(0, np.int64), np.zeros(0), np.zeros(0)]
    for indices, weights in _nonzeros(coef, side.output):
        sizes = side.sign * weights if side.sign else np.abs(weights)
        sizes = sizes * spreads(indices) if spreads else sizes
        least = np.partition(sizes, -count)[-count] if len(sizes) > count else 0
        picks = np.flatnonzero((sizes >= least) & (sizes > 0))
        found = zip(best, (indices, weights, sizes), strict=True)
        best = [np.append(earlier, new[picks]) for earlier, new in found]
        order = np.argsort(-best[2], kind="stable")[:count]
        best = [part[order] for part in best]
    return best[0], best[1]


def _nonzeros(coef: Coefficients, output: int) -> Iterator[tuple[Array, Vector]]:
    """Yield the indices and the values of one output's weights, a bounded number at a time."""
    first, stop = coef.indptr[output : output + 2] if is_sparse(coef) else (0, coef.shape[1])
    for start in range(first, stop, _WEIGHTS_AT_ONCE):
        span = slice(start, min(start + _WEIGHTS_AT_ONCE, int(stop)))
        if is_sparse(coef):
            yield coef.indices[span], coef.data[span]
        else:
            indices = start + np.flatnonzero(coef[output, span])
            yield indices, coef[output, indices]


def _add_contrasts(entries: list[dict[str, Any]], model: Model, output: int) -> None:
    """Take from each value's weight the mean of its column's, weighted by their variances."""
    design = model.columns.design
    if not (design and design.values and model.spreads):
        return
    first, columns = design.first_value, np.array(design.value_columns)
    variances = model.spreads.at(first + np.arange(len(columns))) ** 2
    weights = dense(model.coef[output : output + 1, first:])[0]
    sums, totals = np.bincount(columns, variances * weights), np.bincount(columns, variances)
    for entry in entries:
        if (k := entry["index"] - first) >= 0 and design.values[k] is not None:
            entry["contrast"] = entry["weight"] - float(sums[columns[k]] / totals[columns[k]])


def _one_of_each_pair(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Keep the alphabetically first of a k-mer and its reverse complement, which weigh the same."""
    kept: dict[str, dict[str, Any]] = {}
    for entry in entries:
        twin = reverse_complement(entry["name"])
        if (first := min(entry["name"], twin)) not in kept or entry["name"] == first:
            kept[first] = entry | {"reverse_complement": twin}
    return list(kept.values())
