"""Watch the engine's metrics: count what it serves, and restart it if it has work and stalls.

systemd restarts one that dies.
"""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Sequence
from http.client import HTTPException
from typing import NamedTuple

from infer_cli.http import probe
from infer_cli.runtime import metrics
from infer_cli.runtime.agent.host import RUN, Copy, Host, api_key, output

STATUSES = RUN / "statuses"  # the proxy adds a line for each request
_IN_ENGINES = {
    metrics.INPUT_TOKENS: "prompt_tokens_total",
    metrics.OUTPUT_TOKENS: "tokens_predicted_total|generation_tokens_total|chunks_total",
    metrics.WAITING: "requests_deferred|num_requests_waiting",
    metrics.IN_FLIGHT: "requests_(?:processing|deferred)|num_requests_(?:running|waiting)",
}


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


def figures(text: str) -> dict[str, float]:
    """Read our metrics from an engine's, which are in Prometheus's format."""
    return {
        name: sum(map(float, re.findall(rf"(?m)^\w+:(?:{theirs})(?:{{.*}})? (\S+)$", text)))
        for name, theirs in _IN_ENGINES.items()
    }


class Usage:
    """Counts what this host serves, and sends that to CloudWatch once a minute."""

    def __init__(self, host: Host) -> None:
        self._host, self._looks = host, 0
        self._minute: float | None = None
        self._sums = dict.fromkeys((*metrics.COUNTS, *metrics.LEVELS), 0.0)
        self._last: dict[int, dict[str, float]] = {}

    def _count_requests(self) -> None:
        with STATUSES.open("a+") as log:
            log.seek(0)
            statuses = log.read().split()
            log.truncate(0)
        self._sums[metrics.REQUESTS] += len(statuses)
        # 499 is for a client that hung up.
        self._sums[metrics.ERRORS] += sum(code >= "400" and code != "499" for code in statuses)

    def _send(self) -> None:
        values = {name: self._sums[name] for name in metrics.COUNTS}
        values |= {name: self._sums[name] / self._looks for name in metrics.LEVELS}
        self._sums, self._looks = dict.fromkeys(values, 0), 0
        whose = metrics.dimensions(self._host.config["name"])
        data = [{"MetricName": n, "Value": v, "Dimensions": whose} for n, v in values.items()]
        request = {"Namespace": metrics.NAMESPACE, "MetricData": data}
        self._host.aws("cloudwatch put-metric-data", request)

    def add(self, texts: Sequence[str], now: float) -> None:
        """Add a reading of each copy's metrics. A silent copy counts as unchanged."""
        for number, text in enumerate(texts):
            before = self._last.get(number, figures(""))
            found = self._last[number] = figures(text) if text else before
            for name, value in found.items():
                # A counter starts again from 0 with its engine.
                counted = name in metrics.COUNTS and value >= before[name]
                self._sums[name] += value - before[name] if counted else value
        self._looks, minute = self._looks + 1, now // 60
        due, self._minute = self._minute not in (None, minute), minute
        if due:
            self._count_requests()
            self._send()
