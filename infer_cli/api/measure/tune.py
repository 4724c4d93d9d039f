"""`tune`: find and apply an engine's fastest settings."""

import time
from dataclasses import replace

from infer_cli.api import results_store
from infer_cli.api.call import Context
from infer_cli.api.measure import targets
from infer_cli.api.results import TuneResult
from infer_cli.bench.prompts import SPREAD, RequestShape
from infer_cli.config.options import Options
from infer_cli.config.settings import TuneSettings
from infer_cli.config.values import parse_time_allowed
from infer_cli.deployment.base import DidNotStart, Status
from infer_cli.engines import ENGINES, engine_named, titles
from infer_cli.engines.tuning import SLOTS, Started, Tuning
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.model_files.lookup import look_up
from infer_cli.planning.plan import Serving
from infer_cli.planning.planner import plan_offline
from infer_cli.planning.quote import tuning_subject
from infer_cli.reporting import dollars, duration
from infer_cli.tune.search import Search
from infer_cli.tune.trials import Trials


def _slots_fit(
    status: Status, serving: Serving, tuning: Tuning, started: Started, slots: int
) -> bool:
    """Tell whether the host has room for this many slots, each with the whole context."""
    slots *= serving.copies
    asked = Options(context=serving.context, parallel=slots, engine_arg=tuple(started.own))
    if status.where == "local":
        asked = replace(asked, model=tuning.model_file(started.command), local=True)
    else:
        asked = replace(asked, model=serving.model, quant=serving.quant, engine=serving.engine)
        asked = replace(asked, instance_type=status.instance_type)
    try:
        plan_offline(look_up(asked))
    except InferError:
        return False
    return "reserve_memory" not in status.fingerprints


def to_try(tuning: Tuning, goal: str, started: Started, is_fleet: bool) -> list[str]:
    """List the settings to vary. A fleet keeps the slots that its proxy and workers were told."""
    return [name for name in tuning.worth_trying(goal, started) if not (is_fleet and name == SLOTS)]


def _search(
    trials: Trials, status: Status, serving: Serving, goal: str, shape: RequestShape, seconds: int
) -> Search:
    deadline, tuning, first = time.monotonic() + seconds, trials.tuning, trials.now
    search = Search(
        trials.settings, lambda s: trials.speed(s, shape, goal == "latency", deadline), tuning.spell
    )
    search.run(
        to_try(tuning, goal, first, status.fleet),
        lambda name, best: tuning.ways(
            name,
            trials.seen[tuning.spell(best)],
            lambda slots: _slots_fit(status, serving, tuning, first, slots),
        ),
    )
    if search.speed_of(search.start) is None:
        late = f"Not one run of the workload ended within {duration(seconds)}."
        raise InferError(
            "The workload fails as the engine is now." if search.failed else late,
            f"Try fewer tokens, or a longer {flag('time_limit')}.",
        )
    return search


def tune(context: Context, name: str | None, settings: TuneSettings) -> TuneResult:
    shape, goal, reporter = targets.shape_from(settings), settings.goal, context.reporter
    if (seconds := parse_time_allowed(settings.time_limit, "time limit")) is None:
        raise BadInput(f"{flag('time_limit')} needs a time, such as 10m.")
    deployment = context.registry.pick(name)
    if name is None:
        context.check_owner(deployment, "restart the engine of")
    status, serving = targets.ready(context, deployment)
    if (tuning := engine_named(serving.engine).tuning) is None:
        known = titles([engine for engine in ENGINES.values() if engine.tuning])
        raise BadInput(
            f"`tune` knows {known}'s settings, and {status.name} runs {serving.engine}.",
            f"Start it with {flag('parallel')} or {flag('engine_arg')}, and compare with `bench`.",
        )
    if not settings.reset:
        targets.check_fits(status.name, shape, serving.context, SPREAD)
    with targets.engine_of(deployment, tuning, reporter) as engine:
        targets.check_idle(context, engine, status.name)
        trials = Trials(engine, tuning, serving.context, reporter)
        tuned = tuning_subject(serving, engine.instance_type, status.build)
        if settings.reset:
            engine.keep(trials.use({}))
            results_store.save_tuning(tuned, None, reporter)
            return TuneResult({"name": status.name, "tuned": "none"})
        cost = status.usd_per_hour * seconds / 3600
        reporter.note(
            f"Tuning {status.name} for {goal} on {shape.input_tokens} tokens in and "
            f"{shape.output_tokens} out, for up to {duration(seconds)}"
            + (f" ({dollars(cost)} of its time)." if cost else ".")
        )
        with trials.undone_on_failure():
            search = _search(trials, status, serving, goal, shape, seconds)
            try:
                winner = trials.use(search.best)
            except DidNotStart as error:
                raise InferError(f"The best settings were not applied. {error.message}") from None
            engine.keep(winner)
    # They would not suit a deployment that has all its cores, or other arguments.
    if search.best and not {"engine_arg", "reserve_cores"} & set(status.fingerprints):
        results_store.save_tuning(tuned, tuning.spell(search.best), reporter)
    before, after = (search.speed_of(settings) or 0 for settings in (search.start, search.best))
    found = {
        "name": status.name,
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
    return TuneResult(found)
