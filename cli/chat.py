"""`chat`."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing

import click

from infer_cli.api.registry import Registry
from infer_cli.cli import flags
from infer_cli.cli.console import Console
from infer_cli.cli.usage import Command
from infer_cli.errors import BadInput, InferError
from infer_cli.http.client import CHAT, Client, Json, NoReply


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


@click.command(cls=Command)
@flags.name
@click.option("--message", "-m", help="Ask this and exit. Piped text does the same.")
@click.option("--system", help="A system message.")
@click.option("--max-tokens", type=click.IntRange(min=1), metavar="N", help="The longest reply.")
@click.option(
    "--temperature", type=click.FloatRange(0, 2), metavar="T", help="0 picks the likeliest words."
)
@flags.as_json
@flags.where
def chat(
    console: Console,
    registry: Registry,
    name: str | None,
    message: str | None,
    system: str | None,
    as_json: bool,
    **sampling: float | None,
) -> None:
    """Talk to a deployment. Answers go to stdout, and reasoning to stderr.

    \b
      infer-cli chat -m 'What is the capital of France?'
    """
    if name and " " in name:
        raise click.UsageError(f"A question goes after -m: infer-cli chat -m {shlex.quote(name)}")
    deployment = registry.pick(name)
    hint = f"See `infer-cli status {deployment.name}`."
    history = [{"role": "system", "content": system}] if system else []
    given = {key: value for key, value in sampling.items() if value is not None}
    with closing(Client(deployment.endpoint())) as client:
        for turn in _turns(console, message):
            history.append({"role": "user", "content": turn})
            body = {"messages": history, **given}
            try:
                reply = client.complete(CHAT, body, (lambda _: None) if as_json else _show)
            except NoReply as error:
                raise InferError(
                    f"{deployment.name} did not answer: {error}.",
                    deployment.status().detail or hint,
                ) from None
            if reply.status != 200:
                raise InferError(f"{deployment.name} refused. {reply.complaint}", hint)
            click.echo(json.dumps(reply.body) if as_json else "")
            choice = reply.body["choices"][0]
            if choice["finish_reason"] == "length":
                console.note("(The reply ran out of tokens.)")
            history.append({"role": "assistant", "content": choice["message"]["content"] or ""})
