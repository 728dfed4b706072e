"""Nested dataclasses as flat maps of dotted names, so that a checkpoint needs to know no solver."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_args, get_type_hints

Value = TypeVar("Value")


def flatten(value: Any, prefix: str) -> dict[str, Any]:
    """The scalars and arrays in `value`. What is None is left out."""
    if not is_dataclass(value):
        return {} if value is None else {prefix: value}
    flat: dict[str, Any] = {}
    for field in fields(value):
        flat |= flatten(getattr(value, field.name), f"{prefix}.{field.name}")
    return flat


def unflatten(kind: type[Value], flat: Mapping[str, Any], prefix: str) -> Value:
    arguments: dict[str, Any] = {}
    for name, hint in get_type_hints(kind).items():
        key = f"{prefix}.{name}"
        nested: list[Any] = [option for option in (hint, *get_args(hint)) if is_dataclass(option)]
        if nested and any(other.startswith(f"{key}.") for other in flat):
            arguments[name] = unflatten(nested[0], flat, key)
        else:
            arguments[name] = flat.get(key)
    return kind(**arguments)
