"""Write the types of each command's options from their declarations. A test fails on stale ones.

`config/keywords.py` has what a caller may pass, and `config/settings.py` what the library reads.
"""

import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from infer_cli.config.commands import ACCOUNT_OPTIONS, COMMAND_OPTIONS, SKIP_CHECK, YES
from infer_cli.config.option import Option, Settings
from infer_cli.config.options import DEPLOYMENT_OPTIONS
from infer_cli.config.rows import ROW_OPTIONS

FOLDER = Path(__file__).parents[1] / "infer_cli/config"
_HEAD = '"""{}\n\nWritten by scripts/signatures.py. Change the declarations, and run that.\n"""\n'
_IMPORTS = """
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypedDict

from infer_cli.config.option import SchemaClass, Settings
from infer_cli.config.rows import RowOptions
from infer_cli.reporting import Question
"""
_STRUCTURED = {
    "schema": "Mapping[str, Any]",
    "extra_body": "Mapping[str, Any]",
    "labels": "Sequence[str] | Mapping[str, str]",
}
# `Session` names these itself, because they are positional or decide the type of the result.
_IN_THE_SIGNATURE = {
    "batch": ("output", "dry_run", "detach"),
    "up": ("dry_run",),
    "scale": ("hosts",),
}
_DEPLOYMENT = (*DEPLOYMENT_OPTIONS, SKIP_CHECK)
Groups = dict[str, Sequence[Option]]


def _union(option: Option) -> str:
    if option.name in _STRUCTURED:
        return f"str | {_STRUCTURED[option.name]}"
    return " | ".join(kind.__name__ for kind in (option.kind, *option.also))


def _setting(option: Option) -> str:
    if option.repeats:
        return f"{option.name}: tuple[{_union(option)}, ...] = ()"
    if option.kind is bool and not option.opposite:
        return f"{option.name}: bool = False"
    unset = " | None" if option.default is None else ""
    return f"{option.name}: {_union(option)}{unset} = {option.default!r}"


def _keyword(option: Option) -> str:
    one = f"Literal{list(option.choices)}" if option.choices else _union(option)
    if option.is_path:
        one += " | os.PathLike[str]"
    if option.name == "schema":
        one += " | SchemaClass"
    lines = [
        f"{option.name}: {one}{f' | Sequence[{one}]' if option.repeats else ''} | None",
        *textwrap.wrap(f'"""{option.help}"""', 96, break_on_hyphens=False),
    ]
    if option.opposite:
        lines.append(f"{option.opposite}: bool | None")
    if option is YES:
        lines.append("confirm: Callable[[Question], object] | None")
    return "\n".join(lines)


def _class(header: str, lines: Sequence[str]) -> str:
    return f"{header}:\n" + textwrap.indent("\n".join(lines), "    ")


def _commands(
    groups: Groups, is_left_out: Callable[[str, Option], bool]
) -> Iterator[tuple[str, str, list[str], list[Option]]]:
    """Yield each command, its class's name, the groups that it has whole, and its other options."""
    for command, options in COMMAND_OPTIONS.items():
        taken = [o for o in options if not (o.screen_only or is_left_out(command, o))]
        bases = [name for name, members in groups.items() if set(members) <= set(options)]
        own = [o for o in taken if not any(o in groups[name] for name in bases)]
        if taken:
            yield command, command.title().replace("-", ""), bases, own


def settings() -> Iterator[str]:
    yield _HEAD.format("Each command's options, parsed. One that was not given is None or empty.")
    yield _IMPORTS
    head = "@dataclass(frozen=True, kw_only=True, eq=False, repr=False)\nclass "
    fields = [_setting(option) for option in DEPLOYMENT_OPTIONS]
    yield _class(f"{head}DeploymentSettings(Settings)", ['"""Of a deployment."""', *fields])
    groups: Groups = {"DeploymentSettings": _DEPLOYMENT, "RowOptions": [*ROW_OPTIONS.values()]}
    common = Settings.__dataclass_fields__
    for command, name, bases, own in _commands(groups, lambda _, o: o is YES):
        fields = [_setting(option) for option in own if option.name not in common]
        header = f"{head if fields else 'class '}{name}Settings({', '.join(bases) or 'Settings'})"
        named = [f'"""Of `{command}`."""', f'command: ClassVar[str] = "{command}"']
        yield _class(header, [*named, *fields])


def keywords() -> Iterator[str]:
    yield _HEAD.format("The keywords of each method. None counts as not given.")
    yield _IMPORTS
    groups: Groups = {
        "AccountKeywords": ACCOUNT_OPTIONS,
        "ConsentKeywords": [YES],
        "DeploymentKeywords": _DEPLOYMENT,
    }
    for name, members in groups.items():
        yield _class(f"class {name}(TypedDict, total=False)", [*map(_keyword, members)])
    for _, name, bases, own in _commands(
        groups, lambda command, option: option.name in _IN_THE_SIGNATURE.get(command, ())
    ):
        header = f"class {name}Keywords({', '.join(bases)}, total=False)"
        yield _class(header, [*map(_keyword, own)] or ["pass"])


def _tidied(path: Path, text: str) -> str:
    for action in (["check", "--fix-only"], ["format"]):
        command = [sys.executable, "-m", "ruff", *action, "-q", "--stdin-filename", str(path)]
        text = subprocess.check_output(command, input=text, encoding="utf-8")
    return text


def files() -> dict[Path, str]:
    parts = {FOLDER / "settings.py": settings(), FOLDER / "keywords.py": keywords()}
    return {path: _tidied(path, "\n\n".join(text) + "\n") for path, text in parts.items()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8", newline="\n")
