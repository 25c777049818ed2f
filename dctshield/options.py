"""Dataclass fields that describe themselves, so that one type also yields command-line options."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from dctshield.errors import SettingsError

#: What a value must be, in words and as a test.
Limit = tuple[str, Callable[[Any], Any]]


@dataclasses.dataclass(frozen=True)
class Option:
    """How a field is explained and read from text."""

    help: str
    parse: Callable[[str], Any] = str
    choices: tuple[str, ...] | None = None
    metavar: str | None = None
    repeatable: bool = False


def option(default: Any, help: str, **details: Any) -> Any:  # noqa: A002
    """A dataclass field with an `Option` attached; `details` are that type's other fields."""
    return dataclasses.field(default=default, metadata={"option": Option(help, **details)})


def options_of(kind: type) -> dict[str, Option]:
    """The options of a dataclass, by field name."""
    return {f.name: f.metadata["option"] for f in dataclasses.fields(kind) if f.metadata}


def at_least(low: float, most: float = math.inf) -> Limit:
    words = f"at least {low}" if most == math.inf else f"from {low} to {most}"
    return words, lambda value: low <= value <= most and math.isfinite(value)


def positive(most: float = math.inf) -> Limit:
    words = "finite" if most == math.inf else f"at most {most:,}"
    return f"above 0 and {words}", lambda value: 0 < value <= most and math.isfinite(value)


def require(name: str, value: Any, limit: Limit) -> None:
    """Raise `SettingsError` for a value that is given, and is outside its limit."""
    if value is not None and not limit[1](value):
        raise SettingsError(f"{name} must be {limit[0]}, not {value!r}")


def check_options(values: Any, **limits: Limit) -> None:
    """Hold each option of a dataclass to its choices, or to the limit of its name."""
    for name, spec in options_of(type(values)).items():
        if spec.choices:
            limits[name] = f"one of {', '.join(spec.choices)}", spec.choices.__contains__
    for name, limit in limits.items():
        require(name, getattr(values, name), limit)
