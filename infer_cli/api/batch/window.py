"""Find the window and the tokenizer of the model that --chunk splits rows for."""

import weakref
from contextlib import suppress

from infer_cli.api.batch.endpoint import UrlTarget
from infer_cli.api.batch.targets import NamedTarget
from infer_cli.api.call import Context
from infer_cli.api.deploy import matching
from infer_cli.api.deploy.resolve import Draft
from infer_cli.batch.parts.cutter import Window
from infer_cli.batch.parts.split import Count
from infer_cli.batch.protocol import wordpiece
from infer_cli.catalog.bedrock import Offer
from infer_cli.catalog.models import models
from infer_cli.config.options import Options
from infer_cli.deployment.base import Deployment
from infer_cli.engines import ENGINES
from infer_cli.errors import BadInput, InferError
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import Json
from infer_cli.http.transport import NoReply
from infer_cli.model_files import tokenizer
from infer_cli.model_files.lookup import look_up

_TRIES, _FAILURES = 3, (401, 407, 408, 429, 502, 503, 504)


def _entry(listed: object, key: str, name: str | None) -> Json:
    entries = [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
    named = [one for one in entries if one.get(key) in (name, f"{name}:latest")]
    # llama.cpp answers with its one model under any name.
    return next(iter(named or (entries if key == "id" and not entries[1:] else ())), {})


class _Server:
    """What a server tells of its model. It stays open, since a result may read its input again."""

    def __init__(self, endpoint: Endpoint, embeds: bool) -> None:
        self._client, self._name, self._embeds = Client(endpoint), endpoint.model, embeds
        weakref.finalize(self, self._client.close)
        self._model = _entry(self._ask("/v1/models").get("data"), "id", self._name)

    def _ask(self, route: str, body: Json | None = None) -> Json:
        for _ in range(_TRIES):
            try:
                if (reply := self._client.look_up(route, body)).status not in _FAILURES:
                    return reply.body
                problem = reply.complaint
            except NoReply as error:
                problem = str(error)
        raise InferError(
            f"{self._client.endpoint.address} cannot be used: {problem}",
            "Check that it is running, and that it is given the right key.",
        )

    def _try(self, route: str, body: Json | None = None) -> Json:
        """Ask at a route that a gateway may refuse in any way.

        A known engine's failure is an error: to take it for silence would move every cut.
        """
        is_known = any(self._model.get("owned_by") in one.owners for one in ENGINES.values())
        with suppress(*([] if is_known else [InferError])):
            return self._ask(route, body)
        return {}

    def context(self) -> int | None:
        """Read the context of each request, as vLLM, llama.cpp or Ollama tell it."""
        model = self._model
        meta = model["meta"] if isinstance(model.get("meta"), dict) else {}
        tokens = model.get("max_model_len") or model.get("context_length") or meta.get("n_ctx")
        if not tokens:
            slot = self._try("/props").get("default_generation_settings")
            tokens = slot.get("n_ctx") if isinstance(slot, dict) else None
        if not tokens:
            loaded = self._try("/api/ps").get("models")
            tokens = _entry(loaded, "name", self._name).get("context_length")
        known = [n for n in (tokens, meta.get("n_ctx_train")) if isinstance(n, int) and n > 0]
        return min(known) if tokens in known else None

    def _to_count(self, text: str) -> Json:
        """Make a body for /tokenize, whose text llama.cpp and vLLM each call by their own name."""
        whole, named = text.encode(errors="replace").decode(), {"model": self._name}
        return {"content": whole, "prompt": whole, "add_special_tokens": False} | (
            named if self._name else {}
        )

    def _count(self, text: str) -> int:
        # An uncased BERT is sent its text in another form, which may be longer.
        forms = {text, wordpiece.prepared({"input": text})["input"] if self._embeds else text}
        counts = []
        for form in forms if text else ():
            if not isinstance(
                found := self._ask("/tokenize", self._to_count(form)).get("tokens"), list
            ):
                address = self._client.endpoint.address
                raise InferError(f"{address} has stopped counting tokens.", "Try again.")
            counts.append(len(found))
        return max(counts, default=0)

    def counter(self) -> Count | None:
        probe = self._try("/tokenize", self._to_count("Hello")).get("tokens")
        return self._count if isinstance(probe, list) and probe else None


def _of_deployment(deployment: Deployment, embeds: bool) -> Window:
    status = deployment.status()
    if status.serving is None:
        raise InferError(f"{status.name} is {status.state}.", status.detail or "Try again shortly.")
    count = None
    if status.where == "local" and status.state == "ready":  # a host's proxy has no such route
        count = _Server(deployment.endpoint(), embeds).counter()
    if not count and ("/" in status.serving.model or status.serving.model in models()):
        with suppress(BadInput):
            model = look_up(Options(model=status.serving.model)).found
            count = tokenizer.counter(model, model.any_weights)
    return Window(count, status.serving.context)


def of_server(target: UrlTarget | NamedTarget, embeds: bool) -> Window:
    if isinstance(target, NamedTarget):
        return _of_deployment(target.deployment, embeds)
    target.find_root()
    server = _Server(target.endpoint, embeds)
    return Window(server.counter(), server.context())


def of_draft(context: Context, draft: Draft, may_borrow: bool) -> Window:
    """Use the context that the model would be started with, or that it is running with."""
    options, plan = draft
    count, running = tokenizer.counter(options.found, plan.weights), None
    if may_borrow:
        name = options.name
        running = matching.named(context, name) if name else matching.any_that_suits(context, draft)
    if running and (serving := running.status().serving):
        return Window(count, min(serving.context, plan.serving.context), serving.context)
    return Window(count, plan.serving.context, options.context or plan.weights.shape.max_context)


def of_bedrock(offer: Offer) -> Window:
    model = models()[offer.model]
    return Window(tokenizer.counter(model, model.any_weights), offer.context)
