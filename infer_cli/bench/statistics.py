"""A run's figures, under llmperf's names and by its definitions."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

LLMPERF_VERSION = "2023-08-31"
PERCENTILES = (25, 50, 75, 90, 95, 99)
METRICS = (
    *("inter_token_latency_s", "ttft_s", "end_to_end_latency_s"),
    *("request_output_throughput_token_per_s", "number_input_tokens", "number_output_tokens"),
)


class Timing(NamedTuple):
    """One request. Output tokens include reasoning."""

    first_token_seconds: float = 0
    seconds: float = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    wanted_tokens: int = 0
    counted: bool = True
    """Whether the server counted the tokens. If not, input is guessed and chunks are counted."""
    error_code: int | None = None
    error: str = ""

    def record(self) -> dict[str, Any]:
        """Return llmperf's record of a request, whose inter-token latency includes the first."""
        values = (
            self.seconds / max(self.output_tokens, 1),
            self.first_token_seconds,
            self.seconds,
            self.output_tokens / self.seconds if self.seconds else 0,
            self.input_tokens,
            self.output_tokens,
        )
        return {"error_code": self.error_code, **dict(zip(METRICS, values, strict=True))}


def _describe(values: Sequence[float]) -> dict[str, float | None]:
    names = [*(f"quantiles_p{share}" for share in PERCENTILES), "mean", "min", "max", "stddev"]
    if len(values) < 2:
        return dict.fromkeys(names, values[0] if values else None) | {"stddev": None}
    cuts = statistics.quantiles(values, n=100, method="inclusive")
    found = [cuts[share - 1] for share in PERCENTILES]
    found += [statistics.fmean(values), min(values), max(values), statistics.stdev(values)]
    return dict(zip(names, found, strict=True))


def results(records: Sequence[Mapping[str, Any]], seconds: float) -> dict[str, Any]:
    """Compute llmperf's `results_` fields. Failed requests count only as errors."""
    done = [record for record in records if record["error_code"] is None]
    errors = Counter(float(r["error_code"]) for r in records if r["error_code"] is not None)
    found: dict[str, Any] = {
        f"{metric}_{name}": value
        for metric in METRICS
        for name, value in _describe([record[metric] for record in done]).items()
    }
    written = sum(record["number_output_tokens"] for record in done)
    found |= {
        "num_requests_started": len(records),
        "error_rate": errors.total() / max(len(records), 1),
        "number_errors": errors.total(),
        "error_code_frequency": str(dict(errors)),
        "mean_output_throughput_token_per_s": written / seconds,
        "num_completed_requests": len(done),
        "num_completed_requests_per_min": len(done) / seconds * 60,
    }
    return {f"results_{name}": value for name, value in found.items()}


def stream_rates(samples: Sequence[Timing]) -> tuple[float | None, float | None]:
    """Return the median tokens a second: of the uncached prompt, and after the first token."""
    streamed = [s for s in samples if s.error_code is None and s.seconds > s.first_token_seconds]
    read = [(s.input_tokens - s.cached_tokens) / s.first_token_seconds for s in streamed]
    written = [
        (s.output_tokens - 1) / (s.seconds - s.first_token_seconds)
        for s in streamed
        if s.output_tokens > 1
    ]
    return (
        statistics.median(read) if read else None,
        statistics.median(written) if written else None,
    )
