"""predict."""

import functools
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from json import dumps
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from typer import Option

import streamsvm
from streamsvm.cli.console import report, running
from streamsvm.cli.options import (
    Absent,
    Data,
    Json,
    Memory,
    Model,
    Quiet,
    Scheduler,
    Scratch,
    Threads,
    Workers,
    with_input_flags,
)
from streamsvm.plain_text import as_cell, printable
from streamsvm.resources import Resources
from streamsvm.settings import InputOptions, Placement


@with_input_flags
def predict(
    model: Model,
    data: Data,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="[default: standard output]")
    ] = None,
    scores: Annotated[bool, Option("--scores", help="Write scores instead of labels.")] = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Write the probability of each class instead.")
    ] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Keep no copy of other text that -o replaces.")
    ] = False,
    absent: Absent = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    memory: Memory = None,
    threads: Threads = None,
    scratch: Scratch = None,
    quiet: Quiet = False,
    json: Json = False,
    **input_flags: Any,
) -> None:
    """Write one label a line, in the input's row order."""
    with running(quiet, progress=output is not None or not sys.stdout.isatty()) as listener:
        from streamsvm.atomic import require_distinct
        from streamsvm.locks import exclusive_file
        from streamsvm.models.prediction import Wanted, predictions
        from streamsvm.outputs import PREDICTIONS, cell_delimiter, compressor_bytes

        if output is not None:
            require_distinct(output, model, data)
        resources = Resources.resolve(memory, threads, scratch, output, model, data)
        resources = resources.beside(compressor_bytes(output))
        placement = Placement(workers, scheduler, threads=threads)
        loaded = streamsvm.load_model(model)
        options = InputOptions(absent=absent, **input_flags)
        spell = functools.cache(as_cell if cell_delimiter(output) else printable)
        wanted = Wanted(scores, probabilities)
        mark = cell_delimiter(output) or " "
        chunks = predictions(loaded, data, options, wanted, resources, placement, listener)
        stdout = nullcontext(sys.stdout.buffer)
        with exclusive_file(output, PREDICTIONS, overwrite) if output else stdout as file:
            rows = (
                _write_json(chunks, file)
                if json and not output
                else _write_lines(chunks, file, spell, mark)
            )
            file.flush()
    if output is not None:
        report({"rows": rows, "output": str(output)}, json)


def _write_lines(
    chunks: Iterable[Any], file: BinaryIO, spell: Callable[[str], str], mark: str
) -> int:
    """`mark` stands between the numbers of a row."""
    rows = 0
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


def _write_json(chunks: Iterable[Any], file: BinaryIO) -> int:
    rows = 0
    for chunk in chunks:
        file.write(b", " if rows else b'{"predictions": [')
        file.write(dumps(chunk.tolist())[1:-1].encode())
        rows += len(chunk)
    file.write(b'], "rows": %d}\n' % rows)
    return rows
