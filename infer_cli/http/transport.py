"""Carry requests to one server, straight or through a proxy. Redirects are never followed."""

import http.client
import logging
import re
import socket
import ssl
import sys
import threading
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from importlib.util import find_spec
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote
from weakref import WeakSet

from urllib3 import BaseHTTPResponse, HTTPConnectionPool, PoolManager, ProxyManager, make_headers
from urllib3.connection import HTTPConnection
from urllib3.exceptions import ConnectTimeoutError, HTTPError, ProxyError
from urllib3.util import Retry, Url, parse_url

from infer_cli.errors import BadInput
from infer_cli.http.endpoint import Endpoint, authorities, is_loopback

if TYPE_CHECKING:
    _Base = HTTPConnection
else:
    _Base = object

CONNECT_SECONDS, SILENCE_SECONDS = 10, 3600
CLOSED = "the client has been closed"
_HANG_UPS = (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError)
_NO_RETRIES = Retry(False)
# The proxy looks the server's name up, since this machine may be unable to.
_SOCKS = {"socks5": "socks5h", "socks5h": "socks5h", "socks4": "socks4a", "socks4a": "socks4a"}
_log = logging.getLogger(__name__)


class NoReply(Exception):
    """The connection failed, or the reply broke off."""


class NotSent(NoReply):
    """No connection was made, so the server cannot have acted on the request."""


class _Stale(NoReply):
    """The server had hung up on a connection that was kept from an earlier request."""


class Response(NamedTuple):
    status: int
    header: Callable[[str], str | None]
    blocks: Iterable[bytes]
    """The body, a piece at a time. Reading it may raise NoReply."""


def keep_alive(connection: socket.socket) -> socket.socket:
    """Notice within minutes that a host has vanished, however slow a living one is."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    idle = "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE"
    for name, value in {idle: 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 8}.items():
        with suppress(AttributeError, OSError):  # not every system has each
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection


class _OpenSockets:
    """The sockets in use, so that one thread can end the requests that others wait for."""

    def __init__(self) -> None:
        self._sockets: WeakSet[socket.socket] = WeakSet()
        self._lock, self.closed = threading.Lock(), False

    def add(self, connection: socket.socket) -> None:
        with self._lock:
            self._sockets.add(connection)
        if self.closed:
            self.shut_down()

    def shut_down(self) -> None:
        with self._lock:
            self.closed = True
            for connection in self._sockets:
                # Closing would not wake a reader, and a TLS socket's own method is not thread-safe.
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)


class _FinalResponse(http.client.HTTPResponse):
    """A response that skips every interim reply.

    urllib3 reads with http.client, which skips only 100. It takes 102 or 103 for the reply, and the
    real one then answers the next request on that connection.
    """

    def _read_status(self) -> tuple[str, int, str]:
        while True:
            version, status, reason = super()._read_status()  # type: ignore[misc]
            if status >= 200 or status == http.client.SWITCHING_PROTOCOLS:
                return version, status, reason
            http.client.parse_headers(self.fp)

    def begin(self) -> None:
        super().begin()
        # After any other reply, such as a gateway's 202 or 504, the real one may still follow.
        if self.status not in (200, 429) or self.length == 0:
            self.will_close = True


class _Connection(_Base):
    """What is added to each kind of urllib3's connections."""

    response_class = _FinalResponse

    def __init__(self, *words: Any, sockets: _OpenSockets, query: str, **named: Any) -> None:
        super().__init__(*words, **named)
        self._sockets, self._query, self._is_kept = sockets, query, False

    def connect(self) -> None:
        """Connect within the short timeout. urllib3 would hold a slow upload to it too."""
        seconds, self._is_kept = self.timeout, False
        self.timeout = min(seconds or CONNECT_SECONDS, CONNECT_SECONDS)
        super().connect()
        self.timeout = seconds
        self.sock.settimeout(seconds)
        # TLS through an https:// proxy has the real socket inside it.
        self._sockets.add(keep_alive(getattr(self.sock, "socket", self.sock)))

    @property
    def is_connected(self) -> bool:
        """Whether it can be reused. It cannot if it has surplus bytes, even inside TLS."""
        has_surplus = isinstance(self.sock, ssl.SSLSocket) and self.sock.pending()
        return not has_surplus and super().is_connected

    def putrequest(self, method: str, url: str, *words: Any, **named: Any) -> None:
        """Add the query, which may hold a key, after urllib3 has logged the URL."""
        if self._query:
            url += ("&" if "?" in url else "?") + self._query
        super().putrequest(method, url, *words, **named)

    def request(self, *words: Any, **named: Any) -> None:
        # A server may refuse a large request and hang up before it is all sent.
        with suppress(*_HANG_UPS):
            super().request(*words, **named)

    def getresponse(self) -> Any:
        was_kept, self._is_kept = self._is_kept, True
        try:
            return super().getresponse()
        except _HANG_UPS as error:
            raise (_Stale if was_kept else NoReply)(_reason(error)) from None


