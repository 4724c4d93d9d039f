"""The declaration of one option. Flags, keywords, file keys and CDK context all come from it."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Protocol

from infer_cli.errors import BadInput, as_flag, flag
from infer_cli.reporting import suggestion

_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


@dataclass(frozen=True, eq=False)
class Option:
    name: str
    """Its keyword in Python."""
    help: str
    metavar: str | None = None
    kind: type = str
    also: tuple[type, ...] = ()
    """Other types that Python and the project file may give."""
    repeats: bool = False
    default: object = None
    spelled: str | None = None
    """Its flag without the hyphens, where that cannot be its keyword."""
    short: str | None = None
    opposite: str | None = None
    """The key that sets a switch to false."""
    bounds: tuple[float, float | None] | None = None
    choices: tuple[str, ...] = ()
    suggestions: Callable[[], Iterable[str]] | None = None
    """What Tab offers. The planner refuses a wrong value, with more to say."""
    any_case: bool = False
    pattern: tuple[str, str] | None = None
    """A regular expression that a value must match, and a description of such a value."""
    is_path: bool = False
    section: str | None = None
    """Its heading in --help, if several commands share it."""
    beats: tuple[str, ...] = ()
    """Options of the project file that it sets aside when it is given as a flag."""
    spares: tuple[str, str] | None = None
    """A value of its own, and the one of those options that still applies with that value."""
    screen_only: bool = False
    """It only changes what a command prints, so Python has no use for it."""
    aws_only: bool = False
    compared: bool = False
    """A running deployment is reused only if it was started with the same value."""

    @property
    def key(self) -> str:
        return self.spelled or self.name.replace("_", "-")

    @property
    def flag(self) -> str:
        return f"--{self.key}"

    def checked(self, value: object, label: str) -> Any:
        """Check and convert a value. `label` is the caller's name for the option."""
        if not self.repeats:
            return self._one(value, label)
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(self._one(item, label) for item in items)

    def check_pattern(self, value: str, label: str) -> None:
        """Refuse a value that is not well formed, without repeating it: it could be a secret."""
        if self.pattern and not re.fullmatch(self.pattern[0], value, re.ASCII):
            raise BadInput(f"{label} is not well formed.", f"It takes {self.pattern[1]}.")

    def _one(self, value: Any, label: str) -> Any:
        if self.is_path and isinstance(value, os.PathLike):
            value = os.fspath(value)
        allowed = (self.kind, *self.also, int if self.kind is float else self.kind)
        if not issubclass(type(value), allowed) or isinstance(value, bool) != (self.kind is bool):
            example = f", such as {self.metavar}" if re.match(r"\d", self.metavar or "") else ""
            listed = ", or a list of such" if self.repeats else ""
            raise BadInput(
                f"{label} must be {_KINDS[self.kind]}{example.partition('|')[0]}{listed}, "
                f"not {_described(value)}."
            )
        if self.bounds:
            least, most = self.bounds
            if not least <= value <= (math.inf if most is None else most):
                within = f"{least:,} or more" if most is None else f"from {least:,} to {most:,}"
                raise BadInput(f"{label} must be {within}, not {value}.")
        if self.choices and value not in self.choices:
            raise BadInput(
                f"{label} cannot be {value!r}.{suggestion(value, self.choices)}",
                f"Choose from {', '.join(self.choices)}.",
            )
        if isinstance(value, str):
            self.check_pattern(value, label)
            return value.lower() if self.any_case else value
        # 0 and 0.0 would be two different requests to a journal.
        return float(value) if self.kind is float else value


def _described(value: object) -> str:
    if isinstance(value, bool | int | float):
        return str(value).lower()
    return "text" if isinstance(value, str) else f"a {type(value).__name__}"


def declare(unset: Any, help: str, metavar: str | None = None, **more: Any) -> Any:
    """Make a dataclass field that is also an option, and holds `unset` when not given."""
    more.setdefault("kind", type(unset) if isinstance(unset, int) else str)
    more.setdefault("repeats", unset == ())
    return field(default=unset, metadata={"option": Option("", help, metavar, **more)})


def declared_in(record: Any) -> tuple[Option, ...]:
    found = (f for f in fields(record) if f.metadata)
    return tuple(replace(f.metadata["option"], name=f.name) for f in found)


def flags(names: Iterable[str]) -> str:
    return ", ".join(map(flag, names))


def as_words(values: Mapping[str, object]) -> Iterator[str]:
    """Yield the words of a command line that gives these values."""
    for name, value in values.items():
        for item in value if isinstance(value, tuple) else [value]:
            if str(item).startswith("-"):
                yield as_flag(name, item)
            else:
                yield from [as_flag(name)] if item is True else [as_flag(name), str(item)]


def combined(
    options: Iterable[Option], stored: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Lay the given values over the stored ones, and drop stored ones that they contradict."""
    used = (o for o in options if given.get(o.name) not in (None, False, ()))
    beaten = {name for o in used for name in o.beats if o.spares != (given[o.name], name)}
    return {name: value for name, value in stored.items() if name not in beaten} | dict(given)


class SchemaClass(Protocol):
    """A Pydantic class, which `schema=` takes in place of a JSON Schema."""

    def model_json_schema(self) -> dict[str, Any]: ...


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Settings:
    """What every command's settings have. Their classes are in `settings.py`."""

    command: ClassVar[str]
    local: bool = False
    region: str | None = None
    fallback_region: tuple[str, ...] = ()
    profile: str | None = None
    yes: bool = False
    skip_check: tuple[str, ...] = ()

    def given(self, names: Iterable[str]) -> dict[str, Any]:
        """Return those of these options that have a value."""
        values = {name: getattr(self, name, None) for name in names}
        return {n: v for n, v in values.items() if v is not None and v is not False and v != ()}
