"""Run a command many times, and send each run a signal from outside.

Each run is forked from one process that has loaded the libraries, so it costs milliseconds.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import NamedTuple

from tests.rig.command import ROOT, STARTED

PATIENCE = 120


class Ending(NamedTuple):
    code: int
    err: str
    seconds: float


class Interrupter:
    def __init__(self):
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONPATH": str(ROOT)},
        )
        STARTED.append(self.process)

    def _ask(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def load(self, *words):
        """Run a command in the parent, so that later runs find its modules loaded."""
        return self._ask([*map(str, words)])

    def run(self, *words, number=0, after=0):
        """The signal comes `after` seconds into the command, which waits for it if it is done."""
        return Ending(*self._ask([*map(str, words)], number, after))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=PATIENCE)


def _child(words, waits, began):
    from infer_cli.cli import main

    def command(*arguments, usual=main.cli.main, **keywords):
        os.close(began)
        status = usual(*arguments, **keywords)
        time.sleep(PATIENCE / 2 * waits)
        return status

    main.cli.main, sys.argv[1:] = command, words
    signal.alarm(PATIENCE)
    try:
        main.main()
    except SystemExit as end:
        os._exit(end.code)
    finally:
        traceback.print_exc()
        os._exit(1)


def _forked(words, number, after):
    (begun, began), err = os.pipe(), tempfile.TemporaryFile()  # noqa: SIM115
    if not (pid := os.fork()):
        os.dup2(err.fileno(), 2)
        _child(words, bool(number), began)
    os.close(began)
    with err, os.fdopen(begun) as pipe:
        pipe.read()
        start = time.monotonic()
        time.sleep(after)
        os.kill(pid, number)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        err.seek(0)
        return code, err.read().decode(), time.monotonic() - start


def _serve():
    from infer_cli.cli import main
    from tests.rig.aws import memo

    memo.remember()
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    with Path(os.devnull).open("r+") as nowhere:
        os.dup2(nowhere.fileno(), 0)
        os.dup2(nowhere.fileno(), 1)
    for words, *how in map(json.loads, requests):
        print(
            json.dumps(_forked(words, *how) if how else main.run(words)), file=replies, flush=True
        )


if __name__ == "__main__":
    _serve()
