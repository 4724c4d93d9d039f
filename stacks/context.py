"""The options of `up`, given to the cdk command as `-c key=value`."""

import shlex
from collections.abc import Callable
from typing import Any

from infer_cli.config.option import Option
from infer_cli.config.options import DEPLOYMENT_OPTIONS, Options
from infer_cli.errors import BadInput
from infer_cli.reporting import suggestion

KEYS = [option.key for option in DEPLOYMENT_OPTIONS]
_OTHER_KEYS = ("skip-check", "acknowledged-issue-numbers", "cli-telemetry")


def _typed(option: Option, value: Any) -> Any:
    """Convert a context value. `-c` gives text, and cdk.json may give any JSON value."""
    shown = f"-c {option.key}={value}"
    if option.repeats:
        if not isinstance(value, str):
            return tuple(map(str, value))
        try:
            return tuple(shlex.split(value) if option.name == "engine_arg" else value.split(","))
        except ValueError as error:
            raise BadInput(f"{shown} cannot be split into words: {error}.") from None
    if option.kind is bool:
        if str(value).lower() not in ("true", "false"):
            raise BadInput(f"{shown} must be true or false.")
        return str(value).lower() == "true"
    if option.kind is int:
        if not str(value).isdecimal():
            raise BadInput(f"{shown} is not a whole number.")
        return int(value)
    return option.checked(str(value), f"-c {option.key}")


def options_from_context(lookup: Callable[[str], Any]) -> Options:
    chosen = {}
    for option in DEPLOYMENT_OPTIONS:
        if (value := lookup(option.key)) is not None:
            chosen[option.name] = _typed(option, value)
        elif lookup(option.name) is not None:  # a user's own app does not call `check_keys`
            raise BadInput(f"-c {option.name} is not an option.", f"Write -c {option.key}.")
    return Options(**chosen)


def check_keys(context: dict[str, Any]) -> None:
    """Refuse a key that is no option, such as a misspelt `ttl`. Feature flags have a colon."""
    for key in context:
        if ":" not in key and key not in (*KEYS, *_OTHER_KEYS):
            raise BadInput(
                f"-c {key} is not an option.{suggestion(key, KEYS)}",
                f"The options are {', '.join(KEYS)}.",
            )
