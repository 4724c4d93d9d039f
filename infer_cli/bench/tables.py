"""`bench`'s results as tables and as JSON."""

from collections.abc import Sequence
from typing import Any

from infer_cli.bench.report import ReportTable
from infer_cli.bench.runs import Case, Run
from infer_cli.bench.suites import Comparison
from infer_cli.reporting import dollars, figure, table


def label(case: Case) -> str:
    threads = f", {case.threads} threads" if case.threads else ""
    shape = f"{case.shape.input_tokens} in, {case.shape.output_tokens} out"
    return f"{shape}, {case.concurrency} at once{threads}"


def _number(value: float | None) -> str | None:
    return None if value is None else figure(value)


def _usd(value: float | None) -> str | None:
    return None if value is None else dollars(value)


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
        "READ": _number(found["prompt_tokens_per_s"]),
        "EACH": _number(found["generation_tokens_per_s"]),
        "TOTAL": _number(found["results_mean_output_throughput_token_per_s"]),
        "REQ/MIN": _number(found["results_num_completed_requests_per_min"]),
        "$/M OUT": _usd(found["usd_per_million_output_tokens"]),
        "$/1000 REQ": _usd(found["usd_per_1000_requests"]),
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
            *(one.deployment, one.figure, _number(one.measured), figure(one.published)),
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


def text(found: Sequence[ReportTable]) -> str:
    return "\n\n".join(
        "\n".join([f"{one.title}:", table([one.columns, *one.rows]), "", *one.notes])
        for one in found
    )


def data(runs: Sequence[Run], compared: Sequence[Comparison]) -> dict[str, Any]:
    return {"runs": [run.summary for run in runs], "published": [c._asdict() for c in compared]}
