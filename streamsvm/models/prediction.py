"""`predict` gives a model's labels, scores or probabilities, in the order of the input's rows."""

import functools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from streamsvm.files.atomic import require_distinct
from streamsvm.files.locks import exclusive_file
from streamsvm.files.outputs import PREDICTIONS, cell_delimiter, compressor_bytes
from streamsvm.models.loading import as_model
from streamsvm.models.model import Model
from streamsvm.models.scoring import open_scorer
from streamsvm.models.sorting import PairSorter
from streamsvm.models.store_scores import Scored
from streamsvm.options import PredictCall, takes
from streamsvm.reporting.errors import UsageError
from streamsvm.reporting.plain_text import as_cell, printable
from streamsvm.system.arrays import Array
from streamsvm.system.resources import Resources

_VALUES_PER_CHUNK = 2**15


@takes(PredictCall)
def predict(call: PredictCall) -> Array:
    """Return the label of each row of a store, or of anything that `convert` reads.

    `scores` and `probabilities` are as from the model's `decision_function` and `predict_proba`.
    The array that is returned comes on top of `memory`.
    """
    return np.concatenate(list(_predictions(call)))


def write_predictions(call: PredictCall, output: Path, overwrite: bool) -> int:
    """Write a line for each row to a file, and return the number of rows."""
    require_distinct(output, call.model, call.data)
    chunks = _predictions(call, output)
    with exclusive_file(output, PREDICTIONS, overwrite) as file:
        return _write_lines(chunks, file, cell_delimiter(output))


def print_predictions(call: PredictCall, stream: BinaryIO, as_json: bool) -> None:
    """Write a line for each row, or one JSON object, to an open stream."""
    chunks = _predictions(call)
    if as_json:
        _write_json(chunks, stream)
    else:
        _write_lines(chunks, stream, None)
    stream.flush()


def _predictions(call: PredictCall, output: Path | None = None) -> Iterator[Array]:
    """Check the call and load its model now. The chunks are computed as they are drawn."""
    resources = call.resources(output, call.model, getattr(call.data, "path", call.data))
    if call.scores and call.probabilities:
        raise UsageError("--scores and --probabilities exclude each other. Pass one of them.")
    return _chunks(as_model(call.model), call, resources.beside(compressor_bytes(output)))


def _chunks(model: Model, call: PredictCall, resources: Resources) -> Iterator[Array]:
    sigmoids = model.sigmoids() if call.probabilities else None
    is_label = not (call.scores or sigmoids)
    width, step = 1 if is_label else model.outputs, max(_VALUES_PER_CHUNK // model.outputs, 1)
    with open_scorer(model, call, resources, read_labels=False) as scorer:
        found: Iterable[Scored] = scorer
        if is_label:
            found = (part._replace(scores=model.choose(part.scores)[:, None]) for part in scorer)
        for rows in _in_input_order(found, width, scorer.spare_bytes, resources.scratch):
            for chunk in np.split(rows, range(step, len(rows), step)):
                if is_label:
                    yield model.classes[chunk[:, 0].astype(np.intp)]
                elif sigmoids:
                    yield model.rule.probabilities(chunk, sigmoids)
                else:
                    yield model.squeezed(chunk.copy())


def _write_lines(chunks: Iterable[Array], file: BinaryIO, delimiter: str | None) -> int:
    """Write a line for each row. With a delimiter, labels are quoted as the cells of a table."""
    spell, mark, rows = functools.cache(as_cell if delimiter else printable), delimiter or " ", 0
    for chunk in chunks:
        values, kind = chunk.tolist(), chunk.dtype.kind
        if chunk.ndim > 1:
            values = [mark.join(map(str, row)) for row in values]
        text = "\n".join(map(spell if kind == "U" else str, values)) + "\n"
        if kind == "f":
            text = text.replace(".0\n", "\n").replace(f".0{mark}", mark)
        file.write(text.encode())
        rows += len(values)
    return rows


def _write_json(chunks: Iterable[Array], file: BinaryIO) -> None:
    rows = 0
    for chunk in chunks:
        file.write(b", " if rows else b'{"predictions": [')
        file.write(json.dumps(chunk.tolist())[1:-1].encode())
        rows += len(chunk)
    file.write(b'], "rows": %d}\n' % rows)


def _in_input_order(
    found: Iterable[Scored], width: int, memory: int, scratch: Path
) -> Iterator[Array]:
    """Yield the scores in the input's order. Those of a shuffled store have to be sorted back."""
    with PairSorter(memory, scratch) as sorter:
        for scores, _, _, positions, _ in found:
            if positions is None:
                yield scores
            else:
                cells = float(width) * positions[:, None] + np.arange(width)
                sorter.add(cells.ravel(), scores.ravel())
        left = np.zeros(0)
        for _, values in sorter.chunks():
            values = np.append(left, values)
            whole, left = np.split(values, [len(values) - len(values) % width])
            if len(whole):
                yield whole.reshape(-1, width)
