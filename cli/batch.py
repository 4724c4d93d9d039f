"""`batch`."""

from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from infer_cli.api.registry import Registry
from infer_cli.cli import completion, flags
from infer_cli.cli.console import Console
from infer_cli.cli.provision import Provisioner
from infer_cli.cli.usage import Command
from infer_cli.errors import BadInput

if TYPE_CHECKING:
    from infer_cli.api.targets import Target


def _refuse_unused(given: dict[str, Any], used: str, choice: str) -> None:
    if unused := [key for key, value in given.items() if value and key != used]:
        raise click.UsageError(f"{flags.spelled(unused)} cannot go with {choice}.")


def _target(
    console: Console, registry: Registry, given: dict[str, Any], arguments: dict[str, Any]
) -> "Target":
    from infer_cli.api import targets

    url, keep, down, yes = (arguments.pop(key) for key in ("endpoint", "keep", "down", "yes"))
    if keep and down:
        raise click.UsageError("Give --keep or --down, not both.")
    if url is not None:
        others = {"keep": keep, "down": down, "local": registry.local_only}
        _refuse_unused(given | others, "model", "--endpoint")
        return targets.UrlTarget(url, given.get("model"), console)
    if "model" in given or (registry.local_only and "name" not in given):
        options = flags.options_from(given, registry.local_only, console)
        provisioner = Provisioner(console, registry, options, yes)
        return targets.ModelTarget(provisioner, arguments["output"], keep, down)
    if "name" not in given:
        raise click.UsageError("Say what to run it on: --model, --name or --endpoint.")
    _refuse_unused(given, "name", "a running deployment")
    return targets.NamedTarget(registry.pick(given["name"]), console, yes, down)


def _check_mode(
    registry: Registry,
    given: dict[str, Any],
    others: dict[str, Any],
    deadline: int | None,
    detach: bool,
    job_name: str | None,
) -> None:
    if job_name is not None and not detach:
        raise click.UsageError("--job-name goes with --detach.")
    if (detach or deadline) and (registry.local_only or others["endpoint"] or "model" not in given):
        choice = "--detach" if detach else "--deadline"
        raise click.UsageError(
            f"{choice} starts hosts on AWS, so it needs --model, and no --local or --endpoint."
        )
    if detach:
        unused = {key: others[key] for key in ("keep", "down", "concurrency")}
        _refuse_unused(unused | {key: given.get(key) for key in ("name", "webui")}, "", "--detach")


@click.command(cls=Command)
@click.argument("input", shell_complete=completion.files)
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    shell_complete=completion.files,
    help="A .csv, .xlsx or .jsonl file, here or in S3.",
)
@click.option("--prompt", help="A Jinja2 template over a row, such as 'Sum up: {{ text }}'.")
@click.option("--system", help="A system message for every row.")
@click.option(
    "--schema",
    metavar="FILE|JSON",
    shell_complete=completion.files,
    help="A JSON Schema for replies: a file, or the JSON itself.",
)
@click.option("--max-tokens", type=click.IntRange(min=1), metavar="N", help="The longest reply.")
@click.option(
    "--reasoning-budget",
    type=click.IntRange(min=0),
    metavar="N",
    help="The most tokens to spend on reasoning.",
)
@click.option(
    "--temperature", type=click.FloatRange(0, 2), metavar="T", help="0 picks the likeliest words."
)
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Run only the first rows.")
@click.option(
    "--concurrency", type=click.IntRange(1, 1024), metavar="N", help="Requests in flight."
)
@click.option("--retry-failed", is_flag=True, help="Send the rows that failed last time again.")
@click.option("--encoding", help="The input's encoding, where it cannot be detected.")
@click.option("--sheet", help="Which sheet of a workbook to read.")
@click.option("--endpoint", metavar="URL", help="Any compatible server, with OPENAI_API_KEY.")
@flags.what
@click.option("--keep", is_flag=True, help="With --model: leave the deployment up afterwards.")
@click.option("--down", is_flag=True, help="With --name: remove the deployment afterwards.")
@flags.deadline
@click.option("--dry-run", is_flag=True, help="Only check the input, and estimate time and cost.")
@click.option(
    "--detach", is_flag=True, help="Leave the job to its hosts; see `jobs` and `results`."
)
@click.option("--job-name", help="With --detach. A name is started only once.")
@flags.yes
@flags.as_json
@flags.where
def batch(
    console: Console,
    registry: Registry,
    concurrency: int | None,
    deadline: int | None,
    dry_run: bool,
    detach: bool,
    job_name: str | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Run every row of a file through a model. The same command resumes it.

    INPUT is CSV, TSV, xlsx, JSON, JSON Lines, .eml, mbox or a folder of text or mail, which need
    --prompt; or OpenAI Batch or Bedrock JSONL. It may be gzip, in s3://, or - for stdin.

    With --model it starts the model, runs the rows and removes the deployment. That is on AWS,
    after showing the price, unless you add --local.

    \b
      infer-cli batch in.csv -o out.csv --prompt 'Sum up: {{ text }}' --model r1-distill-70b
    """
    from infer_cli.api.targets import ModelTarget
    from infer_cli.batch.job import prepared
    from infer_cli.batch.spec import BatchSpec
    from infer_cli.cli import batch_forecast as forecast
    from infer_cli.cli import batch_run
    from infer_cli.cli.batch_engines import Needs

    given, output = flags.take_given(arguments), arguments["output"]
    _check_mode(
        registry, given, {**arguments, "concurrency": concurrency}, deadline, detach, job_name
    )
    if output is None and not (detach or dry_run):
        raise click.UsageError("Missing option '--output' / '-o'.")
    nameless = arguments["endpoint"] is not None and "model" not in given
    with ExitStack() as held:
        if output is None:
            arguments["output"] = f"{held.enter_context(TemporaryDirectory())}/unwritten.jsonl"
        target, job = _target(console, registry, given, arguments), BatchSpec(**arguments)
        work = held.enter_context(
            prepared(job, console, batch_run.store_for(registry, job.input, job.output))
        )
        if nameless and None in work.models_named:
            raise BadInput("--endpoint needs --model, to name the model that the server has.")
        needs = Needs(work.embeddings, job.reasoning_budget is not None)
        if isinstance(target, ModelTarget):
            target.adapt(needs)
            if not registry.local_only:
                forecast.tell_of_job(target.provisioner, work, deadline)
                target.fit_to_job = lambda: deadline and forecast.planned(target.provisioner)
            if dry_run or detach:
                batch_run.check_plan(console, target.provisioner, work, needs)
            if dry_run:
                return forecast.show(console, target.provisioner, work, as_json)
            if detach:
                from infer_cli.cli import detach as detached

                return detached.detach(console, target.provisioner, work, job_name, output, as_json)
        if dry_run:
            return forecast.show_workload(console, work, target.identify(needs).model_id, as_json)
        return batch_run.attached(console, work, target, needs, concurrency, as_json)
