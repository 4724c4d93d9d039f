"""sudo, inside the sandbox, where nothing can gain rights: root runs the command on its behalf.

usage: sudo.py -n COMMAND...
"""

import json
import os
import socket
import subprocess
import sys
import threading

SOCKET = "/run/sudo.sock"


def _run(caller):
    with caller:
        words, (source, out, errors), *_ = socket.recv_fds(caller, 1 << 16, 3)
        how = {"stdin": source, "stdout": out, "stderr": errors, "env": {"PATH": "/usr/bin"}}
        status = subprocess.run(json.loads(words), **how).returncode
        for stream in (source, out, errors):
            os.close(stream)
        caller.sendall(str(status).encode())


def serve():
    listener = socket.create_server(SOCKET, family=socket.AF_UNIX)
    os.chown(SOCKET, 1000, 1000)  # only ec2-user may

    def accept():
        while True:
            threading.Thread(target=_run, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


if __name__ == "__main__":
    if sys.argv[1] != "-n" or sys.argv[2].startswith("-"):
        sys.exit(f"sudo: not understood: {sys.argv[1:]}")
    with socket.socket(socket.AF_UNIX) as root:
        root.connect(SOCKET)
        socket.send_fds(root, [json.dumps(sys.argv[2:]).encode()], [0, 1, 2])
        sys.exit(int(root.recv(9)))
