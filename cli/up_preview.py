"""`up --dry-run`: the plan, and the files that it would deploy."""

from pathlib import Path

from infer_cli.api.registry import Registry
from infer_cli.catalog.hosts import DEFAULT_REGION
from infer_cli.catalog.prices import snapshot
from infer_cli.cli.choosing import Chooser
from infer_cli.cli.console import Console
from infer_cli.cli.views import deployments
from infer_cli.config.options import Options
from infer_cli.errors import BadInput
from infer_cli.planning.planner import make_plan, plan_on_aws


def show(
    console: Console, registry: Registry, options: Options, out: Path | None, as_json: bool
) -> None:
    plan, where, written = make_plan(options), "local", []
    if options.local and out:
        raise BadInput("A local plan has no template or user-data.", "Leave --out or --local out.")
    if not options.local:
        from infer_cli.aws.account import configured_region

        where = configured_region(registry.region, registry.profile) or DEFAULT_REGION
        chooser = Chooser(snapshot(), where)
        if options.cheapest:
            options = chooser.cheapest(options)
        plan = plan_on_aws(options, snapshot(), where)
        for line in chooser.remarks(options, plan):
            console.note(line)
        if out:
            from infer_cli.stacks.synth import synthesise

            written = [str(path) for path in synthesise(plan).write(plan, out)]
            console.note(f"Wrote {' and '.join(written)}.")
    data = {**deployments.plan_json(plan), "where": where, "files": written}
    console.result(deployments.plan_text(plan, where), data, as_json)
