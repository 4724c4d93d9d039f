"""What commands know of a running model, wherever it runs."""

import hashlib
import math
import os
import re
import ssl
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import certifi

from infer_cli import paths
from infer_cli.config.options import Options
from infer_cli.engines import ENGINES
from infer_cli.engines.tuning import SLOTS, Started
from infer_cli.errors import InferError, flag
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.planning.plan import Plan, Serving
from infer_cli.reporting import Reporter
from infer_cli.runtime.limits import Meter

State = Literal[
    "starting", "ready", "unreachable", "paused", "failed", "stopping", "stopped", "expired"
]
LIVE = ("starting", "ready", "unreachable")
KEPT = (*LIVE, "paused")
"""The states of a deployment that nothing may replace."""
_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


@dataclass(frozen=True)
class HostStatus:
    id: str
    instance_type: str | None
    purchase: str
    zone: str | None
    stage: str


@dataclass(frozen=True, kw_only=True)
class Status:
    name: str
    state: State
    where: str
    """A region, or "local"."""
    serving: Serving | None
    started_at: float
    base_url: str | None = None
    detail: str | None = None
    stage: str | None = None
    engine_command: list[str] | None = None
    cpu_features: list[str] | None = None
    build: str | None = None
    instance_type: str | None = None
    host: str | None = None
    spot: bool = False
    private: bool = False
    webui_url: str | None = None
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    chosen_size: int | None = None
    """The hosts that a paused one starts with."""
    usd_per_hour: float = 0.0
    stop_at: float | None = None
    usd_so_far: float | None = None
    budget_usd: float | None = None
    idle_seconds: int | None = None
    fleet: bool = False
    tunnelled: bool = False
    hosts_wanted: int | None = None
    hosts: Sequence[HostStatus] = ()
    max_hosts: int | None = None
    internal: bool = False
    schedule: str | None = None
    on_idle: str | None = None
    dashboard_url: str | None = None
    started_by: str | None = None


class Owner(NamedTuple):
    """Whose a deployment is, as seen by the caller. An unknown one may be the caller's own."""

    kind: Literal["you", "other", "unknown"]
    clause: str = ""
    """The words that follow its name in a sentence."""


YOURS = Owner("you")


class LeftoverResource(NamedTuple):
    """Something that outlives `down`."""

    kind: str
    id: str
    usd_per_month: float
    command: str
    """The command that removes it."""
    reason: str = ""

    def describe(self) -> str:
        price = f", ${self.usd_per_month:,.2f} a month" if self.usd_per_month else ""
        return f"  {self.kind} {self.id}{price}. {self.reason}\n      {self.command}".rstrip()


class SomethingLeft(InferError):
    def __init__(self, name: str, left: list[LeftoverResource]) -> None:
        super().__init__(
            "\n".join([f"This is left of {name}:", *map(LeftoverResource.describe, left)])
        )
        self.left = left


class Deployment(ABC):
    name: str
    region: str | None = None
    """None on this machine."""
    removed = False
    """Whether `down` has succeeded."""
    usd_in_all: float | None = None
    says_cost = True
    """Whether `down` says what it cost. A command whose summary gives the cost turns this off."""
    kept: Sequence[LeftoverResource] = ()
    """What `down` has kept on purpose."""

    @abstractmethod
    def status(self) -> Status:
        """Read its state now, asking the model's server too."""

    @abstractmethod
    def endpoint(self) -> Endpoint: ...

    def endpoints(self) -> tuple[list[Endpoint], int]:
        """List the endpoints that serve now, and count the hosts behind them."""
        return [self.endpoint()], 1

    def wait_for_launch(self, reporter: Reporter) -> None:  # noqa: B027 - a process is there at once
        """Wait until it has a host."""

    def wait_for_rest(self, reporter: Reporter) -> None:  # noqa: B027 - one host has no others
        """After `wait`, give the hosts that are still booting a moment."""

    def exports(self, tunnelled: bool) -> dict[str, str]:
        """Give the variables with which other programs reach it."""
        return variables(self.endpoint())

    @property
    def owner(self) -> Owner:
        return YOURS

    @property
    def loses_on_removal(self) -> str | None:
        return None

    def is_paused(self) -> bool:
        return False

    def activity(self) -> dict[str, float] | None:
        """Report what it has served lately, if that is known."""
        return None

    def hold(self, seconds: float, reporter: Reporter) -> Meter | None:
        """Keep a default lifetime this far ahead of a running batch, and report lost hosts."""
        return None

    @abstractmethod
    def logs(self) -> list[str]: ...

    @abstractmethod
    def wait(self, reporter: Reporter) -> None:
        """Wait until the model answers. If the start fails, remove the deployment and raise."""

    @abstractmethod
    def down(self, reporter: Reporter, with_chats: bool = False) -> None:
        """Remove it, and raise if anything is left. Saved chats go only if the user asked."""

    @abstractmethod
    def reminder(self) -> str:
        """Say what it costs and how to remove it. This needs no network or credentials."""


