"""Join this terminal to a command on a host, and pass on every key as it is pressed."""

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import paramiko

ReadKeys = Callable[[], bytes]

if sys.platform == "win32":
    import ctypes
    import io
    import msvcrt

    _PROCESSED, _LINES, _ECHO, _VT_INPUT, _VT_OUTPUT = 0x1, 0x2, 0x4, 0x200, 0x4

    def _switch(held: ExitStack, descriptor: int, on: int, off: int) -> None:
        kernel, mode = ctypes.windll.kernel32, ctypes.c_ulong()
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(descriptor))
        if kernel.GetConsoleMode(handle, ctypes.byref(mode)):
            held.callback(kernel.SetConsoleMode, handle, mode.value)
            kernel.SetConsoleMode(handle, mode.value & ~off | on)

    @contextmanager
    def raw_mode(resized: Callable[[], None]) -> Iterator[ReadKeys]:
        """Windows has no signal for a resized window, so `resized` is never called."""
        with ExitStack() as held:
            _switch(held, sys.stdin.fileno(), _VT_INPUT, _PROCESSED | _LINES | _ECHO)
            _switch(held, sys.stdout.fileno(), _VT_OUTPUT, 0)
            # Unlike os.read, the console's own file gives UTF-8.
            buffered = sys.stdin.buffer
            assert isinstance(buffered, io.BufferedReader)
            yield lambda: buffered.raw.read(1024) or b""

else:
    import os
    import signal
    import termios
    import tty

    @contextmanager
    def raw_mode(resized: Callable[[], None]) -> Iterator[ReadKeys]:
        with ExitStack() as held:
            held.callback(signal.signal, signal.SIGWINCH, signal.SIG_DFL)
            signal.signal(signal.SIGWINCH, lambda *_: resized())
            before = termios.tcgetattr(sys.stdin)
            held.callback(termios.tcsetattr, sys.stdin, termios.TCSADRAIN, before)
            tty.setraw(sys.stdin, termios.TCSANOW)
            yield lambda: os.read(sys.stdin.fileno(), 1024)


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
