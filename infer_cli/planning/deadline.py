"""How far a batch's fleet may grow and shrink to meet its deadline, and what each row weighs."""

from dataclasses import replace
from typing import NamedTuple

from infer_cli.catalog.hosts import instance_types
from infer_cli.planning import fleet
from infer_cli.planning.figures import Rates, WorkloadEstimate
from infer_cli.planning.plan import Hosting, Plan
from infer_cli.planning.recommend import Quotas
from infer_cli.planning.weights import PlanInput
from infer_cli.runtime.observed import MOST_HOSTS, SizeRange

GROWTH = 4
"""Hosts at half speed need twice as many, and those that are added lose a boot's time too."""


def with_range(options: PlanInput) -> PlanInput:
    """Let a deadline size the fleet. --hosts fixes the size, or with --max-hosts is the least."""
    fleet.check_growth(options)
    most = options.max_hosts or options.hosts
    return replace(options, host_range=(options.hosts or 1, most), max_hosts=None)


def follows_deadline(options: PlanInput, job: WorkloadEstimate | None, keeps: bool) -> bool:
    """Say whether a batch's own hosts are sized as it runs.

    One that is kept has the size that the user saw, and more hosts cannot help a fixed concurrency.
    """
    is_fixed = keeps or options.webui or options.local
    return bool(job and job.deadline_seconds and not (job.concurrency or is_fixed))


def most_hosts(first: int, allowed: float, chosen: int | None = None) -> int:
    return max(int(min(chosen or GROWTH * first, MOST_HOSTS, allowed)), first)


def _within_quotas(hosting: Hosting, quotas: Quotas | None) -> int:
    """Count the hosts for which the account has room, in this fleet's mix."""
    if not (quotas and (mix := hosting.fleet)):
        return MOST_HOSTS
    instance = instance_types()[hosting.instance_type]
    on_demand, spot = (quotas.hosts_allowed(instance, is_spot) for is_spot in (False, True))

    def fits(hosts: int) -> bool:
        planned = mix.on_demand_hosts(hosts)
        spare = on_demand - planned
        return spare >= 0 and hosts - planned <= spot + (spare if mix.fallback else 0)

    return next((hosts - 1 for hosts in range(1, MOST_HOSTS + 1) if not fits(hosts)), MOST_HOSTS)


def with_sizes(
    plan: Plan, options: PlanInput, ready_seconds: float | None, quotas: Quotas | None
) -> Plan:
    """Give a plan the sizes that its guard may choose from."""
    if not (options.host_range and (hosting := plan.hosting) and hosting.fleet):
        return plan
    (least, chosen), first = options.host_range, hosting.limits.hosts
    if hosting.limits.lifetime and not options.ttl_is_default:  # fewer hosts might outlast it
        least = first
    sizes = SizeRange(
        min(max(least, hosting.fleet.on_demand), first),
        most_hosts(first, _within_quotas(hosting, quotas), chosen),
        round(ready_seconds or hosting.boot_timeout_seconds / 3),
    )
    return replace(plan, hosting=replace(hosting, sizes=sizes))


class RowWeights(NamedTuple):
    """How long a row takes, compared with one of the mean length. Tokens are a prompt's."""

    mean_tokens: float
    other_tokens: float
    """As many as a host reads in the time that a reply takes, less those that rows share."""

    @classmethod
    def estimated(cls, mean_tokens: float, job: WorkloadEstimate, rates: Rates) -> "RowWeights":
        reply = job.output_tokens * rates.prompts.value / rates.full_load.value
        return cls(mean_tokens, reply - job.shared_tokens)

    def of(self, tokens: float) -> float:
        return max(tokens + self.other_tokens, 1) / max(self.mean_tokens + self.other_tokens, 1)
