"""The command line. Commands import the library when they run, so that --help is quick."""

import gc
import os
import warnings
from typing import Annotated

import typer

import streamsvm
from streamsvm.allocator import share_one_heap
from streamsvm.cli import evaluation, prediction, stores, training, tuning
from streamsvm.plain_text import printable

app = typer.Typer(
    help=streamsvm.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for _command in (
    stores.convert,
    training.train,
    prediction.predict,
    evaluation.evaluate,
    tuning.tune,
    stores.info,
    stores.verify,
    stores.export,
    training.plot,
):
    app.command()(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"streamsvm {streamsvm.__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # The engine runs BLAS on its own threads. OpenBLAS's would only spin while numpy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator keeps what it has freed, where no later stage can use it.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    share_one_heap()
    # A library's warning may quote a label or the name of a file.
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {printable(str(message))}\n"
    try:
        app(prog_name="streamsvm")
    finally:
        gc.freeze()  # Collecting all that numba imported would hold up the exit by 0.2 s.
