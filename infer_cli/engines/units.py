"""A systemd service on a host, described so that users' text stays text."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

PLACEMENT = "EnvironmentFile=/etc/infer/placement.env"
"""The cores and memory that the agent has chosen on a CPU host."""
KEY_FILE = "/etc/infer/key"


class Variable(str):
    """A word that systemd fills in at start, with what only the host knows."""


def unit_word(word: str) -> str:
    """Quote one argument of ExecStart, whatever it holds."""
    if isinstance(word, Variable):
        return word
    if word == ";":  # systemd's separator of commands, even in quotes on older releases
        return r"\;"
    quoted = word if shlex.quote(word) == word else json.dumps(word, ensure_ascii=False)
    return quoted.replace("%", "%%").replace("$", "$$")


@dataclass(frozen=True)
class Unit:
    description: str
    words: Sequence[str]
    settings: Sequence[str] = ()
    confined: bool = False
    at_boot: bool = False

    @property
    def command(self) -> str:
        return " ".join(map(unit_word, self.words))


def container(
    name: str, options: list[str], environment: Mapping[str, str], tail: list[str], *settings: str
) -> Unit:
    """Describe a service that runs a container. `tail` is the image and its arguments."""
    variables = [word for key, value in environment.items() for word in ("-e", f"{key}={value}")]
    words = ["/usr/bin/docker", "run", "--rm", "--name", name, *options, *variables, *tail]
    # Killing the docker command leaves its container running.
    clear = [f"Exec{when}=-/usr/bin/docker rm -f {name}" for when in ("StartPre", "StopPost")]
    return Unit(name, words, [*settings, *clear])
