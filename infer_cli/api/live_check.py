"""`live-check`: try a whole deployment in the user's account, and write a report."""

import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from infer_cli import interrupts, paths
from infer_cli.api import attached
from infer_cli.api.account import AccountContext
from infer_cli.api.capabilities import Needs
from infer_cli.api.cleanup import STOPPING
from infer_cli.api.context import Context
from infer_cli.api.ingress import ensure_ingress
from infer_cli.api.live_report import LiveReport
from infer_cli.api.provisioning import LIVE_CHECK_PREFIX, Provisioner
from infer_cli.api.resolving import Draft, Resolver, deployment_values
from infer_cli.api.results import CommandResult, carrying, plan_json, status_result
from infer_cli.api.targets import NamedTarget
from infer_cli.batch.pipeline import prepared
from infer_cli.batch.spec import BatchSpec
from infer_cli.batch.writers.report import Report
from infer_cli.config.options import Options
from infer_cli.deployment.base import Deployment, SomethingLeft, problem_reaching
from infer_cli.errors import BadInput, InferError, NoConsent
from infer_cli.planning.checks import check_choice
from infer_cli.reporting import Advance, Reporter, duration, table

_SMALL = Options(model="smollm2-135m", budget=1, ttl="1h", idle="15m", capacity_wait="10m")
# Each has four vCPUs, of the five that a new account may run on CPU hosts.
TRIALS = {
    "graviton": replace(_SMALL, instance_type="c8g.xlarge"),
    "epyc": replace(_SMALL, instance_type="m8a.xlarge"),
    "gpu": replace(_SMALL, instance_type="g6e.xlarge", budget=3),
}
ORDERS = ("48213", "51770", "60342", "39904", "72615", "20481", "88127", "10563")
PROMPT = "Email: My order {{ order }} has not arrived.\n\nGive the order number as JSON."
SCHEMA = {
    "type": "object",
    "properties": {"order_number": {"type": "string", "pattern": "^[0-9]{1,8}$"}},
    "required": ["order_number"],
    "additionalProperties": False,
}


class _Transcribing(Reporter):
    def __init__(self, reporter: Reporter, transcript: list[str]) -> None:
        self._reporter, self._transcript = reporter, transcript

    def note(self, text: str) -> None:
        self._transcript.append(text)
        self._reporter.note(text)

    @contextmanager
    def progress(self, label: str) -> Iterator[Advance]:
        with self._reporter.progress(label) as advance:
            yield advance


def _boot(context: Context, deployment: Deployment, report: LiveReport) -> None:
    deployment.wait(context.reporter)
    report.private[deployment.endpoint().key] = "<key>"
    status = ensure_ingress(context, deployment, ask=False)
    report.facts["host"] = status_result(status, time.time())
    if status.state != "ready":
        raise InferError(status.detail or f"{status.name} is {status.state}.")


def _try_wrong_key(deployment: Deployment) -> None:
    problem = problem_reaching(replace(deployment.endpoint(), key="wrong"))
    if "HTTP 401" not in (problem or ""):
        raise InferError(f"A wrong key was not refused: {problem or 'the host answered'}.")


def _batch(context: Context, deployment: Deployment, report: LiveReport) -> None:
    with TemporaryDirectory(prefix="infer-cli-") as folder:
        spec = BatchSpec(
            input=[{"order": order} for order in ORDERS],
            output=str(Path(folder, "out.csv")),
            prompt=PROMPT,
            schema=SCHEMA,
            temperature=0,
            max_tokens=64,
        )
        with prepared(spec, context.reporter) as work:
            target = NamedTarget(context, deployment, down=False)
            result = attached.run(context, work, target, Needs(), None)
    rows = [{key: value or "" for key, value in row.items()} for row in result.records or ()]
    right = sum(row["order_number"] == row["order"] for row in rows)
    del result["output"], result["journal"]
    report.facts["batch"] = {**result, "right": right, "answers": rows}
    # A tiny model may slip, but an engine with faulty arithmetic gets next to nothing right.
    if result.failed or right < len(rows) / 2:
        raise InferError(f"Of {len(rows)} rows, {result.failed} failed and {right} are right.")


