"""Talk to a deployment: one request of ours, or a client of OpenAI's."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from infer_cli.api.results import ChatReply, Json
from infer_cli.config.settings import ChatSettings
from infer_cli.deployment.base import Deployment
from infer_cli.errors import InferError
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint, is_loopback
from infer_cli.http.keys import Redactor
from infer_cli.http.replies import CHAT
from infer_cli.http.transport import NoReply

if TYPE_CHECKING:
    from openai import OpenAI

SLOWEST_REPLY_SECONDS = 3600


class _RedactedStream:
    """Takes the key out of a stream. Text that may be its start waits for the next chunk."""

    def __init__(self, redactor: Redactor, on_chunk: Callable[[Json], None]) -> None:
        self._redactor, self._on_chunk = redactor, on_chunk
        self._held = dict.fromkeys(("reasoning_content", "reasoning", "content"), "")

    def add(self, chunk: Json) -> None:
        chunk = self._redactor.answer(deepcopy(chunk))
        for choice in chunk.get("choices") or ():
            delta = choice["delta"] = choice.get("delta") or {}
            speaking = [name for name in self._held if delta.get(name)]
            for name, held in self._held.items():
                if isinstance(text := delta.get(name) or "", str) and (text := held + text):
                    has_ended = choice.get("finish_reason") or (speaking and name not in speaking)
                    shown, rest = self._redactor.split(text)
                    delta[name], self._held[name] = (
                        (shown + rest, "") if has_ended else (shown, rest)
                    )
        self._on_chunk(chunk)

    def close(self) -> None:
        if rest := {name: text for name, text in self._held.items() if text}:
            self._on_chunk({"choices": [{"index": 0, "delta": rest}]})


def ask(
    deployment: Deployment,
    messages: str | Sequence[Mapping[str, Any]],
    settings: ChatSettings,
    on_chunk: Callable[[Json], None],
) -> ChatReply:
    turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    system = [{"role": "system", "content": settings.system}] if settings.system else []
    sampling = settings.given(("max_tokens", "temperature"))
    hint = f"See `infer-cli status {deployment.name}`."
    with closing(Client(deployment.endpoint())) as client:
        try:
            with closing(_RedactedStream(client.redactor, on_chunk)) as shown:
                body = {"messages": [*system, *turns], **sampling}
                reply = client.complete(CHAT, body, shown.add)
        except NoReply as error:
            cause = deployment.status().detail or hint
            raise InferError(f"{deployment.name} did not answer: {error}.", cause) from None
    if reply.status != 200:
        raise InferError(f"{deployment.name} refused. {reply.complaint}", hint)
    return ChatReply(reply.body)


def openai_client(endpoint: Endpoint) -> "OpenAI":
    try:
        import openai
    except ImportError:
        raise InferError("This needs OpenAI's client.", "Install it: pip install openai") from None
    http = openai.DefaultHttpxClient(
        verify=endpoint.pinned_trust() or True,
        trust_env=not is_loopback(endpoint.base_url),
        follow_redirects=False,
    )
    return openai.OpenAI(
        base_url=endpoint.base_url,
        api_key=endpoint.key,
        timeout=SLOWEST_REPLY_SECONDS,
        http_client=http,
    )
