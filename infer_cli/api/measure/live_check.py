"""`live-check`: try a whole deployment in the user's account, and write a report."""

import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from infer_cli import interrupts, paths
from infer_cli.api.batch import attached, bedrock
from infer_cli.api.batch.targets import NamedTarget, Target
from infer_cli.api.call import Context
from infer_cli.api.cleanup import STOPPING
from infer_cli.api.deploy.account import AccountContext
from infer_cli.api.deploy.connect import ensure_ingress
from infer_cli.api.deploy.launch import Launcher
from infer_cli.api.deploy.matching import LIVE_CHECK_PREFIX
from infer_cli.api.deploy.resolve import DEPLOYMENT_NAMES, resolve
from infer_cli.api.measure.live_report import STEPS, LiveReport
from infer_cli.api.results import Json, LiveCheckResult, attaching, plan_fields, status_result
from infer_cli.batch.pipeline import prepared
from infer_cli.batch.spec import BatchSpec
from infer_cli.batch.writers.report import Report
from infer_cli.bench.load import Load
from infer_cli.bench.prompts import RequestShape
from infer_cli.bench.statistics import stream_rates
from infer_cli.config.option import flags
from infer_cli.config.options import Options
from infer_cli.config.settings import LiveCheckSettings
from infer_cli.deployment.base import Deployment, SomethingLeft, problem_reaching
from infer_cli.errors import BadInput, InferError, NoConsent, flag
from infer_cli.http.client import Client
from infer_cli.model_files.lookup import look_up
from infer_cli.planning.checks import check_choice
from infer_cli.planning.planner import plan_offline
from infer_cli.planning.quote import Quote
from infer_cli.reporting import Advance, Question, Reporter

_SMALL = Options(model="smollm2-135m", budget=1, ttl="1h", idle="15m", capacity_wait="10m")
# Each has four vCPUs, of the five that a new account may run on CPU hosts.
TRIALS = {
    "graviton": replace(_SMALL, instance_type="c8g.xlarge"),
    "epyc": replace(_SMALL, instance_type="m8a.xlarge"),
    "gpu": replace(_SMALL, instance_type="g6e.xlarge", budget=3),
}
ON_BEDROCK, BEDROCK_BUDGET, BEDROCK_STEPS = "gpt-oss-20b", 0.05, ("login", "batch", "tier")
TIMED, TIMED_REQUESTS = RequestShape(512, 64), 3
_RATES = ("input_tokens_per_second", "output_tokens_per_second")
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


def _batch(context: Context, target: Target, report: LiveReport, max_tokens: int) -> None:
    with TemporaryDirectory(prefix="infer-cli-") as folder:
        spec = BatchSpec(
            input=[{"order": order} for order in ORDERS],
            output=str(Path(folder, "out.csv")),
            prompt=PROMPT,
            schema=SCHEMA,
            temperature=0,
            max_tokens=max_tokens,
        )
        with prepared(spec, context.reporter) as work:
            result = attached.run(context, work, target, None)
    rows = [{key: value or "" for key, value in row.items()} for row in result.records or ()]
    right = sum(row["order_number"] == row["order"] for row in rows)
    del result["output"], result["journal"]
    report.facts["batch"] = {**result, "right": right, "answers": rows}
    # A tiny model may slip, but an engine with faulty arithmetic gets next to nothing right.
    if result.failed or right < len(rows) / 2:
        raise InferError(f"Of {len(rows)} rows, {result.failed} failed and {right} are right.")


def _speed(deployment: Deployment, quote: Quote) -> dict[str, Json]:
    """Time reading and writing for one request at a time, beside the planner's figures."""
    with closing(Client(deployment.endpoint())) as client:
        timed = Load([client]).run(TIMED, TIMED_REQUESTS, 1)
    measured, host = stream_rates(timed.samples), quote.candidate
    planned = (host.rates.prompts.value, host.rates.alone.value) if host else (None, None)
    if None in measured:
        raise InferError(f"The timed requests failed: {timed.samples[0].error or 'no tokens'}.")
    return {
        name: {"measured": ours and round(ours, 1), "planned": theirs and round(theirs, 1)}
        for name, ours, theirs in zip(_RATES, measured, planned, strict=True)
    }


