"""Turn a `PlanInput` into a `Plan`."""

import math
import os
from dataclasses import replace

from infer_cli.catalog.hosts import InstanceType, instance_types
from infer_cli.catalog.prices import Prices, snapshot
from infer_cli.config.options import fingerprints
from infer_cli.config.values import check_name, parse_network
from infer_cli.engines import ENGINES, local_engines, titles
from infer_cli.engines.tuning import SLOTS
from infer_cli.errors import BadInput, flag
from infer_cli.planning import checks, fit, fleet, hardware, ranking, sizing, spending
from infer_cli.planning.plan import Hosting, Plan, Serving
from infer_cli.planning.recommend import Chooser
from infer_cli.planning.weights import (
    Choice,
    PlanInput,
    answers_id,
    choose,
    hub_url,
    registry_url,
)

LOCAL_NAME = "local"


def plan_offline(options: PlanInput) -> Plan:
    """Decide everything at the snapshot's prices, or raise `BadInput` with the reason."""
    return make_plan(options, snapshot(), snapshot().region)


def make_plan(
    options: PlanInput, prices: Prices, region: str | None, vpc_is_given: bool = False
) -> Plan:
    """Decide everything. `region` is None for a stack that could go anywhere."""
    if options.machine:
        choice, request = weights_for(options)
        build = request.engine.local_build(options.build)
        room = hardware.local_room(options.machine, choice, request.weights, build == "native")
        return _plan(replace(options, build=build), LOCAL_NAME, choice, request, room, None)
    if options.cheapest:
        options = Chooser(prices, region).cheapest(options)
    if options.build == "prebuilt":
        raise BadInput(
            "Hosts always build the engine for their CPU.", f"Leave {flag('build')} out."
        )
    choice, request = weights_for(options)
    _check_source(options, request)
    checks.host_arguments(options.engine_arg, request.engine)
    first = hardware.instance_for(options, hardware.host_and_engine(options)[0], request)
    prices = (
        prices if {first.name, *options.instance_types} <= set(prices.on_demand) else snapshot()
    )
    types = fleet.members(options, first, request, prices, region)
    for instance in types:
        hardware.check_reserve(options, instance)
        hardware.check_number_format(choice, instance)
    room = min((hardware.room_on(i, request, options) for i in types), key=lambda r: r.usable_gib)
    room = room._replace(
        ample_gib=min(hardware.room_on(i, request, options).ample_gib for i in types)
    )
    hosting = _hosting(options, request, types, room, prices, region, vpc_is_given)
    return _plan(options, hosting.preset, choice, request, room, hosting)


def with_budget(plan: Plan, usd: float | None) -> Plan:
    boot = sizing.quickest_boot_seconds(
        plan.weights.size_bytes, instance_types()[plan.aws.instance_type]
    )
    limits = spending.checked(plan.aws.limits._replace(budget=usd), boot)
    return replace(plan, hosting=replace(plan.aws, limits=limits))


def local_plans(options: PlanInput) -> tuple[list[Plan], list[ranking.Rejected]]:
    """Plan each engine and quantisation that this machine can serve, and list the others."""
    model, plans, rejected = options.found, [], []
    for engine in [hardware.local_engine(options).name] if options.engine else local_engines():
        for choice in ranking.choices(model, engine, options.quant_asked):
            if isinstance(choice, ranking.Refused):
                rejected.append(ranking.Rejected(LOCAL_NAME, engine, *choice.args))
                continue
            try:
                plans.append(plan_offline(replace(options, engine=engine, quant=choice.quant)))
            except BadInput as error:
                reason = f"{error.message} {error.fix}"
                rejected.append(ranking.Rejected(LOCAL_NAME, engine, choice.quant, "fit", reason))
    return plans, rejected


def _check_source(options: PlanInput, request: fit.Requirements) -> None:
    weights = request.weights
    if weights.path and not options.weights:
        raise BadInput(
            "A host on AWS cannot read a model on this machine.",
            f"Add {flag('local')}, or copy its files to S3 and add "
            f"{flag('weights', 's3://BUCKET/PREFIX')}.",
        )
    if weights.gated and not (options.hf_token_secret or options.weights or weights.is_converted):
        raise BadInput(
            f"{weights.repo} is gated or private, and a host would have no token.",
            "Accept its licence on the hub, keep a token in Secrets Manager, and name that "
            f"secret with {flag('hf_token_secret')}.",
        )
    if options.cache_weights and (weights.tag or weights.s3):
        raise BadInput(f"{flag('cache_weights')} is for weights from the hub.", "Leave it out.")
    if not weights.chats and not any("chat-template" in word for word in options.engine_arg):
        raise BadInput(
            f"{weights.repo or weights.path} has no chat template, "
            f"so {request.engine.title} would refuse to chat.",
            "Choose its instruction-tuned version, or give "
            f"{flag('engine_arg', '--chat-template=…')}.",
        )


