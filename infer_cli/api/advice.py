"""`plan`'s one screen: the answer, the runners-up, and what would cost less."""

import re
import shlex
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from infer_cli.api.choosing import Chooser
from infer_cli.api.descriptions import flags_for, hours_text, number_text, range_text
from infer_cli.api.remarks import bedrock_offer
from infer_cli.api.survey import Survey
from infer_cli.catalog.prices import snapshot
from infer_cli.config.options import DEPLOYMENT_OPTIONS
from infer_cli.planning.figures import DEADLINE_MARGIN
from infer_cli.planning.ranking import Candidate
from infer_cli.reporting import dollars, duration, table

WIDTH, RUNNERS_UP = 100, 4
WORTH_SAYING = 0.85
"""Something else is mentioned if it costs at most this share of the recommendation."""
_IN_THE_ANSWER = ("model", "host", "instance_type", "engine", "quant", "cheapest")


def command_for(survey: Survey, best: Candidate, given: Mapping[str, Any]) -> str:
    """It keeps the other flags that were given."""
    words = ["infer-cli", *(("batch", "INPUT", "-o", "OUTPUT") if survey.job else ("up",))]
    words += ["--model", survey.options.model, *flags_for(best).split()]
    for option in DEPLOYMENT_OPTIONS:
        if option.name not in _IN_THE_ANSWER and (value := given.get(option.name)) is not None:
            for item in value if isinstance(value, tuple) else [value]:
                words += [option.flag] if item is True else [f"{option.flag}={item}"]
    if survey.job and survey.job.deadline_seconds:
        words += ["--deadline", given["deadline"]]
    if given.keys() & {"region", "regions"}:
        words += ["--region", best.region]
    return shlex.join([*words, *(("--profile", given["profile"]) if "profile" in given else ())])


def _unit(option: Candidate) -> str:
    kind = "input" if option.choice.weights.embeds else "output"
    return "" if option.forecast else f" a million {kind} tokens"


def _cost(option: Candidate) -> str:
    return dollars(option.cost) + _unit(option)


def _answer(survey: Survey, best: Candidate) -> Iterator[str]:
    job, name = survey.job, best.instance.name
    what = f"{best.hosts:,} x {name} in {best.region}, with {best.engine} at {best.choice.quant}"
    yield f"Best for {survey.ranked.model.name}: {what}."
    if job and best.forecast:
        _, hours, usd = best.forecast
        yield f"About {range_text(usd, dollars)} and {range_text(hours, hours_text)}, with boot."
        if job.deadline_seconds:
            by = duration(job.deadline_seconds)
            yield f"That meets {by} even if the work takes {DEADLINE_MARGIN - 1:.0%} longer."
        elif hours.value > 24:
            yield "--deadline adds hosts, and each adds only the cost of its boot."
    else:
        yield f"{dollars(best.usd_per_hour)} an hour, or about {_cost(best)} at full load."


def _row(option: Candidate, regions: bool) -> dict[str, object]:
    row: dict[str, object] = {"RUNNERS-UP": option.instance.name, "ENGINE": option.engine}
    row |= {"QUANT": option.choice.quant, **({"REGION": option.region} if regions else {})}
    row["$/HOUR"] = f"{option.usd_per_hour:.2f}"
    if option.forecast is None:
        speed = number_text(option.rates.alone.value)
        return row | {"TOKENS/S ALONE": speed, "$/MILLION": dollars(option.cost)}
    time = hours_text(option.forecast.hours.value)
    return row | {"HOSTS": option.hosts, "TIME": time, "IN ALL": dollars(option.cost)}


def runners_up(survey: Survey, best: Candidate) -> str:
    """The best that the quotas allow in each of a few other families or regions, and on a CPU."""
    regions, found = len(survey.choosers) > 1, dict[tuple[str, str], Candidate]()
    for option in (best, *filter(survey.allows, survey.ranked.options)):
        priced_in = survey.choosers[option.region].prices.region
        found.setdefault((option.instance.name.partition(".")[0], priced_in), option)
    others = list(found.values())[1:]
    shown = others[:RUNNERS_UP]
    if all(option.instance.gpus for option in (best, *shown)):
        shown += [option for option in others if not option.instance.gpus][:1]
    rows = [_row(option, regions) for option in shown]
    return table([list(rows[0]), *(list(row.values()) for row in rows)]) if rows else ""


