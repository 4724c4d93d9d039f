"""Check an account. `doctor` shows the findings, and whatever starts billing stops on an error."""

import logging
import textwrap

from infer_cli.api.call import Context
from infer_cli.api.deploy.account import AccountContext
from infer_cli.api.deploy.lookup import Registry
from infer_cli.api.deploy.quote import within_quota_text
from infer_cli.api.deploy.resolve import plan_input, resolve
from infer_cli.api.results import Check, DoctorResult, Json, attaching
from infer_cli.aws import findings, policy
from infer_cli.aws.findings import Finding
from infer_cli.catalog import bedrock
from infer_cli.catalog.hosts import DEFAULT_REGION
from infer_cli.config.commands import CHECKS
from infer_cli.config.settings import DoctorSettings
from infer_cli.errors import BadInput, InferError, NoAccount, flag
from infer_cli.planning.plan import Plan
from infer_cli.planning.quote import Quote
from infer_cli.reporting import Reporter

log = logging.getLogger(__name__)


def iam_policy() -> Json:
    """Return the rights that every command needs, as one policy."""
    return policy.document()


def finding_text(finding: Finding | Check) -> str:
    said = textwrap.indent(f"{finding.message}\n{finding.fix}".strip(), " " * 22).lstrip()
    return f"{finding.level:9}{finding.check:13}{said}"


def run(
    account: AccountContext, quote: Quote | None, plan: Plan, skipped: tuple[str, ...]
) -> list[Finding]:
    """Run the checks. With `quote`, a quota that is too low lists the hosts that it allows."""
    found = account.preflight.run(plan, skipped)
    for at, finding in enumerate(found):
        log.debug("Preflight check %s: %s.", finding.check, finding.level)
        if quote and (finding.check, finding.level) == ("quota", "error"):
            found[at] = finding._replace(fix=f"{finding.fix}\n{within_quota_text(quote)}")
    return found


def _refusal(errors: list[Finding], message: str, fix: str = "") -> InferError:
    wrong_input = any(finding.exit_code == BadInput.exit_code for finding in errors)
    return (BadInput if wrong_input else InferError)(message, fix)


def raise_on_errors(found: list[Finding], reporter: Reporter) -> None:
    """Report the warnings, and raise all the errors as one."""
    for finding in found:
        if finding.level == "warning" or (finding.check, finding.level) == ("weights", "ok"):
            reporter.note(finding.message if finding.level == "ok" else finding_text(finding))
    if errors := [finding for finding in found if finding.level == "error"]:
        fix = "Nothing was started."
        if all(error.check in CHECKS for error in errors):
            fix += (
                f" If a check is wrong about your account, add {flag('skip_check')} with its name."
            )
        raise _refusal(errors, "\n".join(["This cannot start.", *map(finding_text, errors)]), fix)


def check_login(registry: Registry) -> list[Finding]:
    """Check the region and the credentials, each on its own. Return nothing if both work."""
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


def _findings(context: Context, settings: DoctorSettings) -> list[Finding]:
    if settings.endpoint:
        from infer_cli.api.batch import bedrock_checks

        return bedrock_checks.findings_for(context, settings.model)
    trouble = check_login(context.registry)
    account = AccountContext(context.registry, "none" if trouble else "full")
    try:
        quote = resolve(context, account, plan_input(context, account, settings))
    except BadInput as error:
        return [*trouble, findings.failed("plan", error)]
    plan = quote.plan
    fits = Finding("plan", "ok", f"{plan.model} at {plan.serving.quant} fits {plan.instance_type}.")
    if trouble:
        return [*trouble, fits]
    found = [fits, *run(account, quote, plan, context.skipped_checks)]
    is_there = bedrock.offer_for(plan.model, context.registry.account.region)
    if is_there and "permissions" not in context.skipped_checks:
        found.append(account.preflight.bedrock())
    return found


def doctor(context: Context, settings: DoctorSettings) -> DoctorResult:
    if settings.local:
        raise BadInput("doctor checks an AWS account.", "For this machine: infer-cli plan --local")
    found = _findings(context, settings)
    errors = [finding for finding in found if finding.level == "error"]
    listed = [{k: v for k, v in f._asdict().items() if k != "exit_code"} for f in found]
    with attaching(result := DoctorResult({"ok": not errors, "findings": listed})):
        if errors:
            problems = f"{len(errors)} problems" if errors[1:] else "1 problem"
            what = "a batch on Bedrock" if settings.endpoint else "`up`"
            raise _refusal(errors, f"{problems} would keep {what} from starting.")
    return result
