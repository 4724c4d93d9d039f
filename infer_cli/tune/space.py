"""Which settings are worth trying next."""

from collections.abc import Callable

from infer_cli.deployment.restartable import Started
from infer_cli.engines import tuning

MOST_SLOTS = 64
_SIZES = {"ubatch-size": (64, 128, 256, 512, 1024, 2048), "batch-size": (512, 2048, 8192)}
# Likeliest gain first. The engine uses `threads` only for a lone token.
ORDER = {
    "throughput": (
        *("numa", "parallel", "flash-attn", "kv-unified", "threads-batch", "ubatch-size"),
        *("batch-size", "threads"),
    ),
    "latency": (
        *("numa", "threads", "flash-attn", "threads-batch", "ubatch-size", "kv-unified"),
        "batch-size",
    ),
}
Change = dict[str, str]


def thread_counts(cores: int) -> list[int]:
    """Memory runs out of speed before the cores do, so fewer can be faster."""
    return sorted({max(cores * eighths // 8, 1) for eighths in (2, 4, 6, 7, 8)})


def knobs(goal: str, started: Started, slots_may_change: bool) -> list[str]:
    fixed = tuning.named_in(started.own)
    fixed |= set() if slots_may_change else {"parallel"}
    fixed |= set() if started.nodes > 1 else {"numa"}
    # An engine without that flag would let one request take the whole of a shared cache.
    fixed |= set() if "--kv-unified-per-slot" in started.command else {"kv-unified"}
    return [knob for knob in ORDER[goal] if knob not in fixed]


def ways(knob: str, started: Started, slots_fit: Callable[[int], bool]) -> list[list[Change]]:
    """Each way leads step by step away from the present value."""
    now = started.in_force
    if knob in ("flash-attn", "kv-unified", "numa"):
        pair = {"numactl", "distribute"} if knob == "numa" else {"on", "off"}
        return [[{knob: other}] for other in pair - {now[knob]}]
    if knob == "parallel":
        doublings = (2**power for power in range(MOST_SLOTS.bit_length()))
        values = [slots for slots in doublings if slots < int(now[knob]) or slots_fit(slots)]
    else:
        values = list(_SIZES.get(knob) or thread_counts(started.cores))
    # Otherwise it would follow the threads for generation.
    held = {"threads-batch": now["threads-batch"]} if knob == "threads" else {}
    more = [value for value in values if value > int(now[knob])]
    fewer = [value for value in reversed(values) if value < int(now[knob])]
    return [[{**held, knob: str(value)} for value in way] for way in (more, fewer) if way]
