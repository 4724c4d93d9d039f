"""Run a checked batch on its target, and wait for it."""

import logging
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

from infer_cli.api.batch import agree
from infer_cli.api.batch.keep_alive import KeepAlive
from infer_cli.api.batch.targets import Target, usd_of
from infer_cli.api.call import Context
from infer_cli.api.cleanup import always
from infer_cli.api.deploy.capabilities import Needs
from infer_cli.api.results import BatchResult, Json, attaching
from infer_cli.batch.arrow import frames
from infer_cli.batch.arrow.parts import Table
from infer_cli.batch.parts.cutter import Window
from infer_cli.batch.pipeline import Batch, prepared
from infer_cli.batch.protocol.reply import UNREADABLE
from infer_cli.batch.send.routing import Pool
from infer_cli.batch.send.sender import USUAL_SECONDS, Sender, Throttle
from infer_cli.batch.spec import BatchSpec
from infer_cli.batch.storage import Store, is_remote
from infer_cli.batch.unchanged import ReadMore
from infer_cli.batch.writers.columns import table_of
from infer_cli.catalog.bedrock import ANSWERED_THERE
from infer_cli.catalog.models import models
from infer_cli.errors import InferError, flag
from infer_cli.http.client import Client, Lane
from infer_cli.http.transport import SILENCE_SECONDS
from infer_cli.planning.quote import Quote
from infer_cli.reporting import Reporter

log = logging.getLogger(__name__)


def store_for(context: Context, spec: BatchSpec) -> Store | None:
    """Connect to S3 if the input or the output is there, or if an image may be."""
    places = (place for place in (spec.input, spec.output) if isinstance(place, str))
    if not (any(map(is_remote, places)) or (spec.image and not context.registry.local_only)):
        return None
    from infer_cli.jobs.store import BatchStore

    return BatchStore(context.registry.region, context.registry.profile)


def needs_of(work: Batch) -> Needs:
    features = frozenset(work.features)
    return Needs(work.embeddings, features, work.spec.thinking, work.has_images, bool(work.labels))


def warn_of_costs(work: Batch, quote: Quote) -> None:
    """Say which rows will fail or be paid for again, for a dry run or a detached job."""
    with work.peeking((serving := quote.plan.serving).weights_id):
        warn_of_long_rows(work, serving.model, serving.context)
        work.check_repeats(serving.weights_id, usd_of(quote))


def warn_of_long_rows(work: Batch, model: str | None, context_tokens: int | None) -> int:
    count, places = work.too_long_for(context_tokens) if context_tokens else (0, [])
    if count:
        cure = _cure_for_length(model, context_tokens or 0)
        if work.journal.model.endswith(ANSWERED_THERE):
            cure = "Bedrock takes no more, so shorten them or choose another model."
        if work.spec.template is not None:
            cure += f" Or add {flag('chunk', 'auto')}, which sends them in parts."
        work.reporter.note(
            f"{count:,} of the rows may be too long for the context of {context_tokens:,} tokens "
            f"({'; '.join(places)}{'; …' if count > len(places) else ''}). Those that are will "
            f"fail. {cure}"
        )
    return count


def _cure_for_length(model: str | None, context_tokens: int) -> str:
    if (entry := models().get(model or "")) is None:
        return f"Shorten them, or give a larger {flag('context')} if the model takes one."
    if (most := entry.any_weights.shape.max_context) > context_tokens:
        return f"Shorten them, or deploy it with a larger {flag('context')}, of up to {most:,}."
    return f"{model} takes no more, so shorten them or choose another model."


@contextmanager
def sending(work: Batch, target: Target, concurrency: int | None) -> Iterator[agree.Send]:
    """Connect, and yield what sends the unfinished rows, or those with the given numbers."""
    server, reporter = target.connect(), work.reporter
    work.making.model |= target.describe()
    if own := server.sender:
        with closing(own.client):
            terms = server.patience, server.price, lambda _: None
            yield partial(work.run, own, lambda: concurrency or own.pace.limit, *terms, tuple)
        return
    endpoint, deployment = server.endpoint, server.deployment
    throttle = None if concurrency or server.concurrency else Throttle()
    log.debug(
        "Sending to %s, %s at once.", endpoint.address, concurrency or server.concurrency or "a few"
    )
    with ExitStack() as held:
        pool = Pool(endpoint, deployment.endpoints) if deployment and server.is_fleet else None
        client = held.enter_context(closing(pool or Client(endpoint)))
        alive = deployment and KeepAlive(deployment, reporter, server.run_limits)
        check = held.enter_context(closing(alive)).check if alive else lambda _: None

        def in_flight() -> int:
            if throttle:
                return throttle.limit
            return concurrency or server.concurrency * (pool.hosts if pool else 1)

        def lanes() -> list[Lane]:
            numbers = range(server.copies) if server.copies > 1 else [None]
            return [Lane(url, copy) for url in client.hosts_in_reach for copy in numbers]

        silence = SILENCE_SECONDS if deployment else USUAL_SECONDS
        sender = Sender(client, silence, throttle, server.label_field)
        yield partial(work.run, sender, in_flight, server.patience, server.price, check, lanes)


