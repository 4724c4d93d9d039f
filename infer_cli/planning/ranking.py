"""Every way to serve a model, cheapest first, and why the others cannot."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from infer_cli.catalog.hosts import HOST_KINDS, InstanceType, instance_types, offered_in
from infer_cli.catalog.models import Model
from infer_cli.catalog.prices import Prices
from infer_cli.engines import ENGINES
from infer_cli.engines.tuning import SLOTS
from infer_cli.errors import BadInput, flag
from infer_cli.planning import checks, figures, fleet, hardware, sizing
from infer_cli.planning.figures import Figure, Forecast, Rates, WorkloadEstimate
from infer_cli.planning.fit import Fit, Lengths, Requirements
from infer_cli.planning.hardware import tuned_engines
from infer_cli.planning.measured import Measurement
from infer_cli.planning.plan import Plan
from infer_cli.planning.speed import Setup
from infer_cli.planning.weights import Choice, PlanInput, answers_id, bits_of, choose
from infer_cli.reporting import duration
from infer_cli.runtime.observed import MOST_HOSTS

JobFor = Callable[[str], WorkloadEstimate | None]
"""The job that is left for the weights with this id: a journal may hold some of their answers."""


class Candidate(NamedTuple):
    instance: InstanceType
    engine: str
    choice: Choice
    fit: Fit
    extras_usd_per_hour: float
    """The disk and the address."""
    usd_per_hour: float
    """Everything, at the price by which it is ranked."""
    rates: Rates
    ready_seconds: Figure
    forecast: Forecast | None
    region: str
    """Where it would run."""

    @property
    def hosts(self) -> int:
        return self.forecast.hosts if self.forecast else 1

    def usd_per_million(self, tokens_per_second: Figure) -> Figure:
        return tokens_per_second.into(self.usd_per_hour / 3600 * 1e6)

    @property
    def cost(self) -> float:
        """Dollars for the job, or else for a million tokens out (in, for an embedding model)."""
        rate = self.rates.prompts if self.choice.weights.embeds else self.rates.full_load
        return (self.forecast.usd if self.forecast else self.usd_per_million(rate)).value

    def applied_to(self, options: PlanInput) -> PlanInput:
        return replace(
            options,
            cheapest=False,
            instance_type=self.instance.name,
            engine=self.engine,
            quant=self.choice.quant,
            context=self.fit.context,
        )


class Rejected(NamedTuple):
    instance_type: str
    engine: str
    quant: str | None
    kind: str
    reason: str
    largest_context: int | None = None


class Ranking(NamedTuple):
    model: Model
    options: list[Candidate]
    rejected: list[Rejected]
    spot: bool
    """Whether costs are at Spot prices."""


class Refused(Exception):
    """Its arguments are the last fields of a `Rejected`."""


def _instances(options: PlanInput) -> list[InstanceType]:
    checks.check_choice("engine", options.engine, ENGINES)
    checks.check_choice("host", options.host, HOST_KINDS)
    names = options.instance_types
    for name in names:
        checks.check_choice("instance type", name, instance_types())
    found = [instance_types()[name] for name in names or instance_types()]
    if not (found := [i for i in found if options.host in (None, i.host)]):
        raise BadInput(f"{names[0]} is not a {options.host} host.")
    return found


def choices(model: Model, engine: str, quant: str | None) -> Iterator[Choice | Refused]:
    """List the quantisations to rank. Under four bits harms answers, so it must be asked for."""
    usable = list(model.engines.get(engine, ()))
    listed = [*usable, *(name for refuser, name in model.unusable if refuser == engine)]
    for name in listed if listed and not quant else [quant]:
        try:
            choice = choose(model, engine, name)
        except BadInput as error:
            yield Refused(name, "weights", error.message)
            continue
        if choice.weights.embeds and not ENGINES[engine].embeds:
            yield Refused(name, "engine", f"{ENGINES[engine].title} is not set up for embeddings.")
        elif quant or bits_of(choice.quant) >= 4 or choice.quant == usable[0]:
            yield choice
        else:
            yield Refused(
                name, "quality", f"{name} has under four bits: ask for it with {flag('quant')}."
            )


def request_for(
    options: PlanInput, engine: str, choice: Choice, job: WorkloadEstimate | None
) -> Requirements:
    tuning = ENGINES[engine].tuning
    tuned = tuning.parse(options.tuned).get(SLOTS) if tuning else None
    lengths = (
        job.lengths(ENGINES[engine].reuses_prefix(choice.weights))
        if job
        else options.row_tokens and Lengths(*options.row_tokens)
    )
    request = Requirements(
        ENGINES[engine],
        choice.weights,
        context=options.context,
        parallel=options.parallel,
        arguments=options.engine_arg,
        least_context=job.context if job else options.least_context,
        lengths=lengths,
        tuned_parallel=int(tuned) if tuned else None,
    )
    request.check()
    return request


def refusal(choice: Choice, reason: str, context: int | None) -> Refused:
    fits = f" The largest context that would fit is {context:,}." if context else ""
    return Refused(choice.quant, "fit", f"{choice.quant} {reason}.{fits}", context)


def _option(
    options: PlanInput,
    instance: InstanceType,
    choice: Choice,
    request: Requirements,
    job: WorkloadEstimate | None,
    hosts: int,
    prices: Prices,
    spot: bool,
    measured: Sequence[Measurement],
    region: str,
) -> Candidate:
    try:
        hardware.check_reserve(options, instance)
        hardware.check_number_format(choice, instance)
    except BadInput as error:
        raise Refused(choice.quant, "fit", error.message) from None
    engine, room = request.engine.name, hardware.room_on(instance, request, options)
    if (fit := request.best_in(room)) is None:
        raise refusal(choice, *request.refusal(room))
    size, containers = choice.weights.size_bytes, sizing.containers(request.engine, options.webui)
    disk = sizing.disk_for(size, instance, containers)
    extras = sizing.extras_usd_per_hour(disk, not options.private, prices)
    hourly = prices.on_demand[instance.name]
    hourly = extras + (prices.spot.get(instance.name, hourly) if spot else hourly)
    held = (choice.quant, choice.weights, room.gpus, fit.memory_gib, options.reserve_cores)
    setup = Setup(instance, engine, *held, fit.copies)
    rates = figures.rates(choice.name, setup, request, fit, room, job, measured)
    ready = figures.estimate(
        sizing.ready_seconds(size, instance, request.engine, disk), figures.ELSEWHERE
    )
    forecast = None
    if job and rates.request_seconds:
        forecast = figures.forecast(job, rates.request_seconds, ready, hourly, hosts)
        if forecast is None:
            late = f"It takes about {duration(round(ready.value, -1))} to be ready"
            raise Refused(choice.quant, "deadline", f"{late}, and would miss the deadline.")
        if job.deadline_seconds and forecast.hosts > MOST_HOSTS:
            many = f"It needs {forecast.hosts:,} hosts, and a fleet may have {MOST_HOSTS}."
            raise Refused(choice.quant, "deadline", many)
    return Candidate(instance, engine, choice, fit, extras, hourly, rates, ready, forecast, region)


def on_one_type(options: PlanInput) -> PlanInput:
    """Take several instance types as a choice between them, and not as a fleet of them all."""
    return replace(options, instance_type=None) if options.instance_types[1:] else options


def held_to(plan: Plan, options: PlanInput) -> PlanInput:
    """Narrow the options, so that only the plan's own host and engine are ranked."""
    serving = plan.serving
    return replace(
        options,
        instance_type=plan.instance_type,
        hosts=plan.aws.first_hosts if plan.aws.fleet else None,
        engine=serving.engine,
        quant=serving.quant,
        context=serving.context,
    )


