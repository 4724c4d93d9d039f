"""What carries one request to a server, and the parts that every transport shares."""

import socket
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, Protocol
from weakref import WeakSet

CONNECT_SECONDS, SILENCE_SECONDS = 10, 3600
CLOSED = "the client has been closed"


class NoReply(Exception):
    """The connection failed, or the reply broke off."""


class StaleConnection(NoReply):
    """The server had hung up on a connection that was kept from an earlier request."""


class Response(NamedTuple):
    status: int
    header: Callable[[str], str | None]
    blocks: Iterable[bytes]
    """Reading them may raise NoReply."""
    close: Callable[[], None] = lambda: None


class Transport(Protocol):
    """It is safe to share between threads, and it never sends a request twice."""

    def send(self, path: str, content: bytes | None, seconds: float, reuse: bool) -> Response:
        """POST the content, or GET if there is none. Raises NoReply.

        `seconds` limits each wait for the server. Without `reuse`, the connection is a new one.
        """

    def close(self) -> None:
        """Close every connection. The requests in flight fail."""


class OpenSockets:
    """Lets one thread end the requests that others are waiting for."""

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


def keep_alive(connection: socket.socket) -> socket.socket:
    """Notice within minutes that a host has vanished, however slow a living one is."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    idle = "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE"
    for name, value in {idle: 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 8}.items():
        with suppress(AttributeError, OSError):  # not every system has each
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection
