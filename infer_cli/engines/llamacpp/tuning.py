"""The settings of llama.cpp that `tune` may change, and which values to try."""

from collections.abc import Callable, Sequence
from types import MappingProxyType

from infer_cli.engines.arguments import value_of
from infer_cli.engines.tuning import Settings, Started, Tuning, steps_from

LAST_WORD = "--offline"
MOST_SLOTS = 64
_NUMBER, _SWITCH = "[1-9][0-9]{0,3}", "on|off"
# Each setting's values, and the engine's other names for it.
_SETTINGS = {
    "parallel": (_NUMBER, ("-np",)),
    "kv-unified": (_SWITCH, ("-kvu", "-no-kvu", "--no-kv-unified")),
    "flash-attn": (_SWITCH, ("-fa",)),
    # Off, K-quants take a tiled kernel on x86 that reads prompts faster, and may write slower.
    "repack": (_SWITCH, ("-nr", "--no-repack")),
    "threads": (_NUMBER, ("-t",)),
    "threads-batch": (_NUMBER, ("-tb",)),
    "batch-size": (_NUMBER, ("-b",)),
    "ubatch-size": (_NUMBER, ("-ub",)),
    "numa": ("numactl|distribute", ()),
}
# The switches that take no value: the flag turns them on, and its --no- form turns them off.
_BARE = {"kv-unified": "off", "repack": "on"}  # with the engine's default
_SIZES = {"ubatch-size": (64, 128, 256, 512, 1024, 2048), "batch-size": (512, 2048, 8192)}
# The engine uses `threads` only when it generates a single token.
_ORDER = {
    "throughput": "numa parallel flash-attn repack kv-unified threads-batch ubatch-size "
    "batch-size threads",
    "latency": "numa threads flash-attn repack threads-batch ubatch-size kv-unified batch-size",
}


def _thread_counts(cores: int) -> list[int]:
    """List the thread counts to try. Fewer can be faster, since memory is the limit."""
    return sorted({max(cores * eighths // 8, 1) for eighths in (2, 4, 6, 7, 8)})


def _bare_switch(name: str, command: Sequence[str]) -> str:
    given = [word for word in command if word in (f"--{name}", *_SETTINGS[name][1])]
    if not given:
        return _BARE[name]
    return "off" if given[-1].lstrip("-").startswith("n") else "on"


class LlamaCppTuning(Tuning):
    patterns = MappingProxyType({name: pattern for name, (pattern, _) in _SETTINGS.items()})
    last_word, uses_threads = LAST_WORD, True

    def words(self, settings: Settings, context: int) -> list[str]:
        found = []
        for name, value in settings.items():
            switch = f"--{name}" if value == "on" else f"--no-{name}"
            found += [switch] if name in _BARE else [f"--{name}", value]
        if "parallel" in settings:
            found += ["--ctx-size", str(context * int(settings["parallel"]))]
        return found

    def named_in(self, arguments: Sequence[str]) -> set[str]:
        flags = {word.partition("=")[0].replace("_", "-") for word in arguments}
        return {name for name, (_, others) in _SETTINGS.items() if flags & {f"--{name}", *others}}

    def in_force(self, command: Sequence[str], cores: int) -> dict[str, str]:
        given = {n: value_of(command, f"--{n}", *others) for n, (_, others) in _SETTINGS.items()}
        threads = given["threads"] or str(cores)
        return {
            "parallel": given["parallel"],
            **{name: _bare_switch(name, command) for name in _BARE},
            "flash-attn": "off" if given["flash-attn"] == "off" else "on",
            "threads": threads,
            "threads-batch": given["threads-batch"] or threads,
            "batch-size": given["batch-size"] or "2048",
            "ubatch-size": given["ubatch-size"] or "512",
            "numa": given["numa"] or "numactl",
        }

    def worth_trying(self, goal: str, started: Started) -> list[str]:
        fixed = self.named_in(started.own)
        fixed |= set() if started.nodes > 1 else {"numa"}
        # A build without that flag would let one request take the whole of a shared cache.
        fixed |= set() if "--kv-unified-per-slot" in started.command else {"kv-unified"}
        return [name for name in _ORDER[goal].split() if name not in fixed]

    def ways(
        self, name: str, started: Started, slots_fit: Callable[[int], bool]
    ) -> list[list[dict[str, str]]]:
        now = self.in_force(started.command, started.cores)
        if self.patterns[name] != _NUMBER:
            return [[{name: other}] for other in set(self.patterns[name].split("|")) - {now[name]}]
        if name == "parallel":
            doublings = (2**power for power in range(MOST_SLOTS.bit_length()))
            values = [slots for slots in doublings if slots < int(now[name]) or slots_fit(slots)]
        else:
            values = list(_SIZES.get(name) or _thread_counts(started.cores))
        # Otherwise the threads for prompts would follow those for generation.
        held = {"threads-batch": now["threads-batch"]} if name == "threads" else {}
        ways = steps_from(int(now[name]), values)
        return [[{**held, name: str(value)} for value in way] for way in ways]

    def across_threads(self, started: Started) -> dict[int, Settings]:
        counts = _thread_counts(started.cores)
        return {count: {"threads": str(count), "threads-batch": str(count)} for count in counts}