def weights_for(options: PlanInput) -> tuple[Choice, fit.Requirements]:
    """Choose the engine and the weights, and say what they need of a host."""
    checks.check_choice("engine", options.engine, ENGINES)
    engine = (
        hardware.local_engine(options) if options.local else hardware.host_and_engine(options)[1]
    )
    if options.build and not engine.builds:
        others = titles([other for other in ENGINES.values() if other.builds])
        raise BadInput(f"{flag('build')} is for {others}, not {engine.name}.", "Leave it out.")
    checks.check_choice("build", options.build, engine.builds)
    if options.tuned not in (None, "", "none") and not engine.tuning:
        others = titles([other for other in ENGINES.values() if other.tuning])
        raise BadInput(f"{flag('tuned')} is for {others}, not {engine.name}.", "Leave it out.")
    choice = choose(options.found, engine.name, options.quant_asked)
    weights = choice.weights
    if weights.form == "tag" and (options.weights or options.revision):
        raise BadInput(
            f"{engine.title} pulls {choice.name} from its own registry.",
            f"Leave {flag('weights')} and {flag('revision')} out, or use another engine.",
        )
    if options.weights:
        from infer_cli.hub.repos import s3_folder_and_file

        folder, file = s3_folder_and_file(options.weights)
        found_there = None if weights.repo or weights.path else weights.file
        weights = replace(weights, s3=folder, file=file or found_there)
    if options.vision and not weights.sees:
        if not (weights.projector and engine.loads_projector):
            raise BadInput(
                f"{choice.name} has no vision projector that {engine.title} can load.",
                "Choose a vision model, such as qwen3-vl-8b.",
            )
        size = weights.size_bytes + weights.projector.size_bytes
        weights = replace(weights, sees=True, size_bytes=size)
    if options.revision and not weights.identity:
        weights = replace(weights, revision=options.revision)
    return choice, ranking.request_for(options, engine.name, choice._replace(weights=weights), None)


def _fit(options: PlanInput, choice: Choice, request: fit.Requirements, room: fit.Room) -> fit.Fit:
    if fitted := request.best_in(room):
        return fitted
    reason, context = request.refusal(room)
    fixes = [f"{flag('context', context)} would fit."] if context else []
    if not request.weights.path and (cheapest := hardware.cheapest_that_fits(options, request)):
        fixes.append(f"On AWS, {flag('instance_type', cheapest.name)} is the cheapest that fits.")
    raise BadInput(
        f"{choice.name} at {choice.quant} {reason}.",
        " ".join(fixes) or "Choose a smaller model or quantisation.",
    )


def _plan(
    options: PlanInput,
    default_name: str,
    choice: Choice,
    request: fit.Requirements,
    room: fit.Room,
    hosting: Hosting | None,
) -> Plan:
    fitted, engine = _fit(options, choice, request, room), request.engine
    tuned: list[str] = []
    if tuning := engine.tuning:
        decided = {SLOTS, *tuning.named_in(options.engine_arg)}
        settings = {k: v for k, v in tuning.parse(options.tuned).items() if k not in decided}
        tuned = tuning.words(settings, fitted.context)
    plan = Plan(
        name=default_name if options.name is None else check_name(options.name),
        memory_needed_gib=fitted.shown_gib,
        serving=Serving(
            model=choice.name,
            quant=choice.quant,
            engine=engine.name,
            context=fitted.context,
            parallel=fitted.parallel,
            weights_id=answers_id(options, engine.name, choice),
            copies=fitted.copies,
            cache_tokens=fitted.cache_tokens,
        ),
        weights=request.weights,
        hub_url=hub_url(),
        registry_url=registry_url(),
        engine_sources=engine.sources(),
        engine_args=checks.engine_arguments(options.engine_arg, engine),
        fingerprints=fingerprints(options),
        build=options.build,
        hosting=hosting,
        tuned=tuple(tuned),
    )
    if request.weights.embeds:
        return replace(plan, engine_args=engine.embedding_arguments(plan.engine_settings))
    return plan


def _hosting(
    options: PlanInput,
    request: fit.Requirements,
    types: list[InstanceType],
    room: fit.Room,
    prices: Prices,
    region: str | None,
    vpc_is_given: bool,
) -> Hosting:
    size, instance, mixed = request.weights.size_bytes, types[0], fleet.fleet(options, types)
    containers = sizing.containers(request.engine, options.webui)
    disk = sizing.disk_for(size, instance, containers)
    disk = replace(disk, size_gib=disk.size_gib + options.job_disk_gib)
    extras = sizing.extras_usd_per_hour(disk, not options.private, prices)
    boot = sizing.quickest_boot_seconds(size, instance)
    each = {member.name: round(prices.on_demand[member.name] + extras, 4) for member in types}
    fixed, most = sizing.balancer_usd_per_hour(options), options.max_hosts or fleet.size(options)
    billed = (max(each.values()), fixed, most, spending.markup(prices, region))
    limits = spending.limits_for(options, *billed, boot)
    return Hosting(
        host=instance.host,
        instance_type=instance.name,
        gpus=room.gpus,
        spot=options.spot,
        webui=options.webui,
        reserve_cores=options.reserve_cores,
        memory_limit_gib=math.ceil(room.usable_gib) if options.reserve_memory else None,
        disk=disk,
        boot_timeout_seconds=sizing.boot_timeout_seconds(size, instance, containers),
        capacity_wait_seconds=spending.capacity_wait(options),
        limits=limits._replace(usd_paused=sizing.paused_usd_per_hour(options)),
        lifetime_renews=options.ttl_is_default,
        schedule=spending.schedule_of(options),
        pauses_when_idle=spending.pauses_when_idle(options),
        dashboard=options.dashboard,
        prices=each,
        fleet=mixed,
        cache_weights=options.cache_weights,
        job=options.job_name,
        job_output=options.job_output,
        notify=options.notify,
        allow=tuple(sorted({parse_network(network) for network in options.allow})),
        account=checks.account_settings(options, vpc_is_given),
        price_basis=prices.describe(),
        metadata_url=os.environ.get("INFER_CLI_HOST_METADATA_URL") or "http://169.254.169.254",
        region=region,
        preset=fleet.STACK if mixed else request.engine.presets[instance.host],
    )
