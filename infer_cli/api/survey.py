"""The planner's candidates in one or more regions, and the one to recommend."""

from collections.abc import Sequence
from typing import NamedTuple

from infer_cli.api.choosing import Chooser
from infer_cli.config.options import Options
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.ranking import Candidate, Ranking


class Survey(NamedTuple):
    options: Options
    job: WorkloadEstimate | None
    choosers: dict[str, Chooser]
    """By region."""
    ranked: Ranking
    """All regions' candidates together."""
    best: Candidate | None
    """What the quotas allow, if they allow anything."""

    def allows(self, option: Candidate) -> bool:
        return self.choosers[option.region].allows(option, self.options.spot)


def survey(options: Options, job: WorkloadEstimate | None, choosers: Sequence[Chooser]) -> Survey:
    """Of two regions that cost the same, the earlier wins."""
    by_region = {chooser.region or chooser.prices.region: chooser for chooser in choosers}
    each = {region: chooser.everything(options) for region, chooser in by_region.items()}
    found = sorted(
        (o for ranked in each.values() for o in ranked.options),
        key=lambda o: (o.cost, o.usd_per_hour),
    )
    offered = {(o.instance.name, o.engine, o.choice.quant) for o in found}
    refused = dict.fromkeys(r for ranked in each.values() for r in ranked.rejected)
    rejected = [refusal for refusal in refused if refusal[:3] not in offered]
    whole = next(iter(each.values()))._replace(options=found, rejected=rejected)
    result = Survey(options, job, by_region, whole, None)
    bests = [by_region[name].best(one, options) for name, one in each.items() if one.options]
    return result._replace(
        best=min(bests, key=lambda o: (not result.allows(o), o.cost), default=None)
    )
