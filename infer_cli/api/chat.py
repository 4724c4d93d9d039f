"""Talk to a deployment: one request of ours, or a client of OpenAI's."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from infer_cli.api.results import CommandResult, Json
from infer_cli.deployment.base import Deployment
from infer_cli.errors import InferError
from infer_cli.http.client import CHAT, Client, Endpoint, NoReply, is_loopback

if TYPE_CHECKING:
    from openai import OpenAI

SLOWEST_REPLY_SECONDS = 3600


def ask(
    deployment: Deployment,
    messages: str | Sequence[Mapping[str, Any]],
    given: Mapping[str, Any],
    on_chunk: Callable[[Json], None],
) -> CommandResult:
    turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    system = [{"role": "system", "content": given["system"]}] if given.get("system") else []
    sampling = {key: given[key] for key in ("max_tokens", "temperature") if key in given}
    hint = f"See `infer-cli status {deployment.name}`."
    with closing(Client(deployment.endpoint())) as client:
        try:
            reply = client.complete(CHAT, {"messages": [*system, *turns], **sampling}, on_chunk)
        except NoReply as error:
            cause = deployment.status().detail or hint
            raise InferError(f"{deployment.name} did not answer: {error}.", cause) from None
    if reply.status != 200:
        raise InferError(f"{deployment.name} refused. {reply.complaint}", hint)
    return CommandResult(reply.body)


def openai_client(endpoint: Endpoint) -> "OpenAI":
    try:
        import openai
    except ImportError:
        raise InferError("This needs OpenAI's client.", "Install it: pip install openai") from None
    http = openai.DefaultHttpxClient(
        verify=endpoint.pinned_trust() or True, trust_env=not is_loopback(endpoint.base_url)
    )
    return openai.OpenAI(
        base_url=endpoint.base_url,
        api_key=endpoint.key,
        timeout=SLOWEST_REPLY_SECONDS,
        http_client=http,
    )