def as_started(serving: Serving, command: Sequence[str] | None) -> Serving:
    """Take the number of slots from the engine's command, since `tune` may have changed it."""
    tuning = ENGINES[serving.engine].tuning if serving.engine in ENGINES else None
    slots = tuning.in_force(command, 1)[SLOTS] if tuning and command else ""
    if not slots.isdecimal() or int(slots) == math.ceil(serving.parallel / serving.copies):
        return serving
    return replace(serving, parallel=int(slots) * serving.copies)


def problem_reaching(endpoint: Endpoint, tries: int = 1) -> str | None:
    with closing(Client(endpoint)) as client:
        for pause in range(1, tries):
            if client.problem() is None:
                return None
            time.sleep(pause / 4)
        return client.problem()


def differences(running: Status, plan: Plan, asked: Options) -> list[str]:
    """List how a deployment differs from a request. An option left out matches anything."""
    has, wants = running.serving, plan.serving
    if has is None:
        return ["it does not say what it serves"]
    pairs: list[tuple[str, object, object]] = [("model", has.model, wants.model)]
    if has.model == wants.model:
        if asked.quant:
            pairs.append(("quantisation", has.quant, wants.quant))
        if (
            plan.weights.path
            or plan.weights.adapter
            or (plan.weights.identity and has.quant == wants.quant)
        ):
            pairs.append(("model file", has.weights_id, wants.weights_id))
    hosts = running.chosen_size or running.hosts_wanted
    optional = [
        ("context", has.context, asked.context),
        ("parallelism", has.parallel, asked.parallel),
        ("instance type", running.instance_type, next(iter(asked.instance_types), None)),
        ("size", hosts, None if running.max_hosts else asked.hosts),
        ("build", running.build, asked.build),
        ("engine", has.engine, asked.engine),
        ("host", running.host, asked.host),
    ]
    pairs += [pair for pair in optional if pair[2] is not None]
    found = [f"its {what} is {old}, not {new}" for what, old, new in pairs if old != new]
    if "lora" in running.fingerprints and not asked.lora:
        found.append("it has a LoRA adapter")
    unlike = [
        name for name, mark in plan.fingerprints.items() if running.fingerprints.get(name) != mark
    ]
    return found + [f"it was not started with this {flag(name)}" for name in unlike]


class DidNotStart(InferError):
    """The engine refused the new settings, and runs as it did before."""


class Restartable(Protocol):
    """An engine that can be started again with other settings, wherever it runs."""

    instance_type: str | None

    def endpoint(self) -> Endpoint:
        """Give the endpoint of the one engine that is restarted."""

    def started(self) -> Started: ...

    def restart(self, words: list[str]) -> Started:
        """Restart the engine and wait until it answers, or raise `DidNotStart`."""

    def keep(self, started: Started) -> None:
        """Keep its present settings for later starts."""


def _bundle(certificate: str) -> Path:
    """Write a bundle of the certificates that this shell trusts already, and one more.

    The file stays after `down`: a shell that still names it would otherwise trust nothing.
    """
    sources = [certifi.where(), ssl.get_default_verify_paths().cafile, *map(os.getenv, _BUNDLES)]
    texts = [Path(s).read_text("latin-1") for s in sources if s and Path(s).is_file()]
    text = "\n".join(sorted(set(_CERTIFICATE.findall("\n".join([*texts, certificate]))))) + "\n"
    path = paths.home() / "trust" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.pem"
    paths.write_private(path, text)
    return path


def variables(endpoint: Endpoint) -> dict[str, str]:
    """Give the variables with which other programs reach an endpoint."""
    found = {
        "OPENAI_BASE_URL": endpoint.base_url,
        "OPENAI_API_KEY": endpoint.key,
        "OPENAI_MODEL": endpoint.model or "",
    }
    if endpoint.certificate:
        found |= dict.fromkeys(_BUNDLES, str(_bundle(endpoint.certificate)))
    return found
