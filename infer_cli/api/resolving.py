"""Turn options into the one plan that the preview, the stack and the local process all read."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from infer_cli.api.account import AccountContext
from infer_cli.api.choosing import Chooser
from infer_cli.api.context import Context
from infer_cli.api.registry import Registry
from infer_cli.api.saved_tuning import with_tuning
from infer_cli.config.option import flags
from infer_cli.config.options import DEFAULT_LIMITS, DEPLOYMENT_OPTIONS, OPTIONS, Options
from infer_cli.config.project import USUAL_NAME
from infer_cli.errors import BadInput
from infer_cli.planning.cap import cap_for, estimated_seconds
from infer_cli.planning.plan import Plan
from infer_cli.planning.planner import make_plan, plan_on_aws
from infer_cli.planning.ranking import Candidate, JobFor, held_to
from infer_cli.planning.spending import parse_budget

log = logging.getLogger(__name__)
_IN_ONE_REGION = ("vpc_id", "kms_key", "certificate_arn")


def deployment_values(given: Mapping[str, Any]) -> dict[str, Any]:
    return {
        option.name: given[option.name] for option in DEPLOYMENT_OPTIONS if option.name in given
    }


def check_movable(context: Context, chosen: Mapping[str, Any]) -> None:
    bound = [name for name in _IN_ONE_REGION if chosen.get(name)]
    bound += ["hf_token_secret"] * str(chosen.get("hf_token_secret")).startswith("arn:")
    if bound and context.registry.fallbacks:
        raise BadInput(
            f"--fallback-region cannot go with {flags(bound)}, which only one region has.",
            "Leave one of them out.",
        )


def options_from(context: Context, given: Mapping[str, Any]) -> Options:
    """On AWS the default limits apply."""
    chosen = deployment_values(given)
    if not context.registry.local_only:
        check_movable(context, chosen)
        # A service must not stop in its own hours because nobody happens to be asking.
        chosen = {"idle": "none", **chosen} if "schedule" in chosen else chosen
        if "schedule" in chosen or chosen.get("on_idle") == "stop":  # it is meant to be kept
            chosen = {"ttl": "none", **chosen}
        return Options(**{**DEFAULT_LIMITS, **chosen}, ttl_is_default="ttl" not in chosen)
    if "model" not in chosen:
        raise BadInput("--local needs --model.", "smollm2-135m is small enough to try.")
    if unused := [name for name in chosen if OPTIONS[name].aws_only]:
        context.reporter.note(f"With --local there is no use for {flags(unused)}.")
    return Options(local=True, **{k: v for k, v in chosen.items() if k not in unused})


def ignores_budget(context: Context, given: Mapping[str, Any], usual_cap: float | None) -> bool:
    """Whether a budget that may only lower the cap would raise it. If so, the user is told."""
    budget = parse_budget(given["budget"]) if context.budget_only_lowers else None
    if not (budget and usual_cap and budget > usual_cap):
        return False
    context.reporter.note(
        f"With --yes, {USUAL_NAME} cannot raise the cap from ${usual_cap:,.2f} to ${budget:,.2f}. "
        f"To allow that, add --config {USUAL_NAME}."
    )
    return True


class Draft(NamedTuple):
    """Options that are known to work, and what they would run. It has no account's prices yet."""

    options: Options
    plan: Plan

    @classmethod
    def of(cls, options: Options, account: AccountContext) -> "Draft":
        account.read_sources(options)
        return cls(options, make_plan(options))

    def changed(self, **changes: Any) -> "Draft":
        options = replace(self.options, **changes)
        return Draft(options, make_plan(options))

    def for_images(self) -> "Draft":
        loads = self.plan.weights.projector and self.plan.engine.loads_projector
        return self.changed(vision=True) if loads else self

    def for_embeddings(self) -> "Draft":
        from infer_cli.api.capabilities import embedding_engines

        draft = self
        if self.plan.weights.embeds and self.plan.weights.pooling:  # the planner adds what it needs
            return draft
        if self.options.cheapest and not self.options.engine:
            draft = self.changed(engine=embedding_engines()[0].name)
        return draft.changed(
            engine_arg=draft.plan.engine.embedding_arguments(draft.plan.engine_settings)
        )


