"""How an engine tells `tune` which settings it may change."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from infer_cli.engines.arguments import value_of
from infer_cli.errors import BadInput, flag

Settings = Mapping[str, str]
GOALS = ("throughput", "latency")
SLOTS = "parallel"
"""Every engine's name for the setting that --parallel decides. It counts one copy's requests."""


class Started(NamedTuple):
    """An engine as it runs now."""

    command: list[str]
    tuned: list[str]
    """The words of the command that tuning added."""
    own: list[str]
    """The words that came from --engine-arg."""
    cores: int
    nodes: int
    """The machine's NUMA nodes."""


class Tuning(ABC):
    patterns: Mapping[str, str]
    """The values that each setting may take. No setting may change what the model says."""
    last_word: str
    """It ends our own part of the command, also on hosts that earlier releases deployed."""
    uses_threads = False

    def parse(self, text: str | None) -> dict[str, str]:
        """Read what `spell` wrote."""
        settings = {}
        for pair in [] if text in (None, "", "none") else str(text).split(","):
            name, _, value = pair.strip().partition("=")
            if name not in self.patterns or not re.fullmatch(self.patterns[name], value):
                raise BadInput(
                    f"{pair[:40]!r} is not a setting that `tune` finds.",
                    f"Give {flag('tuned')} what `tune` printed, or none. "
                    f"It sets {', '.join(self.patterns)}.",
                )
            settings[name] = value
        return settings

    def spell(self, settings: Settings) -> str:
        pairs = (f"{name}={settings[name]}" for name in self.patterns if name in settings)
        return ",".join(pairs) or "none"

    def settings_of(self, started: Started) -> dict[str, str]:
        """Give the settings that tuning has changed."""
        named = self.named_in(started.tuned)
        in_force = self.in_force(started.command, started.cores)
        return {name: value for name, value in in_force.items() if name in named}

    @abstractmethod
    def words(self, settings: Settings, context: int) -> list[str]:
        """Give the arguments that apply the settings, when they follow the usual command."""

    @abstractmethod
    def named_in(self, arguments: Sequence[str]) -> set[str]:
        """Name the settings that these arguments decide."""

    @abstractmethod
    def in_force(self, command: Sequence[str], cores: int) -> dict[str, str]:
        """Give every setting's value, from the command or else the engine's default."""

    def added_to(self, command: Sequence[str]) -> Sequence[str]:
        """Give the words that follow the usual command."""
        return command[command.index(self.last_word) + 1 :]

    def model_file(self, command: Sequence[str]) -> str:
        return value_of(command, "--model")

    @abstractmethod
    def worth_trying(self, goal: str, started: Started) -> list[str]:
        """List the settings that may help this engine here, with the likeliest gain first."""

    @abstractmethod
    def ways(
        self, name: str, started: Started, slots_fit: Callable[[int], bool]
    ) -> list[list[dict[str, str]]]:
        """List series of changes, each of which leads step by step away from the present value."""

    def across_threads(self, started: Started) -> dict[int, Settings]:
        """Give the settings for each of a few numbers of threads, if it uses them."""
        return {}


def steps_from(now: int, values: Sequence[int]) -> list[list[int]]:
    """List the values above, and then those below, each with the nearest first."""
    ways = ([v for v in values if v > now], [v for v in reversed(values) if v < now])
    return [way for way in ways if way]
