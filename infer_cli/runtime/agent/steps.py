"""The steps of a boot that start the engine and put it on the network. Each can be run again."""

from __future__ import annotations

import re
import ssl
import time
from functools import partial
from pathlib import Path

from infer_cli.errors import StepError
from infer_cli.http import probe
from infer_cli.naming import READY_TAG
from infer_cli.runtime.agent.host import ETC, RUN, Host, api_key, output, start
from infer_cli.runtime.agent.keys import proxy_key
from infer_cli.runtime.agent.retune import UNIT, engine_command
from infer_cli.runtime.agent.stage import show_progress
from infer_cli.runtime.ollama import api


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
    copies, model = host.copies, host.config["model"]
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

    command, wanted = engine_command(), host.config["cpu_features"]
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


def pull(host: Host) -> None:
    """Start Ollama, give it the model, and start its adapter."""
    config = host.config
    url, model, folder = config["ollama_url"], config["model"], Path(config["models"])
    start(UNIT, lambda: api.get(f"{url}/api/version"), "Ollama did not start")
    if not api.has(url, model):
        if config["tag"]:
            source = api.pull(url, config["registry_url"], config["tag"], show_progress())
        else:
            source = api.link(folder, min(folder.glob("*.gguf")))
        placed = "" if config["gpus"] else (ETC / "placement.env").read_text()
        threads = re.search(r"THREADS=(\d+)", placed)
        api.create(
            url, model, source | config["ollama_model"], int(threads[1]) if threads else None
        )
    api.load(url, model)
    api.check_words(url, model)
    for loaded in api.get(f"{url}/api/ps")["models"] if config["gpus"] else ():
        if loaded["size_vram"] < loaded["size"]:
            print("Warning: part of the model runs on the CPU. A smaller --context is faster.")
    output("systemctl", "start", "infer-adapter.service")
