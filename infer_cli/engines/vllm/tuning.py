"""The settings of vLLM that `tune` may change, and which values to try."""

from collections.abc import Callable, Sequence
from types import MappingProxyType

from infer_cli.engines.arguments import value_of
from infer_cli.engines.tuning import SLOTS, Settings, Started, Tuning, steps_from

LAST_WORD = "--enable-prompt-tokens-details"
_STEP = "batched-tokens"
_FLAGS = {SLOTS: "--max-num-seqs", _STEP: "--max-num-batched-tokens"}
_VALUES = {SLOTS: (16, 32, 64, 128, 256, 512, 1024), _STEP: (2048, 4096, 8192, 16384, 32768)}


class VllmTuning(Tuning):
    patterns = MappingProxyType(dict.fromkeys(_FLAGS, "[1-9][0-9]{0,4}"))
    last_word = LAST_WORD

    def words(self, settings: Settings, context: int) -> list[str]:
        return [word for name, value in settings.items() for word in (_FLAGS[name], value)]

    def named_in(self, arguments: Sequence[str]) -> set[str]:
        return {name for name, flag in _FLAGS.items() if value_of(arguments, flag)}

    def in_force(self, command: Sequence[str], cores: int) -> dict[str, str]:
        return {name: value_of(command, flag) for name, flag in _FLAGS.items()}

    def worth_trying(self, goal: str, started: Started) -> list[str]:
        names = [SLOTS, _STEP] if goal == "throughput" else [_STEP]
        return [name for name in names if name not in self.named_in(started.own)]

    def ways(
        self, name: str, started: Started, slots_fit: Callable[[int], bool]
    ) -> list[list[dict[str, str]]]:
        now = int(self.in_force(started.command, started.cores)[name])
        values = [v for v in _VALUES[name] if name != SLOTS or v < now or slots_fit(v)]
        return [[{name: str(value)} for value in way] for way in steps_from(now, values)]
