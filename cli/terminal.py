"""Join this terminal to a command on a host."""

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Callable
from typing import BinaryIO

import paramiko

from infer_cli.cli.raw_mode import raw_mode


def _copy_out(receive: Callable[[int], bytes], sink: BinaryIO) -> None:
    while data := receive(1 << 15):
        sink.write(data)
        sink.flush()


def _copy_in(channel: paramiko.Channel, read: Callable[[], bytes]) -> None:
    with contextlib.suppress(OSError, EOFError):
        while data := read():
            channel.sendall(data)
        channel.shutdown_write()


def run(transport: paramiko.Transport, command: str | None) -> int:
    """Without a command, a shell. Gives the exit status, or -1 if the connection was lost."""
    channel = transport.open_session()

    def read() -> bytes:
        return os.read(sys.stdin.fileno(), 1 << 15)

    with contextlib.ExitStack() as held:
        keys = None
        if command is None and sys.stdin.isatty():
            channel.get_pty(os.environ.get("TERM", "xterm"), *shutil.get_terminal_size())
            keys = held.enter_context(
                raw_mode(lambda: channel.resize_pty(*shutil.get_terminal_size()))
            )
        if command is None:
            channel.invoke_shell()
        else:
            channel.exec_command(command)
        errors = threading.Thread(target=_copy_out, args=(channel.recv_stderr, sys.stderr.buffer))
        errors.daemon = True
        errors.start()
        threading.Thread(target=_copy_in, args=(channel, keys or read), daemon=True).start()
        _copy_out(channel.recv, sys.stdout.buffer)
        errors.join()
        return channel.recv_exit_status()
