"""What a batch will take, from its real input: for --dry-run, --deadline and --cheapest."""

from dataclasses import replace
from functools import cache
from typing import Any

from infer_cli.batch.job import Batch
from infer_cli.batch.workload import Workload
from infer_cli.cli import ranking_views
from infer_cli.cli.choosing import Chooser, own
from infer_cli.cli.console import Console
from infer_cli.cli.provision import Provisioner
from infer_cli.cli.site import Site, has_login
from infer_cli.cli.views import deployments
from infer_cli.errors import BadInput
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.fit import DEFAULT_CONTEXT
from infer_cli.planning.ranking import Candidate

# For want of a trial.
ANSWER_TOKENS, REASONING_TOKENS = 150, 600


def reply_tokens(work: Batch, load: Workload, reasons: bool) -> int:
    if load.output_tokens is not None:
        return load.output_tokens
    budget = work.job.reasoning_budget
    thinking = REASONING_TOKENS if budget is None else min(budget, REASONING_TOKENS)
    assumed = 0 if work.embeddings else ANSWER_TOKENS + thinking * reasons
    return min(assumed, work.job.max_tokens or assumed)


def tell_of_job(provisioner: Provisioner, work: Batch, deadline: int | None) -> None:
    weights = provisioner.plan.weights
    # An odd long row must not set the context for all, nor rule every host out.
    most = provisioner.options.context or min(DEFAULT_CONTEXT, weights.shape.max_context)

    @cache
    def job_for(model_id: str) -> WorkloadEstimate:
        load = work.workload(model_id)
        written = reply_tokens(work, load, bool(weights.reasoning))
        longest = min(load.longest_input_tokens + written, most)
        read = min(load.input_tokens, most)
        return WorkloadEstimate(load.rows, read, min(written, most - read), deadline, longest)

    provisioner.job_for = job_for


def planned(provisioner: Provisioner) -> Candidate:
    """Makes the choices that depend on the job. Raises if no fleet could meet its deadline."""
    provisioner.settle()
    options, plan = provisioner.options, provisioner.plan
    serving = plan.serving
    same = replace(
        options,
        instance_type=plan.instance_type,
        engine=serving.engine,
        quant=serving.quant,
        context=serving.context,
    )
    ranked = provisioner.chooser.everything(same)
    if not ranked.options:
        raise BadInput(f"{plan.instance_type} cannot do it. {ranked.rejected[0].reason}")
    option = ranked.options[0]
    hosts = option.forecast.hosts if option.forecast else 1
    if hosts > plan.aws.limits.hosts:
        if options.hosts:
            raise BadInput(
                f"The deadline needs about {hosts} hosts, not {options.hosts}.",
                "Leave --hosts out.",
            )
        provisioner.change(hosts=hosts)
    return option


def _workload(work: Batch, model_id: str, reasons: bool) -> tuple[str, dict[str, Any]]:
    load = work.workload(model_id)
    written, tried = reply_tokens(work, load, reasons), load.output_tokens is not None
    source = (
        f"measured on {load.trial_rows:,} rows" if tried else "assumed: `--limit 20` measures it"
    )
    text = (
        f"{load.rows:,} of {work.rows:,} rows are to be sent, each of about {load.input_tokens:,} "
        f"tokens in and {written:,} out ({source})."
    )
    return text, {
        "rows": work.rows,
        "requests": load.rows,
        "input_tokens": load.input_tokens,
        "output_tokens": written,
        "output_tokens_basis": "measured" if tried else "estimated",
        "trial_rows": load.trial_rows,
    }


def show_workload(console: Console, work: Batch, model_id: str, as_json: bool) -> None:
    console.result(*_workload(work, model_id, reasons=False), as_json)


def show(console: Console, provisioner: Provisioner, work: Batch, as_json: bool) -> None:
    """Needs no account, and asks one only for its prices."""
    if provisioner.options.local:
        return show_workload(console, work, provisioner.plan.serving.weights_id, as_json)
    site = Site(provisioner.registry, has_login(provisioner.registry.profile))
    provisioner.chooser = Chooser(site.prices, site.region, job_for=provisioner.job_for)
    asked, option = replace(provisioner.options, cheapest=False), planned(provisioner)
    plan, where = provisioner.priced(site), site.region or site.prices.region
    ranked, model_id = provisioner.chooser.everything(asked), plan.serving.weights_id
    load, data = _workload(work, model_id, bool(plan.weights.reasoning))
    mine = ranking_views.option_json(option, site.prices)
    data |= {key: mine[key] for key in ("hours", "usd_total", "figures")}
    data |= ranking_views.ranking_json(ranked, site.prices, provisioner.job_for(model_id))
    table = ranking_views.ranking_text(
        ranked._replace(rejected=[]), site.prices, False, own(ranked, plan)
    )
    forecast = f"Estimated: {ranking_views.forecast_text(option)}."
    text = f"{deployments.plan_text(plan, where)}\n\n{load}\n{forecast}\n\n{table}"
    return console.result(text, {**data, **deployments.plan_json(plan)}, as_json)
