"""Start a deployment with the settings that `tune` saved for its model and instance type."""

from contextlib import suppress
from dataclasses import replace

from infer_cli.config.options import Options
from infer_cli.engines.tuning import SLOTS
from infer_cli.errors import BadInput
from infer_cli.planning import results_store
from infer_cli.planning.measured import Subject
from infer_cli.planning.plan import Plan, Serving
from infer_cli.planning.planner import make_plan
from infer_cli.reporting import Reporter


def subject(serving: Serving, instance_type: str | None, build: str | None) -> Subject:
    return Subject(serving.model, serving.engine, serving.quant, instance_type or f"local-{build}")


def with_tuning(options: Options, plan: Plan, reporter: Reporter) -> Options:
    tuning = plan.engine.tuning
    if not tuning or options.tuned is not None or options.engine_arg or options.reserve_cores:
        return options
    found = results_store.saved_tuning(
        subject(plan.serving, plan.instance_type, plan.build), reporter
    )
    without_slots = {name: value for name, value in found.items() if name != SLOTS}
    for settings in filter(None, [{} if options.parallel else found, without_slots]):
        tuned = replace(options, tuned=tuning.spell(settings))
        with suppress(BadInput):  # more slots must not shorten the context
            if make_plan(tuned).serving.context == plan.serving.context:
                reporter.note(
                    f"Using what `tune` found: {tuned.tuned}. To ignore it, add --tuned none."
                )
                return tuned
    return options
