"""`env`."""

import json
import os
import re
import shlex
import sys

import click

from infer_cli.api.registry import Registry
from infer_cli.cli import flags
from infer_cli.cli.console import Console
from infer_cli.cli.usage import Command


def usual_shell() -> str:
    """Git Bash and its like set SHELL on Windows too."""
    return "powershell" if sys.platform == "win32" and not os.environ.get("SHELL") else "sh"


def assignment(shell: str, name: str, value: str) -> str:
    if shell == "sh":
        return f"export {name}={shlex.quote(value)}"
    # Only ASCII is written, since PowerShell reads a pipe in a code page of its own choosing.
    escaped = re.sub('["$`]', r"`\g<0>", value)
    plain = re.sub("[^ -~]", lambda found: f"$([char]::ConvertFromUtf32({ord(found[0])}))", escaped)
    return f'$env:{name} = "{plain}"'


@click.command(cls=Command)
@flags.name
@click.option("--tunnel", is_flag=True, help="Point at `infer-cli tunnel`, on its usual port.")
@click.option(
    "--shell",
    type=click.Choice(("sh", "powershell")),
    default=usual_shell,
    help="Whose syntax to write [powershell on Windows, and else sh].",
)
@flags.as_json
@flags.where
def env(
    console: Console, registry: Registry, name: str | None, tunnel: bool, shell: str, as_json: bool
) -> None:
    """Print shell exports for OpenAI clients. They include the key.

    \b
      eval "$(infer-cli env)"
      infer-cli env --shell powershell | Invoke-Expression
    """
    found = registry.pick(name).exports(tunnel)
    exports = [assignment(shell, *pair) for pair in found.items()]
    click.echo(json.dumps(found, indent=2) if as_json else "\n".join(exports))
