"""A batch on Amazon Bedrock: what it can do there, its quote, and the run."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from infer_cli.api.batch import agree, attached, estimate, window
from infer_cli.api.batch.endpoint import URL_PATIENCE_SECONDS
from infer_cli.api.batch.targets import Connection, ServedModel, Target
from infer_cli.api.call import Context
from infer_cli.api.deploy.capabilities import Needs
from infer_cli.api.deploy.quote import cap_text
from infer_cli.api.deploy.resolve import refuses_budget
from infer_cli.api.results import BatchEstimate, BatchResult, Json
from infer_cli.batch.pipeline import Batch, prepared
from infer_cli.batch.protocol import bedrock as protocol
from infer_cli.batch.protocol.bedrock_schema import for_bedrock
from infer_cli.batch.send.bedrock import BedrockSender
from infer_cli.batch.send.meter import Meter
from infer_cli.batch.spec import BatchSpec
from infer_cli.batch.tally import Price
from infer_cli.batch.tokens import BYTES_A_TOKEN
from infer_cli.catalog import bedrock
from infer_cli.catalog.bedrock import Offer
from infer_cli.config.settings import BatchSettings
from infer_cli.errors import BadInput, NoAccount, flag
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import CHAT
from infer_cli.planning.cheap_stage import Likely
from infer_cli.planning.spending import parse_budget
from infer_cli.reporting import Question, dollars, table
from infer_cli.runtime.features import LOGIT_BIAS, REASONING_BUDGET, SEVERAL_CHOICES

MARGIN = 4
"""Replies may be twice as long as estimated, and be served at the standard price."""
ROOM_IN_FLIGHT = 16
"""The default cap also has room for so many requests that each hold the most that they can cost."""
# Assumed until a trial has measured them: the JSON around a label, and reasoning at low effort.
_AROUND_LABEL, _BRIEF_REASONING = 6, 100


def offer_in(context: Context, model: str | None, is_dry: bool = False) -> Offer:
    """Find the model in the user's own region, or say where it is. That needs no login."""
    from infer_cli.aws.account import configured_region

    able = f"It has {', '.join(bedrock.models())}."
    if not model:
        raise BadInput(f"{flag('endpoint', bedrock.NAME)} needs {flag('model')}.", able)
    if not (listed := bedrock.listed(model)):
        raise BadInput(f"{model} is not one of the catalog's models that Bedrock has.", able)
    if listed.closed:
        raise BadInput(f"Bedrock cannot run {model} for a batch: {listed.closed}.", able)
    region = configured_region(context.registry.region, context.registry.profile)
    if not (region or is_dry):
        raise NoAccount("No AWS region is set.", f"Give {flag('region')}.")
    if offer := bedrock.offer_for(model, region or bedrock.HOME):
        return offer
    raise BadInput(
        f"Bedrock does not serve {model} in {region}, and your text is not sent elsewhere.",
        f"Give a {flag('region')} that has it: {', '.join(bedrock.regions(model))}.",
    )


def endpoint_for(offer: Offer, profile: str | None) -> Endpoint:
    """Raise if there is no login to sign with."""
    from infer_cli.aws.bedrock import Login, address

    url = address(offer.region, profile) + offer.path
    return Endpoint(url, "", offer.id, signer=Login(offer.region, profile))


def check(work: Batch, offer: Offer) -> None:
    """Refuse what Bedrock cannot do, or would ignore."""
    spec, model = work.spec, offer.model
    own = "Leave it out, or run the model on a host of your own."
    effort = "To shorten its reasoning, add " + flag("extra_body", '{"reasoning_effort": "low"}')
    if work.routes - {CHAT}:
        asked = "embeddings" if work.embeddings else "plain completions"
        raise BadInput(
            f"{model} answers only chat requests on Bedrock, and these are {asked}.",
            f"Leave {flag('endpoint')} out, to run them on a host of your own.",
        )
    if work.has_images and not offer.sees:
        raise BadInput(
            f"The requests hold images, and {model} reads only text.", "Try gemma-4-26b-a4b."
        )
    if REASONING_BUDGET in work.features:
        raise BadInput(f"Bedrock has no {flag('reasoning_budget')}.", f"{effort}.")
    if spec.thinking == "off" and offer.always_reasons:
        raise BadInput(
            f"{model} has no switch for {flag('thinking', 'off')}: it always reasons.", f"{effort}."
        )
    if ignored := work.features & {SEVERAL_CHOICES, LOGIT_BIAS}:
        raise BadInput(f"Bedrock is not known to obey the field {min(ignored)}.", own)
    if spec.extra_fields.get("service_tier", offer.tier) != offer.tier:
        raise BadInput(
            f"{flag('extra_body')} cannot set service_tier.", f"The price is that of {offer.tier}."
        )
    if (spec.max_tokens or 0) > offer.max_tokens:
        raise BadInput(
            f"{model} writes at most {offer.max_tokens:,} tokens on Bedrock.",
            f"Lower {flag('max_tokens')}.",
        )


