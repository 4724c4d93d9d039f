"""Ollama's part of a boot."""

from __future__ import annotations

import re
from pathlib import Path

from infer_cli.runtime.agent.host import ETC, Host, output, start
from infer_cli.runtime.agent.stage import show_progress
from infer_cli.runtime.agent.steps import ENGINE_UNIT
from infer_cli.runtime.ollama import api


def pull(host: Host) -> None:
    config = host.config
    url, model, folder = config["ollama_url"], config["model"], Path(config["models"])
    start(ENGINE_UNIT, lambda: api.get(f"{url}/api/version"), "Ollama did not start")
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