@dataclass(frozen=True, eq=False)
class Resolver:
    account: AccountContext
    asked: Draft
    job_for: JobFor = lambda _: None
    """What a batch has left to do."""
    sized: bool = False
    """Whether the fleet is sized for that."""
    keeps: bool = False
    """Whether the deployment outlasts the batch, so that the batch's cap must not end it."""
    default_cap: float | None = None
    """Takes the place of the cap that is worked out from `job_for`."""

    def changed(self, **changes: Any) -> "Resolver":
        return replace(self, asked=self.asked.changed(**changes))

    def in_region(self, registry: Registry) -> "Resolver":
        """For the same model, with that region's own prices, quotas and zones."""
        serving, asked = self.settled.plan.serving, self.asked
        if asked.options.cheapest:  # a batch's journal is keyed by these already
            asked = asked.changed(engine=serving.engine, quant=serving.quant)
        account = AccountContext(registry, "full")
        return replace(self, account=account, asked=asked, default_cap=self.cap)

    @cached_property
    def chooser(self) -> Chooser:
        return self.account.chooser(self.asked.options, self.job_for)

    @cached_property
    def _chosen(self) -> Draft:
        draft = self.asked
        if draft.options.cheapest:
            options = self.chooser.cheapest(draft.options)
            log.debug("The cheapest is %s with %s.", options.instance_type, options.engine)
            draft = Draft(options, make_plan(options))
        follows_rows = draft.plan.engine.pools_cache or draft.options.local
        job = follows_rows and self.job_for(draft.plan.serving.weights_id)
        shared_once = draft.plan.engine.reuses_prefix(draft.plan.weights)
        return draft.changed(row_tokens=job.lengths(shared_once)) if job else draft

    @cached_property
    def candidate(self) -> Candidate:
        """The chosen host's speed and cost for the job. Raises if it cannot meet the deadline."""
        options, plan = self._chosen
        if not (ranked := self.chooser.everything(held_to(plan, options))).options:
            raise BadInput(f"{plan.instance_type} cannot do it. {ranked.rejected[0].reason}")
        return ranked.options[0]

    @cached_property
    def settled(self) -> Draft:
        """With the choices that need the account: the cheapest host, and how many hosts."""
        options, plan = chosen = self._chosen
        forecast = self.candidate.forecast if self.sized else None
        if forecast is None or forecast.hosts <= plan.aws.limits.hosts:
            return chosen
        if options.hosts:
            raise BadInput(
                f"The deadline needs about {forecast.hosts} hosts, not {options.hosts}.",
                "Leave --hosts out.",
            )
        log.debug("The deadline needs %d hosts.", forecast.hosts)
        return chosen.changed(hosts=forecast.hosts)

    def priced(self, options: Options) -> Plan:
        account = self.account
        return plan_on_aws(options, account.prices, account.region or account.prices.region)

    @cached_property
    def is_batch(self) -> bool:
        """Whether it is for a batch or a job on AWS."""
        options, plan = self.asked
        known = options.job_name or self.default_cap
        return not options.local and bool(known or self.job_for(plan.serving.weights_id))

    @cached_property
    def cap(self) -> float | None:
        """The most that its batch or job may spend. The dry run, the question, the guard and the
        running batch all take it from here."""
        if not self.is_batch:
            return None
        if (budget := self.asked.options.budget) is not None:
            return parse_budget(budget)
        options, plan = self.settled
        if self.default_cap or not (job := self.job_for(plan.serving.weights_id)):
            return self.default_cap
        seconds = estimated_seconds(options, plan, job, self.chooser.measured)
        return cap_for(self.priced(options), seconds)

    def resolve(self, **changes: Any) -> tuple[Options, Plan]:
        """The plan itself, with saved tuning, the account's prices and a batch's cap."""
        account, (options, draft) = self.account, self.settled
        if self.cap and not self.keeps:
            options = replace(options, budget=self.cap)
        options = with_tuning(replace(options, **changes), draft, account.registry.reporter)
        plan = make_plan(options) if options.local else self.priced(options)
        log.debug(
            "Planned %s: %s on %s, %.1f GiB, $%.2f an hour.",
            *(plan.name, plan.serving, plan.instance_type or "this machine"),
            *(plan.memory_needed_gib, plan.usd_per_hour),
        )
        return options, plan