def caveats(work: Batch, offer: Offer) -> Iterator[str]:
    """Say what will differ from a run on the user's own host."""
    if work.labels:
        rows = "" if work.spec.agree is None else " for this model's rows"
        yield f"`confidence` will be empty{rows}, because Bedrock gives no probabilities."
    elif work.schema:
        has_form = for_bedrock(work.schema.document) is not None
        enforced = "only the shape of the schema, and no bound, length or pattern"
        yield (
            f"Bedrock enforces {enforced if has_form else 'no schema with a map or recursion'}. "
            "Each reply is checked against the whole schema, and one that breaks it fails its row."
        )
    if not (offer.always_reasons or work.spec.thinking or work.labels):
        yield f"On Bedrock, {offer.model} reasons only with {flag('thinking', 'on')}."


class BedrockQuote(NamedTuple):
    """A dry run prints it, the question shows it, and the run is held to it."""

    offer: Offer
    counts: BatchEstimate
    most_each: float
    """About the most that one request can cost."""
    caveats: list[str]

    @property
    def usd(self) -> float:
        counts = self.counts
        return self.offer.quoted(counts.requests, counts.input_tokens, counts.output_tokens)

    @property
    def default_cap(self) -> float:
        held = min(self.counts.requests, ROOM_IN_FLIGHT) * self.most_each
        return math.ceil(round((MARGIN * self.usd + held) * 100, 6)) / 100

    def text(self) -> str:
        offer, count = self.offer, self.counts.requests
        tier = "standard" if offer.tier == protocol.STANDARD else offer.tier.capitalize()
        price = f"${offer.input:g} a million tokens in and ${offer.output:g} out"
        rows = [
            ("Model", f"{offer.model} on Amazon Bedrock, in {offer.region}"),
            ("Price", f"{price}, at the {tier} tier ({offer.as_of})"),
            ("Estimated", f"{dollars(self.usd)} for {count:,} request{'s' * (count != 1)}"),
        ]
        return "\n".join([table(rows), *self.caveats])

    def check_cap(self, cap: float | None) -> None:
        if cap is not None and self.counts.requests and cap < self.most_each:
            raise BadInput(
                f"A budget of {dollars(cap)} has no room for one request, which could cost "
                f"{dollars(self.most_each)}.",
                f"Raise it, or give a smaller {flag('max_tokens')}.",
            )


def quote_of(work: Batch, offer: Offer) -> BedrockQuote:
    """Check the batch, and price the rows that are left. That calls nothing."""
    check(work, offer)
    work.check_repeats(offer.answers_id, (quote := _priced(work, offer)).usd)
    return quote


def usd_there(work: Batch, offer: Offer) -> float | None:
    """Give what a dry run there would, for a batch on hosts. Return None if it would refuse."""
    try:
        check(work, offer)
    except BadInput:
        return None
    return _priced(work, offer).usd


def _priced(work: Batch, offer: Offer) -> BedrockQuote:
    spec = work.spec
    counts = estimate.of_rows(work, offer.answers_id, offer.always_reasons or spec.thinking == "on")
    if work.labels and spec.thinking != "on" and counts.output_tokens_basis == "estimated":
        more = _AROUND_LABEL + _BRIEF_REASONING * offer.always_reasons
        counts["output_tokens"] += more
    limit = spec.max_tokens or protocol.limit_of(spec.extra_fields) or protocol.usual_limit(offer)
    counts["output_tokens"] = min(counts.output_tokens, limit)
    longest = work.workload(offer.answers_id).longest_input_tokens
    # The request's own JSON, with its schema, counts as much again as the template.
    read = min(2 * (longest * BYTES_A_TOKEN + protocol.TEMPLATE_TOKENS), offer.context)
    most_each = protocol.usd_at(offer, protocol.STANDARD, read, limit)
    return BedrockQuote(offer, counts, most_each, list(caveats(work, offer)))


