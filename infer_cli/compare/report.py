"""The candidates side by side: as data, as text, and as one HTML page that needs no other file."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from statistics import fmean

from infer_cli.batch.scoring import differ, plain
from infer_cli.compare.trial import Trial
from infer_cli.http.replies import Json
from infer_cli.reporting import dollars, duration, html_page

MOST_ROWS = 200


def names(trials: Sequence[Trial]) -> list[str]:
    prompts = list(dict.fromkeys(trial.prompt for trial in trials))
    numbered = [f"{trial.model}, prompt {prompts.index(trial.prompt) + 1}" for trial in trials]
    return numbered if prompts[1:] else [trial.model for trial in trials]


def _candidate(trial: Trial) -> Json:
    rows, usd, hours = trial.whole
    return {
        "model": trial.model,
        "prompt": trial.prompt,
        "rows": len(trial.answers),
        "failed": sum(answer.text is None for answer in trial.answers),
        **trial.score,
        "input_tokens": round(trial.tokens[0], 1),
        "output_tokens": round(trial.tokens[1], 1),
        "usd_per_1000_rows": usd and usd / rows * 1000,
        "usd_total": usd,
        "hours": hours,
    }


def _pair(trials: Sequence[Trial], first: int, second: int) -> Json:
    """Compare two candidates. Two rows that both failed do not agree."""
    one, other = trials[first], trials[second]
    marks = ([answer.is_right for answer in trial.answers] for trial in (one, other))
    texts = ((a.text, b.text) for a, b in zip(one.answers, other.answers, strict=True))
    return {
        "candidates": [first, second],
        "agreement": fmean(None not in pair and plain(pair[0]) == plain(pair[1]) for pair in texts),
        "differ": differ(*marks) if one.score["scored"] else None,
    }


def fields(trials: Sequence[Trial]) -> Json:
    pairs = [_pair(trials, *pair) for pair in combinations(range(len(trials)), 2)]
    candidates = list(map(_candidate, trials))
    return {"rows": trials[0].whole.rows, "candidates": candidates, "pairs": pairs}


def rows(trials: Sequence[Trial]) -> list[list[str]]:
    found = [["CANDIDATE", "ACCURACY (95%)", "FAILED", "TOKENS OUT", "WHOLE FILE", "TIME"]]
    for name, one in zip(names(trials), map(_candidate, trials), strict=True):
        accuracy = "{accuracy:.1%} ({accuracy_low:.1%} to {accuracy_high:.1%})"
        cost = "-" if one["usd_total"] is None else dollars(one["usd_total"])
        time = "-" if one["hours"] is None else duration(round(one["hours"] * 3600))
        counts = (str(one["failed"]), str(one["output_tokens"]))
        found.append(
            [name, accuracy.format_map(one) if one["scored"] else "-", *counts, cost, time]
        )
    return found


def findings(trials: Sequence[Trial]) -> Iterator[str]:
    called, sample, whole = names(trials), len(trials[0].answers), trials[0].whole.rows
    best = max(range(len(trials)), key=lambda at: trials[at].score["accuracy"] or 0)
    for pair in fields(trials)["pairs"]:
        first, second = pair["candidates"]
        if pair["differ"] is None:
            yield f"{called[first]} and {called[second]} agree on {pair['agreement']:.0%} of rows."
        elif best in (first, second):
            other = called[first + second - best]
            verdict = "is more accurate than" if pair["differ"] else "cannot be told apart from"
            yield f"{called[best]} {verdict} {other} on this sample."
    for name, trial in zip(called, trials, strict=True):
        if warning := trial.score["warning"]:
            yield f"{name}: {warning}"
    yield f"The sample is {sample:,} of {whole:,} rows. The whole file's figures are estimates."


def _axis(trials: Sequence[Trial]) -> tuple[str, list[float], list[str]]:
    """Return the axis's title, places and ticks. With no prices, time or tokens stand in."""
    usd = [trial.whole.usd or 0 for trial in trials]
    hours = [trial.whole.hours or 0 for trial in trials]
    show: Callable[[float], str]
    if all(usd):
        title, values, show = "Cost of the whole file", usd, dollars
    elif all(hours):
        title, values, show = "Time for the whole file", [n * 3600 for n in hours], duration
    else:
        title, show = "Tokens for each row", "{:,.0f}".format
        values = [sum(trial.tokens) for trial in trials]
    most = max(values) * 1.1 or 1
    return title, [value / most for value in values], [show(most * n / 4) for n in range(5)]


def page(trials: Sequence[Trial]) -> str:
    title, places, ticks = _axis(trials)
    marks = [
        {"number": number, "x": x, **trial.score}  # x is a share of the axis
        for number, (x, trial) in enumerate(zip(places, trials, strict=True), 1)
        if trial.score["scored"]
    ]
    together = zip(*(trial.answers for trial in trials), strict=True)
    differing = [row for row in together if len({plain(answer.text) for answer in row}) > 1]
    return html_page(
        "infer_cli.compare",
        table=rows(trials),
        findings=findings(trials),
        names=names(trials),
        prompts=list(filter(None, dict.fromkeys(trial.prompt for trial in trials))),
        axis=title,
        ticks=ticks,
        marks=marks,
        differing=differing[:MOST_ROWS],
        count=len(differing),
    )