@cache
def _with_our_parts(kind: type) -> Any:
    return type(kind.__name__, (_Connection, kind), {})


def _reason(error: BaseException) -> str:
    """Find the system's own message, which urllib3 wraps in several errors."""
    if isinstance(error, HTTPError):
        causes = (error.__cause__, *error.args)
        if inner := next((x for x in causes if isinstance(x, BaseException)), None):
            return ("the proxy failed: " if isinstance(error, ProxyError) else "") + _reason(inner)
    return str(error) or type(error).__name__


def _blocks(response: BaseHTTPResponse, live: bool) -> Iterator[bytes]:
    try:
        yield from iter(partial(response.read1, 1 << 16), b"") if live else [response.read()]
    except HTTPError as error:
        raise NoReply(_reason(error)) from None


def _exempts(entry: str, host: str, port: int) -> bool:
    """Match an entry of NO_PROXY: `*`, an address, a range or a domain, perhaps with a port."""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    name = re.sub(r"^\w+://|[\[\]]", "", entry).lstrip("*.")
    return entry == "*" or f".{host}".endswith(f".{name}") or f".{host}:{port}".endswith(f".{name}")


def proxy_for(url: str) -> Url | None:
    server, settings = parse_url(url), urllib.request.getproxies()
    kind = server.scheme if server.scheme in settings else "all"
    if is_loopback(url) or not (named := settings.get(str(kind), "").strip()):
        return None
    host = str(server.host).strip("[]")
    port = server.port or (443 if server.scheme == "https" else 80)
    entries = re.findall(r"[^,\s]+", settings.get("no", "").lower())
    # The standard library knows the exceptions of macOS and Windows, but no ranges.
    if any(_exempts(entry, host, port) for entry in entries) or urllib.request.proxy_bypass(host):
        return None
    variable = f"{str(kind).upper()}_PROXY"
    try:
        proxy = parse_url(named if "://" in named else f"http://{named}")
    except ValueError:  # its message would quote the proxy's password
        proxy = Url()
    if not proxy.host or proxy.scheme not in ("http", "https", *_SOCKS):
        raise BadInput(
            f"{variable} cannot be read.", "A proxy is http://[USER:PASSWORD@]HOST:PORT."
        )
    if proxy.scheme in _SOCKS and not find_spec("socks"):
        raise BadInput(
            f"{variable} names a SOCKS proxy, which needs the package PySocks.",
            "Run `pip install pysocks`, or unset the variable.",
        )
    return proxy


