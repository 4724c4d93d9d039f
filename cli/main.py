"""The entry point, and the one place where errors are printed."""

import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

import click

from infer_cli import interrupts
from infer_cli.cli.console import Console
from infer_cli.errors import InferError
from infer_cli.process_settings import own_process
from infer_cli.reporting import suggestion

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Each command's module and summary, by task. Only the module of the command that runs is loaded.
TASKS = {
    "Choose a model and a host": {
        "models": ("planning", "List the models that can be asked for by name."),
        "plan": ("planning", "Find the cheapest way to run a model. Needs no account."),
        "compare": ("batch", "Try several models and prompts on a sample."),
        "doctor": ("planning", "Check that the account can run a deployment."),
    },
    "Run a batch": {
        "batch": ("batch", "Run every row of a file."),
        "jobs": ("jobs", "List detached jobs, with their progress and spend."),
        "results": ("jobs", "Write a detached job's output."),
        "resume": ("jobs", "Start a new fleet for an unfinished job."),
        "cancel": ("jobs", "Cancel a detached job, and remove its hosts."),
    },
    "Run a server": {
        "up": ("up", "Start a model and wait until it answers."),
        "ls": ("manage", "List the deployments."),
        "status": ("manage", "Show a deployment's stage, health, cost and time left."),
        "stop": ("manage", "Stop a deployment's hosts, and keep its address and key."),
        "start": ("manage", "Start a stopped deployment again."),
        "extend": ("manage", "Change a deployment's lifetime, idle limit or budget."),
        "scale": ("manage", "Change how many hosts a fleet has."),
        "down": ("manage", "Remove a deployment, and check that nothing of it is left."),
    },
    "Use a server": {
        "chat": ("connect", "Talk to a deployment."),
        "env": ("connect", "Print shell exports for OpenAI clients."),
        "tunnel": ("connect", "Serve a deployment at localhost."),
        "allow": ("manage", "Admit addresses to a deployment."),
        "rotate-key": ("manage", "Replace a deployment's key."),
        "logs": ("connect", "Show a deployment's log."),
        "ssh": ("connect", "Open a shell on the host, or run one command."),
    },
    "Measure": {
        "bench": ("measuring", "Measure speed and cost."),
        "tune": ("measuring", "Find and apply the engine's fastest settings."),
        "live-check": ("manage", "Try a whole deployment in your account, for under $1."),
    },
    "Other": {
        "cache": ("manage", "List or clear the weights cached in S3."),
        "completion": ("guidance", "Print the script for Tab completion."),
        "help": ("guidance", "Show a command's help, with every option."),
    },
}
COMMANDS = {name: entry for commands in TASKS.values() for name, entry in commands.items()}
# What other tools call them.
_KNOWN_AS = {
    **dict.fromkeys(("deploy", "create", "launch", "serve"), "up"),
    **dict.fromkeys(("destroy", "delete", "rm", "teardown"), "down"),
    "pause": "stop",
    "run": "batch",
    "ps": "ls",
    "version": "--version",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"infer_cli.cli.commands.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            other = _KNOWN_AS.get(args[0])
            hint = f" Did you mean {other}?" if other else suggestion(args[0], COMMANDS)
            ctx.fail(f"No such command {args[0]!r}.{hint}")
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = next((word for word in args if word in COMMANDS), None)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if named is None:
                raise
            ctx.fail(f"Flags go after the command: infer-cli {named} {error.option_name} ...")

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem[str]]":
        """Offer the commands' names without loading them, as click would for their summaries."""
        from click.shell_completion import CompletionItem

        return [
            CompletionItem(name, help=summary)
            for name, (_, summary) in COMMANDS.items()
            if name.startswith(incomplete)
        ] + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for task, commands in TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(f"{name:10}", text) for name, (_, text) in commands.items()])


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="infer-cli", prog_name="infer-cli")
def cli() -> None:
    """Put an open LLM on AWS or this machine, run a batch, and leave no bill behind.

    \b
    With no account:
      infer-cli batch in.csv -o out.csv --prompt 'Sum up: {{ text }}' --model smollm2-135m --local

    \b
    On AWS, see the price and the account's quotas first:
      infer-cli plan --model r1-distill-70b
      infer-cli doctor --model r1-distill-70b
    """


def run(arguments: Sequence[str]) -> int:
    console = Console(COMMANDS)
    try:
        with interrupts.watched():
            return int(cli.main(arguments, "infer-cli", obj=console, standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt) as error:
        interrupts.handled()
        if isinstance(error.__cause__, InferError):
            console.note(f"Error: {error.__cause__}")
        console.note("Interrupted.")
        return interrupts.EXIT_INTERRUPTED
    except InferError as error:
        interrupts.handled()
        console.note(f"Error: {error}")
        return error.exit_code
    except OSError as error:
        console.note(f"Error: {error.filename or 'Input or output'}: {error.strerror or error}.")
        return 1
    finally:
        console.finish()


def _let_python_exit() -> None:
    """Ignore one interrupt, which would only cut the libraries' exit hooks short."""
    for number in interrupts.SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda which, _: signal.signal(which, signal.SIG_DFL))


def main() -> None:
    own_process()
    # Being killed, or losing the terminal, cleans up as Ctrl-C does. Under nohup it stays ignored.
    for number in interrupts.SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would give a pipe its ANSI code page, which lacks most of what a model says.
            ansi = sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING")
            errors = stream.errors if stream is sys.stderr else "replace"
            stream.reconfigure(encoding="utf-8" if ansi else None, errors=errors)
    try:
        with interrupts.watched():
            try:
                status = run(sys.argv[1:])
            finally:
                _let_python_exit()
    except KeyboardInterrupt:
        status = interrupts.EXIT_INTERRUPTED
    sys.exit(status)
