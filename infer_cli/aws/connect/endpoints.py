"""The ways to a deployment's model: their addresses, key and certificate."""

import atexit
import json
import random
import threading
from contextlib import ExitStack
from functools import cached_property

from infer_cli.aws.remote import RemoteStack
from infer_cli.deployment.base import problem_reaching, variables
from infer_cli.errors import InferError
from infer_cli.http.endpoint import Endpoint
from infer_cli.naming import PLAIN_PORT, TUNNEL_URL, WEBUI_EMAIL
from infer_cli.reporting import Reporter
from infer_cli.runtime.observed import HostState


class EndpointResolver:
    def __init__(self, remote: RemoteStack) -> None:
        self.remote, self.name = remote, remote.names.name
        self._opened = ExitStack()

    def close(self) -> None:
        """Close the tunnel, if one was needed."""
        self._opened.close()

    def _secret(self, arn: str) -> str:
        if value := self.remote.secret(arn):
            return value
        raise InferError(
            f"{self.name} has no certificate yet: its first host makes one while it boots.",
            f"See `infer-cli status {self.name}`.",
        )

    @cached_property
    def _own_tunnel_url(self) -> str:
        from infer_cli.aws.connect.tunnel import Tunnel

        tunnel = Tunnel(lambda: self.remote, Reporter())
        port = tunnel.listen(0, PLAIN_PORT)
        tunnel.connect()
        atexit.register(tunnel.close)
        self._opened.callback(tunnel.close)
        threading.Thread(target=tunnel.follow, daemon=True).start()
        return f"http://127.0.0.1:{port}/v1"

    @cached_property
    def _key(self) -> str:
        return self._secret(self.remote.whole_record().key_secret)

    @cached_property
    def _certificate(self) -> str:
        pair = json.loads(self._secret(self.remote.whole_record().certificate_secret))
        return str(pair["certificate"])

    def _direct(self, hosts: list[HostState]) -> list[Endpoint]:
        """List the endpoints that need no tunnel.

        A fleet's hosts share one certificate, which cannot name their addresses.
        """
        record = self.remote.whole_record()
        urls = [f"https://{host.address}/v1" for host in hosts if host.serves and host.address]
        return [
            Endpoint(url, self._key, record.serving.model, self._certificate, bool(record.fleet))
            for url in (urls if record.fleet else [record.base_url])
        ]

    def endpoints(self) -> tuple[list[Endpoint], int]:
        record = self.remote.whole_record()
        hosts = self.remote.instances() if record.fleet else []
        count = sum(host.serves for host in hosts) if record.fleet else 1
        if record.private:
            return [Endpoint(self._own_tunnel_url, self._key, record.serving.model)], count
        return self._direct(hosts), count

    def endpoint(self) -> Endpoint:
        if found := self.endpoints()[0]:
            return random.choice(found)
        raise InferError(
            f"No host of {self.name} is ready.", f"See `infer-cli status {self.name}`."
        )

    def exports(self, tunnelled: bool) -> dict[str, str]:
        record = self.remote.whole_record()
        if tunnelled or record.private or record.fleet:
            url = TUNNEL_URL if tunnelled else record.base_url
            # Its load balancer passes TLS through, unless it has the user's certificate.
            ours = record.internal and not (
                tunnelled or (record.fleet and record.fleet.certificate_arn)
            )
            certificate = self._certificate if ours else None
            found = variables(Endpoint(url, self._key, record.serving.model, certificate))
        else:
            found = variables(self.endpoint())
        if record.webui_secret:
            found.update(WEBUI_EMAIL=WEBUI_EMAIL, WEBUI_PASSWORD=self._secret(record.webui_secret))
        return found

    def problem_with(self, hosts: list[HostState]) -> str | None:
        """Say why the hosts do not answer, or return None if one of the first three does."""
        problem: str | None = "it has no public address"
        for endpoint in self._direct(hosts)[:3]:
            if not (problem := problem_reaching(endpoint)):
                break
        return problem
