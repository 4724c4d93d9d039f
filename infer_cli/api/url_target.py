"""A server at --endpoint, which a batch neither starts nor removes."""

import os
import re
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property

from urllib3.util import Url, parse_url

from infer_cli.api import capabilities, same_model
from infer_cli.api.capabilities import Needs
from infer_cli.api.targets import Connection, ServedModel, Target
from infer_cli.batch.pipeline import Batch
from infer_cli.batch.protocol.request import Task
from infer_cli.batch.send.sender import Sender
from infer_cli.deployment.base import problem_reaching
from infer_cli.errors import BadInput, InferError
from infer_cli.http.client import Client, Endpoint, NoReply, Reply, is_loopback
from infer_cli.http.endpoint import Kind
from infer_cli.http.keys import masked, other_owner
from infer_cli.reporting import Reporter
from infer_cli.runtime.features import REASONING_BUDGET

URL_PATIENCE_SECONDS = 60


class UrlTarget(Target):
    def __init__(self, url: str, model: str | None, reporter: Reporter) -> None:
        url, key = url.strip().rstrip("/"), os.environ.get("OPENAI_API_KEY", "").strip()
        url = re.sub(r"/(chat/completions|completions|embeddings)(?=$|\?)", "", url)
        try:
            parts = parse_url(url)
        except ValueError:
            parts = Url()
        if parts.scheme not in ("http", "https") or not parts.host:
            raise BadInput("--endpoint must be a server's base URL.", "Try http://HOST:PORT/v1.")
        if parts.auth:
            raise BadInput("--endpoint must hold no password.", "Put the key in OPENAI_API_KEY.")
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

    def identify(self, needs: Needs) -> ServedModel:
        self.needs, model = needs, self.endpoint.model
        return ServedModel(f"served:{model or self.endpoint.address}", model)

    def _listing(self) -> str | None:
        with closing(Client(self.endpoint)) as client, suppress(NoReply):
            if (models := client.models()).status in (200, 404, 405):
                return same_model.listing_of(models, self.endpoint.model)
        return None

    def whose_answers(self, work: Batch, served: ServedModel) -> str:
        """A batch that has not claimed its journal is a dry run, which contacts no server."""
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
            self._find_root()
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

    def _find_root(self) -> None:
        """A bare address may mean itself or its /v1, which is the usual place."""
        usual = replace(self.endpoint, base_url=f"{self.endpoint.base_url}/v1")
        if parse_url(self.endpoint.base_url).request_uri == "/":
            with closing(Client(usual)) as client, suppress(NoReply):
                self.endpoint = usual if client.models().status == 200 else self.endpoint

    def connect(self) -> Connection:
        return self._connection

    @cached_property
    def _connection(self) -> Connection:
        self._find_root()
        if problem := problem_reaching(self.endpoint, tries=4):
            raise InferError(
                f"{self.endpoint.address} cannot be used: {problem}",
                "Check that it is running, and that OPENAI_API_KEY holds its key."
                + " The key that it holds now is sent only if OPENAI_BASE_URL is this address."
                * self._key_withheld,
            )
        needs = self.needs or Needs()
        engine, is_plain_ollama = capabilities.server_at(self.endpoint)
        if engine:
            capabilities.check_obeyed(needs, engine)
        elif REASONING_BUDGET in needs.features:
            self.reporter.note(
                "Not every server takes --reasoning-budget. This one does not say which "
                "engine it is, so it may ignore or refuse it."
            )
        capabilities.note_confidence(needs, engine, self.reporter)
        # `bench` only times replies, and has no needs.
        if is_plain_ollama and self.needs:
            capabilities.check_plain_ollama(self.endpoint)
        kind: Kind = "plain ollama" if is_plain_ollama else None if engine else "unknown"
        return Connection(
            replace(self.endpoint, kind=kind),
            0,
            lambda s: s < URL_PATIENCE_SECONDS,
            label_field=engine.label_field if engine else None,
        )
