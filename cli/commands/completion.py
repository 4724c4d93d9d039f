"""`completion`."""

import click
from click.shell_completion import get_completion_class

from infer_cli.cli.options import Call, command

SHELLS = ("bash", "zsh", "fish", "powershell")


@command(click.Argument(["shell"], type=click.Choice(SHELLS)))
def completion(call: Call, shell: str) -> None:
    """Print the script that makes Tab complete commands, flags and models.

    Put your shell's line in its start-up file:

    \b
      eval "$(infer-cli completion bash)"
      eval "$(infer-cli completion zsh)"   # after compinit
      infer-cli completion fish | source
      infer-cli completion powershell | Out-String | Invoke-Expression
    """
    root, writer = click.get_current_context().find_root().command, get_completion_class(shell)
    assert writer
    click.echo(writer(root, {}, "infer-cli", "_INFER_CLI_COMPLETE").source())
