"""`tune`."""

import time
from dataclasses import replace
from typing import Any

import click

from infer_cli.api.registry import Registry
from infer_cli.bench.prompts import SPREAD, RequestShape
from infer_cli.cli import bench_targets, flags, usage
from infer_cli.cli.bench_shapes import check_fits, lengths, shape_from
from infer_cli.cli.console import Console
from infer_cli.cli.recall import subject
from infer_cli.cli.tables import table
from infer_cli.config.options import Options, parse_lifetime
from infer_cli.deployment.base import Status
from infer_cli.deployment.restartable import DidNotStart, Started
from infer_cli.engines import llamacpp, tuning
from infer_cli.engines.arguments import value_of
from infer_cli.errors import BadInput, InferError
from infer_cli.planning import results_store
from infer_cli.planning.plan import Serving
from infer_cli.planning.planner import make_plan
from infer_cli.reporting import dollars, duration, figure
from infer_cli.tune import space
from infer_cli.tune.search import Search
from infer_cli.tune.trials import Trials


def _seconds(context: click.Context, option: click.Parameter, text: str) -> int:
    if not (seconds := parse_lifetime(text, "time limit")):
        raise click.BadParameter("give a time such as 10m.")
    return seconds


def _slots_fit(status: Status, serving: Serving, started: Started, slots: int) -> bool:
    """Each slot keeps the whole context, so the planner must find room for it."""
    asked = Options(context=serving.context, parallel=slots, engine_arg=tuple(started.own))
    if status.where == "local":
        asked = replace(asked, model=value_of(started.command, "--model"), local=True)
    else:
        asked = replace(asked, model=serving.model, quant=serving.quant, engine=serving.engine)
        asked = replace(asked, instance_type=status.instance_type)
    try:
        make_plan(asked)
    except InferError:
        return False
    return "reserve_memory" not in status.fingerprints


def _search(
    trials: Trials, status: Status, serving: Serving, goal: str, shape: RequestShape, seconds: int
) -> Search:
    deadline, first = time.monotonic() + seconds, trials.now
    search = Search(first.settings, lambda s: trials.speed(s, shape, goal == "latency", deadline))
    search.run(
        space.knobs(goal, first, slots_may_change=not status.fleet),
        lambda knob, best: space.ways(
            knob,
            trials.seen[tuning.spell(best)],
            lambda slots: _slots_fit(status, serving, first, slots),
        ),
    )
    if search.speed_of(search.start) is None:
        late = f"Not one run of the workload ended within {duration(seconds)}."
        raise InferError(
            "The workload fails as the engine is now." if search.failed else late,
            "Try fewer tokens, or a longer --time-limit.",
        )
    return search


def _data(name: str, goal: str, shape: RequestShape, search: Search) -> dict[str, Any]:
    before, after = (search.speed_of(settings) or 0 for settings in (search.start, search.best))
    return {
        "name": name,
        "goal": goal,
        "workload": shape._asdict(),
        "changed": search.best != search.start,
        "tuned": tuning.spell(search.best),
        "requests_per_minute_before": before,
        "requests_per_minute": after,
        "gain": after / before,
        "trials": [
            {"tuned": key, "requests_per_minute": v} for key, v in search.speeds.items() if v
        ],
        "failed": search.failed,
        "untried": search.untried,
    }


def _text(data: dict[str, Any]) -> str:
    rows = [
        (trial["tuned"], " ".join(map(figure, trial["requests_per_minute"])))
        for trial in data["trials"]
    ]
    rows += [(name, "failed") for name in data["failed"]]
    lines = [table([("SETTINGS", "REQUESTS A MINUTE, IN EACH RUN"), *rows]), ""]
    if data["changed"]:
        speeds = (figure(data[f"requests_per_minute{when}"]) for when in ("_before", ""))
        lines.append(
            f"{data['name']} now runs with --tuned {data['tuned']}: from {' to '.join(speeds)} "
            f"requests a minute, {data['gain']:.2f} times."
        )
    else:
        lines.append(f"Nothing that was tried is surely faster, so {data['name']} is unchanged.")
    if data["untried"]:
        lines.append(f"Time ran out before it had finished with {', '.join(data['untried'])}.")
    return "\n".join(lines)


@click.command(cls=usage.Command)
@flags.name
@click.option(
    "--for",
    "goal",
    type=click.Choice(list(space.ORDER)),
    default="throughput",
    help="Every slot busy, or one request at a time [throughput].",
)
@lengths
@click.option(
    "--time-limit", metavar="30m", default="30m", callback=_seconds, help="When to stop [30m]."
)
@click.option("--reset", is_flag=True, help="Go back to the defaults, and forget what was found.")
@flags.yes
@flags.as_json
@flags.where
def tune(
    console: Console,
    registry: Registry,
    name: str | None,
    goal: str,
    time_limit: int,
    reset: bool,
    yes: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Find and apply llama.cpp's fastest settings for a workload. It restarts the engine often.

    Later deployments of that model on that instance type start with them.

    \b
      infer-cli tune --input-tokens 800 --output-tokens 150 --shared-tokens 300 --time-limit 1h
    """
    shape = shape_from(given)
    deployment = registry.pick(name)
    status, serving = bench_targets.ready(deployment, console, yes)
    if serving.engine != llamacpp.NAME:
        raise BadInput(
            f"`tune` knows llama.cpp's settings, and {status.name} runs {serving.engine}.",
            "Give it --parallel or --engine-arg in `infer-cli up`, and compare with `bench`.",
        )
    if not reset:
        check_fits(status.name, sum(shape[:2]) * (1 + SPREAD), serving.context)
    with bench_targets.engine_of(deployment, console) as engine:
        bench_targets.check_idle(engine, status.name, console, yes)
        trials = Trials(engine, serving.context, console)
        what = subject(serving, engine.instance_type, status.build)
        if reset:
            engine.keep(trials.use({}))
            results_store.keep_settings(what, {}, console)
            done = f"{status.name} runs with the default settings."
            return console.result(done, {"name": status.name, "tuned": "none"}, as_json)
        cost = status.usd_per_hour * time_limit / 3600
        console.note(
            f"Tuning {status.name} for {goal} on {shape.input_tokens} tokens in and "
            f"{shape.output_tokens} out, for up to {duration(time_limit)}"
            + (f" ({dollars(cost)} of its time)." if cost else ".")
        )
        with trials.undone_on_failure():
            search = _search(trials, status, serving, goal, shape, time_limit)
            try:
                winner = trials.use(search.best)
            except DidNotStart as error:
                raise InferError(f"The winner is not applied. {error.message}") from None
            engine.keep(winner)
    # They would not suit a deployment that has all its cores, or other arguments.
    if search.best and not {"engine_arg", "reserve_cores"} & set(status.fingerprints):
        results_store.keep_settings(what, search.best, console)
    data = _data(status.name, goal, shape, search)
    return console.result(_text(data), data, as_json)
