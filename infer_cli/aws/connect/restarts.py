"""Restart a host's engine over SSH."""

import json
import shlex
from importlib.resources import files
from typing import Any

from infer_cli.aws.connect import ssh
from infer_cli.aws.connect.tunnel import Tunnel
from infer_cli.aws.remote import RemoteStack
from infer_cli.deployment.base import DidNotStart
from infer_cli.engines.tuning import Started
from infer_cli.errors import InferError
from infer_cli.http.endpoint import Endpoint
from infer_cli.reporting import Reporter, indent
from infer_cli.runtime.observed import HostState
from infer_cli.runtime.parameters import storable
from infer_cli.userdata.files import ENGINE_PORT

MOST_STORED = 4096


class HostEngine:
    """The engine on one host. A fleet's other hosts of its type take the settings that are kept."""

    def __init__(self, remote: RemoteStack, reporter: Reporter) -> None:
        self._remote, self._reporter = remote, reporter
        record = remote.whole_record()
        self._hosts = sorted(
            ssh.reachable(remote), key=lambda host: host.instance_type != record.instance_type
        )
        self.instance_type: str | None = self._hosts[0].instance_type
        self._key: str = self._reply(self._hosts[0], "key")["key"]
        self._tunnel = Tunnel(lambda: remote, reporter, self._hosts[0].id)
        self._port = self._tunnel.listen(0, ENGINE_PORT)

    def close(self) -> None:
        self._tunnel.close()

    def endpoint(self) -> Endpoint:
        model = self._remote.whole_record().serving.model
        return Endpoint(f"http://127.0.0.1:{self._port}/v1", self._key, model)

    def _reply(self, host: HostState, *words: str) -> dict[str, Any]:
        with ssh.connect(self._remote, host) as transport:
            channel = transport.open_session()
            channel.set_combine_stderr(True)
            channel.exec_command(shlex.join(["sudo", "-n", "python3", "-", *words]))
            channel.sendall((files("infer_cli.runtime.agent") / "retune.py").read_bytes())
            channel.shutdown_write()
            lines = channel.makefile("rb").read().decode(errors="replace").splitlines()
            failed = channel.recv_exit_status()
        name = self._remote.names.name
        if failed:
            raise InferError(
                f"The engine of {name} could not be reached or restarted.\n{indent(lines[-1:])}",
                f"See `infer-cli status {name}`.",
            )
        reply: dict[str, Any] = json.loads(lines[-1])
        if reply.get("unsupported"):
            raise InferError(
                f"{name} was deployed by an earlier infer-cli, whose settings are fixed.",
                "Remove it and start it again.",
            )
        if "failed" in reply:
            said = f"The engine did not start.\n{indent(reply['failed'])}"
            if reply["went_back"]:
                raise DidNotStart(said)
            raise InferError(said, f"Nor did it start as before. See `infer-cli logs {name}`.")
        return reply

    def _ask(self, host: HostState, *words: str) -> Started:
        return Started(**self._reply(host, *words))

    def started(self) -> Started:
        return self._ask(self._hosts[0], "show")

    def restart(self, words: list[str]) -> Started:
        return self._ask(self._hosts[0], "start", *words)

    def keep(self, started: Started) -> None:
        """Store the settings for later boots, and apply them to the other hosts and copies."""
        remote = self._remote
        facts = remote.json_parameter(remote.names.facts)
        facts["tuned"] = {**facts.get("tuned", {}), self.instance_type: " ".join(started.tuned)}
        value = storable(facts | {"engine_command": started.command})
        value = value if len(value) <= MOST_STORED else storable(facts)
        remote.put_parameter(remote.names.facts, value)
        several = remote.whole_record().serving.copies > 1
        for host in self._hosts:
            if host.instance_type == self.instance_type:
                try:
                    is_other = host is not self._hosts[0]
                    if is_other and self._ask(host, "show").tuned != started.tuned:
                        self._ask(host, "start", *started.tuned)
                    if several:
                        self._ask(host, "spread")
                except InferError as error:
                    self._reporter.note(f"{host.id} keeps its settings. {error.message}")
