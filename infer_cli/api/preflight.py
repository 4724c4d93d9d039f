"""Check an account. `doctor` shows the findings, and whatever starts billing stops on an error."""

import logging
import textwrap

from infer_cli.api.account import AccountContext
from infer_cli.api.context import Context
from infer_cli.api.registry import Registry
from infer_cli.api.results import CommandResult, Json
from infer_cli.aws import findings, policy
from infer_cli.aws.findings import Finding
from infer_cli.catalog.hosts import DEFAULT_REGION
from infer_cli.config.commands import CHECKS
from infer_cli.config.options import Options
from infer_cli.errors import BadInput, InferError, NoAccount
from infer_cli.planning.plan import Plan
from infer_cli.planning.planner import plan_on_aws
from infer_cli.reporting import Reporter

log = logging.getLogger(__name__)


def iam_policy() -> Json:
    """The rights that every command needs, as one policy."""
    return policy.document()


def _text(finding: Finding) -> str:
    said = textwrap.indent(f"{finding.message}\n{finding.fix}".strip(), " " * 22).lstrip()
    return f"{finding.level:9}{finding.check:13}{said}"


def run(
    account: AccountContext, options: Options | None, plan: Plan, skipped: tuple[str, ...]
) -> list[Finding]:
    """With `options`, a quota that is too low comes with the hosts that it would allow."""
    found = account.preflight.run(plan, skipped)
    for at, finding in enumerate(found):
        log.debug("Preflight check %s: %s.", finding.check, finding.level)
        if options and (finding.check, finding.level) == ("quota", "error"):
            allowed = account.chooser(options).today(options)
            found[at] = finding._replace(fix=f"{finding.fix}\n{allowed}")
    return found


def _refusal(errors: list[Finding], message: str, fix: str = "") -> InferError:
    wrong_input = any(finding.exit_code == BadInput.exit_code for finding in errors)
    return (BadInput if wrong_input else InferError)(message, fix)


def raise_on_errors(found: list[Finding], reporter: Reporter) -> None:
    """Report the warnings, and raise all the errors as one."""
    for finding in found:
        if finding.level == "warning" or (finding.check, finding.level) == ("weights", "ok"):
            reporter.note(finding.message if finding.level == "ok" else _text(finding))
    waiver = " If a check is wrong about your account, add --skip-check with its name."
    if errors := [finding for finding in found if finding.level == "error"]:
        raise _refusal(
            errors,
            "\n".join(["This cannot start.", *map(_text, errors)]),
            "Nothing was started." + waiver * all(error.check in CHECKS for error in errors),
        )


def check_login(registry: Registry) -> list[Finding]:
    """Empty if the region and the credentials work. Credentials are checked even with no region."""
    found = []
    try:
        account = registry.account
    except NoAccount as error:
        found.append(findings.failed("region", error))
        account = Registry(registry.reporter, DEFAULT_REGION, registry.profile).account
    except InferError as error:
        return [findings.failed("credentials", error)]
    try:
        who = account.call("sts:GetCallerIdentity")["Arn"]
    except InferError as error:
        return [*found, findings.failed("credentials", error)]
    return [*found, Finding("credentials", "ok", f"Signed in as {who}.")] if found else []


def _findings(context: Context, options: Options) -> list[Finding]:
    trouble = check_login(context.registry)
    account = AccountContext(context.registry, "none" if trouble else "full")
    try:
        account.read_sources(options)
        if options.cheapest:
            options = account.chooser(options).cheapest(options)
        plan = plan_on_aws(options, account.prices, account.region or DEFAULT_REGION)
    except BadInput as error:
        return [*trouble, findings.failed("plan", error)]
    fits = Finding("plan", "ok", f"{plan.model} at {plan.serving.quant} fits {plan.instance_type}.")
    return (
        [*trouble, fits]
        if trouble
        else [fits, *run(account, options, plan, context.skipped_checks)]
    )


def doctor(context: Context, options: Options) -> CommandResult:
    found = _findings(context, options)
    errors = [finding for finding in found if finding.level == "error"]
    listed = [{k: v for k, v in f._asdict().items() if k != "exit_code"} for f in found]
    result = CommandResult({"ok": not errors, "findings": listed}, "\n".join(map(_text, found)))
    if errors:
        error = _refusal(errors, f"{len(errors)} problem{'s' * (len(errors) > 1)} would stop `up`.")
        error.result = result
        raise error
    return result
