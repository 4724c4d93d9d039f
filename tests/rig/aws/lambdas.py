"""Run a Lambda function's own zip, in a Python that has boto3 and cannot see the checkout.

Each run is forked from a process that has loaded boto3, which would take most of its time.
"""

import atexit
import gc
import importlib
import io
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

_idle = []


def _start():
    process = subprocess.Popen(
        [sys.executable, "-S", __file__],
        env=os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd="/",
        text=True,
    )
    atexit.register(process.kill)
    return process


def invoke(function, event, environment):
    archive = zipfile.ZipFile(io.BytesIO(function["Code"]["ZipFile"]))
    # Lambda runs as another user than the files' owner.
    assert all(file.external_attr >> 16 & 0o004 for file in archive.infolist())
    try:
        parent = _idle.pop()
    except IndexError:
        parent = _start()
    with archive, tempfile.TemporaryDirectory() as folder:
        archive.extractall(folder)
        asked = [folder, function["Handler"], event, environment]
        print(json.dumps(asked), file=parent.stdin, flush=True)
        status = int(parent.stdout.readline())
        _idle.append(parent)
        out, err = (Path(folder, f"fd{number}").read_text() for number in (1, 2))
    return subprocess.CompletedProcess(function["Handler"], status, out, err)


def _run(folder, handler, event, environment):
    os.chdir(folder)
    for number in (1, 2):
        os.dup2(os.open(f"fd{number}", os.O_WRONLY | os.O_CREAT), number)
    sys.path[0] = folder
    os.environ.clear()
    os.environ.update(environment)
    module, _, entry = handler.rpartition(".")
    status = 0
    try:
        getattr(importlib.import_module(module), entry)(event, None)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    sys.stdout.flush()
    os._exit(status)


def _serve():
    import boto3
    import memo

    gc.disable()
    memo.remember()
    for service in ("autoscaling", "cloudformation", "cloudwatch", "ec2", "s3", "sns", "ssm"):
        boto3.Session().client(service, "us-east-1")
    for line in sys.stdin:
        if not (child := os.fork()):
            _run(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
