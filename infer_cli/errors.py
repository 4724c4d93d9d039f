"""The errors that users are meant to see, and how a message names an option."""

import shlex
from collections.abc import Callable
from contextvars import ContextVar


def as_flag(name: str, value: object = None) -> str:
    """Spell an option as it is typed on the command line."""
    spelled = f"--{name.replace('_', '-')}"
    if value is None:
        return spelled
    if " " in (text := str(value)) and not text.startswith(("'", '"')):
        text = shlex.quote(text)
    return f"{spelled}={text}" if text.startswith("-") else f"{spelled} {text}"


SPELLING: ContextVar[Callable[[str, object], str]] = ContextVar("spelling", default=as_flag)
"""How the current caller writes options. `config.spelling` has Python's way and the CDK's."""


def flag(name: str, value: object = None) -> str:
    """Name an option in a message as the caller writes it: `--ttl 8h`, or `ttl='8h'` in Python."""
    return SPELLING.get()(name, value)


class InferError(Exception):
    """Something failed. `message` names the cause and `fix` says what to do."""

    exit_code = 1
    result: object = None
    """What had been done or found before the failure, if that is of any use."""

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__()
        self.reword(message, fix)

    def reword(self, message: str, fix: str) -> None:
        self.message, self.fix = message, fix
        self.args = (f"{message}\n{fix}" if fix else message,)


class BadInput(InferError):
    """The input is wrong, or describes a plan that cannot work."""

    exit_code = 2


class NoAccount(InferError):
    """No AWS region or credentials are configured at all."""


class NoConsent(InferError):
    """The user did not agree, so nothing was done."""


class NoCapacity(InferError):
    """AWS has no such host to give now."""


class StepError(Exception):
    """One step of a download or a boot failed. Its caller adds the context and the fix."""
