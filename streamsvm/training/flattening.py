"""Nested dataclasses as flat maps of dotted names, so that a checkpoint needs to know no solver."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any, TypeVar, get_args, get_type_hints

Value = TypeVar("Value")

_fields_of: Callable[[Any], dict[str, Any]] = functools.cache(get_type_hints)


def flatten(value: Any, prefix: str) -> dict[str, Any]:
    """The scalars and arrays in `value`. What is None is left out."""
    if not _has_fields(type(value)):
        return {} if value is None else {prefix: value}
    flat: dict[str, Any] = {}
    for name in _fields_of(type(value)):
        flat |= flatten(getattr(value, name), f"{prefix}.{name}")
    return flat


def unflatten(kind: type[Value], flat: Mapping[str, Any], prefix: str) -> Value:
    """A field that is absent gets its default, so fields with defaults can be added later."""
    arguments: dict[str, Any] = {}
    for name, hint in _fields_of(kind).items():
        key = f"{prefix}.{name}"
        nested = [option for option in (hint, *get_args(hint)) if _has_fields(option)]
        if nested and any(other.startswith(f"{key}.") for other in flat):
            arguments[name] = unflatten(nested[0], flat, key)
        elif key in flat:
            arguments[name] = flat[key]
    return kind(**arguments)


def _has_fields(kind: Any) -> bool:
    return is_dataclass(kind) or hasattr(kind, "_fields")
