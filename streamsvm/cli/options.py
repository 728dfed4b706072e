"""The flags that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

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
