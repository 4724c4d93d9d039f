"""Ask an OpenAI-compatible server for a completion.

A streamed reply is put together again into the one that the server would have given whole.
"""

import json
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from urllib3.util import parse_url

from infer_cli.http import ollama, probe
from infer_cli.http.cut_texts import CutTexts
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.keys import Redactor
from infer_cli.http.replies import (
    DONE,
    EMBEDDINGS,
    Json,
    Reply,
    assemble,
    error_in,
    events,
    plain_reply,
)
from infer_cli.http.transport import SILENCE_SECONDS, NoReply, Response, Transport

_log = logging.getLogger(__name__)
OnChunk = Callable[[Json], None] | None


class Lane(NamedTuple):
    """One engine: a host, and a copy of the model on it if it has several."""

    base_url: str
    copy: int | None = None


def _watched(chunks: Iterable[Json], on_chunk: OnChunk) -> Iterator[Json]:
    for chunk in chunks:
        if on_chunk and chunk is not DONE:
            on_chunk(chunk)
        yield chunk


class Client:
    """A client that threads may share. Closing it ends the requests in flight."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self.redactor = endpoint, Redactor(endpoint.key, endpoint.base_url)
        self._root = (parse_url(endpoint.base_url).path or "").rstrip("/")
        headers = {"Content-Type": "application/json"}
        if endpoint.key:
            headers["Authorization"] = f"Bearer {endpoint.key}"
        self._transport = Transport(endpoint, headers)
        self._cut_texts, self._ollama_sees = CutTexts(), set[str]()

    def close(self) -> None:
        self._transport.close()

    def _ask(
        self,
        route: str,
        content: bytes | None,
        seconds: float,
        read: Callable[[Response], Reply],
        live: bool = False,
    ) -> Reply:
        """Send one request. The base URL stands for `/v1`, so any other route is beside it."""
        began, status = time.monotonic(), 0
        if route.startswith("/v1/"):
            path = self._root + route.removeprefix("/v1")
        else:
            path = self._root.removesuffix("/v1") + route
        try:
            with self._transport.send(path, content, seconds, live) as response:
                status = (reply := read(response)).status
            failed = status != 200 or "error" in reply.body
            redact = self.redactor.error if failed else self.redactor.answer
            return Reply(status, redact(reply.body), reply.retry_after)
        except NoReply as error:  # it quotes a reply that is not HTTP
            raise type(error)(self.redactor.error(str(error))) from None
        finally:
            # Only the status is logged: a server's error can quote the request.
            ending = f"HTTP {status}" if status else "no reply"
            _log.debug("%s: %s in %.3f s.", route, ending, time.monotonic() - began)

    @property
    def hosts_in_reach(self) -> list[str]:
        """The base URL of each host that a `Lane` can choose."""
        return [self.endpoint.base_url]

    def look_up(self, route: str, body: Json | None = None) -> Reply:
        """Ask for something that takes the server no work."""
        content = None if body is None else json.dumps(body).encode()
        return self._ask(route, content, 5, lambda found: plain_reply(found, self.redactor))

    def models(self) -> Reply:
        return self.look_up("/v1/models")

    def problem(self) -> str | None:
        """Say why the server does not accept us, or return None if it does."""
        try:
            reply = self.models()
        except NoReply as error:
            return str(error)
        return reply.complaint if reply.status in (401, 403, 407) or reply.status >= 500 else None

    def is_busy(self) -> bool:
        """Say whether our engine has requests. A server that does not tell counts as busy."""

        def read(found: Response) -> Reply:
            return Reply(found.status, {"text": b"".join(found.blocks).decode(errors="replace")})

        try:
            reply = self._ask("/metrics", None, 10, read)
        except NoReply:
            return True
        return reply.status != 200 or probe.activity(reply.body["text"])[0]

    def _ask_ollama(self, route: str, body: Json) -> Reply:
        def read(found: Response) -> Reply:
            if found.status != 200:
                return plain_reply(found, self.redactor)
            return ollama.reply_from(found.blocks, route, body)

        try:
            request = ollama.request_for(route, body)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return Reply(400, {"error": f"Ollama cannot take this request: {error}"})
        # It would drop an image that the model cannot see, and answer.
        if ollama.has_images(request) and (model := request["model"]) not in self._ollama_sees:
            if (shown := self.look_up("/api/show", {"model": model})).status != 200:
                return shown
            if not {"vision", "audio"} & set(shown.body.get("capabilities") or ()):
                return Reply(
                    400, {"error": "This model reads only text, and the row has an image."}
                )
            self._ollama_sees.add(model)
        return self._ask(ollama.ROUTES[route], json.dumps(request).encode(), SILENCE_SECONDS, read)

    def complete(
        self,
        route: str,
        body: Json,
        on_chunk: OnChunk = None,
        *,
        stream: bool = True,
        lane: Lane | None = None,
    ) -> Reply:
        def read(found: Response) -> Reply:
            if found.status != 200 or "event-stream" not in (found.header("Content-Type") or ""):
                reply = plain_reply(found, self.redactor)
                return (reply.status == 200 and error_in(reply.body)) or reply
            return assemble(_watched(events(found.blocks), on_chunk), route)

        request = {name: body[name] for name in body if name not in ("stream", "stream_options")}
        if stream and route != EMBEDDINGS:
            request["stream"] = True
            if body.get("stream_options", True) is not None:  # None is for a server that refuses it
                request["stream_options"] = {"include_usage": True}
        if self.endpoint.model:
            request["model"] = self.endpoint.model
        place = route if lane is None or lane.copy is None else f"{route}?copy={lane.copy}"

        def post(sent: Json) -> Reply:
            return self._ask(
                place, json.dumps(sent).encode(), SILENCE_SECONDS, read, bool(on_chunk)
            )

        try:
            if self.endpoint.kind == "plain ollama":
                return self._ask_ollama(route, request)
            reply = post(request)
            if self.endpoint.kind == "unknown" and route == EMBEDDINGS and reply.status == 200:
                return self._cut_texts.refusal(request, post) or reply
            return reply
        except (ValueError, LookupError, AttributeError, TypeError, RecursionError) as error:
            raise NoReply(self.redactor.error(f"the reply was malformed ({error})")) from None
