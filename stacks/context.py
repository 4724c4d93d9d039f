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
    """`-c` gives text, and cdk.json may give any JSON value."""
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
        value = lookup(option.name) if lookup(option.key) is None else lookup(option.key)
        if value is not None:
            chosen[option.name] = _typed(option, value)
    return Options(**chosen)


def check_keys(context: dict[str, Any]) -> None:
    """A misspelt `ttl` must not deploy a host that never stops. Feature flags have a colon."""
    for key in context:
        if ":" not in key and key.replace("_", "-") not in (*KEYS, *_OTHER_KEYS):
            raise BadInput(
                f"-c {key} is not an option.{suggestion(key, KEYS)}",
                f"The options are {', '.join(KEYS)}.",
            )
