"""Run infer-cli as a user would, in a process of its own."""

import json
import os
import pty
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.rig.serving import until

ROOT = Path(__file__).parents[2]
PROGRAM = Path(sys.executable).with_name("infer-cli")
STARTED = []


class Running:
    def __init__(self, *words, program=(PROGRAM,), stdin="", typed=None, cwd=None):
        """`typed` gives it a terminal, with that text waiting."""
        self.folder = tempfile.TemporaryDirectory()
        self.files = [Path(self.folder.name, name) for name in ("in", "out", "err")]
        self.files[0].write_text(stdin)
        source, self.keyboard = os.open(self.files[0], os.O_RDONLY), None
        if typed is not None:
            os.close(source)
            self.keyboard, source = pty.openpty()
            os.write(self.keyboard, typed.encode())
        with self.files[1].open("w") as out, self.files[2].open("w") as err:
            command = [*program, *map(str, words)]
            self.process = subprocess.Popen(command, stdin=source, stdout=out, stderr=err, cwd=cwd)
        os.close(source)
        STARTED.append(self.process)

    @property
    def out(self):
        return self.files[1].read_text()

    @property
    def err(self):
        return self.files[2].read_text()

    @property
    def json(self):
        return json.loads(self.out)

    def says(self, words):
        until(lambda: words in self.err or self.process.poll() is not None, 300)
        assert words in self.err
        return self

    def ends(self, code=0):
        try:
            self.process.wait(600)
        except subprocess.TimeoutExpired:
            self.process.send_signal(signal.SIGABRT)  # it prints its stack, for the assertion below
            self.process.wait(30)
        finally:
            self.process.kill()
            if self.keyboard is not None:
                os.close(self.keyboard)
        assert self.process.returncode == code, self.err
        assert "Traceback" not in self.err, self.err
        return self


def infer(*words, code=0, **how):
    return Running(*words, **how).ends(code)
