"""Fit the planner's efficiencies to the published figures, and print the table of errors.

Each error comes from a fit that left that figure out.
"""

import math
from collections.abc import Sequence
from functools import cache

from infer_cli.catalog.hosts import instance_types
from infer_cli.catalog.models import models
from infer_cli.catalog.published import Published, all_runs
from infer_cli.engines import ENGINES
from infer_cli.planning import fit, speed

# Where the fit starts, and how far (as a natural logarithm) it may readily move from there.
PRIOR = speed.Efficiency(0.7, 0.25, 0.5, 0.75, 0.4, 0.6, 0.05)
FREEDOM = speed.Efficiency(0.3, 0.3, 1.0, 0.3, 0.3, 0.5, 1.0)
NOISE = 0.15
RUNS = sorted((run for run in all_runs() if not run.ceiling), key=lambda run: run.full_load)
CEILINGS = [run for run in all_runs() if run.full_load and run.ceiling]


@cache
def _setup(run: Published) -> tuple[speed.Setup, int]:
    """With the requests that run at once. Every published figure is for one copy."""
    instance = instance_types()[str(run.instance_type or run.like)]
    weights = models()[run.model].engines[run.engine][run.quant]
    held = (run.quant, weights, instance.gpus, weights.size_bytes / 2**30)
    at_once, tokens = 1, run.input_tokens + run.output_tokens
    if run.full_load:
        request = fit.Requirements(
            ENGINES[run.engine], weights, lengths=fit.Lengths(tokens, tokens)
        )
        planned = request.best_in(fit.room_on(instance, 0))
        assert planned
        at_once = planned.parallel
    return speed.Setup(instance, run.engine, *held), at_once


def predicted(run: Published, efficiency: speed.Efficiency) -> float:
    (setup, at_once), read, written = _setup(run), run.input_tokens, run.output_tokens
    machine, cached = (
        speed.machine(setup, efficiency),
        setup.weights.shape.cache_gib(read + written // 2),
    )
    if read:
        seconds = machine.request_seconds(at_once, cached, read, written)
        return (written if run.full_load else 60) / seconds
    if run.figure == "input_tokens_per_second":
        return machine.input_tokens_per_second
    return machine.output_tokens_per_second(1)


def fitted(runs: Sequence[Published]) -> speed.Efficiency:
    def misfit(values: list[float]) -> float:
        guess = speed.Efficiency(*values)
        errors = [math.log(predicted(run, guess) / run.value) / NOISE for run in runs]
        moves = [math.log(v / p) / f for v, p, f in zip(values, PRIOR, FREEDOM, strict=True)]
        return sum(term**2 for term in errors + moves)

    values = list(PRIOR)
    for step in (1 + 0.5 * 0.8**n for n in range(30)):
        for at in range(len(values)):
            tries = [[*values[:at], values[at] * f, *values[at + 1 :]] for f in (1, step, 1 / step)]
            values = min(tries, key=misfit)
    return speed.Efficiency(*(round(value, 3) for value in values))


def table() -> str:
    lines = [
        "| Host, model and engine | Figure | Published | Predicted | Error |",
        "|---" * 5 + "|",
    ]
    for run in RUNS:
        value = predicted(run, fitted([other for other in RUNS if other is not run]))
        shape = f", {run.input_tokens} in and {run.output_tokens} out" if run.input_tokens else ""
        figure = run.figure.replace("_per_", " a ").replace("_", " ")
        cells = [
            f"{run.instance_type or f'like {run.like}'}, {run.model}, {run.engine}",
            figure
            + " at full load" * run.full_load
            + shape
            + (f", {run.setting}" if run.setting else ""),
            *(
                f"{number:,.2f}" if number < 100 else f"{number:,.0f}"
                for number in (run.value, value)
            ),
            f"{value / run.value - 1:+.0%}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    shares = [f"{predicted(run, fitted(RUNS)) / run.value:.0%}" for run in CEILINGS]
    print(fitted(RUNS), table(), f"Of the ceilings: {' '.join(shares)}", sep="\n\n")
