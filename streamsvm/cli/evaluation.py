"""evaluate."""

from pathlib import Path
from typing import Annotated, Any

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

_MOST_TAKEN = 5  # classes, that are listed for each true one


@with_input_flags
def evaluate(
    model: Model,
    data: Data,
    positive: Annotated[
        str | None,
        Option(
            metavar="LABEL",
            help="The class of auPRC.  [default: the larger number, or the rarer word in training]",
        ),
    ] = None,
    plot: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Draw the curves, or many classes' confusion: .png, .svg, .pdf."
        ),
    ] = None,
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
    """Measure a model on labelled data."""
    with running(quiet) as listener:
        result = streamsvm.evaluate(
            model,
            data,
            positive=positive,
            plot=plot,
            absent=absent,
            memory=memory,
            threads=threads,
            scratch=scratch,
            workers=workers,
            scheduler=scheduler,
            listener=listener,
            **input_flags,
        )
    if not json:
        classes, confusion = result.pop("classes"), result.pop("confusion")
        rows = result.pop("taken_for", None) or (zip(classes, it, strict=True) for it in confusion)
        for label, row in zip(classes, rows, strict=True):
            taken = list(row)
            if len(classes) > 2:
                taken = sorted((it for it in taken if it[1]), key=lambda it: -it[1])
            shown = [f"{count:,.15g} as {other}" for other, count in taken[:_MOST_TAKEN]]
            result[f"class {label}"] = (
                ", ".join(shown + ["..."] * (len(taken) > _MOST_TAKEN)) or None
            )
    report(result, json)