def _way_to(endpoint: Endpoint) -> Callable[[], PoolManager]:
    """Return a factory of urllib3's managers. Certificates are loaded once, for all of them."""
    settings: dict[str, Any] = {"maxsize": 0}  # any number of connections may be kept
    if parse_url(endpoint.base_url).scheme == "https":
        settings["ssl_context"] = trust = endpoint.pinned_trust() or authorities()
        if not trust.check_hostname:
            settings["assert_hostname"] = False
    if not (proxy := proxy_for(endpoint.base_url)):
        return partial(PoolManager, **settings)
    user, _, password = map(unquote, (proxy.auth or "").partition(":"))
    if proxy.scheme in _SOCKS:
        from urllib3.contrib.socks import SOCKSProxyManager

        address = f"{_SOCKS[proxy.scheme]}://{proxy.netloc}"
        return partial(SOCKSProxyManager, address, user or None, password or None, **settings)
    if proxy.auth:
        login = f"{user}:{password}".encode().decode("latin-1")
        settings["proxy_headers"] = make_headers(proxy_basic_auth=login)
    if proxy.scheme == "https":
        settings["proxy_ssl_context"] = authorities()
    # urllib3 leaves Nagle's algorithm on for a proxy, which would delay each request's body.
    settings["socket_options"] = HTTPConnection.default_socket_options
    return partial(ProxyManager, f"{proxy.scheme}://{proxy.netloc}", **settings)


class Transport:
    """Connections that threads may share. The query of the endpoint's URL goes on each request."""

    def __init__(self, endpoint: Endpoint, headers: Mapping[str, str]) -> None:
        self._url, self._sockets = parse_url(endpoint.base_url), _OpenSockets()
        self._headers = {**headers, "User-Agent": "infer-cli"}
        self._signer = endpoint.signer
        self._new_manager = _way_to(endpoint)
        self._pool = self._new_pool()
        # Without TLS there is no tunnel, and a proxy is asked for the whole URL.
        is_forwarded = self._pool.proxy and self._url.scheme == "http"
        self._origin = f"http://{self._url.netloc}" if is_forwarded else ""

    def _new_pool(self) -> HTTPConnectionPool:
        url = self._url
        pool = self._new_manager().connection_from_host(url.host, url.port, url.scheme)
        pool.ConnectionCls = _with_our_parts(pool.ConnectionCls)
        pool.conn_kw |= {"sockets": self._sockets, "query": url.query or ""}
        return pool

    def _open(
        self, pool: HTTPConnectionPool, path: str, content: bytes | None, seconds: float
    ) -> BaseHTTPResponse:
        if self._sockets.closed:
            raise NotSent(CLOSED)
        method, headers = "GET" if content is None else "POST", self._headers
        if self._signer:
            url = f"{self._url.scheme}://{self._url.netloc}{path}"
            headers = headers | self._signer.headers(method, url, content)
        try:
            return pool.urlopen(
                method,
                self._origin + path,
                content,
                headers,
                retries=_NO_RETRIES,
                redirect=False,
                assert_same_host=False,
                timeout=seconds,
                preload_content=False,
            )
        except HTTPError as error:
            is_unsent = isinstance(error, ConnectTimeoutError | ProxyError)
            raise (NotSent if is_unsent else NoReply)(_reason(error)) from None

    @contextmanager
    def send(
        self, path: str, content: bytes | None, seconds: float, live: bool = False
    ) -> Iterator[Response]:
        """POST the content, or GET if there is none. Raises NoReply.

        `seconds` limits each wait for the server. With `live`, the reply's blocks come as they
        arrive, which costs more CPU.
        """
        with ExitStack() as held:
            try:
                found = self._open(self._pool, path, content, seconds)
            except _Stale:  # llama.cpp hangs up after each stream, just as the next request goes
                if self._signer:  # each request may be billed, so its sender must count this one
                    raise
                _log.debug("A kept connection was dead. Sending the request on a new one.")
                found = self._open(held.enter_context(self._new_pool()), path, content, seconds)
            # A connection returns to its pool only once its reply has been read to the end.
            held.callback(found.close)
            yield Response(found.status, found.headers.get, _blocks(found, live))

    def close(self) -> None:
        """Close every connection. The requests in flight fail."""
        self._sockets.shut_down()
        self._pool.close()
