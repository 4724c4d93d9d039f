"""Choose the kind of host, the engine and the instance type."""

from collections.abc import Iterable
from contextlib import suppress

from infer_cli.catalog.hosts import (
    CHIPS,
    HOST_KINDS,
    InstanceType,
    instance_types,
    offered_in,
    zones_by_region,
)
from infer_cli.catalog.models import Model, Weights
from infer_cli.catalog.prices import snapshot
from infer_cli.config.options import Options
from infer_cli.engines import ENGINES, Engine, engines_on, local_engines, titles
from infer_cli.errors import BadInput, flag
from infer_cli.planning import fit
from infer_cli.planning.checks import check_choice
from infer_cli.planning.weights import Choice, Machine, PlanInput, cache_folder, same_quant

WEBUI_GIB = 2


def local_engine(options: Options) -> Engine:
    usable = local_engines()
    engine = ENGINES[options.engine or next(iter(usable))]
    if not engine.runs_locally:
        raise BadInput(
            f"{engine.title} runs only on {' and '.join(engine.presets).upper()} hosts.",
            f"With {flag('local')}, use {titles(usable)}.",
        )
    return engine


def tuned_engines(tuned: str | None) -> list[str]:
    """List the engines that know these settings of --tuned, or all if none does."""
    takers = []
    for name, engine in ENGINES.items():
        with suppress(BadInput):
            if engine.tuning and engine.tuning.parse(tuned):
                takers.append(name)
    return takers or list(ENGINES)


def _default_host(options: PlanInput, model: Model) -> str:
    """Take the model's own kind of host, unless an option makes sense only on another kind."""
    cpu = "graviton" if model.host == "gpu" else model.host
    quant = options.quant_asked
    on_gpu = {
        weights.form == "safetensors"
        for quants in model.engines.values()
        for name, weights in quants.items()
        if quant and same_quant(quant, name)
    }
    if options.reserve_cores or options.reserve_memory or options.build:
        return cpu
    if not options.engine and engines_on("gpu").keys().isdisjoint(tuned_engines(options.tuned)):
        return cpu
    if on_gpu == {True}:
        return "gpu"
    is_gguf = on_gpu == {False} or (options.weights or "").endswith(".gguf")
    return cpu if is_gguf and not options.engine else model.host


def host_and_engine(options: PlanInput) -> tuple[str, Engine]:
    model = options.found
    check_choice("host", options.host, HOST_KINDS)
    for name in options.instance_types:
        check_choice("instance type", name, instance_types())
    usual = _default_host(options, model)
    possible = list(ENGINES[options.engine].presets) if options.engine else [usual]
    host = options.host or (usual if usual in possible else possible[0])
    for name in options.instance_types[:1]:
        host = instance_types()[name].host
        if options.host not in (None, host):
            raise BadInput(f"{name} is a {host} host, not {options.host}.")
    offered = engines_on(host)
    engine = options.engine or next((e for e in offered if e in model.engines), next(iter(offered)))
    if engine not in offered:
        raise BadInput(f"A {host} host does not run {engine}.", f"It runs {' or '.join(offered)}.")
    return host, offered[engine]


def _whole_room(instance: InstanceType, options: Options) -> fit.Room:
    reserved = options.reserve_memory + (WEBUI_GIB if options.webui else 0)
    return fit.room_on(instance, reserved)


def room_on(instance: InstanceType, request: fit.Requirements, options: Options) -> fit.Room:
    room = _whole_room(instance, options)
    if room.gpus and (share := request.engine.gpu_share(request.arguments)):
        allowed = instance.gpu_memory_gib * room.gpus * share
        return room._replace(usable_gib=min(room.usable_gib, allowed))
    return room


def local_room(machine: Machine, choice: Choice, weights: Weights, compiled: bool) -> fit.Room:
    """Work out this machine's room. Weights that are here, even in part, need no more disk."""
    usable = fit.usable_gib(machine.memory_gib)
    # A prebuilt engine gains nothing from more slots, and reads an instruction again in each.
    room = fit.Room("this machine", usable, ample_gib=usable if compiled else 0, shared=True)
    is_here = weights.path or cache_folder(choice.name, choice.quant, weights) in machine.cached
    return room if is_here or weights.tag else room._replace(disk_gb=machine.disk_gb)


def instance_for(options: Options, host: str, request: fit.Requirements) -> InstanceType:
    """Choose the smallest default type that holds the weights.

    A long context never moves the default to a dearer host: it is refused, with the choices.
    """
    if options.instance_types:
        return instance_types()[options.instance_types[0]]
    weights = request.weights
    ladder = [instance_types()[name] for name in HOST_KINDS[host].types_for(weights.size_bytes)]
    ladder = [i for i in ladder if weights.identity or computes_in(i, weights)]
    plain = request._replace(context=None, parallel=None)
    return next((i for i in ladder if plain.best_in(_whole_room(i, options))), ladder[-1])


def cheapest_that_fits(options: Options, request: fit.Requirements) -> InstanceType | None:
    roomy = [
        instance
        for instance in instance_types().values()
        if instance.host in request.engine.presets
        and (request.weights.identity or computes_in(instance, request.weights))
        and request.best_in(room_on(instance, request, options))
    ]
    return min(roomy, key=lambda instance: snapshot().on_demand[instance.name], default=None)


def check_reserve(options: Options, instance: InstanceType) -> None:
    if instance.gpus and (options.reserve_cores or options.reserve_memory):
        raise BadInput("Cores and memory can be reserved only on CPU hosts.")
    if not 0 <= options.reserve_cores < instance.vcpus or options.reserve_memory < 0:
        raise BadInput(
            f"That much cannot be reserved on {instance.name}.",
            f"It has {instance.vcpus} cores and {instance.memory_gib} GiB.",
        )


def computes_in(instance: InstanceType, weights: Weights) -> bool:
    return weights.number_format in (None, *CHIPS[instance.chip].gains)


def check_number_format(choice: Choice, instance: InstanceType) -> None:
    """Refuse the catalog's weights on a GPU that lacks their format. A user's own are unpacked."""
    if not (choice.weights.identity or computes_in(instance, choice.weights)):
        able = {
            i.name.partition(".")[0]
            for i in instance_types().values()
            if i.gpus and computes_in(i, choice.weights)
        }
        raise BadInput(
            f"{choice.quant} needs a GPU with {choice.weights.number_format}, "
            f"which {instance.name} lacks.",
            f"Choose another {flag('quant')}, or an {flag('instance_type')} of "
            f"{', '.join(sorted(able))}.",
        )


def not_offered(instance_type: str, region: str) -> BadInput:
    others = ", ".join(name for name in zones_by_region(instance_type) if name != region)
    return BadInput(f"No zone of {region} offers {instance_type}.", f"These regions do: {others}.")


def check_offered(types: Iterable[str], region: str | None) -> None:
    """Refuse a type that the catalog says a region lacks. A region that it does not know passes."""
    sold = offered_in(region or "")
    for name in types:
        if sold and name not in sold:
            raise not_offered(name, str(region))
