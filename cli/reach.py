"""`ssh`, `tunnel` and `logs`."""

import contextlib
import time

import click

from infer_cli.api.registry import Registry
from infer_cli.cli import flags
from infer_cli.cli.console import Console
from infer_cli.cli.usage import Command
from infer_cli.deployment.base import LIVE, Deployment
from infer_cli.errors import InferError
from infer_cli.naming import PLAIN_PORT, WEBUI_PORT

RETRY_SECONDS = 2
JOURNAL = "journalctl --no-pager --follow -o cat -n {lines} -u 'infer-*'"
_PORT = click.IntRange(1, 65535)


class _TakesCommand(Command):
    """click drops the `--`, and with it the difference between a name and a command."""

    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        at = words.index("--") if "--" in words else len(words)
        context.meta["command"] = words[at + 1 :]
        return super().parse_args(context, words[:at])


@click.command(cls=_TakesCommand)
@flags.name
@click.argument("command", nargs=-1)
@click.option("--instance", metavar="ID", help="Which host of a fleet, as `status` lists them.")
@flags.where
def ssh(
    console: Console,
    registry: Registry,
    name: str | None,
    command: tuple[str, ...],
    instance: str | None,
) -> None:
    """Open a shell on the host, or run one command there.

    \b
      infer-cli ssh
      infer-cli ssh -- free -g
    """
    from infer_cli.aws.deployment import remote_of
    from infer_cli.aws.ssh import connect, reachable
    from infer_cli.cli import terminal

    # As with ssh itself, the words are joined for the host's shell.
    line = " ".join([*command, *click.get_current_context().meta["command"]])
    remote = remote_of(registry.pick(name))
    with connect(remote, reachable(remote, instance)[0]) as transport:
        status = terminal.run(transport, line or None)
    if status < 0:
        raise InferError("The connection to the host was lost.")
    raise click.exceptions.Exit(status)


@click.command(cls=Command)
@flags.name
@click.option(
    "--port", type=_PORT, metavar="N", default=PLAIN_PORT, help=f"For the API [{PLAIN_PORT}]."
)
@click.option(
    "--webui-port",
    type=_PORT,
    metavar="N",
    default=WEBUI_PORT,
    help=f"For the web UI [{WEBUI_PORT}].",
)
@flags.as_json
@flags.where
def tunnel(
    console: Console,
    registry: Registry,
    name: str | None,
    port: int,
    webui_port: int,
    as_json: bool,
) -> None:
    """Serve a deployment at plain localhost URLs, until Ctrl-C."""
    from infer_cli.aws.deployment import remote_of
    from infer_cli.aws.tunnel import Tunnel

    deployment = registry.pick(name)
    record = remote_of(deployment).whole_record()
    console.watched.append(deployment)
    way = Tunnel(lambda: remote_of(registry.pick(deployment.name)), console)
    with contextlib.closing(way), contextlib.suppress(KeyboardInterrupt):
        urls = {"base_url": f"http://127.0.0.1:{way.listen(port, PLAIN_PORT)}/v1"}
        text = f"API: {urls['base_url']}"
        if record.webui_secret:
            urls["webui_url"] = f"http://127.0.0.1:{way.listen(webui_port, WEBUI_PORT)}"
            text += f"\nOpen WebUI: {urls['webui_url']}"
        way.mend()
        console.result(text, {"name": deployment.name, **urls}, as_json)
        console.note(f"`infer-cli env {deployment.name} --tunnel` has the key and any password.")
        way.follow()


def _follow_host(deployment: Deployment, lines: int) -> None:
    from infer_cli.aws.deployment import remote_of
    from infer_cli.aws.ssh import connect
    from infer_cli.cli import terminal

    with connect(remote_of(deployment)) as transport:
        terminal.run(transport, JOURNAL.format(lines=lines), with_input=False)


def _follow(deployment: Deployment, console: Console, lines: int) -> None:
    """A ready host's own journal. Until then, and between hosts, the stored log."""
    seen, complaint = max(len(deployment.logs()) - lines, 0), None
    while True:
        try:
            status, everything = deployment.status(), deployment.logs()
        except FileNotFoundError:  # a local deployment's log goes with it
            return console.note(f"{deployment.name} has been removed.")
        for line in everything[seen:]:
            click.echo(line)
        seen = len(everything)
        if status.state not in LIVE:
            return console.note(f"{status.name} is {status.state}.")
        if status.where != "local" and status.state != "starting":
            try:
                _follow_host(deployment, lines)
            except InferError as error:
                if str(error) != complaint:
                    console.note(complaint := str(error))
        time.sleep(RETRY_SECONDS)


@click.command(cls=Command)
@flags.name
@click.option(
    "--lines", "-n", type=click.IntRange(min=1), metavar="N", default=200, help="How many [200]."
)
@click.option(
    "--follow", "-f", is_flag=True, help="Go on, with the engine's own log, until Ctrl-C."
)
@flags.as_json
@flags.where
def logs(
    console: Console, registry: Registry, name: str | None, lines: int, follow: bool, as_json: bool
) -> None:
    """Show the end of a deployment's log."""
    if follow and as_json:
        raise click.UsageError("Give --follow or --json, not both.")
    if follow:
        with contextlib.suppress(KeyboardInterrupt):
            _follow(registry.pick(name), console, lines)
        return
    name, everything = registry.logs(name)
    console.result(
        "\n".join(everything[-lines:]), {"name": name, "lines": everything[-lines:]}, as_json
    )
