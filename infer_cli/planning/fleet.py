"""How many hosts, of which types, bought how."""

from infer_cli.catalog.hosts import HOST_KINDS, InstanceType, instance_types, offered_in
from infer_cli.catalog.prices import Prices
from infer_cli.config.options import Options
from infer_cli.errors import BadInput, flag
from infer_cli.planning import hardware
from infer_cli.planning.fit import Fit, Requirements, Room
from infer_cli.planning.plan import Fleet
from infer_cli.runtime.observed import MOST_HOSTS

STACK = "SpotFleetStack"
USUAL_HOSTS = 2
MOST_TYPES, MOST_CHOSEN_TYPES = 20, 6
DEARER_BY = 1.3
"""A budget counts every host at the dearest type's price, so the others stay near the first."""


def check_size(hosts: int, on_demand: int) -> None:
    if not 1 <= hosts <= MOST_HOSTS:
        raise BadInput(f"A fleet cannot have {hosts:,} hosts.", f"Choose from 1 to {MOST_HOSTS}.")
    if not 0 <= on_demand <= hosts:
        raise BadInput(
            f"{flag('on_demand', on_demand)} is not part of {hosts} hosts.",
            f"Choose from 0 to {hosts}.",
        )


def size(options: Options) -> int:
    """Count the hosts with which a deployment starts."""
    if options.hosts is not None:
        return options.hosts
    if options.max_hosts is not None:
        return max(options.on_demand or 0, 1)
    mixed = options.on_demand is not None or options.on_demand_percent or options.instance_types[1:]
    return max(USUAL_HOSTS, options.on_demand or 0) if mixed else 1


def check_growth(options: Options) -> None:
    if options.max_hosts is not None and not size(options) < options.max_hosts <= MOST_HOSTS:
        raise BadInput(
            f"{flag('max_hosts', options.max_hosts)} is no size for this fleet to grow to.",
            f"Choose from {size(options) + 1} to {MOST_HOSTS}.",
        )


def _named(options: Options, request: Requirements) -> list[InstanceType]:
    named = [instance_types()[name] for name in options.instance_types]
    if len(named) > MOST_TYPES:
        raise BadInput(f"A fleet may have {MOST_TYPES} instance types.", "Give fewer.")
    gpus = {i.name: hardware.room_on(i, request, options).gpus for i in named}
    for other in named:
        if other.host != named[0].host:
            raise BadInput(
                f"{named[0].name} and {other.name} cannot share an image and a build.",
                "Choose types of one kind (graviton, epyc or gpu), or run two fleets.",
            )
        if gpus[other.name] != gpus[named[0].name]:
            raise BadInput(
                f"{named[0].name} and {other.name} would not give the model as many GPUs.",
                "Every host runs the same command: choose types with equal numbers.",
            )
    return named


def members(
    options: Options, first: InstanceType, request: Requirements, prices: Prices, region: str | None
) -> list[InstanceType]:
    """List the types that may launch: those named, or those like `first` that fit as it does."""
    if options.instance_types:
        return _named(options, request)
    single = not options.is_fleet
    if single and (region is None or options.reserve_cores or options.reserve_memory):
        return [first]

    def fitted(room: Room) -> Fit | None:
        # For a fleet, a wider choice on Spot is worth more than slots beyond the usual number.
        return request.best_in(room if single else room._replace(ample_gib=0))

    room = hardware.room_on(first, request, options)
    wanted, sold = fitted(room), offered_in(region or "") or instance_types()
    # A GPU's next size up is the only other one. A CPU host has cheaper ones to turn to.
    most = prices.on_demand[first.name] * (1 if single and not first.gpus else DEARER_BY)

    def suits(other: InstanceType) -> bool:
        theirs = hardware.room_on(other, request, options)
        alike = bool(first.gpus) or 0.75 <= other.vcpus / first.vcpus <= 1
        return (
            (other.host, theirs.gpus, alike) == (first.host, room.gpus, True)
            and other.name in sold
            and (other.chip == first.chip or HOST_KINDS[first.host].mixes_chips)
            and other.vcpus > options.reserve_cores
            and prices.on_demand.get(other.name, most + 1) <= most
            and fitted(theirs) == wanted
        )

    others = [i for i in instance_types().values() if i != first and wanted and suits(i)]
    others.sort(key=lambda i: (not i.gpus and -i.vcpus, prices.on_demand[i.name]))
    return [first, *others][:MOST_CHOSEN_TYPES]


def fleet(options: Options, types: list[InstanceType]) -> Fleet | None:
    if options.domain and not options.certificate_arn:
        raise BadInput(
            f"{flag('domain')} names a load balancer.", f"Add {flag('certificate_arn')}."
        )
    if not options.is_fleet:
        return None
    on_demand = int(not options.spot) if options.on_demand is None else options.on_demand
    check_size(size(options), on_demand)
    check_growth(options)
    if not 0 <= options.on_demand_percent <= 100:
        raise BadInput(f"{flag('on_demand_percent')} is from 0 to 100.")
    if options.webui:
        raise BadInput(
            "Open WebUI keeps its chats on one host.", f"Leave {flag('webui')} out of a fleet."
        )
    if options.certificate_arn and options.private and not options.internal:
        raise BadInput(
            "A private fleet has no public load balancer.",
            f"Add {flag('internal')}, or use `tunnel`.",
        )
    if options.certificate_arn and len(set(options.subnet_id)) == 1:
        raise BadInput("A load balancer needs two zones.", f"Give another {flag('subnet_id')}.")
    return Fleet(
        instance_types=tuple(instance.name for instance in types),
        on_demand=on_demand,
        on_demand_percent=options.on_demand_percent,
        fallback=not options.no_fallback,
        certificate_arn=options.certificate_arn,
        domain=options.domain,
        least_hosts=size(options) if options.max_hosts else None,
    )
