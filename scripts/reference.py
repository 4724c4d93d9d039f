"""Write docs/commands.md and the IAM policies. A test fails when they are stale."""

import inspect
import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from infer_cli.aws import policy
from infer_cli.cli import usage
from infer_cli.cli.main import COMMANDS, cli

PAGE = Path(__file__).parents[1] / "docs/commands.md"
INTRODUCTION = """# Commands

<!-- Written by scripts/reference.py. Change the commands' help, and run that. -->

`NAME` may be left out when there is one deployment. \
[Scripting](scripting.md) has the exit codes and JSON fields."""


def commands() -> Iterator[tuple[str, click.Command]]:
    for name in COMMANDS:
        command = cli.get_command(click.Context(cli), name)
        assert command
        yield name, command


def _prose(text: str) -> str:
    """Markdown would take braces and bars for its own."""
    return re.sub(r"'([^']*\{\{[^']*)'", r"`\1`", text).replace("|", r"\|")


def _table(options: list[click.Option], context: click.Context) -> str:
    records = usage.rows([option for option in options if "--help" not in option.opts], context)
    rows = [f"| `{_prose(flag)}` | {_prose(text)} |" for flag, text in records]
    return "\n".join(["| Flag | Meaning |", "|---|---|", *rows]) if rows else ""


def _description(command: click.Command) -> Iterator[str]:
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.startswith("\b"):
            yield f"```sh\n{textwrap.dedent(paragraph[2:])}\n```"
        else:
            yield _prose(" ".join(paragraph.split()))


def _sections(command: click.Command) -> dict[str, str]:
    context = click.Context(command)
    return {
        name: _table(found, context) for name, found in usage.sections(command, context).items()
    }


def page() -> str:
    shared = _sections(dict(commands())["up"])
    del shared[usage.OWN_SECTION]
    rows = [f"| `{name}` | [{summary}](#{name}) |" for name, (_, summary) in COMMANDS.items()]
    parts = [INTRODUCTION, "\n".join(["| Command | Does |", "|---|---|", *rows])]
    for name, command in commands():
        pieces = " ".join(command.collect_usage_pieces(click.Context(command)))
        parts += [f"## {name}", f"Usage: `infer-cli {name} {pieces}`", *_description(command)]
        found = _sections(command)
        parts += [table for heading, table in found.items() if table != shared.get(heading)]
        if links := [f"[{h}](#{h.lower()}-flags)" for h in found if found[h] == shared.get(h)]:
            parts.append(f"Shared flags: {', '.join(links)}.")
    for heading, table in shared.items():
        parts += [f"## {heading} flags", table]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
    policies = {f"policy-{purpose}": found for purpose, found in policy.documents().items()}
    for name, document in (policies | {"policy": policy.document()}).items():
        text = json.dumps(document, indent=2) + "\n"
        PAGE.with_name(f"{name}.json").write_text(text, encoding="utf-8", newline="\n")