def _save_rows_so_far(work: Batch, reporter: Reporter) -> None:
    try:
        if work.tally.sent and work.spec.output:
            work.write()
            reporter.note(f"{work.spec.output} has the rows so far. The same command resumes.")
    except (InferError, sqlite3.Error) as error:
        reporter.note(str(error))


def _rounded(usd: float | None) -> float | None:
    return None if usd is None else round(usd, 6)


def outcome(work: Batch, failures: Counter[str]) -> Json:
    """Return the fields of an `OutputSummary`, apart from its cost."""
    rows = work.rows + sum(work.skipped.rows.values())
    return {
        "output": work.destination.name,
        "journal": work.destination.journal_name,
        "manifest": work.destination.manifest,
        "rows": rows,
        "succeeded": rows - failures.total(),
        "failed": failures.total(),
        "failures": dict(failures.most_common()),
        **work.score.fields(),
        "agreement": work.making.sections.get("agreement"),
    }


def _effort(work: Batch) -> Json:
    tally, duplicates = work.tally, work.journal.count_duplicates()
    unsent = duplicates + work.journal.count_unreadable() + work.skipped.failures[UNREADABLE]
    return {
        **tally.effort(),
        **({"parts": work.cutter.parts, "requests": tally.sent} if work.cutter else {}),
        "reused": work.rows + sum(work.skipped.rows.values()) - tally.rows - tally.spared - unsent,
        "duplicates": duplicates,
        "output_tokens_per_second": round(tally.output_tokens_per_second, 1),
        "usd_per_hour": tally.price and tally.price.usd_per_hour,
        "boot_seconds": round(tally.price.boot_seconds, 1) if tally.price else 0,
        "usd_per_1000_rows": _rounded(tally.usd_per_1000_rows),
    }


def _add_rows(result: BatchResult, work: Batch, model_id: str, context: Context) -> None:
    """Give the result its rows. A file's may not fit in memory, so they are read when asked for."""
    spec, layout = replace(work.spec, must_read=None), work.layout
    window = work.cutter.window if work.cutter else Window()

    def read_again() -> Table:
        store = store_for(context, spec)
        with prepared(spec, Reporter(), store, lambda: window) as again, again.peeking(model_id):
            again.layout = again.layout._replace(large_model=layout.large_model)
            return again.table()

    if frames.is_frame(spec.input):
        table = work.table()
        if layout.chunks:
            result.frame = frames.like(spec.input, table)
        else:
            result.frame = frames.extended(spec.input, work.chosen, table, len(layout.header))
        result._table = lambda: table
    elif spec.output and isinstance(spec.input, str):
        result._table = read_again
    else:
        records = result.records = list(work.records())
        typed = work.table() if layout.originals else None
        result._table = lambda: table_of(records, layout) if typed is None else typed


def run(context: Context, work: Batch, target: Target, concurrency: int | None) -> BatchResult:
    reporter, too_long = context.reporter, 0
    # Before anything can be released: a second run must not remove the first one's deployment.
    work.claim()
    served = target.identify(needs_of(work))
    replaced = sorted(map(str, work.models_named - {None, served.model})) if served.model else []
    starts_over = False

    def release() -> None:
        if not starts_over:
            target.release()

    with ExitStack() as ending, always(release, reporter):
        served = served._replace(model_id=target.whose_answers(work, served))
        try:
            work.check_repeats(served.model_id, target.usd)
        except ReadMore:
            starts_over = True
            raise
        work.making.model = {"name": served.model, **target.describe()}
        unfinished = work.unfinished_for(served.model_id)
        log.debug("%d of %d rows need an answer from %s.", unfinished, work.rows, served.model_id)
        if agrees := work.spec.agree is not None:
            work.layout = work.layout._replace(large_model=served.model or "large")
        if unfinished or agrees:
            if replaced and unfinished:
                reporter.note(f"{served.model} answers in place of {', '.join(replaced)}.")
            too_long = warn_of_long_rows(work, served.model, served.context)
            try:
                if agrees:
                    agree.run(context, work, target, sending(work, target, concurrency))
                else:
                    with sending(work, target, concurrency) as send:
                        send(None)
            except BaseException:
                _save_rows_so_far(work, reporter)
                raise
        about = {"model": served.model, "models_replaced": replaced, "too_long": too_long}
        result = BatchResult(outcome(work, work.write()) | _effort(work) | about)
        _add_rows(result, work, served.model_id, context)
        target.has_summary = bool(result.sent)
        ending.enter_context(attaching(result))
    return result
