"""This module prints a command's results and notes, and turns its failures into exit codes."""

import json
import logging
import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NoReturn

import click

from streamsvm.monitor.terminal import terminal
from streamsvm.monitor.watching import Monitor
from streamsvm.options import format_ranges
from streamsvm.reporting.errors import Interrupted, StreamSVMError, explanation
from streamsvm.reporting.plain_text import printable
from streamsvm.system.resources import format_size

REFUSED, STOPPED = 2, 3
_LONGEST_LIST = 30
_WORST = 5  # With more classes than a list may have, only so many get a line.


@contextmanager
def running(quiet: bool, shows_progress: bool = True) -> Iterator[Monitor]:
    """Show notes and progress while a command works, and exit with a message if it fails."""
    logger, handler = logging.getLogger("streamsvm"), _Notes()
    level = logger.level
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.addHandler(handler)
    # The dashboard's address was asked for, so --quiet does not hide it.
    logger.getChild("monitor.page").setLevel(logging.INFO)
    # As an exception, SIGTERM unwinds the stack, which removes what is half written.
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        with ExitStack() as stack:
            monitor = Monitor()
            if shows_progress and not quiet:
                stack.enter_context(monitor.showing(stack.enter_context(terminal())))
            yield monitor
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Exit flushes it again.
        raise click.exceptions.Exit(128 + signal.SIGPIPE) from None
    except (StreamSVMError, OSError, MemoryError) as error:
        leave(REFUSED, f"Error: {explanation(error)}")
    except KeyboardInterrupt as error:
        signum = error.signum if isinstance(error, Interrupted) else signal.SIGINT
        leave(128 + signum, explanation(error))
    finally:
        signal.signal(signal.SIGTERM, previous)
        logger.removeHandler(handler)
        logger.setLevel(level)


def leave(code: int, message: str) -> NoReturn:
    sys.stderr.write(f"{printable(message)}\n")
    raise click.exceptions.Exit(code)


def report(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(result))
        return
    lines = [
        (
            key if " " in key else key.replace("_", " "),
            format_size(value) if key == "bytes" else _plain(value),
        )
        for key, value in result.items()
        if key != "per_class"
    ]
    per_class = result.get("per_class", ())
    if len(per_class) > _LONGEST_LIST:
        text = f"the {_WORST} largest gaps of {len(per_class):,} follow, and --json has all"
        lines.append(("per class", text))
        per_class = sorted(per_class, key=lambda own: -own["gap"])[:_WORST]
    for own in per_class:
        lines.append(
            (f"class {own['class']}", _plain({it: own[it] for it in ("objective", "gap")}))
        )
    width = max(len(name) for name, _ in lines)
    for name, text in lines:
        click.echo(printable(f"{name:<{width}}  {text}"))


def report_table(rows: Sequence[Mapping[str, Any]]) -> None:
    cells = [[key.replace("_", " ") for key in rows[0]]]
    cells += [[printable(_plain(value)) for value in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def _plain(value: Any) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.7g}"
        case {"spectrum": list(ranges)}:
            return _plain(value | {"spectrum": format_ranges(ranges)})
        case dict():
            return "  ".join(
                f"{key}={_plain(item)}" for key, item in value.items() if item is not None
            )
        case list():
            separator = "  /  " if value and isinstance(value[0], list) else "  "
            return separator.join(map(_plain, value[:_LONGEST_LIST])) + "  ..." * (
                len(value) > _LONGEST_LIST
            )
    return str(value)


def _terminate(signum: int, _: object) -> None:
    raise Interrupted(signum)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # The stream is looked up now, since a live bar puts its own in its place. A note from a
        # signal handler is dropped if it lands in the middle of another write.
        with suppress(RuntimeError):
            sys.stderr.write(f"{prefix}{record.getMessage()}\n")
