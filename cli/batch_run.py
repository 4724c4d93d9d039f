"""Run a checked batch on its target, with this command in attendance."""

import sqlite3
from contextlib import ExitStack, closing

import click

from infer_cli.api.keep_alive import KeepAlive
from infer_cli.api.registry import Registry
from infer_cli.api.targets import Target, released
from infer_cli.batch.job import Batch
from infer_cli.batch.pool import Pool
from infer_cli.batch.priming import prime
from infer_cli.batch.store import Store, is_remote
from infer_cli.cli import batch_engines as engines
from infer_cli.cli import batch_summary as summary
from infer_cli.cli.batch_engines import Needs
from infer_cli.cli.console import Console
from infer_cli.cli.provision import Provisioner
from infer_cli.errors import InferError
from infer_cli.http.direct import client_for

EXIT_FAILED_ROWS = 3


def store_for(registry: Registry, *places: str) -> Store | None:
    if not any(map(is_remote, places)):
        return None
    from infer_cli.aws.objects import Objects

    return Objects(registry.region, registry.profile)


def _warn_of_long_rows(work: Batch, context: int | None, console: Console) -> int:
    count, places = work.too_long_for(context) if context else (0, [])
    if count:
        console.note(
            f"{count:,} of the rows may be too long for the context of {context:,} tokens "
            f"({'; '.join(places)}{'; …' if count > len(places) else ''}). Those that are will "
            "fail. A deployment with a larger --context would take them."
        )
    return count


def run_rows(work: Batch, target: Target, concurrency: int | None, console: Console) -> None:
    endpoint, each, patience, price, deployment, is_fleet, sharing = target.connect()
    hosts = deployment.endpoints()[0] if deployment and is_fleet and sharing else [endpoint]
    with ExitStack() as held:
        pool = Pool(endpoint, deployment.endpoints) if deployment and is_fleet else None
        client = held.enter_context(closing(pool or client_for(endpoint)))
        check = (
            held.enter_context(closing(KeepAlive(deployment, console))).check
            if deployment
            else None
        )
        work.run(
            client,
            lambda: concurrency or each * (pool.hosts if pool else 1),
            patience,
            price,
            check or (lambda _: None),
            lambda first: prime(hosts, sharing, first),
        )


def _send(work: Batch, target: Target, concurrency: int | None, console: Console) -> None:
    try:
        run_rows(work, target, concurrency, console)
    except BaseException:
        try:
            if work.tally.sent:
                work.write()
                console.note(f"{work.job.output} has the rows so far. The same command resumes.")
        except (InferError, sqlite3.Error) as second:
            console.note(str(second))
        raise


def check_plan(console: Console, provisioner: Provisioner, work: Batch, needs: Needs) -> None:
    plan = provisioner.plan
    engines.check(needs, plan.serving, plan.engine_args)
    with work.peeking(plan.serving.weights_id):
        _warn_of_long_rows(work, plan.serving.context, console)


def attached(
    console: Console,
    work: Batch,
    target: Target,
    needs: Needs,
    concurrency: int | None,
    as_json: bool,
) -> None:
    # Before the block that releases: a second run must not remove the first one's deployment.
    work.claim()
    served = target.identify(needs)
    others = work.models_named - {None, served.model} if served.model else set()
    remarks = summary.Remarks(served.model, sorted(map(str, others)))
    with released(target, console):
        if work.unfinished_for(served.model_id):
            if others:
                console.note(f"{served.model} answers in place of {', '.join(remarks.replaced)}.")
            remarks.too_long = _warn_of_long_rows(work, served.context, console)
            _send(work, target, concurrency, console)
        failures = work.write()
        data = summary.data(work, failures, remarks)
        console.result(summary.text(work, failures, remarks), data, as_json)
    if failures:
        raise click.exceptions.Exit(EXIT_FAILED_ROWS)
