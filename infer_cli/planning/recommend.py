"""Recommend one of the planner's candidates, within the account's quotas."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from infer_cli.catalog import bedrock
from infer_cli.catalog.hosts import InstanceType
from infer_cli.catalog.models import Model, models
from infer_cli.catalog.prices import Prices
from infer_cli.config.values import parse_lifetime
from infer_cli.planning import fleet, ranking
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.measured import Measurement
from infer_cli.planning.ranking import Candidate, JobFor, Ranking, on_one_type
from infer_cli.planning.weights import PlanInput, answers_id
from infer_cli.runtime.purchasing import on_demand_share

A_LITTLE_MORE, FAR_SLOWER = 1.15, 2.5
ALTERNATIVES = 3


def _smallest(model: Model) -> int:
    return min(
        weights.size_bytes for quants in model.engines.values() for weights in quants.values()
    )


def on_any_host(options: PlanInput) -> PlanInput:
    """Leave the choice of hardware open again, for the same model."""
    options = replace(options, host=None, instance_type=None, cheapest=False)
    if options.engine_arg or options.weights or options.tuned:  # for one engine or file
        return options
    return replace(options, engine=None, quant=None)


def bedrock_offer(options: PlanInput, region: str) -> bedrock.Offer | None:
    """Find the model in Bedrock's price list, unless the user brings weights of their own."""
    return None if options.lora or options.weights else bedrock.listed(options.found.name, region)


class Quotas(Protocol):
    def hosts_allowed(self, instance: InstanceType, spot: bool) -> float: ...

    def raising(self, instance: InstanceType, spot: bool, hosts: int) -> str: ...


def best_of(found: Sequence[Candidate], options: PlanInput) -> Candidate:
    """Pick the cheapest candidate that ends within the lifetime.

    The slowest hosts often cost a little less, and could take weeks. A batch may outlast the
    default lifetime, so ending within that one is worth only a little more money.
    """
    if options.ttl_is_default:
        found = [option for option in found if option.cost <= found[0].cost * A_LITTLE_MORE]
    most = (parse_lifetime(options.ttl) or math.inf) / 3600
    hours = [option.forecast.hours.value if option.forecast else 0 for option in found]
    fastest = hours.index(min(hours))
    if options.ttl_is_default and hours[0] < FAR_SLOWER * hours[fastest]:
        fastest = 0
    return found[next((n for n, taken in enumerate(hours) if taken <= most), fastest)]


class Chooser(NamedTuple):
    """Ranks hosts for one region. Without `quotas`, every candidate counts as allowed."""

    prices: Prices
    region: str | None
    quotas: Quotas | None = None
    job_for: JobFor = lambda _: None
    measured: Sequence[Measurement] = ()

    def _lacking(self, option: Candidate, options: PlanInput) -> dict[bool, int]:
        """Give the hosts that a quota has no room for, by whether they are Spot."""
        if (quotas := self.quotas) is None:
            return {}
        asked = on_one_type(options)
        hosts = max(option.hosts, asked.max_hosts or fleet.size(asked))
        base = int(not asked.spot) if asked.on_demand is None else asked.on_demand
        on_demand = on_demand_share(hosts, base, asked.on_demand_percent)
        wanted = {False: on_demand, True: hosts - on_demand}
        room = partial(quotas.hosts_allowed, option.instance)
        short = {spot: count for spot, count in wanted.items() if count and room(spot) < count}
        falls_back = (hosts > 1 or asked.is_fleet) and not asked.no_fallback
        return {} if short and falls_back and room(False) >= hosts else short

    def allows(self, option: Candidate, options: PlanInput) -> bool:
        """Tell whether the quotas have room for its hosts, bought as the options say."""
        return not self._lacking(option, options)

    def raising(self, option: Candidate, options: PlanInput) -> list[str]:
        """List the commands that ask for the quotas that it lacks."""
        quotas, lacking = self.quotas, self._lacking(option, options).items()
        return [quotas.raising(option.instance, *short) for short in lacking] if quotas else []

    def job(self, options: PlanInput, option: Candidate) -> WorkloadEstimate | None:
        return self.job_for(answers_id(options, option.engine, option.choice))

    def everything(self, options: PlanInput) -> Ranking:
        return ranking.rank(options, self.prices, self.region, self.job_for, self.measured)

    def best(self, ranked: Ranking, options: PlanInput) -> Candidate:
        """Pick among those that the quotas allow. If none is, the preflight names the quota."""
        found = [o for o in ranked.options if self.allows(o, options)] or ranked.options
        job = self.job(options, found[0])
        return found[0] if job is None or job.deadline_seconds else best_of(found, options)

    def cheapest(self, options: PlanInput) -> PlanInput:
        if not (ranked := self.everything(options)).options:
            raise ranking.nothing_fits(ranked)
        return self.best(ranked, options).applied_to(options)

    def others(self, options: PlanInput, leaving: str | None = None) -> list[Candidate]:
        """List the best that the quotas allow in each of a few families, apart from one type."""
        best: dict[str, Candidate] = {}
        for option in self.everything(on_any_host(options)).options:
            if option.instance.name != leaving and self.allows(option, options):
                best.setdefault(option.instance.name.partition(".")[0], option)
        return list(best.values())[:ALTERNATIVES]

    def largest_allowed(self, spot: bool) -> list[Candidate]:
        """List hosts for the catalog's largest model that the quotas allow."""
        by_size = sorted(models().values(), key=_smallest, reverse=True)
        each = (self.others(PlanInput(model=m.name, found=m, spot=spot)) for m in by_size)
        return next(filter(None, each), [])


class Survey(NamedTuple):
    options: PlanInput
    job: WorkloadEstimate | None
    choosers: dict[str, Chooser]
    """By region."""
    ranked: Ranking
    """All regions' candidates together."""
    best: Candidate | None
    """The best that the quotas allow. If they allow none, the best with larger ones."""

    @property
    def recommended(self) -> Candidate | None:
        return self.best if self.best and self.allows(self.best) else None

    @property
    def region(self) -> str:
        return self.best.region if self.best else next(iter(self.choosers))

    def allows(self, option: Candidate) -> bool:
        return self.choosers[option.region].allows(option, self.options)


def survey(options: PlanInput, job: WorkloadEstimate | None, choosers: Sequence[Chooser]) -> Survey:
    """Rank the candidates of all these regions. Of two that cost the same, the earlier wins."""
    by_region = {chooser.region or chooser.prices.region: chooser for chooser in choosers}
    each = {region: chooser.everything(options) for region, chooser in by_region.items()}
    found = sorted(
        (o for ranked in each.values() for o in ranked.options),
        key=lambda o: (o.cost, o.usd_per_hour),
    )
    offered = {(o.instance.name, o.engine, o.choice.quant) for o in found}
    refused = dict.fromkeys(r for ranked in each.values() for r in ranked.rejected)
    rejected = [
        refusal
        for refusal in refused
        if (refusal.instance_type, refusal.engine, refusal.quant) not in offered
    ]
    whole = next(iter(each.values()))._replace(options=found, rejected=rejected)
    result = Survey(options, job, by_region, whole, None)
    bests = [by_region[name].best(one, options) for name, one in each.items() if one.options]
    return result._replace(
        best=min(bests, key=lambda o: (not result.allows(o), o.cost), default=None)
    )
