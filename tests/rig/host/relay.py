"""Carry connections in and out of a sandbox's network. Runs on both sides of it."""

import contextlib
import os
import socket
import threading


def _socket_for(address):
    return socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)


def _pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


class Relay:
    """An address is a path or a (host, port) pair."""

    def __init__(self, listen, target, admits=lambda: True):
        self.target, self.admits = target, admits
        if isinstance(listen, str) and os.path.lexists(listen):
            os.remove(listen)  # noqa: PTH107
        self.listener = _socket_for(listen)
        self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.listener.bind(listen)
        self.listener.listen(128)
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                threading.Thread(target=self.carry, args=(near,), daemon=True).start()

    def carry(self, near):
        with near, _socket_for(self.target) as far, contextlib.suppress(OSError):
            if self.admits():
                far.connect(self.target)
                back = threading.Thread(target=_pump, args=(far, near), daemon=True)
                back.start()
                _pump(near, far)
                back.join()

    def close(self):
        with self.listener, contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
