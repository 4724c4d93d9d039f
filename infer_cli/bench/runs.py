"""What was measured, on what, and what it costs."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from infer_cli.bench import statistics
from infer_cli.bench.load import LoadResult
from infer_cli.bench.prompts import RequestShape
from infer_cli.planning.measured import Measurement, Subject
from infer_cli.reporting import dollars

FEWEST_REQUESTS, UNKNOWN_SLOTS = 4, 16
SHORTEST_PROMPT_FOR_A_RATE = 128
"""In tokens. The wait for a shorter prompt's first token is mostly the network's."""


class BenchSubject(NamedTuple):
    """What is measured. Of a plain URL, only the name and the model are known."""

    name: str
    model: str
    engine: str | None = None
    quant: str | None = None
    instance_type: str | None = None
    hosts: int = 1
    purchase: str | None = None
    usd_per_hour: float | None = None
    parallel: int | None = None
    context: int | None = None

    def describe(self) -> str:
        hosts = self.instance_type and f"{self.hosts} x {self.instance_type}"
        price = f"{dollars(self.usd_per_hour)} an hour" if self.usd_per_hour else None
        slots = f"{self.parallel} slots" if self.parallel else None
        known = filter(None, (self.quant, self.engine, slots, hosts, self.purchase, price))
        return f"{self.name}: {', '.join([self.model, *known])}."


class Case(NamedTuple):
    shape: RequestShape
    concurrency: int
    requests: int
    title: str | None = None
    threads: int | None = None


def cases_for(
    served: BenchSubject,
    shapes: Sequence[tuple[str | None, RequestShape]],
    levels: Sequence[int],
    requests: int | None,
) -> list[Case]:
    """List the cases to run. None has more requests in flight than it has requests."""
    slots = served.parallel or UNKNOWN_SLOTS
    sweep = levels or [1, max(slots // 4, 1) * served.hosts, slots * served.hosts]
    return [
        Case(shape, level, requests or max(2 * level, FEWEST_REQUESTS), title)
        for title, shape in shapes
        for level in sorted({min(level, requests or level) for level in sweep})
    ]


class Run:
    def __init__(
        self, served: BenchSubject, case: Case, outcome: LoadResult, timestamp: int
    ) -> None:
        self.served, self.case, self.timestamp = served, case, timestamp
        self.samples, self.seconds = outcome
        self.done = [sample for sample in self.samples if sample.error_code is None]
        self.short = sum(sample.output_tokens < sample.wanted_tokens for sample in self.done)

    def _usd_for(self, wanted: int, made: int) -> float | None:
        price = self.served.usd_per_hour
        return price * self.seconds / 3600 * wanted / made if price is not None and made else None

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The run's figures: llmperf's fields, then ours."""
        served, shape = self.served, self.case.shape
        read = sum(sample.input_tokens for sample in self.done)
        written = sum(sample.output_tokens for sample in self.done)
        name = f"{served.model}_{shape.input_tokens}_{shape.output_tokens}_summary"
        prompt_rate, generation_rate = statistics.stream_rates(self.samples)
        return {
            "version": statistics.LLMPERF_VERSION,
            "name": re.sub(r"[^\w-]+", "-", name),
            "model": served.model,
            "mean_input_tokens": shape.input_tokens,
            "stddev_input_tokens": 0,
            "mean_output_tokens": shape.output_tokens,
            "stddev_output_tokens": 0,
            "num_concurrent_requests": self.case.concurrency,
            **statistics.results([sample.record() for sample in self.samples], self.seconds),
            "timestamp": self.timestamp,
            "deployment": served.name,
            **{key: value for key, value in served._asdict().items() if key != "name"},
            "case": self.case.title,
            "threads": self.case.threads,
            "shared_tokens": shape.shared_tokens,
            "seconds": self.seconds,
            "prompt_tokens_per_s": prompt_rate,
            "generation_tokens_per_s": generation_rate,
            "cached_share": sum(sample.cached_tokens for sample in self.done) / max(read, 1),
            "short_replies": self.short,
            "usd_per_million_output_tokens": self._usd_for(10**6, written),
            "usd_per_1000_requests": self._usd_for(1000, len(self.done)),
            "basis": "measured",
        }

    def caveats(self) -> list[str]:
        errors = Counter(sample.error for sample in self.samples if sample.error_code is not None)
        found = [f"{count} failed: {error}" for error, count in errors.most_common(3)]
        if self.short:
            found.append(
                f"{self.short} of {len(self.done)} replies were shorter than asked: this server "
                "cannot be held to a length, so its requests a minute are too high."
            )
        if not all(sample.counted for sample in self.done):
            found.append("It counts no tokens, so the input is estimated and chunks are counted.")
        return found

    def measurement(self) -> Measurement | None:
        """Return what the planner can use: one host at its own settings, with no failure."""
        served, shape, figures = self.served, self.case.shape, self.summary
        if not (served.instance_type and served.engine and served.quant and served.parallel):
            return None
        if self.case.threads or shape.shared_tokens or len(self.done) < self.case.requests:
            return None
        # A host with no request to serve, or with fewer than another, would spoil the mean.
        if self.case.concurrency % served.hosts and self.case.concurrency != 1:
            return None
        hosts = min(served.hosts, self.case.concurrency)
        long = shape.input_tokens >= SHORTEST_PROMPT_FOR_A_RATE
        return Measurement(
            subject=Subject(served.model, served.engine, served.quant, served.instance_type),
            parallel=served.parallel,
            concurrency=self.case.concurrency // hosts,
            input_tokens=round(figures["results_number_input_tokens_mean"]),
            output_tokens=round(figures["results_number_output_tokens_mean"]),
            requests_per_minute=figures["results_num_completed_requests_per_min"] / hosts,
            prompt_tokens_per_second=figures["prompt_tokens_per_s"] if long else None,
            generation_tokens_per_second=figures["generation_tokens_per_s"],
            timestamp=self.timestamp,
        )
