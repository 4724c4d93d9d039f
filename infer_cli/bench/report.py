"""`bench`'s results as plots, tables and JSON, and as one HTML page that needs no other file."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from infer_cli.bench.runs import Case, Run
from infer_cli.bench.suites import Comparison
from infer_cli.reporting import dollars, figure, html_page, moment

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
    """Lay runs out as lines over a sweep, or else as bars."""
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


class ReportTable(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[object]]
    notes: list[str]


def label(case: Case) -> str:
    threads = f", {case.threads} threads" if case.threads else ""
    shape = f"{case.shape.input_tokens} in, {case.shape.output_tokens} out"
    return f"{shape}, {case.concurrency} at once{threads}"


def _shown(value: float | None, show: Callable[[float], str] = figure) -> str | None:
    return None if value is None else show(value)


def _row(run: Run, several: bool) -> dict[str, object]:
    served, case, found = run.served, run.case, run.summary
    who = {
        "NAME": served.name,
        "MODEL": served.model,
        "QUANT": served.quant,
        "HOSTS": served.instance_type and f"{served.hosts} x {served.instance_type}",
        "PURCHASE": served.purchase,
    }

    def spread(metric: str) -> str | None:
        values = [found[f"results_{metric}_quantiles_p{share}"] for share in (50, 95)]
        return " / ".join(map(figure, values)) if run.done else None

    return {
        **(who if several else {}),
        "CASE": case.title,
        "IN": case.shape.input_tokens,
        "OUT": case.shape.output_tokens,
        "AT ONCE": case.concurrency,
        "THREADS": case.threads,
        "FIRST TOKEN": spread("ttft_s"),
        "LATENCY": spread("end_to_end_latency_s"),
        "READ": _shown(found["prompt_tokens_per_s"]),
        "EACH": _shown(found["generation_tokens_per_s"]),
        "TOTAL": _shown(found["results_mean_output_throughput_token_per_s"]),
        "REQ/MIN": _shown(found["results_num_completed_requests_per_min"]),
        "$/M OUT": _shown(found["usd_per_million_output_tokens"], dollars),
        "$/1000 REQ": _shown(found["usd_per_1000_requests"], dollars),
        "FAILED": found["results_number_errors"] or None,
    }


def _measured(runs: Sequence[Run]) -> ReportTable:
    everyone = list(dict.fromkeys(run.served for run in runs))
    # Side by side, so that the same work is compared.
    shapes = list(dict.fromkeys(run.case.shape for run in runs))
    ordered = sorted(runs, key=lambda run: (shapes.index(run.case.shape), run.case.concurrency))
    rows = [_row(run, len(everyone) > 1) for run in ordered]
    columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    notes = [served.describe() for served in everyone]
    notes += [
        "FIRST TOKEN and LATENCY are seconds: the median / the 95th percentile.",
        "READ and EACH are the median request's input and output tokens a second. TOTAL is the "
        "output of all, over the whole run.",
    ]
    if "$/M OUT" in columns:
        notes.append("Each cost is the whole bill for that time, prompts included.")
    return ReportTable(
        "Measured", columns, [[row[name] for name in columns] for row in rows], notes
    )


def _beside(compared: Sequence[Comparison]) -> ReportTable:
    rows: list[list[object]] = [
        [
            *(one.deployment, one.figure, _shown(one.measured), figure(one.published)),
            one.measured and f"{one.measured / one.published:.2f}",
            one.published_for,
            ", ".join(one.differs) or "nothing",
        ]
        for one in compared
    ]
    notes = [f"Source: {source}." for source in dict.fromkeys(one.source for one in compared)]
    if any(one.differs for one in compared):
        notes.append("Where the model or the hardware differs, the ratio says little.")
    columns = ["NAME", "FIGURE", "MEASURED", "PUBLISHED", "RATIO", "PUBLISHED FOR"]
    columns.append("OURS DIFFERS IN")
    return ReportTable("Beside the published figures, one request at a time", columns, rows, notes)


def tables(runs: Sequence[Run], compared: Sequence[Comparison]) -> list[ReportTable]:
    return [_measured(runs), *([_beside(compared)] if compared else [])]


def data(runs: Sequence[Run], compared: Sequence[Comparison]) -> dict[str, Any]:
    return {"runs": [run.summary for run in runs], "published": [c._asdict() for c in compared]}


def page(runs: Sequence[Run], shown: Sequence[ReportTable]) -> str:
    return html_page(
        "infer_cli.bench",
        models=", ".join(dict.fromkeys(run.served.model for run in runs)),
        when=moment(runs[0].timestamp),
        plots=plots(runs),
        tables=shown,
        caveats=dict.fromkeys(f"{run.served.name}: {one}" for run in runs for one in run.caveats()),
    )
