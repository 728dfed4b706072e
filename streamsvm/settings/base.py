"""What all settings share: their checks, their flags, and their form in a file."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Number
from typing import Any, Literal, Self, get_args, get_origin

from streamsvm.errors import UsageError


def flag(name: str) -> str:
    return "-C" if name == "C" else "--" + name.replace("_", "-")


def _nested(kind: Any, value: Any) -> Any:
    return kind(_nested(kind, item) for item in value) if isinstance(value, list | tuple) else value


@dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for field in fields(self):
            if hasattr(value := getattr(self, field.name), "item"):  # JSON takes no numpy scalar.
                self._set(field.name, value.item())
            if field.type in (int, float):
                self._require(field.name, isinstance(getattr(self, field.name), Number), "a number")
            if get_origin(field.type) is Literal:
                choices = get_args(field.type)
                valid = getattr(self, field.name) in choices
                self._require(field.name, valid, f"one of {', '.join(choices)}")

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """From JSON, where tuples are lists and a setting that came later is absent."""
        known = {
            field.name: document[field.name] for field in fields(cls) if field.name in document
        }
        return cls(**{name: _nested(tuple, value) for name, value in known.items()})

    def to_document(self) -> dict[str, Any]:
        return {name: _nested(list, value) for name, value in vars(self).items()}

    def _require(self, name: str, valid: bool, expected: str) -> None:
        if not valid:
            raise UsageError(f"{flag(name)} must be {expected}, not {getattr(self, name)!r}.")

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _require_seed(self, seed: Any) -> None:
        self._require("seed", 0 <= seed < 2**63 and seed == int(seed), "a whole number from 0 up")
