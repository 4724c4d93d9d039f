"""Hold every result that any test makes to the types that its class declares."""

from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from infer_cli.api import results

# These also have whatever fields the engine or llmperf gives.
OPEN = ("Chat", "BenchRun", "CommandResult")


def is_of(value, hint):
    origin, inner = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(is_of(value, one) for one in inner)
    if origin is Literal:
        return value in inner
    if origin in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(is_of(item, inner[-1]) for item in items)
    return hint is Any or isinstance(value, int | float if hint is float else hint)


def check_as_they_are_made():
    make = results.CommandResult.__init__

    def checking(self, fields, **private):
        make(self, fields, **private)
        kind = type(self)
        for name, value in self.items():
            hint = results.declared(kind).get(name)
            assert hint or kind.__name__.startswith(OPEN), f"{kind.__name__} lacks {name}"
            assert not hint or is_of(value, hint), f"{kind.__name__}.{name} is {value!r}"

    results.CommandResult.__init__ = checking
