"""`help` and `completion`."""

import click
from click.shell_completion import get_completion_class

from infer_cli.cli.options import Call, command
from infer_cli.cli.usage import EVERY_FLAG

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


@click.command()
@click.argument("name", required=False, metavar="[COMMAND]")
def help(name: str | None) -> None:
    """Show a command's help, with every option."""
    context = click.get_current_context().find_root()
    context.meta[EVERY_FLAG] = True
    if name and isinstance(context.command, click.Group):
        found = context.command.resolve_command(context, [name])[1]
        context = click.Context(found or context.command, context, name)
    click.echo(context.get_help())
