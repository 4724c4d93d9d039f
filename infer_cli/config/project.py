"""The project file, which keeps a job's options beside its prompts."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from infer_cli.config.commands import COMMAND_OPTIONS, CONFIG, SHARED, YES
from infer_cli.config.option import Option, combined
from infer_cli.errors import BadInput, flag
from infer_cli.reporting import suggestion

USUAL_NAME = "infer.toml"
MOST_BYTES = 2**20
_INPUT = Option("input", "The batch's INPUT.", is_path=True)
_REFUSED = {
    YES.key: f"A file must not agree to a bill. Give {flag('yes')} on the command line.",
    CONFIG.key: "One file cannot include another.",
}
_ONLY_IN_A_TABLE = ("all", "clear", "delete", "remove", "reset")
"""These destroy something, so the file must name the command that it means."""
_Values = dict[str, Any]


class Project(NamedTuple):
    path: Path
    values: Mapping[str, _Values]
    """For each command, by each option's name in Python."""


def _keys(command: str) -> dict[str, Option]:
    options = (*COMMAND_OPTIONS[command], *([_INPUT] if command == "batch" else ()))
    return {key: o for o in options for key in (o.key, o.opposite) if key}


def _top_level_keys(command: str) -> dict[str, Option]:
    """List the keys that reach a command from the top of the file.

    A job's `output` or `ttl` is not meant for `live-check --output` or `extend --ttl`.
    """
    shared = {option.key for option in SHARED}
    return {k: o for k, o in _keys(command).items() if o in SHARED or k not in shared}


def _located(option: Option, value: Any, folder: Path) -> Any:
    """Make a path relative to the file. A model's name, a URL or inline JSON is left alone."""
    if not (option.is_path and isinstance(value, str)) or "://" in value or value == "-":
        return value
    path = os.path.join(folder, os.path.expanduser(value))  # noqa: PTH111, PTH118 - never raise
    looks_like_path = value.startswith((".", "~")) or value.lower().endswith(".gguf")
    if option.name == "model" and not (looks_like_path or os.path.exists(path)):  # noqa: PTH110
        return value
    if option.name == "labels" and "," in value and not os.path.exists(path):  # noqa: PTH110
        return value
    if option.name == "schema" and value.lstrip().startswith("{"):
        return value
    return os.path.expanduser(value) if folder == Path() else path  # noqa: PTH111


def _read(table: _Values, known: Mapping[str, Option], path: Path, where: str) -> _Values:
    found = {}
    for key in table.keys() & known.keys():
        option = known[key]
        value = option.checked(table[key], f"{path}: {key}{where}")
        found[option.name] = (
            not value if key == option.opposite else _located(option, value, path.parent)
        )
    return found


def _check_keys(table: _Values, known: Iterable[str], path: Path, command: str | None) -> None:
    where, usable = f" in [{command}]" if command else "", set(known) - _REFUSED.keys()
    for key, value in table.items():
        if key in _REFUSED:
            raise BadInput(f"{path}: {key}{where} is not allowed.", _REFUSED[key])
        if key in _ONLY_IN_A_TABLE and not command:
            tables = " or ".join(f"[{name}]" for name in COMMAND_OPTIONS if key in _keys(name))
            raise BadInput(
                f"{path}: {key} must say which command it is for.", f"Move it to {tables}."
            )
        if key in usable:
            continue
        if isinstance(value, dict) and not command:
            raise BadInput(f"{path}: [{key}] is not a command.{suggestion(key, COMMAND_OPTIONS)}")
        others = [f"[{name}]" for name in COMMAND_OPTIONS if key in _keys(name)]
        hint = f" It belongs in {' or '.join(others[:3])}." if others else suggestion(key, usable)
        raise BadInput(
            f"{path}: {key}{where} is not an option.{hint}",
            f"Keys are the long flags of `infer-cli {command or 'COMMAND'} --help`.",
        )


def parse(document: _Values, path: Path) -> Project:
    """Check the whole file, whichever command runs."""
    tables = {k: v for k, v in document.items() if k in COMMAND_OPTIONS and isinstance(v, dict)}
    top = {key: value for key, value in document.items() if key not in tables}
    _check_keys(top, (key for name in COMMAND_OPTIONS for key in _keys(name)), path, None)
    values = {}
    for command, options in COMMAND_OPTIONS.items():
        table = tables.get(command, {})
        _check_keys(table, _keys(command), path, command)
        general = _read(top, _top_level_keys(command), path, "")
        own = _read(table, _keys(command), path, f" in [{command}]")
        values[command] = combined(options, general, own)
    return Project(path, values)


def load(path: Path) -> Project:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_BYTES + 1)
        if len(text) > MOST_BYTES:
            raise BadInput(f"{path} is over 1 MB.", "Check that it is the project file.")
        return parse(tomllib.loads(text), path)
    except OSError as error:
        raise BadInput(
            f"{path} cannot be read: {error.strerror}.", f"Check {flag('config')}."
        ) from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8, as TOML must be.", "Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(
            f"{path} is not valid TOML: {error}.",
            "Write each option as key = value. Text needs quotes, and a Windows path single ones.",
        ) from None
