"""`bench`: measure speed and cost."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing

from infer_cli.api import results_store
from infer_cli.api.call import Context
from infer_cli.api.measure import targets
from infer_cli.api.measure.targets import BenchTarget, check_fits, shape_from
from infer_cli.api.results import BenchResult, attaching
from infer_cli.batch.writers.report import Report
from infer_cli.bench import report, suites
from infer_cli.bench.load import Load
from infer_cli.bench.prompts import RequestShape
from infer_cli.bench.runs import BenchSubject, Case, Run, cases_for
from infer_cli.config.commands import MOST_CALLERS
from infer_cli.config.settings import BenchSettings
from infer_cli.engines import engine_named
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.http.client import Client
from infer_cli.reporting import Reporter
from infer_cli.tune.trials import Trials

MOST_PROMPT_TOKENS_IN_A_RUN = 50_000_000


def _levels(given: Iterable[str | int]) -> list[int]:
    parts = [part for text in given for part in str(text).replace(",", " ").split()]
    for part in parts:
        if not (part.isdecimal() and len(part) < 9 and 1 <= int(part) <= MOST_CALLERS):
            raise BadInput(
                f"{flag('concurrency')} takes numbers from 1 to {MOST_CALLERS}, not {part[:20]!r}."
            )
    return sorted(set(map(int, parts)))


def _targets(context: Context, settings: BenchSettings) -> list[BenchTarget]:
    if settings.model and not settings.endpoint:
        raise BadInput(
            f"{flag('model')} goes with {flag('endpoint')}.", "`infer-cli up` starts a model."
        )
    names = dict.fromkeys(settings.name or (() if settings.endpoint else [None]))
    deployments = [context.registry.pick(name) for name in names]
    found = [targets.of_deployment(context, deployment) for deployment in deployments]
    if settings.endpoint:
        found.append(targets.at_url(settings.endpoint, settings.model, context.reporter))
    for at, target in enumerate(found):
        if target.served.usd_per_hour is None:  # a given price never replaces its own
            served = target.served._replace(usd_per_hour=settings.usd_per_hour)
            found[at] = target._replace(served=served)
    return found


def _run(load: Load, served: BenchSubject, case: Case, reporter: Reporter) -> Run:
    with reporter.progress(f"{served.name}, {report.label(case)}") as advance:
        outcome = load.run(
            case.shape,
            case.requests,
            case.concurrency,
            advance=lambda done: advance(done, case.requests, f"{done} of {case.requests}"),
        )
    run = Run(served, case, outcome, round(time.time()))
    for caveat in run.caveats():
        reporter.note(f"  {caveat}")
    return run


def _as_it_is(context: Context, target: BenchTarget, cases: list[Case]) -> Iterator[Run]:
    with ExitStack() as held:
        load = Load([held.enter_context(closing(Client(one))) for one in target.endpoints])
        for case in cases:
            yield _run(load, target.served, case, context.reporter)


def _across_threads(context: Context, target: BenchTarget, cases: list[Case]) -> Iterator[Run]:
    served, reporter = target.served, context.reporter
    tuning = engine_named(str(served.engine)).tuning if target.deployment else None
    if target.deployment is None or not (tuning and tuning.uses_threads):
        reporter.note(
            f"{served.name} is measured as it is, because it cannot be restarted with other "
            "thread counts."
        )
        yield from _as_it_is(context, target, cases)
        return
    with targets.engine_of(target.deployment, tuning, reporter) as engine:
        targets.check_idle(context, engine, served.name)
        trials = Trials(engine, tuning, served.context or 0, reporter)
        first = trials.settings
        with trials.undone_on_failure():
            for threads, change in tuning.across_threads(trials.now).items():
                trials.use({**first, **change})
                counted = [case._replace(threads=threads) for case in cases]
                yield from _as_it_is(
                    context, target._replace(endpoints=[engine.endpoint()]), counted
                )
        trials.use(first)


def _cases(context: Context, settings: BenchSettings) -> list[tuple[BenchTarget, list[Case]]]:
    """List what to measure on each target, and check it all before anything is measured."""
    if (suite := settings.suite) and any(settings.given(RequestShape._fields).values()):
        raise BadInput("A suite has its own numbers of tokens. Give it or them, not both.")
    shapes = suites.shapes(suite) if suite else [(None, shape_from(settings))]
    levels = _levels(settings.concurrency) or ([1] if suite else [])
    if settings.report:
        Report(settings.report, "report")
    found = _targets(context, settings)
    planned = [(t, cases_for(t.served, shapes, levels, settings.requests)) for t in found]
    for target, cases in planned:
        for case in cases:
            check_fits(target.served.name, case.shape, target.served.context)
            if case.requests * case.shape.input_tokens > MOST_PROMPT_TOKENS_IN_A_RUN:
                raise BadInput(
                    f"A run may read {MOST_PROMPT_TOKENS_IN_A_RUN:,} tokens.",
                    f"Lower {flag('requests')}.",
                )
    return planned


def _result(runs: list[Run], settings: BenchSettings, reporter: Reporter) -> BenchResult:
    compared = suites.compare(settings.suite, runs) if settings.suite else []
    found = report.tables(runs, compared)
    with attaching(result := BenchResult(report.data(runs, compared), _tables=found)):
        if page := settings.report:
            Report(page, "report").write(report.page(runs, found))
            reporter.note(f"Wrote {page}.")
    return result


def bench(context: Context, settings: BenchSettings) -> BenchResult:
    planned, reporter, runs = _cases(context, settings), context.reporter, list[Run]()
    try:
        for target, cases in planned:
            measure = _across_threads if settings.suite == "epyc" else _as_it_is
            for run in measure(context, target, cases):
                runs.append(run)
                if target.plain and (found := run.measurement()):
                    results_store.add_measurements([found], reporter)
        if failed := [run for run in runs if not run.done]:
            raise InferError(f"Every request failed in {len(failed)} of {len(runs)} runs.")
    except BaseException:
        # The finished runs have been paid for.
        with attaching(_result(runs, settings, reporter) if runs else None):
            raise
    return _result(runs, settings, reporter)
