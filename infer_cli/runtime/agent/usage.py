"""Count what this host serves, and send that to CloudWatch once a minute."""

from __future__ import annotations

import re
from collections.abc import Sequence

from infer_cli.runtime import metrics
from infer_cli.runtime.agent.host import RUN, Host

STATUSES = RUN / "statuses"  # the proxy adds a line for each request
_IN_ENGINES = {
    metrics.INPUT_TOKENS: "prompt_tokens_total",
    metrics.OUTPUT_TOKENS: "tokens_predicted_total|generation_tokens_total|chunks_total",
    metrics.WAITING: "requests_deferred|num_requests_waiting",
    metrics.IN_FLIGHT: "requests_(?:processing|deferred)|num_requests_(?:running|waiting)",
}


def figures(text: str) -> dict[str, float]:
    """Read our metrics from an engine's, which are in Prometheus's format."""
    return {
        name: sum(map(float, re.findall(rf"(?m)^\w+:(?:{theirs})(?:{{.*}})? (\S+)$", text)))
        for name, theirs in _IN_ENGINES.items()
    }


class Usage:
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