class BedrockTarget(Target):
    """A model on Bedrock, for one batch. With `question`, it asks before the first request."""

    def __init__(
        self, context: Context, offer: Offer, cap: float | None, question: Question | None = None
    ) -> None:
        self.context, self.offer, self.question, self.meter = context, offer, question, Meter(cap)

    def identify(self, needs: Needs) -> ServedModel:
        return ServedModel(self.offer.answers_id, self.offer.model, self.offer.context)

    def describe(self) -> Json:
        offer, unknown = self.offer, dict.fromkeys(("quant", "revision"))
        return {**unknown, "weights": offer.id, "engine": "bedrock", "region": offer.region}

    def approve(self) -> None:
        endpoint_for(self.offer, self.context.registry.profile)
        if question := self.question:
            self.context.reporter.note(question.details)
            self.context.consent.to_spend(question)
            self.question = None

    def connect(self) -> Connection:
        self.approve()
        context, meter = self.context, self.meter
        endpoint = endpoint_for(self.offer, context.registry.profile)
        return Connection(
            endpoint,
            0,
            lambda seconds: seconds < 10 * URL_PATIENCE_SECONDS,
            Price(None, metered=lambda: meter.spent),
            sender=BedrockSender(endpoint, self.offer, meter, context.reporter),
        )

    def release(self) -> None:
        meter, note = self.meter, self.context.reporter.note
        for tier, count in meter.tiers.items():
            if tier != self.offer.tier:
                note(f"The tier {tier} served {count:,} of the replies, at its own price.")
        if meter.doubtful:
            note(
                "Some replies were lost, or gave no count of tokens. Bedrock may bill up to "
                f"{dollars(meter.doubtful)} more for those, which was counted towards the cap."
            )


def _cap(context: Context, budget: str | float | None, quote: BedrockQuote) -> float | None:
    if budget is None or refuses_budget(context, budget, quote.default_cap):
        return quote.default_cap
    quote.check_cap(cap := parse_budget(budget))
    return cap


def batch(
    context: Context, spec: BatchSpec, settings: BatchSettings
) -> BatchResult | BatchEstimate:
    # Before the input is read, which can take minutes.
    offer = offer_in(context, settings.model, settings.dry_run)
    parse_budget(settings.budget)
    find = partial(window.of_bedrock, offer)
    with prepared(spec, context.reporter, attached.store_for(context, spec), find) as work:
        quote = quote_of(work, offer)
        cap = _cap(context, settings.budget, quote)
        share = agree.share_to_ask(work, quote.counts.requests)
        likely = [] if share is None else [Likely(share, quote.usd * share, quote.usd).text()]
        details = "\n".join([quote.text(), *likely, cap_text(cap)])
        if settings.dry_run:
            with work.peeking(offer.answers_id):
                attached.warn_of_long_rows(work, offer.model, offer.context)
            about: Json = {"model": offer.model, "region": offer.region, "tier": offer.tier}
            price = {"usd_total": quote.usd, "budget_usd": cap}
            if share is not None:
                price |= {"usd_total": quote.usd * share, "usd_most": quote.usd}
            return BatchEstimate(quote.counts | about | price, _on_bedrock=details)
        work.claim(beside_others=True)
        with work.peeking(offer.answers_id):
            earlier = sum(work.journal.paid().values()) + work.skipped.usd
        target = BedrockTarget(context, offer, cap, Question("Send them?", details, 0, cap))
        target.usd = quote.usd
        result = attached.run(context, work, target, settings.concurrency)
    spent = target.meter.spent
    result.update(usd=round(spent, 6), usd_total=round(earlier + spent, 6))
    result["usd_unconfirmed"] = round(target.meter.doubtful, 6)
    if target.meter.doubtful and not spent:  # unknown is not free
        result.update(usd=None, usd_total=None, usd_per_1000_rows=None)
    return result
