"""An option is declared once, as a field of a dataclass, with its default, its help and its check.

    @settings
    class Limits(Settings):
        tol: float = option(1e-3, "Stop at this relative duality gap.", Check(...))

Such a group of options checks its values when it is made. A *call* (see `calls.py`) inherits the
groups that one command takes. The command's flags are read from the call's fields, and `takes`
gives a Python function the same keywords.
"""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from numbers import Number
from typing import (
    Any,
    Literal,
    NamedTuple,
    ParamSpec,
    Self,
    TypeVar,
    cast,
    dataclass_transform,
    get_args,
    get_origin,
)

from streamsvm.reporting.errors import UsageError

Value = TypeVar("Value")
Group = TypeVar("Group", bound="Settings")
Keywords = ParamSpec("Keywords")


class Check(NamedTuple):
    """A check says which values an option may have. It is not applied to None."""

    expected: str  # It completes the sentence "--flag must be ...".
    holds: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value  # into the form that the program uses


def number(low: float, high: float, expected: str) -> Check:
    return Check(expected, lambda value: low <= float(value) <= high, float)


def whole_number(low: int, high: float = math.inf, expected: str = "") -> Check:
    limit = "up" if math.isinf(high) else f"to {high:,}"
    return Check(
        expected or f"a whole number from {low} {limit}",
        lambda value: low <= value <= high and value == int(value),
        int,
    )


SEED = whole_number(0, 2**63 - 1, "a whole number from 0 up")


class Declaration(NamedTuple):
    help: str
    check: Check | None = None
    metavar: str | None = None
    shown_default: object = None  # for the help, if None stands for a default that is found later
    short: str | None = None  # a flag of one letter, beside the long one
    from_text: Callable[[str], Any] | None = (
        None  # if the field's type does not tell how to read it
    )
    repeats: bool = False  # whether the flag may be given several times


def option(default: Value, help: str, check: Check | None = None, **spelling: Any) -> Value:
    """Declare a field as a flag. A field that is not declared can only be given from Python.

    An option that is True by default gets the flag `--no-name`, and its help describes that flag.
    """
    declaration = Declaration(help, check, **spelling)
    return field(default=default, metadata={Declaration: declaration})


def argument(help: str, **spelling: Any) -> Any:
    """Declare a field as a positional argument of a command."""
    return field(default=MISSING, metadata={Declaration: Declaration(help, **spelling)})


def declaration_of(of_field: Field[Any]) -> Declaration | None:
    return cast(Declaration | None, of_field.metadata.get(Declaration))


def choices_of(of_field: Field[Any]) -> tuple[str, ...]:
    """Return the words that the field's type allows, if it is a `Literal`."""
    kinds = of_field.type, *get_args(of_field.type)
    return next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())


def flag(name: str) -> str:
    """Return the command line's spelling of an option."""
    return "-C" if name == "C" else "--" + name.replace("_", "-")


def changed_flags(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Describe each option that has changed, as in "-C was 1.0, now 2.0"."""

    def shown(value: Any) -> str:
        return "not given" if value is None else str(value)

    changed = (name for name in earlier if earlier[name] != now[name])
    return [f"{flag(it)} was {shown(earlier[it])}, now {shown(now[it])}" for it in changed]


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings(group: type[Value]) -> type[Value]:
    """Make a class into a frozen dataclass whose fields are given by keyword.

    `Settings` compares and prints all groups. Generating that for each would delay every command.
    """
    return dataclass(frozen=True, kw_only=True, eq=False, repr=False)(group)


@settings
class Settings:
    """This is the base of all groups of options. A group adds the checks that involve several."""

    def __post_init__(self) -> None:
        for of_field in fields(self):
            self._check(of_field)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({values})"

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """Read the settings from JSON. One that is absent came later, and has its default."""
        names = (it.name for it in fields(cls) if it.name in document)
        return cls(**{name: _nested(tuple, document[name]) for name in names})

    def to_document(self) -> dict[str, Any]:
        return {name: _nested(list, value) for name, value in vars(self).items()}

    def _check(self, of_field: Field[Any]) -> None:
        name, declaration = of_field.name, declaration_of(of_field)
        if hasattr(value := getattr(self, name), "item"):  # JSON takes no numpy scalar.
            self._set(name, value := value.item())
        if value is None and of_field.default is None:
            return
        if of_field.type in (int, float):
            self._require(name, isinstance(value, Number), "a number")
        if choices := choices_of(of_field):
            self._require(name, value in choices, f"one of {', '.join(choices)}")
        if declaration and declaration.check:
            self._apply(name, declaration.check)

    def _apply(self, name: str, check: Check) -> None:
        try:
            is_valid = check.holds(getattr(self, name))
        except (TypeError, ValueError, OverflowError):
            is_valid = False
        self._require(name, is_valid, check.expected)
        self._set(name, check.convert(getattr(self, name)))

    def _require(self, name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise UsageError(f"{flag(name)} must be {expected}, not {getattr(self, name)!r}.")

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)


@settings
class Call(Settings):
    """A call holds the arguments of a command as they were given. `part` checks them."""

    def __post_init__(self) -> None:
        pass

    def part(self, group: type[Group], **others: Any) -> Group:
        """Make a group from the arguments of the same names, and from any `others`."""
        given = vars(self) | others
        return group(**{it.name: given[it.name] for it in fields(group) if it.name in given})


def takes(
    call: Callable[Keywords, Group],
) -> Callable[[Callable[[Group], Value]], Callable[Keywords, Value]]:
    """Turn a function of a call into a function of that call's arguments.

    Type checkers read its signature from the dataclass, and Python gets a function with the same.
    """

    def decorate(function: Callable[[Group], Value]) -> Callable[Keywords, Value]:
        result = inspect.signature(function).return_annotation
        signature = inspect.signature(call).replace(return_annotation=result)

        @functools.wraps(function)
        def forward(*arguments: Any, **keywords: Any) -> Value:
            return function(call(*arguments, **keywords))

        return cast(Callable[Keywords, Value], with_signature(forward, signature))

    return decorate


def with_signature(function: Callable[..., Value], signature: inspect.Signature) -> Any:
    """Return a function that has these parameters, and passes them on to `function`."""
    import makefun  # `--help` does without it.

    made = makefun.create_function(signature, function, add_source=False, add_impl=False)
    vars(made).pop("__wrapped__", None)  # `inspect` would follow it to the wrong signature.
    return made


def _nested(kind: Any, value: Any) -> Any:
    return kind(_nested(kind, item) for item in value) if isinstance(value, list | tuple) else value
