"""The commands that connect to a deployment."""

import contextlib
import json
import shlex
import sys
import time
from collections.abc import Iterator

import click

from infer_cli import interrupts
from infer_cli.api.results import Json
from infer_cli.cli.console import Console
from infer_cli.cli.options import Call, command, optional
from infer_cli.cli.usage import Command
from infer_cli.cli.views.deployments import assignment, usual_shell
from infer_cli.errors import BadInput, InferError


@command(optional())
def env(call: Call, name: str | None) -> None:
    """Print shell exports for OpenAI clients. They include the key.

    \b
      eval "$(infer-cli env)"
      infer-cli env --shell powershell | Invoke-Expression
    """
    shell = call.screen.get("shell") or usual_shell()
    found = call.deployment(name).env(**call.options)
    lines = [assignment(shell, *pair) for pair in found.items()]
    click.echo(json.dumps(found, indent=2) if call.screen.get("json") else "\n".join(lines))


def _turns(console: Console, message: str | None) -> Iterator[str]:
    if message is not None or not console.can_ask:
        text = sys.stdin.read() if message is None else message
        if not text.strip():
            raise BadInput("There is nothing to ask.", "Use --message, or pipe the text in.")
        yield text.strip()
        return
    console.note(f"{'Ctrl-Z and Enter' if sys.platform == 'win32' else 'Ctrl-D'} ends the chat.")
    while True:
        click.echo("> ", nl=False, err=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()


def _show(chunk: Json) -> None:
    for choice in chunk.get("choices") or ():
        delta = choice.get("delta") or {}
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            click.secho(thought, nl=False, err=True, dim=True)
        click.echo(delta.get("content") or "", nl=False)


@command(optional())
def chat(call: Call, name: str | None) -> None:
    """Talk to a deployment. Answers go to stdout, and reasoning to stderr.

    \b
      infer-cli chat -m 'What is the capital of France?'
    """
    if name and " " in name:
        raise click.UsageError(f"A question goes after -m: infer-cli chat -m {shlex.quote(name)}")
    deployment, history, as_json = call.deployment(name), [], call.screen.get("json")
    for turn in _turns(call.console, call.screen.get("message")):
        history.append({"role": "user", "content": turn})
        reply = deployment.chat(history, (lambda _: None) if as_json else _show, **call.options)
        click.echo(json.dumps(reply) if as_json else "")
        if reply.choices[0].finish_reason == "length":
            call.console.note("(The reply ran out of tokens.)")
        history.append({"role": "assistant", "content": reply.choices[0].message.content or ""})


@contextlib.contextmanager
def _until_interrupted() -> Iterator[None]:
    """Ctrl-C is how these commands are meant to end."""
    try:
        with interrupts.watched():
            yield
    except KeyboardInterrupt:
        interrupts.handled()


@command(optional())
def logs(call: Call, name: str | None) -> None:
    """Show the end of a deployment's log."""
    if not call.screen.get("follow"):
        call.run(call.session.logs, name, view=lambda found: "\n".join(found.lines))
        return
    if call.screen.get("json"):
        raise click.UsageError("Give --follow or --json, not both.")
    with _until_interrupted():
        for line in call.deployment(name).follow_logs(**call.options):
            click.echo(line)


class _TakesCommand(Command):
    """click drops the `--`, and with it the difference between a name and a command."""

    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        at = words.index("--") if "--" in words else len(words)
        context.meta["command"] = words[at + 1 :]
        return super().parse_args(context, words[:at])


@command(optional(), click.Argument(["command"], nargs=-1), cls=_TakesCommand)
def ssh(call: Call, name: str | None, words: tuple[str, ...]) -> None:
    """Open a shell on the host, or run one command there.

    \b
      infer-cli ssh
      infer-cli ssh -- free -g
    """
    from infer_cli.cli import terminal

    # As with ssh itself, the words are joined for the host's shell.
    line = " ".join([*words, *click.get_current_context().meta["command"]])
    with call.deployment(name).ssh(**call.options) as transport:
        status = terminal.run(transport, line or None)
    if status < 0:
        raise InferError("The connection to the host was lost.")
    raise click.exceptions.Exit(status)


@command(optional())
def tunnel(call: Call, name: str | None) -> None:
    """Serve a deployment at plain localhost URLs, until Ctrl-C."""
    deployment = call.deployment(name)
    with _until_interrupted(), deployment.tunnel(**call.options) as urls:
        webui = f"\nOpen WebUI: {urls.webui_url}" if "webui_url" in urls else ""
        call.show(urls, lambda _: f"API: {urls.base_url}{webui}")
        call.console.note(
            f"`infer-cli env {deployment.name} --tunnel` has the key and any password."
        )
        while True:
            time.sleep(60)
