"""The steps that every boot has. Each is safe to run again."""

from __future__ import annotations

import ssl
import time
from functools import partial
from pathlib import Path

from infer_cli.errors import StepError
from infer_cli.http import probe
from infer_cli.naming import READY_TAG
from infer_cli.runtime.agent.host import ETC, RUN, Host, api_key, output, start, unit_property
from infer_cli.runtime.agent.keys import proxy_key
from infer_cli.runtime.copies import copies_in

ENGINE_UNIT = "infer-engine.service"


def address(host: Host) -> None:
    """Take the deployment's address. This drops open connections, so it comes first."""

    def attached() -> bool:
        try:
            return bool(host.metadata("public-ipv4") == host.config["address"])
        except OSError:
            return False

    if attached():
        return
    request = {"AllocationId": host.config["allocation_id"], "InstanceId": host.id}
    host.aws("ec2 associate-address", {**request, "AllowReassociation": True})
    for _ in range(120):
        if attached():
            return
        time.sleep(0.5)
    raise StepError("The Elastic IP did not attach within a minute")


def load(host: Host) -> None:
    copies, model = copies_in(host.config), host.config["model"]
    output("systemctl", "start", *(copy.unit for copy in copies))
    for unit, url in copies:
        answers = partial(probe.answers, f"{url}/v1", api_key(), model, None, host.config["embeds"])
        start(unit, answers, "The engine stopped while loading the model")
    if host.config["has_tokenize_routes"]:
        probe.check_tokenizer(copies[0].url, api_key())


def proxy(host: Host) -> None:
    """Start the proxy and the watchdog, get an answer through the proxy, and record what runs."""
    output("nginx", "-t", "-q", "-e", "stderr", "-c", str(ETC / "nginx.conf"))
    output("systemctl", "start", "infer-proxy.service", "infer-watchdog.service")
    trust = ssl.create_default_context(cafile=ETC / "tls.crt")
    trust.check_hostname = False  # the certificate names the public address
    model = host.config["model"]
    for _ in range(20):
        if probe.answers("https://127.0.0.1/v1", proxy_key(), model, trust, host.config["embeds"]):
            break
        time.sleep(0.5)
    else:
        raise StepError("The model does not answer through nginx")

    arguments = Path(f"/proc/{unit_property(ENGINE_UNIT, 'MainPID')}/cmdline").read_text()
    command, wanted = arguments.rstrip("\0").split("\0"), host.config["cpu_features"]
    features = probe.cpu_features(command[:1]) if wanted else None
    if lacking := [name for name in wanted if name not in (features or ())]:
        print(f"Warning: the engine runs without {', '.join(lacking)}, so it will be slower.")
    try:
        host.save_facts({**host.facts(), "engine_command": command, "cpu_features": features})
    except StepError as error:  # too long, or too many hosts at once
        print(f"Warning: {error}")


def announce(host: Host) -> None:
    host.tag(READY_TAG, "true")
    (RUN / "ready").touch()
    host.boot_ended()