def _exercise(provisioner: Provisioner, report: LiveReport) -> None:
    context, resolver = provisioner.context, provisioner.resolver
    with report.step("create"):
        report.facts["region"] = provisioner.aws.account.region
        report.private[resolver.account.preflight.caller["Account"]] = "<account>"
        report.facts["plan"] = plan_json(resolver.resolve()[1])
        deployment = provisioner.start()
    with report.step("boot"):
        _boot(context, deployment, report)
    with report.step("door"):  # the proxy, under the name that reports have always had
        _try_wrong_key(deployment)
    with report.step("batch"):
        _batch(context, deployment, report)


def _host_log(deployment: Deployment) -> list[str]:
    """A boot that failed has removed its deployment, and saved the log."""
    try:
        if deployment.removed:
            return paths.failed_log(deployment.name).read_text(encoding="utf-8").splitlines()
        return deployment.logs()
    except (InferError, OSError) as error:
        return [f"The log could not be read: {error}"]


def _tear_down(deployment: Deployment, reporter: Reporter, report: LiveReport, path: Path) -> None:
    with report.step("teardown"):
        try:
            report.host_log = report.host_log or _host_log(deployment)
            with suppress(OSError):  # in case this command is killed during the minutes to come
                report.write(path)
        finally:
            try:
                if not deployment.removed:
                    deployment.down(reporter)
            except SomethingLeft as error:
                report.facts["left"] = [resource._asdict() for resource in error.left]
                raise
        report.facts["usd_total"] = round(deployment.usd_in_all or 0, 4)


def _run(provisioner: Provisioner, report: LiveReport, path: Path) -> list[BaseException]:
    """Returns what went wrong. Only a second Ctrl-C skips the teardown."""
    reporter, troubles = provisioner.context.reporter, list[BaseException]()
    try:
        with interrupts.watched():
            _exercise(provisioner, report)
    except KeyboardInterrupt as error:
        interrupts.handled()
        troubles.append(error)
    except Exception as error:
        troubles.append(error)
    while provisioner.started:
        presses = sum(isinstance(error, KeyboardInterrupt) for error in troubles)
        if presses > 1:
            break
        try:
            if presses:
                reporter.note(STOPPING)
            _tear_down(provisioner.started, reporter, report, path)
            break
        except KeyboardInterrupt as error:
            interrupts.handled()
            troubles.append(error)
        except Exception as error:
            return [*troubles, error]
    return troubles


def _result(report: LiveReport, path: Path) -> CommandResult:
    data = report.data()
    steps = [
        (
            step["name"],
            step["result"],
            None if step["seconds"] is None else duration(step["seconds"]),
        )
        for step in data["steps"]
    ]
    return CommandResult(data, f"{table(steps)}\nThe report is {path}.")


def live_check(context: Context, given: Mapping[str, Any]) -> CommandResult:
    if context.registry.local_only:
        raise BadInput("live-check tries an AWS account.", "Leave --local out.")
    name = LIVE_CHECK_PREFIX + secrets.token_hex(3)
    path = Path(given.get("output") or f"{name}.json")
    Report(path, "--output", is_page=False)
    report = LiveReport(context.registry.profile)
    reporter = _Transcribing(context.reporter, report.transcript)
    context = replace(
        context, reporter=reporter, registry=replace(context.registry, reporter=reporter)
    )
    account = AccountContext(context.registry, "full")
    check_choice("host", host := given.get("host", "graviton"), TRIALS)
    draft = Draft.of(replace(TRIALS[host], name=name, **deployment_values(given)), account)
    troubles = _run(Provisioner(context, Resolver(account, draft), suggests=False), report, path)
    if troubles and isinstance(troubles[0], NoConsent):
        raise troubles[0]
    report.write(path)
    said = [
        str(error) if isinstance(error, InferError) else f"A fault in infer-cli: {error!r}."
        for error in troubles
        if isinstance(error, Exception)
    ]
    with carrying(result := _result(report, path)):
        if said:
            raise (BadInput if isinstance(troubles[0], BadInput) else InferError)("\n".join(said))
        if troubles:
            raise KeyboardInterrupt
    return result