def _exercise(
    context: Context, options: Options, report: LiveReport, launchers: list[Launcher]
) -> None:
    """Take the steps. The launcher goes into `launchers`, for the teardown."""
    with report.step("create"):
        account = AccountContext(context.registry, "full")
        quote = resolve(context, account, account.look_up(options))
        report.facts |= {"region": account.region, "plan": plan_fields(quote.plan)}
        report.private[account.preflight.caller["Account"]] = "<account>"
        launchers.append(Launcher(context, account, quote, suggests=False))
        deployment = launchers[0].start()
    with report.step("boot"):
        _boot(context, deployment, report)
    with report.step("proxy"):
        _try_wrong_key(deployment)
    with report.step("batch"):
        _batch(context, NamedTarget(context, deployment, down=False), report, 64)
    with report.step("speed"):
        report.facts["speed"] = _speed(deployment, quote)


def _exercise_bedrock(context: Context, report: LiveReport) -> None:
    with report.step("login"):
        offer = bedrock.offer_in(context, ON_BEDROCK)
        report.facts["region"] = offer.region
        bedrock.endpoint_for(offer, context.registry.profile)
    details = f"This sends {len(ORDERS)} made-up rows to {offer.model} on Amazon Bedrock, in "
    details += f"{offer.region}, for at most ${BEDROCK_BUDGET:.2f}."
    question = Question("Send them?", details, 0, BEDROCK_BUDGET)
    target = bedrock.BedrockTarget(context, offer, BEDROCK_BUDGET, question)
    try:
        with report.step("batch"):
            _batch(context, target, report, 2048)  # it reasons first
    finally:
        report.facts["usd_total"] = round(target.meter.spent, 6)
    with report.step("tier"):
        if others := sorted(target.meter.tiers.keys() - {offer.tier}):
            raise InferError(f"Replies came from the tier {others[0]}, and not {offer.tier}.")


def _host_log(deployment: Deployment) -> list[str]:
    """Read the host's log, or the copy that a failed boot saved as it removed the deployment."""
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


def _run(
    context: Context, options: Options | None, report: LiveReport, path: Path
) -> list[BaseException]:
    """Check a host, or else Bedrock, and return what went wrong.

    Only a second Ctrl-C skips the teardown.
    """
    reporter, troubles, launchers = context.reporter, list[BaseException](), list[Launcher]()
    try:
        with interrupts.watched():
            if options:
                _exercise(context, options, report, launchers)
            else:
                _exercise_bedrock(context, report)
    except KeyboardInterrupt as error:
        interrupts.handled()
        troubles.append(error)
    except Exception as error:
        troubles.append(error)
    while launchers and (started := launchers[0].started):
        presses = sum(isinstance(error, KeyboardInterrupt) for error in troubles)
        if presses > 1:
            break
        try:
            if presses:
                reporter.note(STOPPING)
            _tear_down(started, reporter, report, path)
            break
        except KeyboardInterrupt as error:
            interrupts.handled()
            troubles.append(error)
        except Exception as error:
            return [*troubles, error]
    return troubles


def _options(settings: LiveCheckSettings, name: str) -> Options | None:
    """Describe the deployment, if there is one. What cannot work is refused with no report."""
    given = settings.given(DEPLOYMENT_NAMES)
    if settings.endpoint:
        if given:
            raise BadInput(f"{flags(given)} cannot go with {flag('endpoint')}.")
        return None
    check_choice("host", host := settings.host or "graviton", TRIALS)
    plan_offline(look_up(options := replace(TRIALS[host], name=name, **given)))
    return options


def live_check(context: Context, settings: LiveCheckSettings) -> LiveCheckResult:
    if context.registry.local_only:
        raise BadInput("live-check tries an AWS account.", f"Leave {flag('local')} out.")
    name = LIVE_CHECK_PREFIX + secrets.token_hex(3)
    path = Path(settings.output or f"{name}.json")
    Report(path, "output", is_page=False)
    report = LiveReport(context.registry.profile, BEDROCK_STEPS if settings.endpoint else STEPS)
    reporter = _Transcribing(context.reporter, report.transcript)
    context = replace(
        context, reporter=reporter, registry=replace(context.registry, reporter=reporter)
    )
    troubles = _run(context, _options(settings, name), report, path)
    if troubles and isinstance(troubles[0], NoConsent):
        raise troubles[0]
    report.write(path)
    said = [
        str(error) if isinstance(error, InferError) else f"A fault in infer-cli: {error!r}."
        for error in troubles
        if isinstance(error, Exception)
    ]
    with attaching(result := LiveCheckResult(report.data(), _path=str(path))):
        if said:
            raise (BadInput if isinstance(troubles[0], BadInput) else InferError)("\n".join(said))
        if troubles:
            raise KeyboardInterrupt
    return result
