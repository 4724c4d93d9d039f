"""A quote: the plan for a deployment, what its batch will take, and the most that it may spend."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from infer_cli.catalog.bedrock import Offer
from infer_cli.catalog.prices import snapshot
from infer_cli.engines.tuning import SLOTS
from infer_cli.errors import BadInput, flag
from infer_cli.planning import deadline, planner, ranking
from infer_cli.planning.cheap_stage import Likely
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.fit import DEFAULT_CONTEXT
from infer_cli.planning.measured import Measurement, Subject
from infer_cli.planning.plan import Plan, Serving
from infer_cli.planning.ranking import Candidate, JobFor
from infer_cli.planning.recommend import Chooser
from infer_cli.planning.spending import parse_budget
from infer_cli.planning.weights import PlanInput, answers_id

MARGIN = 4
"""Hosts may be half as fast as estimated, and replies twice as long."""


class Demand(NamedTuple):
    """What a batch asks of its deployment."""

    job_for: JobFor = lambda _: None
    """What is left to do, for the weights with a given id."""
    sized: bool = False
    """Whether the hosts must be shown to do that in time, and are added until they can."""
    keeps: bool = False
    """Whether the deployment outlasts the batch, so that the batch's cap must not remove it."""
    share_to_ask: Callable[[int], float | None] = lambda _: None
    """With --agree, the share of so many requests that the deployment is likely to get."""
    usd_on_bedrock: Callable[[Offer], float | None] = lambda _: None
    """What the same rows would cost there, where replies differ in length and none is reused."""


class Quote(NamedTuple):
    """A dry run prints it, the question shows it, and the launch takes it."""

    asked: PlanInput
    options: PlanInput
    """The same, with the host and the fleet's size chosen."""
    plan: Plan
    chooser: Chooser
    demand: Demand | None = None
    job: WorkloadEstimate | None = None
    candidate: Candidate | None = None
    """The host's speed and cost. It is None on this machine, or if the rows seem not to fit."""
    tuned: str | None = None
    """The saved settings of `tune` that the plan uses."""
    default_cap: float | None = None
    cap: float | None = None
    """The most that the batch may spend: its budget, or else `default_cap`."""

    @property
    def is_allowed(self) -> bool:
        """Whether the account's quotas have room for it, as far as they are known."""
        return not self.candidate or self.chooser.allows(self.candidate, self.options)

    @property
    def likely(self) -> Likely | None:
        """What a batch with --agree is likely to cost. Every other figure is for all its rows."""
        host, job = self.candidate, self.job
        share = self.demand.share_to_ask(job.requests) if self.demand and job else None
        if share is None or not (host and host.forecast):
            return None
        most = host.cost
        boot = most * min(host.ready_seconds.value / 3600 / host.forecast.hours.value, 1)
        # A job learns on a host of its own, which boots too.
        learning = boot / host.hosts if self.options.job_name and share < 1 else 0
        return Likely(share, boot + learning + (most - boot) * share, most + learning)

    def named(self, name: str) -> "Quote":
        return self._replace(plan=replace(self.plan, name=name))

    def capped(self, budget: str | float | None, default_cap: float | None = None) -> "Quote":
        """Give a batch another budget. With None it has the default cap, which may be new too."""
        if not (self.demand and self.plan.hosting):
            return self
        default_cap = default_cap or self.default_cap
        given = parse_budget(budget)
        cap = default_cap if budget is None else given
        plan = planner.with_budget(self.plan, given if self.demand.keeps else cap)
        options = replace(self.options, budget=budget)
        return self._replace(options=options, plan=plan, default_cap=default_cap, cap=cap)

    @property
    def same_model(self) -> PlanInput:
        """What to ask for in another region. A batch's journal is keyed by these weights."""
        asked, serving = replace(self.asked, budget=self.options.budget), self.plan.serving
        return (
            replace(asked, engine=serving.engine, quant=serving.quant) if asked.cheapest else asked
        )


