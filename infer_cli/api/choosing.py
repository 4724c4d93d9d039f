"""Choose among the planner's candidates, within the account's quotas."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from infer_cli.api.descriptions import flags_for
from infer_cli.catalog.hosts import InstanceType
from infer_cli.catalog.models import Model, models
from infer_cli.catalog.prices import Prices
from infer_cli.config.options import Options
from infer_cli.config.values import parse_lifetime
from infer_cli.planning import ranking
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.measured import Measurement
from infer_cli.planning.plan import Plan
from infer_cli.planning.ranking import Candidate, JobFor, Ranking
from infer_cli.planning.weights import answers_id
from infer_cli.reporting import dollars

A_LITTLE_MORE, FAR_SLOWER = 1.15, 2.5
ALTERNATIVES = 3


def _priced(options: Iterable[Candidate]) -> str:
    return "".join(
        f"\n  {flags_for(option)}: {dollars(option.usd_per_hour)} an hour, about "
        f"{dollars(option.usd_per_million(option.rates.full_load).value)} a million output tokens"
        for option in options
    )


def _smallest(model: Model) -> int:
    return min(
        weights.size_bytes for quants in model.engines.values() for weights in quants.values()
    )


def opened(options: Options) -> Options:
    """The same model, with the choice of hardware left open again."""
    options = replace(options, host=None, instance_type=None, cheapest=False)
    if options.engine_arg or options.weights or options.tuned:  # for one engine or file
        return options
    return replace(options, engine=None, quant=None)


def candidate_for(ranked: Ranking, plan: Plan) -> Candidate | None:
    planned = (plan.instance_type, plan.serving.engine, plan.serving.quant)
    return next(
        (o for o in ranked.options if (o.instance.name, o.engine, o.choice.quant) == planned), None
    )


class Quotas(Protocol):
    def hosts_allowed(self, instance: InstanceType, spot: bool) -> float: ...

    def raising(self, instance: InstanceType, spot: bool, hosts: int) -> str: ...


def best_of(found: Sequence[Candidate], options: Options) -> Candidate:
    """The cheapest that ends within the lifetime. The slowest hosts often cost a little less, and
    could take weeks. A batch outlasts the default lifetime, so that is worth only a little more."""
    if options.ttl_is_default:
        found = [option for option in found if option.cost <= found[0].cost * A_LITTLE_MORE]
    most = (parse_lifetime(options.ttl) or math.inf) / 3600
    hours = [option.forecast.hours.value if option.forecast else 0 for option in found]
    fastest = hours.index(min(hours))
    if options.ttl_is_default and hours[0] < FAR_SLOWER * hours[fastest]:
        fastest = 0
    return found[next((n for n, taken in enumerate(hours) if taken <= most), fastest)]


class Chooser:
    """For one region. Without `quotas`, every candidate counts as allowed."""

    def __init__(
        self,
        prices: Prices,
        region: str | None,
        quotas: Quotas | None = None,
        job_for: JobFor = lambda _: None,
        measured: Sequence[Measurement] = (),
    ) -> None:
        self.prices, self.region = prices, region
        self.quotas, self.job_for, self.measured = quotas, job_for, measured

    def allows(self, option: Candidate, spot: bool) -> bool:
        return not self.quotas or self.quotas.hosts_allowed(option.instance, spot) >= option.hosts

    def job(self, options: Options, option: Candidate) -> WorkloadEstimate | None:
        return self.job_for(answers_id(options, option.engine, option.choice))

    def everything(self, options: Options) -> Ranking:
        return ranking.rank(options, self.prices, self.region, self.job_for, self.measured)

    def ranked(self, options: Options) -> Ranking:
        found = self.everything(options)
        return found._replace(options=[o for o in found.options if self.allows(o, options.spot)])

    def best(self, ranked: Ranking, options: Options) -> Candidate:
        """If the quotas allow none, the preflight will say which quota to ask for."""
        found = [o for o in ranked.options if self.allows(o, options.spot)] or ranked.options
        job = self.job(options, found[0])
        return found[0] if job is None or job.deadline_seconds else best_of(found, options)

    def cheapest(self, options: Options) -> Options:
        if not (ranked := self.everything(options)).options:
            raise ranking.nothing_fits(ranked)
        return self.best(ranked, options).applied_to(options)

    def _others(self, options: Options, leaving: str | None) -> list[Candidate]:
        """The best on each of a few other instance types."""
        best: dict[str, Candidate] = {}
        for option in self.ranked(opened(options)).options:
            if option.instance.name != leaving:
                best.setdefault(option.instance.name.partition(".")[0], option)
        return list(best.values())[:ALTERNATIVES]

    def alternatives(self, options: Options, plan: Plan) -> str:
        others = _priced(self._others(options, plan.instance_type))
        where = " Or add a --fallback-region" + (", or leave --spot out" if options.spot else "")
        return f"{where}, or one of these:{others}" if others else f"{where}."

    def today(self, options: Options) -> str:
        """What the quotas allow as they are."""
        if others := _priced(self._others(options, None)):
            return f"These could launch today:{others}"
        weights = {name: _smallest(model) for name, model in models().items()}
        for name in sorted(weights, key=weights.__getitem__, reverse=True):
            if others := _priced(self._others(Options(model=name, spot=options.spot), None)):
                return f"This model cannot launch today. --model {name} could:{others}"
        return "No host could launch today."
