"""Turn a command's settings into one quote, which the question shows and the launch takes."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

from infer_cli.api import results_store
from infer_cli.api.call import Context
from infer_cli.api.deploy.account import AccountContext
from infer_cli.config.option import Settings, flags
from infer_cli.config.options import DEFAULT_LIMITS, DEPLOYMENT_OPTIONS, OPTIONS, Options
from infer_cli.config.project import USUAL_NAME
from infer_cli.engines import ENGINES
from infer_cli.errors import BadInput, flag
from infer_cli.planning.plan import Plan
from infer_cli.planning.planner import plan_offline
from infer_cli.planning.quote import Demand, Quote, make_quote
from infer_cli.planning.spending import parse_budget
from infer_cli.planning.weights import PlanInput, choose

log = logging.getLogger(__name__)
DEPLOYMENT_NAMES = [option.name for option in DEPLOYMENT_OPTIONS]
_IN_ONE_REGION = ("vpc_id", "kms_key", "certificate_arn")


def check_movable(context: Context, options: Options) -> None:
    """Refuse a fallback region for a deployment that names a resource of one region."""
    bound = [name for name in _IN_ONE_REGION if getattr(options, name)]
    if str(options.hf_token_secret).startswith("arn:"):
        bound.append("hf_token_secret")
    if bound and context.registry.fallbacks:
        raise BadInput(
            f"{flag('fallback_region')} cannot go with {flags(bound)}, which only one region has.",
            "Leave one of them out.",
        )


def plan_input(context: Context, account: AccountContext, settings: Settings) -> PlanInput:
    """Apply the default limits to the deployment's settings, and look its model up."""
    given = settings.given(DEPLOYMENT_NAMES)
    if settings.local:
        if "model" not in given:
            raise BadInput(
                f"{flag('local')} needs {flag('model')}.", "smollm2-135m is small enough to try."
            )
        if unused := [name for name in given if OPTIONS[name].aws_only]:
            context.reporter.note(f"With {flag('local')} there is no use for {flags(unused)}.")
        used = {name: value for name, value in given.items() if name not in unused}
        return account.look_up(Options(local=True, **used))
    if "schedule" in given:  # a service must not stop in its own hours because nobody is asking
        given.setdefault("idle", "none")
    if "schedule" in given or given.get("on_idle") == "stop":  # it is meant to be kept
        given.setdefault("ttl", "none")
    values: dict[str, Any] = DEFAULT_LIMITS | given
    check_movable(context, options := Options(**values))
    return replace(account.look_up(options), ttl_is_default="ttl" not in given)


class Draft(NamedTuple):
    """Options that are known to work, and what they would serve. No account has been asked."""

    options: PlanInput
    plan: Plan

    @classmethod
    def of(cls, options: PlanInput, **changes: Any) -> "Draft":
        return cls(options := replace(options, **changes), plan_offline(options))

    def for_images(self) -> "Draft":
        loads = self.plan.weights.projector and self.plan.engine.loads_projector
        return Draft.of(self.options, vision=True) if loads else self

    def for_embeddings(self) -> "Draft":
        options, plan = self
        if plan.weights.embeds and plan.weights.pooling:  # the planner adds what it needs
            return self
        if options.cheapest and not options.engine:
            engine = next(name for name, engine in ENGINES.items() if engine.embeds)
            options, plan = Draft.of(options, engine=engine)
        return Draft.of(options, engine_arg=plan.engine.embedding_arguments(plan.engine_settings))


def resolve(
    context: Context, account: AccountContext, options: PlanInput, demand: Demand | None = None
) -> Quote:
    """Quote a deployment at the account's prices and quotas. `demand` is a batch's."""
    if account.access == "full":
        context.aws  # noqa: B018 - a missing login is reported with its fix
        if options.internal:
            from infer_cli.aws.connect import access

            options = replace(options, **access.inside(account.registry.account, options))
    chooser = account.chooser(demand.job_for) if demand else account.chooser()
    if "quota" in context.skipped_checks:
        chooser = chooser._replace(quotas=None)
    quote = make_quote(options, chooser, demand, results_store.tunings(context.reporter))
    plan = quote.plan
    # A deployment that is kept has no cap by default, so any budget lowers it.
    if demand and not demand.keeps and refuses_budget(context, options.budget, quote.default_cap):
        quote = quote.capped(None)
    if options.cheapest and plan.weights.form == "gguf":
        # Looking a repository up checks only one quantisation's files, and this may be another.
        choose(account.look_up(quote.options).found, plan.serving.engine, plan.serving.quant)
    log.debug(
        "Planned %s: %s on %s, %.1f GiB, $%.2f an hour.",
        *(plan.name, plan.serving, plan.instance_type or "this machine"),
        *(plan.memory_needed_gib, plan.usd_per_hour),
    )
    return quote


def refuses_budget(context: Context, given: str | float | None, usual_cap: float | None) -> bool:
    """Tell whether a budget that may only lower the cap would raise it, and if so, say so."""
    budget = parse_budget(given) if context.budget_only_lowers else None
    if not (budget and usual_cap and budget > usual_cap):
        return False
    context.reporter.note(
        f"With {flag('yes')}, {USUAL_NAME} cannot raise the cap from ${usual_cap:,.2f} to "
        f"${budget:,.2f}. "
        f"To allow that, add --config {USUAL_NAME}."
    )
    return True
