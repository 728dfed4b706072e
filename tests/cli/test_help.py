"""`--help` has every flag once and under a fitting title, and its examples are valid commands."""

import re
import shlex
from pathlib import Path

import click
import pytest

from streamsvm.cli import app
from streamsvm.cli.help import TOPICS, topic_of
from streamsvm.options.calls import TuneCall

MANUAL = (Path(__file__).parents[2] / "docs/commands.md").read_text()
each_command = pytest.mark.parametrize("name", app.commands)


def shown(name=None):
    """Return the help as a terminal of 80 columns shows it."""
    top = click.Context(app, info_name="streamsvm", terminal_width=78, **app.context_settings)
    return (click.Context(app.commands[name], top, name) if name else top).get_help()


def flags_in(text):
    terms = re.findall(r"(?m)^  (-\S+(?: \S+)*)", text)
    return [word.rstrip(",") for term in terms for word in term.split() if re.match(r"--?\w", word)]


def flags_by_title(name):
    return {part.partition(":")[0]: flags_in(part) for part in shown(name).split("\n\n")}


def options_of(name):
    return [it for it in app.commands[name].params if isinstance(it, click.Option)]


def examples_in(text):
    return [shlex.split(line) for line in re.findall(r"(?m)^  streamsvm (.*)", text)]


@each_command
def test_each_flag_is_listed_once_with_its_help(name):
    flags = [flag for it in options_of(name) for flag in it.opts + it.secondary_opts]
    assert sorted(flags_in(shown(name))) == sorted([*flags, "-h", "--help"])
    for option in options_of(name):
        assert " ".join(option.help.split()) in " ".join(shown(name).split())


@pytest.mark.parametrize("name", [None, *app.commands])
def test_the_help_fits_80_columns_and_has_valid_examples_at_its_top(name):
    lines = shown(name).splitlines()
    assert max(map(len, lines)) <= 80
    examples = examples_in("\n".join(lines[:12]))
    assert examples
    assert examples == examples_in(shown(name))
    for command, *words in examples:
        assert command == (name or command)
        app.commands[command].make_context(command, words)  # It raises at an unknown flag or value.


def test_the_first_help_shows_the_main_job():
    assert [words[0] for words in examples_in(shown())] == ["convert", "train"]


@pytest.mark.parametrize("name", ["train", "tune"])
def test_the_everyday_flags_come_first_and_the_others_under_their_topics(name):
    titled = {title: flags for title, flags in flags_by_title(name).items() if flags}
    assert next(iter(titled)) == "Everyday options"
    assert {"-o", "-C", "--loss", "--memory", "--resume"} <= set(titled["Everyday options"])
    assert "--gamma" in titled["Kernels"]
    assert "--wd-order" in titled["DNA"]  # although tune declares it again
    assert max(map(len, titled.values())) <= 12


def test_a_flag_that_no_topic_names_has_that_of_its_class():
    assert topic_of("huber_width", TuneCall) == "Loss and penalty"
    assert topic_of("max_time", TuneCall) == "Stopping and validation"


def test_the_topics_name_only_flags_that_exist():
    named = {it for members in TOPICS.values() for it in members if isinstance(it, str)}
    assert named <= {it.name for name in app.commands for it in options_of(name)}


@each_command
def test_the_page_of_commands_names_every_flag(name):
    for option in options_of(name):
        assert re.search("|".join(rf"`{it}(?![\w-])" for it in option.opts), MANUAL), option.opts
