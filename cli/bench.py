"""`bench`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from infer_cli.api.registry import Registry
from infer_cli.bench import report, suites
from infer_cli.bench.load import Load
from infer_cli.bench.prompts import RequestShape
from infer_cli.bench.runs import BenchSubject, Case, Run, cases_for
from infer_cli.cli import bench_targets, bench_views, flags, usage
from infer_cli.cli.bench_shapes import check_fits, lengths, shape_from
from infer_cli.cli.bench_targets import Target
from infer_cli.cli.console import Console
from infer_cli.engines import llamacpp
from infer_cli.errors import BadInput, InferError
from infer_cli.http.client import Client
from infer_cli.planning import results_store
from infer_cli.tune.space import thread_counts
from infer_cli.tune.trials import Trials

MOST_CALLERS, MOST_REQUESTS = 1024, 10_000
MOST_PROMPT_TOKENS_IN_A_RUN = 50_000_000


def _levels(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[int]:
    each: Any = click.IntRange(1, MOST_CALLERS)
    parts = (part for text in given for part in text.replace(",", " ").split())
    return sorted({each.convert(part, option, context) for part in parts})


def _check_writable(path: Path) -> None:
    existed = path.exists()
    try:
        path.open("ab").close()
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}.", "Check --report.") from None
    if not existed:
        path.unlink()


def _targets(
    console: Console, registry: Registry, names: Sequence[str], given: dict[str, Any]
) -> list[Target]:
    if given["model"] and not given["endpoint"]:
        raise click.UsageError("--model goes with --endpoint. `infer-cli up` starts a model.")
    picked: list[str | None] = list(dict.fromkeys(names))
    deployments = [registry.pick(name) for name in picked or ([] if given["endpoint"] else [None])]
    found = [bench_targets.of_deployment(d, console, registry, given["yes"]) for d in deployments]
    if given["endpoint"]:
        found.append(bench_targets.at_url(given["endpoint"], given["model"], console))
    # Only what has no price of its own.
    return [
        target._replace(served=target.served._replace(usd_per_hour=given["usd_per_hour"]))
        if target.served.usd_per_hour is None
        else target
        for target in found
    ]


def _run(load: Load, served: BenchSubject, case: Case, console: Console) -> Run:
    with console.progress(f"{served.name}, {bench_views.label(case)}") as advance:
        outcome = load.run(
            case.shape,
            case.requests,
            case.concurrency,
            advance=lambda done: advance(done, case.requests, f"{done} of {case.requests}"),
        )
    run = Run(served, case, outcome, round(time.time()))
    for caveat in run.caveats():
        console.note(f"  {caveat}")
    return run


def _plainly(target: Target, cases: list[Case], console: Console) -> Iterator[Run]:
    with ExitStack() as held:
        load = Load([held.enter_context(closing(Client(one))) for one in target.endpoints])
        for case in cases:
            yield _run(load, target.served, case, console)


def _across_threads(
    target: Target, cases: list[Case], console: Console, yes: bool
) -> Iterator[Run]:
    served = target.served
    if target.deployment is None or served.engine != llamacpp.NAME:
        console.note(
            f"{served.name} is measured as it is: only a deployment's llama.cpp can be restarted "
            "with other thread counts."
        )
        yield from _plainly(target, cases, console)
        return
    with bench_targets.engine_of(target.deployment, console) as engine:
        bench_targets.check_idle(engine, served.name, console, yes)
        trials = Trials(engine, served.context or 0, console)
        first = trials.now.settings
        with trials.undone_on_failure():
            for threads in thread_counts(trials.now.cores):
                trials.use({**first, "threads": str(threads), "threads-batch": str(threads)})
                counted = [case._replace(threads=threads) for case in cases]
                yield from _plainly(
                    target._replace(endpoints=[engine.endpoint()]), counted, console
                )
        trials.use(first)


@click.command(cls=usage.Command)
@click.option("--name", "names", multiple=True, help="A deployment. Repeat it to compare several.")
@click.option("--endpoint", metavar="URL", help="Any compatible server, with OPENAI_API_KEY.")
@click.option("--model", help="With --endpoint: which of its models.")
@click.option(
    "--suite",
    type=click.Choice(["graviton", "gpu", "epyc"]),
    help="Repeat a published measurement. epyc restarts the engine for each thread count.",
)
@lengths
@click.option(
    "--requests",
    type=click.IntRange(1, MOST_REQUESTS),
    help="In each run [twice the concurrency, and at least 4].",
)
@click.option(
    "--concurrency",
    multiple=True,
    metavar="1,4,16",
    callback=_levels,
    help="Requests in flight, a run for each [from 1 to its slots; 1 in a suite].",
)
@click.option(
    "--usd-per-hour",
    type=click.FloatRange(0, 10**6),
    help="The price of an endpoint, or of this machine.",
)
@click.option("--report", "page", type=click.Path(path_type=Path), help="Write an HTML page too.")
@flags.yes
@flags.as_json
@flags.where
def bench(
    console: Console,
    registry: Registry,
    names: tuple[str, ...],
    suite: str | None,
    page: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Measure speed and cost. `plan` then uses a deployment's figures in place of its estimates.

    \b
      infer-cli bench --suite graviton
      infer-cli bench --name cpu --name gpu --concurrency 1,4,16 --report bench.html
    """
    if suite and any(given[key] for key in RequestShape._fields):
        raise click.UsageError("A suite has its own numbers of tokens. Give it or them, not both.")
    shapes = suites.shapes(suite) if suite else [(None, shape_from(given))]
    if page:
        _check_writable(page)
    targets = _targets(console, registry, names, given)
    levels = given["concurrency"] or ([1] if suite else [])
    planned = [cases_for(t.served, shapes, levels, given["requests"]) for t in targets]
    for target, cases in zip(targets, planned, strict=True):
        for case in cases:
            check_fits(target.served.name, sum(case.shape[:2]), target.served.context)
            if case.requests * case.shape.input_tokens > MOST_PROMPT_TOKENS_IN_A_RUN:
                raise BadInput(
                    f"A run may read {MOST_PROMPT_TOKENS_IN_A_RUN:,} tokens.", "Lower --requests."
                )
    runs: list[Run] = []
    try:
        for target, cases in zip(targets, planned, strict=True):
            if suite == "epyc":
                measuring = _across_threads(target, cases, console, given["yes"])
            else:
                measuring = _plainly(target, cases, console)
            for run in measuring:
                runs.append(run)
                if target.plain and (found := run.measurement()):
                    results_store.add_measurements([found], console)
    finally:  # finished runs have been paid for
        if runs:
            compared = suites.compare(suite, runs) if suite else []
            tables = bench_views.tables(runs, compared)
            console.result(bench_views.text(tables), bench_views.data(runs, compared), as_json)
            if page:
                page.write_text(report.page(runs, tables), encoding="utf-8")
                console.note(f"Wrote {page}.")
    if failed := [run for run in runs if not run.done]:
        raise InferError(f"Every request failed in {len(failed)} of {len(runs)} runs.")
