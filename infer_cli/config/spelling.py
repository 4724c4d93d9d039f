"""How Python programs and the cdk command write the options that messages name."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from infer_cli.config.commands import COMMAND_OPTIONS
from infer_cli.config.options import OPTIONS
from infer_cli.errors import SPELLING, as_flag

_SWITCHES = {o.name for options in COMMAND_OPTIONS.values() for o in options if o.kind is bool}


def as_keyword(name: str, value: object = None) -> str:
    if value is None:
        return f"{name}=True" if name in _SWITCHES else f"{name}="
    return f"{name}={value if str(value).isdecimal() else repr(value)}"


def as_context_key(name: str, value: object = None) -> str:
    """Spell an option for the cdk command. One that only infer-cli's commands take stays a flag."""
    if name not in OPTIONS:
        return as_flag(name, value)
    value = "true" if name in _SWITCHES else value
    return f"-c {OPTIONS[name].key}" + ("" if value is None else f"={value}")


@contextmanager
def spelled(spell: Callable[[str, object], str]) -> Iterator[None]:
    """Spell options this way in the messages that this block makes."""
    before = SPELLING.get()
    SPELLING.set(spell)
    try:
        yield
    finally:
        SPELLING.set(before)  # `reset` would fail in a generator that another thread finishes
