"""One page of HTML, which needs no script and no network."""

from collections.abc import Sequence
from typing import NamedTuple

import jinja2

from infer_cli.batch.scoring import plain
from infer_cli.compare import summary
from infer_cli.compare.trial import Trial
from infer_cli.reporting import dollars, duration

MOST_ROWS = 200


class Mark(NamedTuple):
    """A candidate on the chart. Its places are shares of each axis."""

    number: int
    x: float
    accuracy: float
    low: float
    high: float


def _axis(trials: Sequence[Trial]) -> tuple[str, list[float], list[str]]:
    """Return the axis's title, places and ticks. With no prices, time or tokens stand in."""
    usd = [trial.whole.usd or 0 for trial in trials]
    hours = [trial.whole.hours or 0 for trial in trials]
    title, values, show = (
        ("Cost of the whole file", usd, dollars)
        if all(usd)
        else ("Time for the whole file", hours, lambda value: duration(round(value * 3600)))
        if all(hours)
        else ("Tokens for each row", [sum(trial.tokens) for trial in trials], "{:,.0f}".format)
    )
    most = max(values) * 1.1 or 1
    return title, [value / most for value in values], [show(most * n / 4) for n in range(5)]


def page(trials: Sequence[Trial]) -> str:
    title, places, ticks = _axis(trials)
    marks = [
        Mark(number, x, *(trial.score[f"accuracy{part}"] for part in ("", "_low", "_high")))
        for number, (x, trial) in enumerate(zip(places, trials, strict=True), 1)
        if trial.score["scored"]
    ]
    together = zip(*(trial.answers for trial in trials), strict=True)
    differing = [row for row in together if len({plain(answer.text) for answer in row}) > 1]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("infer_cli.compare", ""),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
    )
    return templates.get_template("report.html.j2").render(
        table=summary.rows(trials),
        findings=summary.findings(trials),
        names=summary.names(trials),
        prompts=list(filter(None, dict.fromkeys(trial.prompt for trial in trials))),
        axis=title,
        ticks=ticks,
        marks=marks,
        differing=differing[:MOST_ROWS],
        count=len(differing),
    )