def rank(
    options: PlanInput,
    prices: Prices,
    region: str | None = None,
    job_for: JobFor = lambda _: None,
    measured: Sequence[Measurement] = (),
) -> Ranking:
    """Price every host, engine and quantisation that the options leave open."""
    instances, model = _instances(options), options.found
    # AWS lists live prices only where it sells the type. The table of zones may lack a new region.
    sold = set(prices.on_demand) & (
        (None if prices.live else offered_in(region or "")) or set(prices.on_demand)
    )
    spot = options.spot and len(prices.spot) > len(sold) / 2
    found, rejected, size = [], [], fleet.size(on_one_type(options))
    for engine in [options.engine] if options.engine else tuned_engines(options.tuned):
        hosts = [i for i in instances if i.host in ENGINES[engine].presets]
        for instance in instances if options.engine else ():
            if instance not in hosts:
                reason = f"A {instance.host} host does not run {engine}."
                rejected.append(Rejected(instance.name, engine, None, "engine", reason))
        for choice in choices(model, engine, options.quant_asked):
            if isinstance(choice, Refused):
                rejected += [Rejected(i.name, engine, *choice.args) for i in hosts]
                continue
            job = job_for(answers_id(options, engine, choice))
            request = request_for(options, engine, choice, job)
            for instance in hosts:
                try:
                    if instance.name not in sold:
                        raise Refused(choice.quant, "region", f"{region} does not offer it.")
                    rest = (size, prices, spot, measured, region or prices.region)
                    found.append(_option(options, instance, choice, request, job, *rest))
                except Refused as refused:
                    rejected.append(Rejected(instance.name, engine, *refused.args))
    return Ranking(model, sorted(found, key=lambda o: (o.cost, o.usd_per_hour)), rejected, spot)


def nothing_fits(ranking: Ranking) -> BadInput:
    """Make the error for an empty ranking, from the refusal that is easiest to mend."""
    order = ("engine", "weights", "quality", "region", "fit", "deadline")
    near = max(
        ranking.rejected,
        key=lambda r: (
            order.index(r.kind),
            r.kind == "weights" and r.engine in ranking.model.engines,
            r.largest_context or 0,
            instance_types()[r.instance_type].memory_gib,
        ),
    )
    cure = f"{flag('context', near.largest_context)} would fit." if near.largest_context else ""
    return BadInput(
        f"Nothing can serve {ranking.model.name} as asked. "
        f"On {near.instance_type} with {near.engine}: {near.reason}",
        cure or "Leave more open, or choose a smaller model or quantisation.",
    )
