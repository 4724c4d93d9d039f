"""Restart an engine that has work and has stopped doing it. systemd restarts one that dies."""

from __future__ import annotations

import threading
import time
from http.client import HTTPException
from typing import NamedTuple

from infer_cli.http import probe
from infer_cli.runtime.agent.host import Copy, Host, api_key, output


class Activity(NamedTuple):
    busy: bool
    counters: list[str]
    text: str = ""  # all of the engine's metrics


def read_activity(copy: Copy, patience: float, last: list[str]) -> Activity:
    try:
        # llama.cpp answers only between batches of a prompt, and those can be slow.
        with probe.call(f"{copy.url}/metrics", api_key(), None, patience) as reply:
            text = reply.read().decode()
            return Activity(*probe.activity(text), text)
    except (OSError, HTTPException) as error:
        # One that is loading refuses us. Only silence means that it has work.
        return Activity("timed out" in str(error), last)


def _watch(host: Host, copy: Copy) -> None:
    limit, since = host.config["stall_seconds"], time.monotonic()
    counters: list[str] = []
    while True:
        busy, now, _ = read_activity(copy, limit, counters)
        if not busy or now != counters:
            since, counters = time.monotonic(), now
        elif time.monotonic() - since > limit:
            output("systemctl", "kill", "--signal=KILL", copy.unit)
            said = f"{copy.unit} made no progress, and was restarted."
            host.report("watchdog", "done", lines=[said])
            since = time.monotonic()
        time.sleep(min(limit / 10, 30))


def run(host: Host) -> None:
    """Watch every copy. End if any copy's thread does, so that systemd starts them all again."""
    watches = [threading.Thread(target=_watch, args=(host, c), daemon=True) for c in host.copies]
    for watch in watches:
        watch.start()
    while all(watch.is_alive() for watch in watches):
        time.sleep(1)
