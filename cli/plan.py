"""`models` and `plan`."""

from dataclasses import replace
from typing import Any

import click

from infer_cli.api.registry import Registry
from infer_cli.catalog.models import models as catalog
from infer_cli.cli import choosing, flags, ranking_views
from infer_cli.cli.console import Console
from infer_cli.cli.site import Site, has_login
from infer_cli.cli.tables import table
from infer_cli.cli.usage import Command
from infer_cli.cli.views import deployments
from infer_cli.config.options import Options
from infer_cli.errors import BadInput
from infer_cli.planning import checks, ranking, results_store
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.measured import Subject, known
from infer_cli.planning.plan import Plan
from infer_cli.planning.planner import local_plans, make_plan, plan_on_aws
from infer_cli.reporting import size

_MOST = 10**12


@click.command(cls=Command)
@flags.as_json
@click.pass_obj
def models(console: Console, as_json: bool) -> None:
    """List the models that can be asked for by name."""
    rows, data = [("NAME", "DEFAULT HOST", "$/HOUR", "SIZE", "QUANTISATIONS BY ENGINE")], []
    for model in catalog().values():
        made = make_plan(Options(model=model.name))
        sizes = {
            e: {q: w.size_bytes for q, w in quants.items()} for e, quants in model.engines.items()
        }
        offered = "; ".join(f"{engine}: {' '.join(quants)}" for engine, quants in sizes.items())
        price, weight = f"{made.usd_per_hour:.2f}", size(made.weights.size_bytes)
        rows.append((model.name, model.instance_type, price, weight, offered))
        data.append(
            {
                **deployments.plan_json(made),
                "name": model.name,
                "title": model.title,
                "engines": sizes,
            }
        )
    console.result(table(rows), data, as_json)


def _job(
    requests: int | None, read: int | None, written: int | None, deadline: int | None
) -> WorkloadEstimate | None:
    if (requests, read, written, deadline) == (None,) * 4:
        return None
    if read is None or written is None or (deadline and not requests):
        raise click.UsageError("A job is --requests, --input-tokens and --output-tokens together.")
    return WorkloadEstimate(requests or 1000, read, written, deadline)


def _here(console: Console, options: Options, everything: bool, as_json: bool) -> None:
    plans, rejected = local_plans(options)
    measured, found = results_store.measurements(console), []
    for made in plans:
        here = Subject(made.model, made.serving.engine, made.serving.quant, "local")
        rates = known(measured, here, made.serving.parallel, None)
        found.append(
            {
                **deployments.plan_json(made),
                "instance_type": "local",
                "usd_per_month": 0.0,
                "usd_per_million_output_tokens": 0.0,
                "output_tokens_per_second": rates.alone and round(rates.alone, 1),
                "output_tokens_per_second_at_full_load": rates.full_load
                and round(rates.full_load, 1),
                "basis": "measured" if rates.alone or rates.full_load else "estimated",
            }
        )
    keys = ("engine", "quant", "parallel", "context", "memory_needed_gib")
    keys_measured = ("output_tokens_per_second", "output_tokens_per_second_at_full_load")
    rows = [
        ("ENGINE", "QUANT", "PARALLEL", "CONTEXT", "GIB", "MEASURED ALONE", "LOADED"),
        *([option[key] for key in (*keys, *keys_measured)] for option in found),
    ]
    lines = [table(rows) if found else "", *ranking_views.rejected_text(rejected, everything)]
    data = {
        "model": options.model,
        "options": found,
        "rejected": ranking_views.rejected_json(rejected),
    }
    console.result("\n".join(lines).strip(), data, as_json)
    if not plans:
        raise BadInput(f"This machine cannot serve {options.model} as asked.", rejected[0].reason)


def _default(options: Options, site: Site) -> Plan | None:
    try:
        return plan_on_aws(replace(options, cheapest=False), site.prices, site.region)
    except BadInput:
        return None


@click.command(cls=Command)
@flags.what
@click.option(
    "--requests", type=click.IntRange(1, _MOST), metavar="N", help="How many a job has [1000]."
)
@click.option("--input-tokens", type=click.IntRange(1, _MOST), metavar="N", help="In each prompt.")
@click.option(
    "--output-tokens",
    type=click.IntRange(0, _MOST),
    metavar="N",
    help="In each reply, with reasoning.",
)
@flags.deadline
@click.option("--all", "everything", is_flag=True, help="Show every option and every refusal.")
@click.option("--live/--offline", default=None, help="Ask AWS for prices [if there is a login].")
@flags.as_json
@flags.where
def plan(
    console: Console,
    registry: Registry,
    everything: bool,
    live: bool | None,
    as_json: bool,
    **arguments: Any,
) -> None:
    """Rank what can serve a model, by cost, and say why the rest cannot. Needs no account.

    \b
      infer-cli plan --model r1-distill-70b
      infer-cli plan --requests 6000 --input-tokens 800 --output-tokens 150 --deadline 8h
    """
    given = flags.take_given(arguments)
    job = _job(
        *(arguments[key] for key in ("requests", "input_tokens", "output_tokens", "deadline"))
    )
    options = flags.options_from({"model": Options.model, **given}, registry.local_only, console)
    checks.check_shapes(options)
    if options.local:
        if job:
            raise click.UsageError(
                "This machine's speed is not estimated: measure it with `infer-cli bench --local`."
            )
        return _here(console, options, everything, as_json)
    site = Site(registry, has_login(registry.profile) if live is None else live, savings=True)
    site.lend_token(options)
    ranked = ranking.rank(
        options, site.prices, site.region, lambda _: job, results_store.measurements(console)
    )
    default = None if options.instance_type else _default(options, site)
    usual = choosing.own(ranked, default) if default else None
    text = ranking_views.ranking_text(ranked, site.prices, everything, usual)
    console.result(text, ranking_views.ranking_json(ranked, site.prices, job), as_json)
    if not ranked.options:
        raise ranking.nothing_fits(ranked)
    if options.spot and not ranked.spot:
        console.note("Spot prices are known only live, so these costs are On-Demand: a ceiling.")
    if job and ranked.options[0].choice.weights.reasoning:
        console.note("This model reasons before it answers: count that in --output-tokens.")
    if default and (hint := choosing.dearer_default(ranked, default)):
        console.note(hint)
    return None