def make_quote(
    asked: PlanInput,
    chooser: Chooser,
    demand: Demand | None,
    tunings: Mapping[Subject, Mapping[str, str]],
) -> Quote:
    """Choose the host, fit it to the rows, size the fleet, and work out the cap."""

    def plan_for(options: PlanInput) -> Plan:
        return planner.make_plan(options, chooser.prices, chooser.region or chooser.prices.region)

    options = chooser.cheapest(asked) if asked.cheapest else asked
    choice, needs = planner.weights_for(options)
    job = chooser.job_for(answers_id(options, needs.engine.name, choice))
    if job and job.context > DEFAULT_CONTEXT and not options.context:
        options = replace(options, least_context=job.context)
    if job and (needs.engine.pools_cache or options.local):
        options = replace(
            options, row_tokens=job.lengths(needs.engine.reuses_prefix(needs.weights))
        )
    if demand and deadline.follows_deadline(options, job, demand.keeps):
        options = deadline.with_range(options)
    plan, candidate, default_cap = plan_for(options), None, None
    if plan.hosting:
        is_sized = bool(demand and demand.sized)
        candidate = _candidate(options, plan, chooser, is_sized)
        if is_sized and candidate and candidate.hosts > plan.aws.limits.hosts:
            most = options.host_range[1] if options.host_range else options.hosts
            if most and candidate.hosts > most:
                raise BadInput(
                    f"The deadline needs about {candidate.hosts} hosts, not {most}.",
                    f"Leave {flag('max_hosts' if asked.max_hosts else 'hosts')} out.",
                )
            plan = plan_for(options := replace(options, hosts=candidate.hosts))
        if job:
            default_cap = cap_for(plan, estimated_seconds(options, plan, job, chooser.measured))
    tuned, plan = _with_tuning(options, plan, tunings, plan_for)
    ready = candidate.ready_seconds.value if candidate else None
    plan = deadline.with_sizes(plan, options, ready, chooser.quotas)
    quote = Quote(asked, options, plan, chooser, demand, job, candidate, tuned, default_cap)
    return quote.capped(options.budget)


def _candidate(
    options: PlanInput, plan: Plan, chooser: Chooser, is_needed: bool
) -> Candidate | None:
    try:
        if not (ranked := chooser.everything(ranking.held_to(plan, options))).options:
            raise BadInput(f"{plan.instance_type} cannot do it. {ranked.rejected[0].reason}")
    except BadInput:
        if is_needed:
            raise
        return None
    return ranked.options[0]


def _with_tuning(
    options: PlanInput,
    plan: Plan,
    tunings: Mapping[Subject, Mapping[str, str]],
    plan_for: Callable[[PlanInput], Plan],
) -> tuple[str | None, Plan]:
    """Apply what `tune` saved for this model and host, unless the user chose settings."""
    tuning = plan.engine.tuning
    if not tuning or options.tuned is not None or options.engine_arg or options.reserve_cores:
        return None, plan
    saved = tunings.get(tuning_subject(plan.serving, plan.instance_type, plan.build), {})
    without_slots = {name: value for name, value in saved.items() if name != SLOTS}
    for settings in filter(None, [{} if options.parallel else saved, without_slots]):
        with suppress(BadInput):  # more slots must not shorten the context
            tuned = plan_for(replace(options, tuned=tuning.spell(settings)))
            if tuned.serving.context == plan.serving.context:
                return tuning.spell(settings), tuned
    return None, plan


def tuning_subject(serving: Serving, instance_type: str | None, build: str | None) -> Subject:
    return Subject(serving.model, serving.engine, serving.quant, instance_type or f"local-{build}")


def _cents_up(usd: float) -> float:
    return math.ceil(round(usd * 100, 6)) / 100


def estimated_seconds(
    options: PlanInput, plan: Plan, job: WorkloadEstimate, measured: Sequence[Measurement] = ()
) -> float:
    """Estimate how long the plan's hosts would take, boot included."""
    serving = plan.serving
    # Rows that are too long fail one by one. They must not leave the batch with no estimate.
    read = min(job.input_tokens, serving.context)
    written = min(job.output_tokens, serving.context - read)
    fitting = WorkloadEstimate(
        job.requests, read, written, shared_tokens=min(job.shared_tokens, int(read))
    )
    same = ranking.held_to(plan, options)
    if not (ranked := ranking.rank(same, snapshot(), None, lambda _: fitting, measured)).options:
        raise ranking.nothing_fits(ranked)
    host = ranked.options[0]
    seconds = host.forecast.hours.value * 3600 if host.forecast else 0
    if job.concurrency:  # too few requests at once leave the hosts partly idle
        alone = read / host.rates.prompts.value + written / host.rates.alone.value
        seconds = max(seconds, host.ready_seconds.value + job.requests * alone / job.concurrency)
    return seconds


def cap_for(plan: Plan, seconds: float) -> float:
    """Work out the cap for work that should take this long, at the prices that the guard counts."""
    limits, hours = plan.aws.limits, (MARGIN * seconds + plan.aws.boot_timeout_seconds) / 3600
    return _cents_up(hours * limits.usd_per_hour * limits.markup)


def cap_for_rest(plan: Plan, row_seconds: float, done: int, left: int, spent: float) -> float:
    """Work out the cap for a job that is resumed.

    One that has been slower than estimated gets twice what the rest would cost at its own pace.
    A few rows say little about that pace, so this at most doubles what the job has cost.
    """
    at_its_pace = spent * min(2 * left / max(done, 1), 1) * plan.aws.limits.markup
    return max(cap_for(plan, left * row_seconds / plan.aws.first_hosts), _cents_up(at_its_pace))
