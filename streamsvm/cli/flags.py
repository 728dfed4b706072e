"""A command's arguments and flags are built from the fields of its call."""

import os
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import click

from streamsvm.cli.help import (
    EXAMPLES,
    LAST_TOPIC,
    Row,
    sections,
    topic_of,
    write_examples,
    write_rows,
)
from streamsvm.options.declaration import Declaration, choices_of, declaration_of, flag

_LONGEST_CHOICES = 30  # characters. A longer list of choices is given in the flag's help.
_METAVARS: dict[Any, str] = {float: "NUMBER", int: "N"}


class _Command(click.Command):
    """This command has examples, its arguments and its flags by topic in its help."""

    arguments: list[Row]
    topics: dict[str, str]  # of each option, by its name

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name = str(self.name)
        write_examples(formatter, "Examples", EXAMPLES[name])
        write_rows(formatter, "Arguments", self.arguments)
        rows = {
            str(it.name): row for it in self.get_params(ctx) if (row := it.get_help_record(ctx))
        }
        topics = {option: self.topics.get(option, LAST_TOPIC) for option in rows}  # with --help
        for title, options in sections(name, topics).items():
            write_rows(formatter, title, [rows[option] for option in options])


def command_of(function: Callable[..., None]) -> click.Command:
    """Build the command that calls a function, each of whose parameters is a call or a group."""
    hints = get_type_hints(function)
    groups = {name: group for name, group in hints.items() if name != "return"}
    declared = [
        (of_field, declaration)
        for group in groups.values()
        for of_field in fields(group)
        if (declaration := declaration_of(of_field))
    ]

    def run(**given: Any) -> None:
        def filled(group: Any) -> Any:
            return group(**{it.name: given[it.name] for it in fields(group) if declaration_of(it)})

        function(**{name: filled(group) for name, group in groups.items()})

    command = _Command(
        function.__name__,
        callback=run,
        params=[_parameter(*pair) for pair in declared],
        help=function.__doc__,
        short_help=function.__doc__,
    )
    command.arguments = [
        (declaration.metavar or of_field.name.upper(), declaration.help)
        for of_field, declaration in declared
        if not of_field.kw_only
    ]
    command.topics = {
        it.name: topic_of(it.name, group) for group in groups.values() for it in fields(group)
    }
    return command


def _parameter(of_field: Field[Any], declaration: Declaration) -> click.Parameter:
    name, default, metavar = of_field.name, of_field.default, declaration.metavar
    if not of_field.kw_only:
        count, is_needed = -1 if declaration.repeats else 1, default is MISSING
        return click.Argument([name], required=is_needed, type=Path, nargs=count, metavar=metavar)
    short = [declaration.short] if declaration.short else []
    if of_field.type is bool:  # The flag turns the default around.
        names = [name, *short, flag(f"no_{name}" if default else name)]
        return click.Option(
            names,
            is_flag=True,
            help=declaration.help,
            callback=lambda _, __, is_given: is_given != default,
        )
    if of_field.type == bool | None:
        names = [name, f"{flag(name)}/{flag(f'no_{name}')}"]
        return click.Option(names, default=None, help=declaration.help)
    shown = default if declaration.shown_default is None else declaration.shown_default
    shown = f"{shown:g}" if isinstance(shown, float) else shown
    kind, help = declaration.from_text or _type_of(of_field), declaration.help
    if len("|".join(choices := choices_of(of_field))) > _LONGEST_CHOICES:
        metavar, help = "NAME", f"{help} One of {', '.join(choices)}."
    return click.Option(
        [name, *short, flag(name)],
        type=kind,
        default=default,
        multiple=declaration.repeats,
        callback=lambda _, __, value: None if value == () else value,  # repeated zero times
        metavar=metavar or "|".join(choices) or _METAVARS.get(kind),
        help=help + f" [default: {shown}]" * (shown is not None),
    )


def _type_of(of_field: Field[Any]) -> Any:
    """Return what click reads a value as. Text stays text, if the option takes that."""
    if choices := choices_of(of_field):
        return click.Choice(choices)
    kinds = [get_origin(kind) or kind for kind in get_args(of_field.type) or [of_field.type]]
    if os.PathLike in kinds:
        return Path
    return next((kind for kind in (str, float, int) if kind in kinds), str)
