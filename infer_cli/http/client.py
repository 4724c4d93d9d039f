"""Ask an OpenAI-compatible server for a completion.

Every completion is streamed, because AWS drops connections that stay silent. The chunks are put
together again into the reply that the server would have given without streaming.

A server may hang up on a kept connection just as it is used again, and llama.cpp does after each
stream. A request that finds such a connection dead is sent once more, on a new one.
"""

import json
import re
import socket
import ssl
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx

from infer_cli.http import probe

Json = dict[str, Any]
CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
CONNECT_SECONDS, SILENCE_SECONDS = 10, 3600
_APPENDED = {"content", "reasoning_content", "reasoning", "refusal", "text", "arguments"}
_STAMPS = {"id", "index", "created", "model", "object"}


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    key: str = field(repr=False)
    model: str | None
    certificate: str | None = field(default=None, repr=False)
    """When given, the only certificate that is trusted."""
    any_name: bool = False
    """That certificate is proof enough, whichever host it names."""

    def pinned_trust(self) -> ssl.SSLContext | None:
        if not self.certificate:
            return None
        trust = ssl.create_default_context(cadata=self.certificate)
        trust.check_hostname = not self.any_name
        return trust


@dataclass(frozen=True)
class Reply:
    status: int
    body: Json
    retry_after: float | None = None

    @property
    def complaint(self) -> str:
        error = self.body.get("error", self.body)
        message = error.get("message", error) if isinstance(error, dict) else error
        return f"HTTP {self.status}: {message}"


class NoReply(Exception):
    """The connection failed, or the reply broke off."""


class Response(NamedTuple):
    status: int
    header: Callable[[str], str | None]
    blocks: Iterable[bytes]


def _merge(whole: Json, part: Json) -> None:
    for name, value in part.items():
        held = whole.get(name)
        if name in _STAMPS and value is not None:
            whole[name] = value
        elif isinstance(value, dict):
            whole[name] = held = held or {}
            _merge(held, value)
        elif isinstance(value, list) and name in ("choices", "tool_calls"):
            whole[name] = held = held or []
            for item in value:
                index = item.get("index", 0)
                if not any(other["index"] == index for other in held):
                    held.append({"index": index})
                _merge(next(other for other in held if other["index"] == index), item)
        elif held and type(held) is type(value) and (name in _APPENDED or isinstance(held, list)):
            whole[name] = held + value
        elif value is not None or name not in whole:
            whole[name] = value


def assemble(chunks: Iterable[Json], route: str) -> Reply:
    whole: Json = {}
    for chunk in chunks:
        if error := chunk.get("error"):
            code = error.get("code") if isinstance(error, dict) else None
            return Reply(code if isinstance(code, int) and code >= 400 else 500, {"error": error})
        _merge(whole, chunk)
    choices = whole.get("choices")
    if not choices or not all(choice.get("finish_reason") for choice in choices):
        raise NoReply("the reply broke off")
    choices.sort(key=lambda choice: choice["index"])
    if route == CHAT:
        whole["object"] = "chat.completion"
        for choice in choices:
            choice["message"] = {"role": "assistant", "content": None, **choice.pop("delta", {})}
    return Reply(200, whole)


def events(blocks: Iterable[bytes]) -> Iterator[Json]:
    """Server-sent events. Only a line feed ends a line: answers may hold U+2028 and its kin."""
    pending = b""
    for block in blocks:
        *lines, pending = (pending + block).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"", b"[DONE]"):
                yield json.loads(data.decode(errors="replace"))


def seconds_asked(retry_after: str, now: float) -> float | None:
    """Retry-After holds either seconds or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return max(0.0, mktime_tz(date) - now)
    return None


def _plain_reply(response: Response, key: str) -> Reply:
    text = b"".join(response.blocks).decode(errors="replace")
    # Some servers quote the key in their refusals. A short one is a placeholder, such as "none".
    if response.status != 200 and len(key) >= 8:
        text = text.replace(key, "[key]")
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        body = {"error": {"message": " ".join(text.split())[:200]}}
    asked = seconds_asked(response.header("Retry-After") or "", time.time())
    return Reply(response.status, body, asked)


def keep_alive(connection: socket.socket) -> socket.socket:
    """Notice within minutes that a host has vanished, however slow a living one is."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    idle = "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE"
    for name, value in {idle: 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 8}.items():
        with suppress(AttributeError, OSError):  # not every system has each
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection


