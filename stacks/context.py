"""The options of `up`, given to the cdk command as `-c key=value`."""

import shlex
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from infer_cli.config.options import Options
from infer_cli.errors import BadInput
from infer_cli.reporting import suggestion

_FIELDS = [field.name for field in fields(Options) if field.name not in ("local", "job_name")]
KEYS = [name.replace("_", "-") for name in _FIELDS]
_CDK_KEYS = ("acknowledged-issue-numbers", "cli-telemetry")


def _typed(name: str, value: Any) -> Any:
    default, shown = getattr(Options(), name), f"-c {name.replace('_', '-')}={value}"
    if isinstance(default, tuple) or name == "instance_type":
        if not isinstance(value, str):
            return tuple(map(str, value))
        try:
            return tuple(shlex.split(value) if name == "engine_arg" else value.split(","))
        except ValueError as error:
            raise BadInput(f"{shown} cannot be split into words: {error}.") from None
    if isinstance(default, bool):
        if str(value).lower() not in ("true", "false"):
            raise BadInput(f"{shown} must be true or false.")
        return str(value).lower() == "true"
    if isinstance(default, int) or name in ("context", "parallel", "hosts", "on_demand"):
        if not str(value).isdecimal():
            raise BadInput(f"{shown} is not a whole number.")
        return int(value)
    return str(value)


def options_from_context(lookup: Callable[[str], Any]) -> Options:
    chosen = {}
    for name, key in zip(_FIELDS, KEYS, strict=True):
        if (value := lookup(name) if lookup(key) is None else lookup(key)) is not None:
            chosen[name] = _typed(name, value)
    return Options(**chosen)


def check_keys(context: dict[str, Any]) -> None:
    """A misspelt `ttl` must not deploy a host that never stops. Feature flags have a colon."""
    for key in context:
        if ":" not in key and key not in (*KEYS, *_FIELDS, *_CDK_KEYS):
            raise BadInput(
                f"-c {key} is not an option.{suggestion(key, KEYS)}",
                f"The options are {', '.join(KEYS)}.",
            )
