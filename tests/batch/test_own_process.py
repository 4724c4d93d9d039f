"""A batch changes the settings of its process only where it is the whole program."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import csv, json, resource, sys, warnings
from infer_cli.cli import main
from infer_cli.batch.send.sender import Sender

def settings():
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    quiet = "openpyxl" in str(warnings.filters)
    return [round(sys.getswitchinterval(), 3), files, csv.field_size_limit(), quiet]

def send(*words, **named):
    print(json.dumps(settings()), flush=True)
    return real(*words, **named)

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 4096))
real, Sender.send = Sender.send, send
"""


@pytest.mark.skipif(sys.platform == "win32", reason="It has no limit on open files.")
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("sys.exit(main.run(sys.argv[1:]))", [0.005, 256, 131_072, False]),
        ("main.main()", [0.2, 2064, 131_072, True]),
    ],
    ids=["library", "command"],
)
def test_only_the_command_makes_room_for_many_requests(batch, call, expected):
    batch.write("x" * 200_000)
    words = [sys.executable, "-c", PROGRAM + call, *batch.words("--concurrency", "1000")]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout.splitlines()[0]) == expected
    assert ("ulimit -n" in done.stderr) == (expected[1] == 256)
