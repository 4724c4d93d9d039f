"""What `batch`, `results` and `compare` print when they end."""

from collections.abc import Iterator

from infer_cli.api.results import Agreement, BatchResult, CompareResult, JobOutput, OutputSummary
from infer_cli.reporting import dollars, duration, table

_MOST_LABELS = 10
_SEND_AGAIN = "--retry-failed sends them again."
_CURES = {
    "unreadable": "Correct the unreadable ones, and run this again.",
    "too_long": "For those that are too long, add --chunk auto, or give it a smaller number.",
    "http_400": "A 400 is usually a prompt that is too long: add --chunk auto, or "
    "--retry-failed with a larger --context.",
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


def _by_label(found: Agreement) -> Iterator[str]:
    """List the labels, or those of many that the cheap stage is likeliest to have lost."""
    labels = sorted(found.by_label, key=lambda x: (x.agreed - x.compared, x.large + x.cheap))
    rows = [
        (f"  {x.label}", f"{x.large:,}", f"{x.cheap:,}", f"{x.agreed:,} of {x.compared:,}")
        for x in labels[:_MOST_LABELS]
    ]
    yield table([("  LABEL", "LARGE", "CHEAP", "FOUND IN CHECK"), *rows])
    if more := labels[_MOST_LABELS:]:
        yield f"  The manifest has the other {len(more):,} labels."
    if lost := [x.label for x in labels if x.compared > 2 * x.agreed]:
        yield f"Warning: in the check, the cheap stage missed most rows of {', '.join(lost)}."
    if unused := [x.label for x in labels if not x.large + x.cheap]:
        yield f"No row got {', '.join(unused[:_MOST_LABELS])}{', …' * bool(unused[_MOST_LABELS:])}."


def _agreement(found: Agreement) -> Iterator[str]:
    if found.kept:
        yield f"{found.kept:,} rows keep a cheap label from an earlier run, under its promise."
    if not found.cheap:
        if found.rows:
            yield f"All {found.rows:,} rows went to the large model: {found.reason}."
        return
    yield (
        f"The large model was asked about {found.asked:,} of {found.rows:,} rows "
        f"({percent(found.asked / found.rows)}), and the cheap stage labelled {found.cheap:,}."
    )
    if repeats := found.rows - found.asked - found.cheap:
        yield f"The other {repeats:,} repeat a row that was asked."
    if found.unread:
        yield f"{found.unread:,} were asked because they are too long for the cheap model."
    yield (
        f"With {found.confidence:.0%} confidence, at least {found.target * 100:g}% of those "
        f"with a label have the large model's. Of {found.checked:,} checked, {found.compared:,} "
        f"were sure enough to be cheap, and {found.agreed:,} of those agreed."
    )
    yield "Agreement is not accuracy: --truth measures that."
    if saved := found.usd_saved:
        word = "Saved" if saved > 0 else "Lost"
        yield f"{word}: about {dollars(abs(saved))}, after the cheap stage's own cost."
    yield from _by_label(found)


def _quality(result: OutputSummary) -> Iterator[str]:
    if result.agreement:
        yield from _agreement(result.agreement)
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
        sent = f"{result.sent:,}" if result.requests is None else f"{result.requests:,} requests"
        lines.append(f"Sent {sent} in {duration(result.seconds)}: {tokens}.")
    if result.parts is not None:
        lines.append(f"Split to fit, the rows have {result.parts:,} parts.")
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
