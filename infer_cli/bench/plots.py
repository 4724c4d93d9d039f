"""Lay runs out as plots: lines over a sweep, or else bars."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from infer_cli.bench.runs import Run

PLOTTED = {
    "results_mean_output_throughput_token_per_s": "Output tokens a second, in total",
    "results_num_completed_requests_per_min": "Requests a minute",
    "results_ttft_s_quantiles_p50": "Seconds to the first token, median",
    "results_end_to_end_latency_s_quantiles_p95": "Seconds for a request, 95th percentile",
    "usd_per_million_output_tokens": "Dollars a million output tokens",
    "usd_per_1000_requests": "Dollars for 1,000 requests",
}


class Series(NamedTuple):
    name: str
    points: list[tuple[int, float]]
    """Each is a place among the plot's `steps`, and a value."""


class Plot(NamedTuple):
    title: str
    axis: str
    steps: list[str]
    ticks: list[float]
    series: list[Series]
    bars: bool


def ticks(highest: float) -> list[float]:
    """Return round numbers from zero to just past the highest value."""
    unit = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 5 >= highest)
    return [step * at for at in range(math.ceil(highest / step) + 1)]


def _shape(run: Run) -> str:
    return f"{run.case.shape.input_tokens}/{run.case.shape.output_tokens}"


def plots(runs: Sequence[Run]) -> list[Plot]:
    threaded = any(run.case.threads for run in runs)
    levels = sorted({run.case.concurrency for run in runs})
    bars = not threaded and len(levels) == 1
    if bars:
        axis, places = "Input/output tokens", [_shape(run) for run in runs]
        steps = list(dict.fromkeys(places))
    else:
        numbers = [(run.case.threads or 0) if threaded else run.case.concurrency for run in runs]
        axis = "Threads" if threaded else "Requests at once"
        places = [str(number or "as is") for number in numbers]
        steps = [str(number or "as is") for number in sorted(set(numbers))]
    names = [
        run.served.name
        + (f", {_shape(run)}" if not bars and len(set(map(_shape, runs))) > 1 else "")
        + (f", {run.case.concurrency} at once" if threaded and levels[1:] else "")
        for run in runs
    ]
    found = []
    for field, title in PLOTTED.items():
        series = {name: Series(name, []) for name in names}
        for run, name, place in zip(runs, names, places, strict=True):
            if value := run.summary[field]:
                series[name].points.append((steps.index(place), value))
        if values := [value for one in series.values() for _, value in one.points]:
            found.append(Plot(title, axis, steps, ticks(max(values)), [*series.values()], bars))
    return found
