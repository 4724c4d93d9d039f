"""The transport for many quick requests. It uses no proxy, and reads each reply in one piece.

httpx spends about a millisecond on a request, and http.client a fifth of that.
"""

import selectors
import ssl
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from urllib.request import getproxies

import httpx

from infer_cli.http.client import Client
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

# epoll costs three more system calls a request, and Windows has no poll.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_HANG_UPS = (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError)


def _hung_up(connection: HTTPConnection) -> bool:
    """An idle connection has something to read only once the server has closed it."""
    with _Selector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return bool(selector.select(0))


class DirectTransport:
    def __init__(self, endpoint: Endpoint, headers: Mapping[str, str]) -> None:
        url = httpx.URL(endpoint.base_url)
        self._trust = endpoint.trust() if url.scheme == "https" else None
        self._host, self._port = url.raw_host.decode(), url.port or (443 if self._trust else 80)
        self._headers = {**headers, "User-Agent": "infer-cli"}
        self._idle: deque[HTTPConnection] = deque()
        self._sockets = OpenSockets()

    def close(self) -> None:
        self._sockets.shut_down()
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _kept(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while _hung_up(connection := self._idle.pop()):
                connection.close()
            return connection
        return None

    def _new(self, seconds: float) -> HTTPConnection:
        timeout = min(seconds, CONNECT_SECONDS)
        if self._trust:
            return HTTPSConnection(self._host, self._port, timeout=timeout, context=self._trust)
        return HTTPConnection(self._host, self._port, timeout)

    def _ask(
        self, connection: HTTPConnection, path: str, content: bytes | None, seconds: float
    ) -> HTTPResponse:
        if not connection.sock:
            connection.connect()
            self._sockets.add(keep_alive(connection.sock))
        if connection.sock.gettimeout() != seconds:
            connection.sock.settimeout(seconds)
        # A server may refuse a large request and hang up before it is all sent.
        with suppress(*_HANG_UPS):
            connection.request("GET" if content is None else "POST", path, content, self._headers)
        return connection.getresponse()

    def send(self, path: str, content: bytes | None, seconds: float, reuse: bool) -> Response:
        if self._sockets.closed:
            raise NoReply(CLOSED)
        kept = self._kept() if reuse else None
        connection, response, reusable = kept or self._new(seconds), None, False
        try:
            with self._ask(connection, path, content, seconds) as response:
                body, reusable = response.read(), not response.will_close
            return Response(response.status, response.getheader, [body])
        except (OSError, HTTPException) as error:
            stale = kept and response is None and isinstance(error, _HANG_UPS)
            reason = str(error) or type(error).__name__
            raise (StaleConnection if stale else NoReply)(reason) from None
        finally:
            if reusable and not self._sockets.closed:
                self._idle.append(connection)
            else:
                connection.close()


def client_for(endpoint: Endpoint) -> Client:
    """The fastest client that can reach the endpoint. Only httpx can go through a proxy."""
    proxied = not is_loopback(endpoint.base_url) and getproxies().keys() & {"http", "https", "all"}
    return Client(endpoint) if proxied else Client(endpoint, DirectTransport)