def _bedrock(survey: Survey, best: Candidate) -> str:
    name, job = survey.ranked.model.name, survey.job
    if (offer := bedrock_offer(survey.options, name)) is None:
        own = survey.options.lora or survey.options.weights
        return f"Bedrock: it has no list price for {'your own weights' if own else name}."
    price = f"${offer.input:g} a million tokens in and ${offer.output:g} out"
    if job:
        usd = offer.usd(*job[:3])
        price = f"{dollars(usd)} for this job, which is {'less' if usd < best.cost else 'more'}"
    return f"Bedrock: its {offer.tier} price is {price} (us-east-1, {offer.as_of})."


def _quota(survey: Survey, best: Candidate) -> Iterator[str]:
    wanted = survey.ranked.options[0] if survey.allows(best) else best
    if survey.allows(wanted) or not (quotas := survey.choosers[wanted.region].quotas):
        return
    asking = quotas.raising(wanted.instance, survey.options.spot, wanted.hosts)
    if wanted is best:
        yield f"Quota: the account may launch none of these. {asking}"
    elif wanted.cost <= WORTH_SAYING * best.cost:
        hosts = f"{wanted.hosts:,} x {wanted.instance.name}"
        yield f"Quota: with more of it, {hosts} would cost {_cost(wanted)}. {asking}"


def _spot(survey: Survey, best: Candidate) -> Iterator[str]:
    prices, name = survey.choosers[best.region].prices, best.instance.name
    if survey.options.spot and not survey.ranked.spot:
        yield "Spot: its prices are known only with a login, so these costs are On-Demand."
    elif not survey.options.spot and prices.live and name in prices.spot:
        usd = best.cost * (prices.spot[name] + best.extras_usd_per_hour) / best.usd_per_hour
        yield f"Spot: with --spot it would cost about {dollars(usd)}{_unit(best)}."


def _elsewhere(survey: Survey, best: Candidate) -> Iterator[str]:
    """A region that lacks the right GPU can cost many times more."""
    usual = snapshot()
    if len(survey.choosers) > 1 or best.region == usual.region:
        return
    chooser = Chooser(usual, usual.region, job_for=lambda _: survey.job)
    found = chooser.everything(replace(survey.options, spot=False)).options
    if found and found[0].cost <= WORTH_SAYING * survey.ranked.options[0].cost:
        yield (
            f"Regions: in {usual.region}, {found[0].instance.name} would cost {_cost(found[0])}. "
            "--regions all compares them."
        )


def _basis(survey: Survey, best: Candidate) -> str:
    chooser = survey.choosers[best.region]
    quotas = "within the account's quotas" if chooser.quotas else "without the account's quotas"
    measured = "what `bench` measured and " * (best.rates.full_load.basis == "measured")
    reasons = " The model reasons: count that in --output-tokens."
    return (
        f"Estimated from {measured}{chooser.prices.describe()}, {quotas}."
        f"{reasons if survey.job and best.choice.weights.reasoning else ''} "
        f"--all shows all {len(survey.ranked.options):,} options, and why others cannot serve it."
    )


def _wrapped(text: str) -> str:
    """A command is broken so that it can still be pasted."""
    how: dict[str, Any] = {
        "subsequent_indent": "  ",
        "break_on_hyphens": False,
        "break_long_words": False,
    }
    said, asking, command = text.partition("Ask for more: ")
    if asking:
        return f"{textwrap.fill(said + asking, WIDTH, **how)}\n{_wrapped(f'  {command}')}"
    if text.startswith("  "):
        paired = re.sub(r"(--[\w-]+) (?!-)", "\\1\0", text)  # a flag stays with its value
        return " \\\n  ".join(textwrap.wrap(paired, WIDTH - 4, **how)).replace("\0", " ")
    return textwrap.fill(text, WIDTH, **how)


def screen(survey: Survey, best: Candidate, given: Mapping[str, Any]) -> str:
    answer = [*_answer(survey, best), f"  {command_for(survey, best, given)}"]
    savings = [_bedrock(survey, best), *_quota(survey, best), *_spot(survey, best)]
    savings += [*_elsewhere(survey, best), _basis(survey, best)]
    first, last = ("\n".join(map(_wrapped, lines)) for lines in (answer, savings))
    return "\n\n".join(filter(None, (first, runners_up(survey, best), last)))
