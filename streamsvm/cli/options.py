"""The flags that several commands take."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamsvm.settings import DecimalMark, InputFormat, Missing, OnError
from streamsvm.settings.inputs import LabelType

Model = Annotated[Path, Argument(help="A model of streamsvm or of LIBLINEAR.")]
Data = Annotated[Path, Argument(help="A store, or a file that convert reads.")]
Memory = Annotated[
    str | None,
    Option(
        metavar="SIZE",
        help="Memory budget, such as 512MB or 4GiB.  [default: half of what the process may use]",
    ),
]
Threads = Annotated[int | None, Option(metavar="N", help="Most threads.  [default: all cores]")]
Scratch = Annotated[
    Path | None, Option(metavar="DIR", help="For temporary files.  [default: beside the output]")
]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress and no notes.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]

Workers = Annotated[
    int | None, Option(metavar="N", help="Run passes on so many local worker processes.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run passes on this dask cluster's workers.")
]

Skipping = Annotated[OnError, Option(help="What to do at a bad row.")]
HashBits = Annotated[
    int | None, Option(metavar="N", help="Hash indices, names and categories into 2^N features.")
]

Absent = Annotated[
    Missing | None,
    Option(help="What a column of the model is, if the data lacks it.  [default: fail]"),
]

_INPUT_FLAGS = {
    "format": Annotated[InputFormat | None, Option(help="[default: told by the content]")],
    "label": Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="A name, a position from 1 (-1 is the last), or none.  "
            "[default: label, target, class or y]",
        ),
    ],
    "weight": Annotated[
        str | None, Option(metavar="COLUMN", help="The column of the rows' weights.")
    ],
    "drop": Annotated[
        list[str] | None, Option(metavar="COLUMN[,COLUMN]", help="Columns that are no features.")
    ],
    "categorical": Annotated[
        list[str] | None,
        Option(metavar="COLUMN[,COLUMN]", help="With --hash-bits: more columns of categories."),
    ],
    "label_type": Annotated[
        LabelType | None,
        Option(help="As text, 007 and 7 are two classes.  [default: told by the labels]"),
    ],
    "missing": Annotated[Missing | None, Option(help="What an empty cell is.  [default: fail]")],
    "header": Annotated[
        bool | None, Option("--header/--no-header", help="CSV: whether it has a header.")
    ],
    "decimal": Annotated[DecimalMark | None, Option(help="CSV: the decimal mark.")],
    "encoding": Annotated[
        str | None,
        Option(metavar="NAME", help="Of text without a byte-order mark.  [default: UTF-8]"),
    ],
    "index_base": Annotated[
        int | None, Option(metavar="0|1", help="LIBSVM text: the index of the first column.")
    ],
}


def with_input_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags that say how its input is read, in its `**input_flags`."""
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _INPUT_FLAGS.items()
    ]
    command.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
    return command
