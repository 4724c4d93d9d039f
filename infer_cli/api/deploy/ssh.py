"""Reach a deployment's hosts over SSH: `ssh`, `tunnel` and `logs --follow`."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import paramiko

from infer_cli.api.call import Context
from infer_cli.api.results import TunnelUrls
from infer_cli.aws.connect import ssh
from infer_cli.aws.connect.tunnel import Tunnel
from infer_cli.aws.deployment import remote_of
from infer_cli.deployment.base import LIVE, Deployment
from infer_cli.errors import InferError
from infer_cli.naming import PLAIN_PORT, WEBUI_PORT
from infer_cli.reporting import Reporter

RETRY_SECONDS = 2
_JOURNAL = "journalctl --no-pager --follow -o cat -n {lines} -u 'infer-*'"


@contextmanager
def connection(deployment: Deployment, instance: str | None) -> Iterator[paramiko.Transport]:
    remote = remote_of(deployment)
    with ssh.connect(remote, ssh.reachable(remote, instance)[0]) as transport:
        yield transport


@contextmanager
def tunnel(
    context: Context, deployment: Deployment, port: int, webui_port: int
) -> Iterator[TunnelUrls]:
    """Open local ports that follow the deployment's name, even through `down` and a new `up`."""
    record = remote_of(deployment).whole_record()
    context.watched.append(deployment)
    opened = Tunnel(lambda: remote_of(context.registry.pick(deployment.name)), context.reporter)
    with closing(opened):
        urls = {"base_url": f"http://127.0.0.1:{opened.listen(port, PLAIN_PORT)}/v1"}
        if record.webui_secret:
            urls["webui_url"] = f"http://127.0.0.1:{opened.listen(webui_port, WEBUI_PORT)}"
        opened.mend()
        threading.Thread(target=opened.follow, daemon=True).start()
        yield TunnelUrls({"name": deployment.name, **urls})


def _journal(deployment: Deployment, lines: int) -> Iterator[str]:
    with connection(deployment, None) as transport:
        channel = transport.open_session()
        channel.set_combine_stderr(True)
        channel.exec_command(_JOURNAL.format(lines=lines))
        for line in channel.makefile("rb"):
            yield line.decode(errors="replace").rstrip("\n")


def follow_logs(deployment: Deployment, lines: int, reporter: Reporter) -> Iterator[str]:
    """Yield a ready host's own journal, and the stored log while there is no such host."""
    seen, complaint = max(len(deployment.logs()) - lines, 0), None
    while True:
        try:
            status, everything = deployment.status(), deployment.logs()
        except FileNotFoundError:  # a local deployment's log is removed with it
            return reporter.note(f"{deployment.name} has been removed.")
        yield from everything[seen:]
        seen = len(everything)
        if status.state not in LIVE:
            return reporter.note(f"{status.name} is {status.state}.")
        if status.where != "local" and status.state != "starting":
            try:
                yield from _journal(deployment, lines)
            except InferError as error:
                if str(error) != complaint:
                    reporter.note(complaint := str(error))
        time.sleep(RETRY_SECONDS)
