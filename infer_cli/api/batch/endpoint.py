"""A server at --endpoint, which a batch neither starts nor removes."""

import os
import re
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property

from urllib3.util import Url, parse_url

from infer_cli.api.batch import same_model
from infer_cli.api.batch.targets import Connection, ServedModel, Target
from infer_cli.api.deploy import capabilities
from infer_cli.api.deploy.capabilities import Needs
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.protocol.request import Task
from infer_cli.batch.send.sender import Sender
from infer_cli.deployment.base import problem_reaching
from infer_cli.engines import ENGINES, Engine
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.http import ollama
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint, Kind, is_loopback
from infer_cli.http.keys import masked, other_owner
from infer_cli.http.replies import Json, Reply
from infer_cli.http.transport import NoReply
from infer_cli.reporting import Reporter
from infer_cli.runtime.features import REASONING_BUDGET

URL_PATIENCE_SECONDS = 60


def _ollama_version(client: Client) -> str | None:
    with suppress(NoReply):
        if (reply := client.look_up("/api/version")).status == 200 and "version" in reply.body:
            return str(reply.body["version"])
    return None


def server_at(endpoint: Endpoint) -> tuple[Engine | None, bool]:
    """Find the engine that a server's models name, and whether it is Ollama without our adapter."""
    with closing(Client(endpoint)) as client, suppress(NoReply, LookupError, TypeError):
        listing = client.models().body
        owners = [model["owned_by"] for model in listing["data"]]
        is_plain = ollama.LIBRARY in owners
        is_plain = is_plain or bool(ollama.is_listing(listing) and _ollama_version(client))
        owner = ollama.LIBRARY if is_plain else owners[0]
        return next((each for each in ENGINES.values() if owner in each.owners), None), is_plain
    return None, False


def check_plain_ollama(endpoint: Endpoint) -> None:
    """Refuse an Ollama that would cut long prompts and still answer."""
    with closing(Client(endpoint)) as client:
        version = _ollama_version(client)
    if version is None:
        raise BadInput(
            f"{endpoint.address} is Ollama, and its own routes under /api do not answer. "
            "Its OpenAI routes cut long prompts silently, and change values that a reply copies.",
            "Give Ollama's own address, or let its proxy pass /api as well as /v1.",
        )
    # A build from source calls itself 0.0.0.
    if (0, 0, 0) < tuple(map(int, re.findall(r"\d+", version)[:3])) < ollama.OLDEST:
        raise BadInput(
            f"Ollama {version} cuts long prompts silently.",
            f"Upgrade it to {'.'.join(map(str, ollama.OLDEST))} or later.",
        )


class UrlTarget(Target):
    def __init__(self, url: str, model: str | None, reporter: Reporter) -> None:
        url, key = url.strip().rstrip("/"), os.environ.get("OPENAI_API_KEY", "").strip()
        url = re.sub(r"/(chat/completions|completions|embeddings)(?=$|\?)", "", url)
        try:
            parts = parse_url(url)
        except ValueError:
            parts = Url()
        if parts.scheme not in ("http", "https") or not parts.host:
            raise BadInput(
                f"{flag('endpoint')} must be a server's base URL.", "Try http://HOST:PORT/v1."
            )
        if parts.auth:
            raise BadInput(
                f"{flag('endpoint')} must hold no password.", "Put the key in OPENAI_API_KEY."
            )
        if not (key.isascii() and key.isprintable()):
            raise BadInput("OPENAI_API_KEY has characters that no key has.", "Copy it again.")
        if owner := other_owner(key, url, os.environ):
            key = ""
            reporter.note(
                f"OPENAI_API_KEY is a key for {owner}, so it is not sent to {masked(url)}. "
                "To send it, set OPENAI_BASE_URL to that address."
            )
        self._key_withheld = bool(owner)
        if parts.scheme == "http" and not is_loopback(url):
            reporter.note(f"{masked(url)} is plain HTTP: the rows and the key travel unencrypted.")
        self.endpoint, self.reporter = Endpoint(url, key, model), reporter
        self.needs: Needs | None = None
        self._engine: str | None = None

    def identify(self, needs: Needs) -> ServedModel:
        self.needs, model = needs, self.endpoint.model
        return ServedModel(f"served:{model or self.endpoint.address}", model)

    def describe(self) -> Json:
        unknown = dict.fromkeys(("quant", "weights", "revision"))
        return {**unknown, "engine": self._engine, "endpoint": self.endpoint.address}

    def _listing(self) -> str | None:
        with closing(Client(self.endpoint)) as client, suppress(NoReply):
            if (models := client.models()).status in (200, 404, 405):
                return same_model.listing_of(models, self.endpoint.model)
        return None

    def whose_answers(self, work: Batch, served: ServedModel) -> str:
        """Find this server's id in the journal. A dry run (no claim on it) calls no server."""
        is_dry, journal = not work.journal.is_open, work.journal

        def is_needed(model_id: str) -> bool:
            with suppress(BadInput):
                return work.keeps_rows(model_id)
            return False

        def ask(task: Task) -> Reply:
            with closing(Client(self._connection.endpoint)) as client:
                return Sender(client, label_field=self._connection.label_field).send(task, False)

        given = self.endpoint.address
        if not is_dry:
            self.find_root()
        listing = None if is_dry else self._listing()
        # A bare address and its /v1 are one server.
        server = same_model.Place(served.model, self.endpoint.address.removesuffix("/v1"), given)
        try:
            with work.peeking(""):
                return same_model.model_id(journal, server, listing, ask, self.reporter, is_needed)
        except NoReply as error:
            raise InferError(
                f"{self.endpoint.address} cannot be used: {error}",
                "Check the server, and run the same command again.",
            ) from None

    def find_root(self) -> None:
        """Add /v1 to a bare address, if the server answers there."""
        usual = replace(self.endpoint, base_url=f"{self.endpoint.base_url}/v1")
        if parse_url(self.endpoint.base_url).request_uri == "/":
            with closing(Client(usual)) as client, suppress(NoReply):
                self.endpoint = usual if client.models().status == 200 else self.endpoint

    def approve(self) -> None:
        self.connect()

    def connect(self) -> Connection:
        return self._connection

    @cached_property
    def _connection(self) -> Connection:
        self.find_root()
        if problem := problem_reaching(self.endpoint, tries=4):
            fix = "Check that it is running, and that OPENAI_API_KEY holds its key."
            if self._key_withheld:
                fix += " The key that it holds now is sent only if OPENAI_BASE_URL is this address."
            raise InferError(f"{self.endpoint.address} cannot be used: {problem}", fix)
        needs = self.needs or Needs()
        engine, is_plain_ollama = server_at(self.endpoint)
        if engine:
            self._engine = engine.name
            capabilities.check_obeyed(needs, engine)
        elif REASONING_BUDGET in needs.features:
            self.reporter.note(
                f"Not every server takes {flag('reasoning_budget')}. This one does not say which "
                "engine it is, so it may ignore or refuse it."
            )
        capabilities.note_confidence(needs, engine, self.reporter)
        # `bench` only times replies, and has no needs.
        if is_plain_ollama and self.needs:
            check_plain_ollama(self.endpoint)
        kind: Kind = "plain ollama" if is_plain_ollama else None if engine else "unknown"
        return Connection(
            replace(self.endpoint, kind=kind),
            0,
            lambda s: s < URL_PATIENCE_SECONDS,
            label_field=engine.label_field if engine else None,
        )
