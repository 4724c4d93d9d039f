"""The three things a batch can run on: a URL, a deployment, or a model to be started."""

import hashlib
import os
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx

from infer_cli.batch.runner import SPARE_REQUESTS, Patience
from infer_cli.batch.store import is_remote
from infer_cli.batch.tally import Price
from infer_cli.cli import batch_engines as engines
from infer_cli.cli import readiness
from infer_cli.cli.batch_engines import Needs
from infer_cli.cli.console import Console
from infer_cli.cli.provision import BATCH_PREFIX, Provisioner, open_way
from infer_cli.deployment.base import LIVE, Deployment, Status, problem_reaching
from infer_cli.engines import llamacpp
from infer_cli.errors import BadInput, InferError
from infer_cli.http.client import Endpoint, is_loopback
from infer_cli.planning.plan import Serving

URL_CONCURRENCY = 8
URL_PATIENCE_SECONDS = 60
RESTART_PATIENCE_SECONDS = 15 * 60


class Connection(NamedTuple):
    endpoint: Endpoint
    concurrency: int
    """For each host."""
    patience: Patience
    price: Price | None = None
    deployment: Deployment | None = None
    is_fleet: bool = False
    slots_sharing: int = 0
    """How many slots of a host can share one reading of a prompt."""


class Served(NamedTuple):
    model_id: str
    """Whose answers these will be, for the journal."""
    model: str | None
    context: int | None = None


class Target(ABC):
    @abstractmethod
    def identify(self, needs: Needs) -> Served:
        """Say what will answer, or refuse if it cannot. Starts nothing."""

    @abstractmethod
    def connect(self) -> Connection: ...

    def release(self) -> None:  # noqa: B027 - a URL has nothing to release
        """Remove what the batch is answerable for."""


class UrlTarget(Target):
    def __init__(self, url: str, model: str | None, console: Console) -> None:
        url, key = url.strip().rstrip("/"), os.environ.get("OPENAI_API_KEY", "").strip()
        try:
            parts = httpx.URL(url)
        except httpx.InvalidURL:
            parts = httpx.URL()
        if parts.scheme not in ("http", "https") or not parts.host or not url.endswith("/v1"):
            raise BadInput("--endpoint must be a URL that ends in /v1.", "Try http://HOST:PORT/v1.")
        if parts.userinfo:
            raise BadInput("--endpoint must hold no password.", "Put the key in OPENAI_API_KEY.")
        if not (key.isascii() and key.isprintable()):
            raise BadInput("OPENAI_API_KEY has characters that no key has.", "Copy it again.")
        if parts.scheme == "http" and not is_loopback(url):
            console.note(f"{url} is plain HTTP: the rows and the key travel unencrypted.")
        self.endpoint, self.console, self.needs = Endpoint(url, key, model), console, Needs()

    def identify(self, needs: Needs) -> Served:
        self.needs, model = needs, self.endpoint.model
        # A named model may move to another address. Without a name, the address is all we know.
        return Served(f"served:{model or self.endpoint.base_url}", model)

    def connect(self) -> Connection:
        if problem := problem_reaching(self.endpoint, tries=4):
            raise InferError(
                f"{self.endpoint.base_url} cannot be used: {problem}",
                "Check that it is running, and that OPENAI_API_KEY holds its key.",
            )
        if self.needs.reasoning_budget:
            engines.check_budget(engine := engines.engine_at(self.endpoint))
            if engine is None:
                self.console.note(
                    "llama.cpp and vLLM take --reasoning-budget. This server does not say that it "
                    "is either, so it may ignore or refuse it."
                )
        return Connection(self.endpoint, URL_CONCURRENCY, lambda s: s < URL_PATIENCE_SECONDS)


def _patience(deployment: Deployment, console: Console) -> Patience:
    told = {None, ""}

    def worth_waiting(seconds: float) -> bool:
        try:
            status = deployment.status()
        except InferError:
            return seconds < RESTART_PATIENCE_SECONDS
        if status.detail not in told:
            told.add(status.detail)
            console.note(str(status.detail))
        # The guard limits how long a replacement host may boot.
        replacing = status.state == "starting" and status.where != "local"
        return replacing or (status.state in LIVE and seconds < RESTART_PATIENCE_SECONDS)

    return worth_waiting


def _connect(
    deployment: Deployment, seen: Status | None, console: Console, yes: bool
) -> Connection:
    """`seen` is its status of a moment ago. Each look at a stack takes several calls to AWS."""
    if (status := seen) is None or status.state != "ready":
        readiness.wait(deployment, console)
        status = open_way(deployment, console, (), yes)
    if status.state != "ready" or status.serving is None:
        raise InferError(f"{status.name} is {status.state}.", status.detail or "")
    concurrency, patience = status.serving.parallel + SPARE_REQUESTS, _patience(deployment, console)
    price = Price(status.usd_per_hour)
    sharing = status.serving.parallel * llamacpp.shares_prompts(status.engine_command or ())
    endpoint = deployment.endpoint()
    return Connection(endpoint, concurrency, patience, price, deployment, status.fleet, sharing)