@contextmanager
def _failing_as_no_reply() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPError as error:
        raise NoReply(str(error) or type(error).__name__) from None


class Client:
    """Safe to share between threads."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._headers = {"Content-Type": "application/json"}
        if endpoint.key:
            self._headers["Authorization"] = f"Bearer {endpoint.key}"
        # Loopback is never behind a proxy, whatever the environment says.
        self._usual = not is_loopback(endpoint.base_url)
        self._trust = endpoint.pinned_trust() or httpx.create_ssl_context(trust_env=self._usual)
        self._http = self._new_pool()

    def _new_pool(self) -> httpx.Client:
        return httpx.Client(
            base_url=self.endpoint.base_url,
            headers=self._headers,
            verify=self._trust,
            trust_env=self._usual,
            timeout=httpx.Timeout(SILENCE_SECONDS, connect=CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=256),
        )

    @contextmanager
    def _exchange(self, method: str, path: str, **details: Any) -> Iterator[httpx.Response]:
        kept = True

        # A transport of our own could set socket options too, but httpx would then ignore proxies.
        def trace(event: str, facts: Json) -> None:
            nonlocal kept
            if event.endswith("connect_tcp.complete"):
                kept = False
                keep_alive(facts["return_value"].get_extra_info("socket"))

        request = self._http.build_request(method, path, extensions={"trace": trace}, **details)
        with _failing_as_no_reply(), ExitStack() as stack:
            try:
                response = self._http.send(request, stream=True)
            except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
                if not kept:
                    raise
                response = stack.enter_context(self._new_pool()).send(request, stream=True)
            yield stack.enter_context(closing(response))

    def close(self) -> None:
        self._http.close()

    def models(self) -> Reply:
        with self._exchange("GET", "models", timeout=5) as found:
            found.read()
        response = Response(found.status_code, found.headers.get, [found.content])
        return _plain_reply(response, self.endpoint.key)

    def problem(self) -> str | None:
        """Why the server does not accept us, or None if it does."""
        try:
            reply = self.models()
        except NoReply as error:
            return str(error)
        return reply.complaint if reply.status in (401, 403) or reply.status >= 500 else None

    def is_busy(self) -> bool:
        """Whether one of our engines has requests. One that does not say may have."""
        url = self.endpoint.base_url.removesuffix("/v1") + "/metrics"
        try:
            with self._exchange("GET", url, timeout=10) as found:
                found.raise_for_status().read()
            return probe.activity(found.text)[0]
        except NoReply:
            return True

    @contextmanager
    def _post(self, path: str, content: bytes) -> Iterator[Response]:
        with self._exchange("POST", path, content=content) as r:
            yield Response(r.status_code, r.headers.get, r.iter_bytes())

    def complete(
        self, route: str, body: Json, on_chunk: Callable[[Json], None] = lambda chunk: None
    ) -> Reply:
        def watched(chunks: Iterable[Json]) -> Iterator[Json]:
            for chunk in chunks:
                on_chunk(chunk)
                yield chunk

        request = dict(body)
        if route != EMBEDDINGS:
            request |= {"stream": True, "stream_options": {"include_usage": True}}
        if self.endpoint.model:
            request["model"] = self.endpoint.model
        try:
            with self._post(route.removeprefix("/v1/"), json.dumps(request).encode()) as response:
                streamed = "event-stream" in (response.header("Content-Type") or "")
                if response.status != 200 or not streamed:
                    return _plain_reply(response, self.endpoint.key)
                return assemble(watched(events(response.blocks)), route)
        except (ValueError, AttributeError, TypeError) as error:
            raise NoReply(f"the reply was malformed ({error})") from None


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return host in ("localhost", "::1") or bool(re.fullmatch(r"127[.0-9]+", host))
