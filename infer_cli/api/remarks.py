"""What a user is told before agreeing to a plan: its estimate, and what would cost far less."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

from infer_cli.api.choosing import Chooser, candidate_for, opened
from infer_cli.api.descriptions import flags_for, forecast_text
from infer_cli.catalog import bedrock
from infer_cli.config.options import Options
from infer_cli.errors import BadInput
from infer_cli.planning.figures import WorkloadEstimate
from infer_cli.planning.plan import Plan
from infer_cli.planning.ranking import Candidate, Ranking
from infer_cli.reporting import dollars

FAR_MORE, WORTH_A_FLAG = 2, 1.25
WORTH_SAYING_USD = 5
"""What a job must save before a choice that the user made is questioned."""


def bedrock_offer(options: Options, model: str) -> bedrock.Offer | None:
    """Its list price is for the maker's own weights."""
    return None if options.lora or options.weights else bedrock.offer_for(model)


def _is_far_dearer(mine: float, other: float) -> bool:
    return mine >= FAR_MORE * other and mine - other >= WORTH_SAYING_USD


def _cheaper(options: Options, ranked: Ranking, mine: Candidate, best: Candidate) -> str | None:
    unit = "for this job" if mine.forecast else "a million output tokens"
    costs, name = f"costs about {dollars(mine.cost)} {unit}", mine.instance.name
    if not (options.instance_type or options.host) and mine.cost >= FAR_MORE * best.cost > 0:
        takes = f"{best.instance.name} with {best.engine}, at about {dollars(best.cost)}"
        return f"The default, {name}, {costs}; --cheapest takes {takes}."
    if mine.forecast and _is_far_dearer(mine.cost, best.cost):
        return f"{name} {costs}; {flags_for(best)} would be about {dollars(best.cost)}."
    same = next(o for o in ranked.options if (o.instance, o.engine) == mine[:2])
    is_native = same.choice.weights.number_format
    if is_native and not options.quant and mine.cost >= WORTH_A_FLAG * same.cost > 0:
        return f"{name} {costs}; --quant {same.choice.quant} would be about {dollars(same.cost)}."
    return None


def _other_hosts(
    chooser: Chooser, options: Options, ranked: Ranking, mine: Candidate
) -> Iterator[str]:
    if cheaper := _cheaper(options, ranked, mine, chooser.best(ranked, options)):
        yield cheaper
    first = ranked.options[0]
    is_barred = not chooser.allows(first, options.spot)
    if mine.forecast and is_barred and _is_far_dearer(mine.cost, first.cost):
        yield (
            f"{first.hosts} x {first.instance.name} would be about {dollars(first.cost)}, but the "
            "account's quota is too low. `infer-cli plan` says how to ask for more."
        )


def _without_deadline(chooser: Chooser, options: Options, job: WorkloadEstimate) -> float:
    unhurried = copy(chooser)
    unhurried.job_for = lambda _: job._replace(deadline_seconds=None)
    return unhurried.everything(replace(options, hosts=None)).options[0].cost


def remarks(chooser: Chooser, options: Options, plan: Plan) -> list[str]:
    try:
        ranked = chooser.everything(opened(options))
    except BadInput:  # rows that look too long are the batch's to report
        return []
    if (mine := candidate_for(ranked, plan)) is None:
        return []
    lines = [f"Estimated: {forecast_text(mine)}."] if mine.forecast else []
    lines += _other_hosts(chooser, options, ranked, mine)
    if job := chooser.job(options, mine):
        same = replace(mine.applied_to(options), context=options.context)
        if job.deadline_seconds and _is_far_dearer(
            mine.cost, usd := _without_deadline(chooser, same, job)
        ):
            lines.append(
                f"Each host pays for its boot. With no --deadline it would be about {dollars(usd)}."
            )
        offer = bedrock_offer(options, plan.model)
        if offer and mine.cost - (usd := offer.usd(*job[:3])) >= WORTH_SAYING_USD:
            lines.append(
                f"Amazon Bedrock's {offer.tier} price for this job is about {dollars(usd)}."
            )
    return lines