def _served(serving: Serving) -> Served:
    return Served(serving.weights_id, serving.model, serving.context)


def _served_by(status: Status, needs: Needs) -> Served:
    if status.serving is None:
        raise InferError(f"{status.name} is {status.state}.", status.detail or "Try again shortly.")
    engines.check(needs, status.serving, status.engine_command)
    return _served(status.serving)


class NamedTarget(Target):
    def __init__(self, deployment: Deployment, console: Console, yes: bool, down: bool) -> None:
        self.deployment, self.console, self.yes, self.down = deployment, console, yes, down
        self.seen: Status | None = None
        console.watched.append(deployment)

    def identify(self, needs: Needs) -> Served:
        self.seen = self.deployment.status()
        return _served_by(self.seen, needs)

    def connect(self) -> Connection:
        return _connect(self.deployment, self.seen, self.console, self.yes)

    def release(self) -> None:
        if self.down and not self.deployment.removed:
            self.deployment.down(self.console)


class ModelTarget(Target):
    """Borrows a deployment that already serves the model, or else starts its own.

    Its own is named after the output, so a batch that was killed finds it again and removes it.
    """

    def __init__(self, provisioner: Provisioner, output: str, keep: bool, down: bool) -> None:
        self.provisioner, self.console = provisioner, provisioner.console
        self.keep, self.down = keep, down
        whole = output if is_remote(output) else Path(output).resolve()
        place = os.fsencode(f"{socket.gethostname()}:{whole}")
        self.name = BATCH_PREFIX + hashlib.sha256(place).hexdigest()[:8]
        self.found: Deployment | None = None
        self.left_over: Deployment | None = None
        self.seen: Status | None = None
        self.fit_to_job: Callable[[], object] = lambda: None

    def adapt(self, needs: Needs) -> None:
        """Make the plan one that can do what the batch needs."""
        provisioner = self.provisioner
        if provisioner.plan.weights.embeds and not needs.embeddings:
            raise BadInput(
                f"{provisioner.plan.model} is an embedding model, and cannot answer prompts.",
                "Give it OpenAI Batch requests to /v1/embeddings, or choose a chat model.",
            )
        if needs.embeddings and provisioner.options.cheapest and not provisioner.options.engine:
            provisioner.change(engine=llamacpp.NAME)
        if needs.embeddings and provisioner.plan.serving.engine == llamacpp.NAME:
            provisioner.change(engine_arg=engines.embedding_arguments(provisioner.plan))

    def identify(self, needs: Needs) -> Served:
        provisioner = self.provisioner
        self.left_over = provisioner.named(self.name)
        if self.left_over and provisioner.suits(status := self.left_over.status()):
            self.found, self.seen = self.left_over, status
        else:
            self._find_another()
        self.console.watched += filter(None, {self.found, self.left_over})
        if self.found:
            self.seen = self.seen or self.found.status()
            return _served_by(self.seen, needs)
        provisioner.settle()
        engines.check(needs, provisioner.plan.serving, provisioner.plan.engine_args)
        return _served(provisioner.plan.serving)

    def _find_another(self) -> None:
        provisioner = self.provisioner
        self.fit_to_job()
        if self.keep or provisioner.options.name:
            self.found, self.name = provisioner.existing(), provisioner.plan.name
        else:
            self.found = provisioner.any_that_suits()

    def connect(self) -> Connection:
        if self.left_over and self.left_over is not self.found:
            self.left_over.down(self.console)
        if self.found:
            self.console.note(f"Using {self.found.name}, which already serves this model.")
            return _connect(self.found, self.seen, self.console, self.provisioner.yes)
        started = self.provisioner.start(self.name)
        began = time.monotonic()
        # Whatever --allow says, the batch itself must get in.
        made = _connect(started, None, self.console, yes=True)
        boot = time.monotonic() - began
        return made._replace(price=made.price and made.price._replace(boot_seconds=boot))

    def release(self) -> None:
        own = [] if self.keep else [self.provisioner.started, self.left_over]
        for deployment in [*own, self.found if self.down else None]:
            if deployment and not deployment.removed:
                deployment.down(self.console)


@contextmanager
def released(target: Target, console: Console) -> Iterator[None]:
    """Release the target however the block ends. A failure to do so hides no earlier one."""
    try:
        yield
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            console.note("Stopping. Ctrl-C again would skip the clean-up.")
        try:
            target.release()
        except InferError as second:
            console.note(f"The clean-up failed too: {second}")
        raise
    target.release()
