"""What `bench` and `tune` found."""

from infer_cli.api.results import BenchResult, TuneResult
from infer_cli.reporting import figure, table


def bench(result: BenchResult) -> str:
    return "\n\n".join(
        "\n".join([f"{one.title}:", table([one.columns, *one.rows]), "", *one.notes])
        for one in result._tables
    )


def tune(data: TuneResult) -> str:
    if "trials" not in data:
        return f"{data.name} runs with the default settings."
    rows = [
        (trial.tuned, " ".join(map(figure, trial.requests_per_minute))) for trial in data.trials
    ]
    rows += [(name, "failed") for name in data.failed]
    lines = [table([("SETTINGS", "REQUESTS A MINUTE, IN EACH RUN"), *rows]), ""]
    if data.changed:
        speeds = map(figure, (data.requests_per_minute_before, data.requests_per_minute))
        lines.append(
            f"{data.name} now runs with --tuned {data.tuned}: from {' to '.join(speeds)} "
            f"requests a minute, {data.gain:.2f} times."
        )
    else:
        lines.append(f"Nothing that was tried is clearly faster, so {data.name} is unchanged.")
    if data.untried:
        lines.append(f"Time ran out before it had finished with {', '.join(data.untried)}.")
    return "\n".join(lines)
