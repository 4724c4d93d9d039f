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
from infer_cli.errors import BadInput, InferError
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import Json, Reply
from infer_cli.http.transport import NoReply
from infer_cli.model_files import tokenizer
from infer_cli.model_files.lookup import look_up

_TRIES = 3


def _ask(client: Client, route: str, body: Json | None = None) -> Reply:
    """Raise if the server fails. Taking that as "it does not tell" would move every cut."""
    for _ in range(_TRIES):
        try:
            reply = client.look_up(route, body)
            if reply.status not in (401, 407, 408, 429, 502, 503, 504):
                return reply
            problem = reply.complaint
        except NoReply as error:
            problem = str(error)
    raise InferError(
        f"{client.endpoint.address} cannot be used: {problem}",
        "Check that it is running, and that it has the right key.",
    )


def _counter(client: Client, embeds: bool) -> Count | None:
    """Use the route /tokenize, which llama.cpp and vLLM have under their own names for fields."""
    named = {"model": client.endpoint.model} if client.endpoint.model else {}

    def tokens(text: str) -> object:
        whole = text.encode(errors="replace").decode()
        body = named | {"content": whole, "prompt": whole, "add_special_tokens": False}
        return _ask(client, "/tokenize", body).body.get("tokens")

    def count(text: str) -> int:
        # An uncased BERT is sent its text in another form, which may be longer.
        forms = {text, wordpiece.prepared({"input": text})["input"] if embeds else text}
        found = [tokens(form) for form in forms]
        if not all(isinstance(one, list) for one in found):
            raise InferError(
                f"{client.endpoint.address} has stopped counting tokens.", "Try again."
            )
        return max(len(one) for one in found if isinstance(one, list))

    return count if isinstance(probe := tokens("Hello"), list) and probe else None


def _entry(listed: object, key: str, name: str | None) -> Json:
    entries = [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
    named = [one for one in entries if one.get(key) in (name, f"{name}:latest")]
    return next(iter(named or (entries if key == "id" and not entries[1:] else ())), {})


def _context(client: Client) -> int | None:
    """Read the context that a server gives each request, as vLLM, llama.cpp or Ollama tell it."""
    name = client.endpoint.model
    model = _entry(_ask(client, "/v1/models").body.get("data"), "id", name)
    meta = model["meta"] if isinstance(model.get("meta"), dict) else {}
    tokens = model.get("max_model_len") or model.get("context_length") or meta.get("n_ctx")
    if not tokens:
        slot = _ask(client, "/props").body.get("default_generation_settings")
        tokens = slot.get("n_ctx") if isinstance(slot, dict) else None
    if not tokens:
        tokens = _entry(_ask(client, "/api/ps").body.get("models"), "name", name).get(
            "context_length"
        )
    if not (isinstance(tokens, int) and tokens > 0):
        return None
    return (
        min(tokens, most) if isinstance(most := meta.get("n_ctx_train"), int) and most else tokens
    )


def _client(endpoint: Endpoint) -> Client:
    """Make a client that lasts as long as its counter: a result may read its input again."""
    client = Client(endpoint)
    weakref.finalize(client, client._transport.close)
    return client


def _of_deployment(deployment: Deployment, embeds: bool) -> Window:
    status = deployment.status()
    if status.serving is None:
        raise InferError(f"{status.name} is {status.state}.", status.detail or "Try again shortly.")
    count = None
    if status.where == "local" and status.state == "ready":  # a host's proxy has no such route
        count = _counter(_client(deployment.endpoint()), embeds)
    if not count and ("/" in status.serving.model or status.serving.model in models()):
        with suppress(BadInput):
            model = look_up(Options(model=status.serving.model)).found
            count = tokenizer.counter(model, model.any_weights)
    return Window(count, status.serving.context)


def of_server(target: UrlTarget | NamedTarget, embeds: bool) -> Window:
    if isinstance(target, NamedTarget):
        return _of_deployment(target.deployment, embeds)
    target.find_root()
    context = _context(client := _client(target.endpoint))
    return Window(_counter(client, embeds), context)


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
