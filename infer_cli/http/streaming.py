"""The usual transport, on httpx. It follows proxy settings, and gives a reply as it arrives."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import httpx

from infer_cli.errors import BadInput
from infer_cli.http.endpoint import Endpoint, is_loopback
from infer_cli.http.transport import (
    CLOSED,
    CONNECT_SECONDS,
    NoReply,
    OpenSockets,
    Response,
    StaleConnection,
    keep_alive,
)

_HANG_UPS = (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError)


def _reason(error: Exception) -> str:
    return str(error) or type(error).__name__


def _blocks(response: httpx.Response) -> Iterator[bytes]:
    try:
        yield from response.iter_bytes()
    except httpx.HTTPError as error:
        raise NoReply(_reason(error)) from None


class StreamingTransport:
    def __init__(self, endpoint: Endpoint, headers: Mapping[str, str]) -> None:
        self._url, self._headers = httpx.URL(endpoint.base_url), headers
        # Loopback is never behind a proxy, whatever the environment says.
        self._may_proxy, self._trust = not is_loopback(endpoint.base_url), endpoint.trust()
        self._sockets, self._pool = OpenSockets(), self._new_pool()

    def _new_pool(self) -> httpx.Client:
        try:
            return httpx.Client(
                headers=self._headers,
                verify=self._trust,
                trust_env=self._may_proxy,
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=256),
            )
        except ImportError:
            raise BadInput(
                "HTTPS_PROXY or ALL_PROXY names a SOCKS proxy, which needs the package socksio.",
                "Run `pip install socksio`, or unset the variable.",
            ) from None
        except (httpx.InvalidURL, ValueError):  # its message could quote the proxy's password
            raise BadInput(
                "HTTP_PROXY, HTTPS_PROXY, ALL_PROXY or NO_PROXY cannot be read.",
                "A proxy is http://HOST:PORT. In NO_PROXY, an IPv6 range such as fd00::/8 does "
                "not work: list its addresses.",
            ) from None

    def send(self, path: str, content: bytes | None, seconds: float, reuse: bool) -> Response:
        kept = True

        # An httpx transport could set socket options too, but httpx would then ignore proxies.
        def trace(event: str, facts: dict[str, Any]) -> None:
            nonlocal kept
            if event.endswith(("connect_tcp.complete", "start_tls.complete")):
                kept = False
                self._sockets.add(keep_alive(facts["return_value"].get_extra_info("socket")))

        if self._sockets.closed:
            raise NoReply(CLOSED)
        with ExitStack() as held:
            pool = self._pool if reuse else held.enter_context(self._new_pool())
            exchange = pool.stream(
                "GET" if content is None else "POST",
                self._url.copy_with(raw_path=path.encode()),
                content=content,
                timeout=httpx.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS)),
                extensions={"trace": trace},
            )
            try:
                found = held.enter_context(exchange)
            except httpx.HTTPError as error:
                stale = kept and isinstance(error, _HANG_UPS)
                raise (StaleConnection if stale else NoReply)(_reason(error)) from None
            close = held.pop_all().close
            return Response(found.status_code, found.headers.get, _blocks(found), close)

    def close(self) -> None:
        self._sockets.shut_down()
        self._pool.close()
