"""This is the command line, `streamsvm`.

commands.py   what each command does
flags.py      how its flags are built from the declarations of the options
help.py       the examples and the topics of its `--help`
console.py    what it prints, and its exit codes
"""

import gc
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

import streamsvm
from streamsvm.cli.commands import COMMANDS
from streamsvm.cli.flags import command_of
from streamsvm.cli.help import MAIN_JOB, write_examples
from streamsvm.reporting.plain_text import printable
from streamsvm.system.allocator import share_one_heap


@contextmanager
def _printable_errors() -> Iterator[None]:
    """click quotes what the user typed, which may hold control characters."""
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        lines = map(printable, error.format_message().split("\n"))
        raise click.UsageError(" ".join(lines), error.ctx) from None


class _App(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order in which they are used, not alphabetically

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, "Convert the data once, then train on the store", MAIN_JOB)
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _printable_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _printable_errors():
            return super().invoke(ctx)


app = _App(
    "streamsvm",
    list(map(command_of, COMMANDS)),
    help=streamsvm.__doc__,
    epilog="`streamsvm COMMAND --help` gives a command's examples and flags.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
click.version_option(
    streamsvm.__version__, message="streamsvm %(version)s", help="Print the version."
)(app)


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
