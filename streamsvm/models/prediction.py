"""`predict` gives a model's labels, scores or probabilities, in the order of the input's rows."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from streamsvm.files.atomic import require_distinct
from streamsvm.files.locks import exclusive_file
from streamsvm.models.calibration import by_class
from streamsvm.models.loading import as_model
from streamsvm.models.model import Model
from streamsvm.models.prediction_files import (
    TABLE_BYTES,
    Chunk,
    Predictions,
    as_array,
    write_json,
    write_lines,
    writer_for,
)
from streamsvm.models.scoring import open_scorer
from streamsvm.models.sorting import PairSorter
from streamsvm.models.store_scores import Scored
from streamsvm.options import Column, PredictCall, takes
from streamsvm.options.calls import Ranking
from streamsvm.reporting.errors import UsageError
from streamsvm.system.arrays import Array
from streamsvm.system.resources import MB, Resources

_VALUES_PER_CHUNK = 2**15
_KEPT_BYTES = 32 * MB  # for the cells of --keep, on their way from a reader to a file


class _Form(NamedTuple):
    """A form says what is predicted. Rows may have to be sorted between its two steps."""

    name: str
    condense: Callable[[Array], Array]  # from scores to as few numbers for each row as will do
    finish: Callable[[Array], Array]  # from those numbers to the predictions


@takes(PredictCall)
def predict(call: PredictCall) -> Array:
    """Return the label of each row of a store, or of anything that `convert` reads.

    A multi-label model gives a list of labels for each row, and a regression a number. `scores` and
    `probabilities` are as from the model's `decision_function` and `predict_proba`. `top` gives a
    matrix of each row's best labels. With one of the other two, it has the fields `labels` and
    `scores` or `probabilities`. With `keep`, each row is a record of those columns and its
    prediction. The array that is returned comes on top of `memory`.
    """
    return as_array(_predictions(call))


def write_predictions(call: PredictCall, output: Path, overwrite: bool) -> int:
    """Write a file in the format that its name promises, and return the number of rows."""
    require_distinct(output, call.model, call.data)
    writer = writer_for(output, bool(_keep(call)))
    predictions = _predictions(call, output, writer.memory, writer.takes_lists)
    with exclusive_file(output, writer.kind, overwrite) as file:
        return writer.write(predictions, file)


def print_predictions(call: PredictCall, stream: BinaryIO, as_json: bool) -> None:
    """Write a line for each row, or one JSON object, to an open stream."""
    (write_json if as_json else write_lines)(_predictions(call), stream)
    stream.flush()


def _predictions(
    call: PredictCall, output: Path | None = None, held_bytes: int = 0, takes_lists: bool = True
) -> Predictions:
    """Check the call and load its model now. The chunks are computed as they are drawn."""
    resources = call.resources(output, call.model, getattr(call.data, "path", call.data))
    if call.scores and call.probabilities:
        raise UsageError("--scores and --probabilities exclude each other. Pass one of them.")
    model = as_model(call.model)
    form = _form(model, call, takes_lists)
    held_bytes = max(held_bytes, TABLE_BYTES * bool(_keep(call))) + _KEPT_BYTES * bool(_keep(call))
    chunks = _chunks(model, call, form, resources.beside(held_bytes))
    return Predictions(chunks, form.name, model.classes, bool(_keep(call)))


def _keep(call: PredictCall) -> tuple[Column, ...]:
    if call.keep is None:
        return ()
    return (call.keep,) if isinstance(call.keep, str | int) else tuple(call.keep)


def _form(model: Model, call: PredictCall, takes_lists: bool) -> _Form:
    rule, sigmoids = model.rule, model.sigmoids() if call.probabilities else None
    name = "probabilities" if sigmoids else "scores" if call.scores else None

    def values(scores: Array) -> Array:
        return rule.probabilities(scores, sigmoids) if sigmoids else scores.copy()

    if top := call.part(Ranking).top:
        return _top_form(model, top, name, values)
    if name:
        return _Form(name, lambda scores: scores, values if sigmoids else model.squeezed)
    return _Form(rule.noun, rule.choose, rule.named if takes_lists else rule.tabulated)


def _top_form(model: Model, top: int, name: str | None, values: Callable[[Array], Array]) -> _Form:
    """Return the form of each row's best labels, and of their values if these have a name."""
    classes, rule = model.classes, model.rule
    rule.ranked(np.zeros((0, model.outputs)), top)  # A rule that cannot rank refuses here.
    if name is None:
        return _Form(
            "labels", lambda it: rule.ranked(it, top), lambda it: classes[it.astype(np.intp)]
        )

    def condense(scores: Array) -> Array:
        best, own = rule.ranked(scores, top), values(scores)
        own = by_class(own) if rule.is_binary else own
        return np.hstack([best, np.take_along_axis(own, best, axis=1)])

    def finish(numbers: Array) -> Array:
        best, own = np.hsplit(numbers, 2)
        pairs = np.empty(best.shape, [("labels", classes.dtype), (name, np.float64)])
        pairs["labels"], pairs[name] = classes[best.astype(np.intp)], own
        return pairs

    return _Form("labels", condense, finish)


def _chunks(model: Model, call: PredictCall, form: _Form, resources: Resources) -> Iterator[Chunk]:
    def condensed(scores: Array) -> Array:
        numbers = form.condense(scores)
        return numbers[:, None] if numbers.ndim == 1 else numbers

    width = condensed(np.zeros((1, model.outputs))).shape[1]
    step = max(_VALUES_PER_CHUNK // width, 1)
    with open_scorer(model, call, resources, read_labels=False, keep=_keep(call)) as scorer:
        found = (part._replace(scores=condensed(part.scores)) for part in scorer)
        ordered = _in_input_order(found, width, step, scorer.spare_bytes, resources.scratch)
        yield from (Chunk(form.finish(rows), kept) for rows, kept in ordered)


def _in_input_order(
    found: Iterable[Scored], width: int, step: int, memory: int, scratch: Path
) -> Iterator[tuple[Array, Any]]:
    """Yield each row's numbers and kept cells in the input's order, at most `step` rows at a time.

    The cells of a shuffled store have to be sorted back. Nearly all cells of label sets are 0, so
    zeros are left out, except in the last column, which shows where a row ends.
    """
    with PairSorter(memory, scratch) as sorter:
        for numbers, _, _, positions, _, kept in found:
            if positions is None:
                for k in range(0, len(numbers), step):
                    yield numbers[k : k + step], kept and kept.slice(k, step)
                continue
            is_kept = numbers != 0
            is_kept[:, -1] = True
            rows, columns = np.nonzero(is_kept)
            sorter.add(float(width) * positions[rows] + columns, numbers[is_kept])
        cells, values = np.zeros(0, np.int64), np.zeros(0)
        for more_cells, more_values in sorter.chunks():
            cells = np.append(cells, more_cells.astype(np.int64))
            values = np.append(values, more_values)
            whole = (cells[-1] + 1) // width  # All rows before this one have all their cells here.
            for first in range(cells[0] // width, whole, step):
                numbers = np.zeros((min(step, whole - first), width))
                count = np.searchsorted(cells, width * (first + len(numbers)))
                numbers.put(cells[:count] - width * first, values[:count])
                cells, values = cells[count:], values[count:]
                yield numbers, None
