"""A client for many quick requests: httpx spends a millisecond on each, http.client a fifth."""

import selectors
import ssl
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from urllib.request import getproxies

import httpx

from infer_cli.http.client import (
    CONNECT_SECONDS,
    SILENCE_SECONDS,
    Client,
    Endpoint,
    NoReply,
    Response,
    is_loopback,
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


class DirectClient(Client):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        url = httpx.URL(endpoint.base_url)
        self._host, self._path = url.raw_host.decode(), url.raw_path.decode().rstrip("/")
        self._port = url.port or (443 if url.scheme == "https" else 80)
        self._headers = {**self._headers, "User-Agent": "infer-cli"}
        self._idle: deque[HTTPConnection] = deque()
        self._secure = url.scheme == "https"

    def close(self) -> None:
        super().close()
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _kept(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while _hung_up(connection := self._idle.pop()):
                connection.close()
            return connection
        return None

    def _connect(self) -> HTTPConnection:
        connection = (
            HTTPSConnection(self._host, self._port, context=self._trust)
            if self._secure
            else HTTPConnection(self._host, self._port)
        )
        connection.timeout = CONNECT_SECONDS
        connection.connect()
        keep_alive(connection.sock).settimeout(SILENCE_SECONDS)
        return connection

    def _ask(self, connection: HTTPConnection, path: str, content: bytes) -> HTTPResponse:
        # A server may refuse a large request and hang up before it is all sent.
        with suppress(*_HANG_UPS):
            connection.request("POST", f"{self._path}/{path}", content, self._headers)
        return connection.getresponse()

    @contextmanager
    def _post(self, path: str, content: bytes) -> Iterator[Response]:
        connection, reusable = None, False
        try:
            response = None
            if connection := self._kept():
                try:
                    response = self._ask(connection, path, content)
                except _HANG_UPS:
                    connection.close()
            if connection is None or response is None:
                connection = self._connect()
                response = self._ask(connection, path, content)
            with response:
                # Nobody watches a batch's replies arrive, so each is read in one piece.
                content, reusable = response.read(), not response.will_close
            yield Response(response.status, response.getheader, [content])
        except (OSError, HTTPException) as error:
            raise NoReply(str(error) or type(error).__name__) from None
        finally:
            if connection and reusable:
                self._idle.append(connection)
            elif connection:
                connection.close()


def client_for(endpoint: Endpoint) -> Client:
    """Proxies are left to httpx."""
    proxied = not is_loopback(endpoint.base_url) and getproxies().keys() & {"http", "https", "all"}
    return Client(endpoint) if proxied else DirectClient(endpoint)
