"""The checks of an account: `doctor` shows them, and whatever starts billing insists on them."""

import textwrap

from infer_cli.api.registry import Registry
from infer_cli.aws import findings
from infer_cli.aws.findings import Finding
from infer_cli.catalog.hosts import DEFAULT_REGION
from infer_cli.cli import flags
from infer_cli.cli.console import Console
from infer_cli.cli.site import Site
from infer_cli.config.options import Options
from infer_cli.errors import BadInput, InferError, NoAccount
from infer_cli.planning.plan import Plan


def text(finding: Finding) -> str:
    said = textwrap.indent(f"{finding.message}\n{finding.fix}".strip(), " " * 22).lstrip()
    return f"{finding.level:9}{finding.check:13}{said}"


def examine(
    site: Site, options: Options | None, plan: Plan, skipped: tuple[str, ...]
) -> list[Finding]:
    """With `options`, a quota that is too low comes with the hosts that it would allow."""
    found = site.preflight.run(plan, skipped)
    for at, finding in enumerate(found):
        if options and (finding.check, finding.level) == ("quota", "error"):
            found[at] = finding._replace(
                fix=f"{finding.fix}\n{site.chooser(options).today(options)}"
            )
    return found


def refusal(errors: list[Finding], message: str, fix: str = "") -> InferError:
    wrong_input = any(finding.exit_code == BadInput.exit_code for finding in errors)
    return (BadInput if wrong_input else InferError)(message, fix)


def insist(found: list[Finding], console: Console) -> None:
    """Say what is doubtful, and raise everything that is wrong at once."""
    for finding in found:
        if finding.level == "warning" or (finding.check, finding.level) == ("weights", "ok"):
            console.note(finding.message if finding.level == "ok" else text(finding))
    waiver = " If a check is wrong about your account, add --skip-check NAME."
    if errors := [finding for finding in found if finding.level == "error"]:
        raise refusal(
            errors,
            "\n".join(["This cannot start.", *map(text, errors)]),
            "Nothing was started." + waiver * all(e.check in flags.CHECKS for e in errors),
        )


def signed_in(registry: Registry) -> tuple[list[Finding], Site | None]:
    """Credentials are checked even without a region."""
    found = []
    try:
        registry.account  # noqa: B018 - making it finds the region
    except NoAccount as error:
        found.append(findings.failed("region", error))
        registry = Registry(registry.reporter, DEFAULT_REGION, registry.profile)
    except InferError as error:
        return [findings.failed("credentials", error)], None
    try:
        site = Site(registry, online=True)
        who = site.preflight.caller["Arn"]
    except InferError as error:
        return [*found, findings.failed("credentials", error)], None
    if found:
        return [*found, Finding("credentials", "ok", f"Signed in as {who}.")], None
    return [], site
