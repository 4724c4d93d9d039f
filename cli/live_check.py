"""`live-check`."""

import csv
import json
import os
import secrets
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from infer_cli import paths
from infer_cli.api.registry import Registry
from infer_cli.api.targets import NamedTarget
from infer_cli.batch.job import prepared
from infer_cli.batch.spec import BatchSpec
from infer_cli.cli import batch_run, batch_summary, flags
from infer_cli.cli.batch_engines import Needs
from infer_cli.cli.console import Console, NoConsent
from infer_cli.cli.live_report import Report
from infer_cli.cli.provision import LIVE_CHECK_PREFIX, Provisioner, open_way
from infer_cli.cli.usage import Command
from infer_cli.cli.views import deployments
from infer_cli.config.options import Options
from infer_cli.deployment.base import Deployment, SomethingLeft, problem_reaching
from infer_cli.errors import BadInput, InferError

# Four vCPUs, of the five that a new account may run.
OPTIONS = Options(model="smollm2-135m", instance_type="c8g.xlarge", budget=1, ttl="1h", idle="15m")
ORDERS = ("48213", "51770", "60342", "39904", "72615", "20481", "88127", "10563")
PROMPT = "Email: My order {{ order }} has not arrived.\n\nGive the order number as JSON."
SCHEMA = {
    "type": "object",
    "properties": {"order_number": {"type": "string", "pattern": "^[0-9]{1,8}$"}},
    "required": ["order_number"],
    "additionalProperties": False,
}


def _boot(deployment: Deployment, console: Console, report: Report) -> None:
    deployment.wait(console)
    report.private[deployment.endpoint().key] = "<key>"
    status = open_way(deployment, console, (), yes=True)
    report.facts["host"] = deployments.status_json(status, time.time())
    if status.state != "ready":
        raise InferError(status.detail or f"{status.name} is {status.state}.")


def _try_wrong_key(deployment: Deployment) -> None:
    problem = problem_reaching(replace(deployment.endpoint(), key="wrong"))
    if "HTTP 401" not in (problem or ""):
        raise InferError(f"A wrong key was not refused: {problem or 'the host answered'}.")


def _batch(deployment: Deployment, console: Console, report: Report) -> None:
    with TemporaryDirectory(prefix="infer-cli-") as folder:
        source, output = Path(folder, "in.csv"), Path(folder, "out.csv")
        source.write_text("\n".join(["order", *ORDERS]), encoding="utf-8")
        settings: dict[str, Any] = {"prompt": PROMPT, "temperature": 0, "max_tokens": 64}
        job = BatchSpec(
            input=str(source), output=str(output), schema=json.dumps(SCHEMA), **settings
        )
        with prepared(job, console) as work:
            target = NamedTarget(deployment, console, yes=True, down=False)
            served = target.identify(Needs())
            work.unfinished_for(served.model_id)
            batch_run.run_rows(work, target, None, console)
            summary = batch_summary.data(work, work.write(), batch_summary.Remarks(served.model))
        rows = list(csv.DictReader(output.read_text(encoding="utf-8").splitlines(keepends=True)))
    right = sum(row["order_number"] == row["order"] for row in rows)
    del summary["output"], summary["journal"]
    report.facts["batch"] = {**summary, "right": right, "answers": rows}
    # A tiny model may slip, but an engine with faulty arithmetic gets next to nothing right.
    if summary["failed"] or right < len(rows) / 2:
        raise InferError(f"Of {len(rows)} rows, {summary['failed']} failed and {right} are right.")


def _exercise(provisioner: Provisioner, report: Report) -> None:
    console = provisioner.console
    with report.step("create"):
        report.facts["region"] = provisioner.aws.account.region
        report.private[provisioner.site.preflight.caller["Account"]] = "<account>"
        report.facts["plan"] = deployments.plan_json(provisioner.priced(provisioner.site))
        deployment = provisioner.start(provisioner.plan.name, replace_live=False)
    with report.step("boot"):
        _boot(deployment, console, report)
    with report.step("door"):
        _try_wrong_key(deployment)
    with report.step("batch"):
        _batch(deployment, console, report)


def _host_log(deployment: Deployment) -> list[str]:
    """A boot that failed has removed its deployment, and saved the log."""
    try:
        if deployment.removed:
            return paths.failed_log(deployment.name).read_text(encoding="utf-8").splitlines()
        return deployment.logs()
    except (InferError, OSError) as error:
        return [f"The log could not be read: {error}"]


def _tear_down(deployment: Deployment, console: Console, report: Report, path: Path) -> None:
    with report.step("teardown"):
        try:
            report.host_log = report.host_log or _host_log(deployment)
            with suppress(OSError):  # in case this command is killed during the minutes to come
                report.write(path)
        finally:
            try:
                if not deployment.removed:
                    deployment.down(console)
            except SomethingLeft as error:
                report.facts["left"] = [thing._asdict() for thing in error.left]
                raise
        report.facts["usd_total"] = round(deployment.usd_in_all or 0, 4)


def _run(provisioner: Provisioner, report: Report, path: Path) -> list[BaseException]:
    """Gives what went wrong. Only a second Ctrl-C skips the teardown."""
    console, troubles = provisioner.console, list[BaseException]()
    try:
        _exercise(provisioner, report)
    except (Exception, KeyboardInterrupt) as error:
        troubles.append(error)
    while provisioner.started:
        presses = sum(isinstance(error, KeyboardInterrupt) for error in troubles)
        if presses > 1:
            break
        try:
            if presses:
                console.note("Stopping. Ctrl-C again would skip the clean-up.")
            _tear_down(provisioner.started, console, report, path)
            break
        except KeyboardInterrupt as error:
            troubles.append(error)
        except Exception as error:
            return [*troubles, error]
    return troubles


@click.command("live-check", cls=Command)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Where to write the report [live-check-ID.json].",
)
@flags.some_of_what("--allow", "--vpc-id", "--subnet-id", "--permissions-boundary", "--tag")
@flags.yes
@flags.as_json
@flags.where
def live_check(
    console: Console,
    registry: Registry,
    output: Path | None,
    yes: bool,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Try a whole deployment in your account, under a budget of $1, and write a report.

    It starts the smallest model on a Graviton host with 4 vCPUs, runs a batch of eight made-up
    rows, and removes everything, even after a failure or Ctrl-C. The report is for attaching to a
    bug: keys, account ids and addresses are taken out.
    """
    if registry.local_only:
        raise click.UsageError("live-check tries an AWS account. Leave --local out.")
    name = LIVE_CHECK_PREFIX + secrets.token_hex(3)
    path = output or Path(f"{name}.json")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise BadInput(f"The report cannot be written in {path.parent}.", "Choose another with -o.")
    options = replace(OPTIONS, name=name, **flags.take_given(arguments))
    provisioner, report = Provisioner(console, registry, options, yes), Report(registry.profile)
    provisioner.offers_alternatives = False
    console.listener = report.transcript.append
    troubles = _run(provisioner, report, path)
    if troubles and isinstance(troubles[0], NoConsent | click.Abort):
        raise troubles[0]
    report.write(path)
    console.result(f"{report.text()}\nThe report is {path}.", report.data(), as_json)
    said = [
        str(error) if isinstance(error, InferError) else f"A fault in infer-cli: {error!r}."
        for error in troubles
        if isinstance(error, Exception)
    ]
    if said:
        raise (BadInput if isinstance(troubles[0], BadInput) else InferError)("\n".join(said))
    if troubles:
        raise KeyboardInterrupt
