"""What `batch`, `results` and `compare` print when they end."""

from collections.abc import Iterator

from infer_cli.api.results import BatchResult, CompareResult, JobOutput, OutputSummary
from infer_cli.reporting import dollars, duration, table

_SEND_AGAIN = "--retry-failed sends them again."
_CURES = {
    "unreadable": "Correct the unreadable ones, and run this again.",
    "too_long": "Shorten those that are too long, and run this again.",
    "http_400": "A 400 is usually a prompt that is too long: shorten it, or add --retry-failed "
    "with a larger --context.",
    "cut_short": "For those cut short, raise --max-tokens, or add --retry-failed with a larger "
    "--context.",
}


def _answered(result: OutputSummary) -> str:
    return f"{result.output}: {result.succeeded:,} of {result.rows:,} rows answered."


def _causes(result: OutputSummary) -> str:
    causes = ", ".join(f"{count:,} {code}" for code, count in result.failures.items())
    return f"Failed: {causes}. Each row says why"


def _cures(result: OutputSummary) -> list[str]:
    """Say what to do about the failed rows. Some would only fail again if sent as they are."""
    known = dict.fromkeys(_CURES.get(code, _SEND_AGAIN) for code in result.failures)
    return [*known]


def percent(share: float | None) -> str:
    return f"{share or 0:.1%}"


def _quality(result: OutputSummary) -> Iterator[str]:
    if result.scored:
        doubt = f"{percent(result.accuracy_low)} to {percent(result.accuracy_high)}"
        yield f"Accuracy: {percent(result.accuracy)} of {result.scored:,} rows ({doubt})."
    if len(fields := result.field_accuracy) > 1:
        yield "By field: " + ", ".join(f"{name} {percent(share)}" for name, share in fields.items())
    for one in result.confusions:
        field = f"{one.field}: " if one.field else ""
        yield f"  {one.rows:,} x {field}{one.truth!r} was answered as {one.answer!r}"
    if result.warning:
        yield result.warning


def attached(result: BatchResult) -> str:
    lines = [_answered(result), *_quality(result)]
    if result.models_replaced:
        lines.append(f"{result.model} answered in place of {', '.join(result.models_replaced)}.")
    if result.sent:
        tokens = f"{result.input_tokens:,} tokens in"
        if result.output_tokens:  # embeddings have none
            rate = result.output_tokens_per_second
            tokens += f", {result.output_tokens:,} out, {rate:.1f} out a second"
        lines.append(f"Sent {result.sent:,} in {duration(result.seconds)}: {tokens}.")
    if result.usd_per_hour and result.sent:
        boot = f", with {duration(result.boot_seconds)} of boot" if result.boot_seconds else ""
        lines.append(
            f"Cost: about {dollars(result.usd or 0)} at {dollars(result.usd_per_hour)} an hour"
            f"{boot}. That is {dollars(result.usd_per_1000_rows or 0)} per 1,000 rows."
        )
    if result.usd_total is not None and result.sent:
        each = dollars(result.usd_per_1000_rows or 0)
        lines.append(f"Cost: {dollars(result.usd or 0)} on Bedrock. That is {each} per 1,000 rows.")
        if result.usd_total != result.usd:
            lines.append(f"With earlier runs, these rows have cost {dollars(result.usd_total)}.")
    if result.duplicates:
        lines.append(f"{result.duplicates:,} repeated an earlier row, and share its answer.")
    if result.reused:
        lines.append(f"Took {result.reused:,} from an earlier run's journal.")
    if result.journal.rstrip("/") != f"{str(result.output).rstrip('/')}.journal":
        lines.append(f"Its journal is {result.journal}.")
    if result.failed:
        lines.append(f"{_causes(result)}. {' '.join(_cures(result))}")
    return "\n".join(lines)


def collected(result: JobOutput) -> str:
    each = dollars(result.usd_per_1000_rows or 0)
    lines = [
        _answered(result),
        *_quality(result),
        f"Cost: about {dollars(result.usd or 0)}. That is {each} per 1,000 rows.",
    ]
    return "\n".join([*lines, f"{_causes(result)}."] if result.failed else lines)


def compared(result: CompareResult) -> str:
    from infer_cli.compare import report

    return "\n".join([table(report.rows(result._trials)), "", *report.findings(result._trials)])
