"""A stand-in for session-manager-plugin: it joins its input and output to a sandbox's sshd."""

import contextlib
import json
import os
import socket
import sys
import threading

variable, region, operation, _profile, request, endpoint = sys.argv[1:]
assert (variable, operation) == ("AWS_SSM_START_SESSION_RESPONSE", "StartSession")
assert json.loads(request)["Parameters"] == {"portNumber": ["22"]}
session = json.loads(os.environ[variable])
print(f"\nStarting session with SessionId: {session['SessionId']}", flush=True)
far = socket.socket(socket.AF_UNIX)
far.connect(session["StreamUrl"])


def send():
    with contextlib.suppress(OSError):
        while data := os.read(0, 1 << 16):
            far.sendall(data)
        far.shutdown(socket.SHUT_WR)


threading.Thread(target=send, daemon=True).start()
with contextlib.suppress(OSError):
    while data := far.recv(1 << 16):
        os.write(1, data)
