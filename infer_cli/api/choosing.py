"""Choose among the planner's candidates, and say what a choice costs beside the others."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from infer_cli.api.descriptions import flags_for, forecast_text
from infer_cli.catalog.hosts import InstanceType
from infer_cli.catalog.models import Model, models
from infer_cli.catalog.prices import Prices
from infer_cli.config.options import Options
from infer_cli.config.values import parse_lifetime
from infer_cli.errors import BadInput
from infer_cli.planning import ranking
from infer_cli.planning.measured import Measurement
from infer_cli.planning.plan import Plan
from infer_cli.planning.ranking import Candidate, JobFor, Ranking
from infer_cli.planning.weights import answers_id
from infer_cli.reporting import dollars

FAR_MORE = 2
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


def candidate_for(ranked: Ranking, plan: Plan) -> Candidate | None:
    planned = (plan.instance_type, plan.serving.engine, plan.serving.quant)
    return next(
        (o for o in ranked.options if (o.instance.name, o.engine, o.choice.quant) == planned), None
    )


def costly_default(ranked: Ranking, plan: Plan) -> str | None:
    usual = candidate_for(ranked, plan)
    if usual is None or usual.cost < FAR_MORE * ranked.options[0].cost or not usual.cost:
        return None
    best, unit = ranked.options[0], "for this job" if usual.forecast else "a million output tokens"
    return (
        f"The default, {plan.instance_type}, costs about {dollars(usual.cost)} {unit}; "
        f"--cheapest takes {best.instance.name} with {best.engine}, at about {dollars(best.cost)}."
    )


class Chooser:
    """`launchable` says what the account's quotas allow."""

    def __init__(
        self,
        prices: Prices,
        region: str | None,
        launchable: Callable[[InstanceType], bool] = lambda _: True,
        job_for: JobFor = lambda _: None,
        measured: Sequence[Measurement] = (),
    ) -> None:
        self.prices, self.region = prices, region
        self.launchable, self.job_for, self.measured = launchable, job_for, measured

    def everything(self, options: Options) -> Ranking:
        return ranking.rank(options, self.prices, self.region, self.job_for, self.measured)

    def ranked(self, options: Options) -> Ranking:
        found = self.everything(options)
        return found._replace(options=[o for o in found.options if self.launchable(o.instance)])

    def cheapest(self, options: Options) -> Options:
        """If the quotas allow none, the preflight will say which quota to ask for."""
        if not (ranked := self.everything(options)).options:
            raise ranking.nothing_fits(ranked)
        found = [o for o in ranked.options if self.launchable(o.instance)] or ranked.options
        job = self.job_for(answers_id(options, found[0].engine, found[0].choice))
        if job is None or job.deadline_seconds:
            return found[0].applied_to(options)
        # The slowest hosts often cost a little less, and could take weeks.
        most = (parse_lifetime(options.ttl) or math.inf) / 3600
        hours = [option.forecast.hours.value if option.forecast else 0 for option in found]
        chosen = next(
            (at for at, taken in enumerate(hours) if taken <= most), hours.index(min(hours))
        )
        return found[chosen].applied_to(options)

    def remarks(self, options: Options, plan: Plan) -> list[str]:
        """What the job will take, and whether the default host is a costly way to do it."""
        try:
            ranked = self.everything(options)
        except BadInput:  # rows that look too long are the batch's to report
            return []
        mine = candidate_for(ranked, plan)
        lines = [f"Estimated: {forecast_text(mine)}."] if mine and mine.forecast else []
        if lines and plan.aws.lifetime_renews and not plan.aws.limits.budget:
            lines.append("A batch extends its lifetime while rows finish. Only --budget caps it.")
        within = [o for o in ranked.options if o is mine or self.launchable(o.instance)]
        hint = costly_default(ranked._replace(options=within), plan)
        return [*lines, hint] if hint and not options.instance_type else lines

    def _others(self, options: Options, leaving: str | None) -> list[Candidate]:
        """The best on each of a few other instance types."""
        opened = replace(options, host=None, instance_type=None, engine=None, quant=None)
        if options.engine_arg or options.weights:  # these belong to one engine or file
            opened = replace(opened, engine=options.engine, quant=options.quant)
        best: dict[str, Candidate] = {}
        for option in self.ranked(opened).options:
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
