"""Restart an engine that has work and has stopped doing it. systemd restarts one that dies."""

from __future__ import annotations

import time
from http.client import HTTPException

from infer_cli.http import probe
from infer_cli.runtime.agent.host import Host, api_key, output
from infer_cli.runtime.agent.steps import ENGINE_UNIT


def glance(host: Host, patience: float, last: list[str]) -> tuple[bool, list[str]]:
    try:
        # llama.cpp answers only between batches of a prompt, and those can be slow.
        with probe.call(f"{host.config['engine_url']}/metrics", api_key(), None, patience) as reply:
            return probe.activity(reply.read().decode())
    except (OSError, HTTPException) as error:
        # One that is loading refuses us. Only silence means that it has work.
        return "timed out" in str(error), last


def run(host: Host) -> None:
    limit, since = host.config["stall_seconds"], time.monotonic()
    counters: list[str] = []
    while True:
        busy, now = glance(host, limit, counters)
        if not busy or now != counters:
            since, counters = time.monotonic(), now
        elif time.monotonic() - since > limit:
            output("systemctl", "kill", "--signal=KILL", ENGINE_UNIT)
            host.report("watch", "done", lines=["The engine made no progress, and was restarted."])
            since = time.monotonic()
        time.sleep(min(limit / 10, 30))
