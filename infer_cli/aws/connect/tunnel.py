"""Ports on this machine that lead to ports on a deployment's hosts, whichever those are now."""

import contextlib
import socket
import threading
from collections.abc import Callable

import paramiko

from infer_cli.aws.connect import ssh
from infer_cli.aws.remote import RemoteStack
from infer_cli.errors import BadInput, InferError, flag
from infer_cli.reporting import Reporter
from infer_cli.runtime.observed import HostState

_Pipe = socket.socket | paramiko.Channel
LOOK_EVERY_SECONDS = 10


def _pump(source: _Pipe, sink: _Pipe) -> None:
    with contextlib.suppress(OSError, EOFError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError, EOFError):
        sink.shutdown(socket.SHUT_WR)


class _Link:
    def __init__(self, remote: RemoteStack, host: HostState) -> None:
        self.held = contextlib.ExitStack()
        self.transport = self.held.enter_context(ssh.connect(remote, host))
        self.connections, self.wanted = 0, True


class Tunnel:
    """Local ports forwarded over SSH. Each new connection goes to the host that has the fewest."""

    def __init__(
        self, locate: Callable[[], RemoteStack], reporter: Reporter, only: str | None = None
    ) -> None:
        """`locate` finds the stack at each reconnection. `only` is the id of a host to keep to."""
        self._locate, self._reporter, self._only = locate, reporter, only
        self._connecting, self._choosing = threading.Lock(), threading.Lock()
        self._listeners: list[socket.socket] = []
        self._links: dict[str, _Link] = {}
        self._last_error: str | None = None
        self._closed = threading.Event()

    def listen(self, port: int, far_port: int) -> int:
        try:
            listener = socket.create_server(("127.0.0.1", port), backlog=256)
        except OSError as error:
            raise BadInput(
                f"Port {port} cannot be used: {error.strerror}.",
                f"Choose another with {flag('port')} or {flag('webui_port')}.",
            ) from None
        self._listeners.append(listener)
        threading.Thread(target=self._accept, args=(listener, far_port), daemon=True).start()
        return int(listener.getsockname()[1])

    def _usable(self) -> list[_Link]:
        return [
            link for link in [*self._links.values()] if link.wanted and link.transport.is_active()
        ]

    def connect(self) -> None:
        """Connect to every host that serves. Raise if none can be reached."""
        with self._connecting:
            remote, failure = self._locate(), None
            hosts = {host.id: host for host in ssh.reachable(remote, self._only)}
            for name, link in list(self._links.items()):
                link.wanted = name in hosts
                if not link.transport.is_active() or not (link.wanted or link.connections):
                    self._links.pop(name).held.close()
            for name in hosts.keys() - self._links.keys():
                try:
                    self._links[name] = _Link(remote, hosts[name])
                except InferError as error:
                    failure = error
            if failure and not self._usable():
                raise failure
            if self._last_error:
                self._reporter.note("The tunnel is connected again.")
            self._last_error = None

    def mend(self) -> None:
        """Reconnect, and report each new kind of failure once."""
        try:
            self.connect()
        except InferError as error:
            if error.message != self._last_error and not self._usable():
                self._reporter.note(f"The tunnel is down, and keeps trying. {error}")
                self._last_error = error.message

    def follow(self) -> None:
        """Keep up with the hosts until the tunnel is closed."""
        while not self._closed.wait(LOOK_EVERY_SECONDS if self._usable() else 2):
            self.mend()

    def _take(self) -> _Link | None:
        if not self._usable():
            self.mend()
        with self._choosing:
            if link := min(self._usable(), key=lambda link: link.connections, default=None):
                link.connections += 1
            return link

    def _accept(self, listener: socket.socket, far_port: int) -> None:
        with contextlib.suppress(OSError):
            while True:
                near = listener.accept()[0]
                threading.Thread(target=self._carry, args=(near, far_port), daemon=True).start()

    def _through(self, link: _Link, near: socket.socket, far_port: int) -> bool:
        """Forward one connection. Return False if the link is dead, and another is worth trying."""
        ends = ("127.0.0.1", far_port), ("127.0.0.1", 0)
        try:
            far = link.transport.open_channel("direct-tcpip", *ends, timeout=ssh.TIMEOUT_SECONDS)
        except paramiko.ChannelException:
            return True  # the host is there, and nothing listens on it yet
        except (paramiko.SSHException, OSError, EOFError):
            link.transport.close()
            return False
        threading.Thread(target=_pump, args=(near, far), daemon=True).start()
        _pump(far, near)
        with contextlib.suppress(OSError, EOFError):
            far.close()
        return True

    def _carry(self, near: socket.socket, far_port: int) -> None:
        with near:
            for _ in range(len(self._links) + 1):
                if (link := self._take()) is None:
                    return
                carried = self._through(link, near, far_port)
                with self._choosing:
                    link.connections -= 1
                if carried:
                    return

    def close(self) -> None:
        self._closed.set()
        for listener in self._listeners:
            listener.close()
        for link in list(self._links.values()):
            link.held.close()
