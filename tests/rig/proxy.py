"""The hosts' nginx, with a host's own settings, in front of an engine on this machine."""

import contextlib
import os
import socket
import ssl
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from infer_cli.naming import PLAIN_PORT
from infer_cli.userdata.files import ENGINE_PORT, host_files
from tests.rig.serving import until

KEY = "the-key-of-the-deployment"
_CERTIFICATE = """openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256
-subj /CN=proxy -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt"""


class Proxy(NamedTuple):
    plain_url: str
    tls_url: str
    certificate: str

    @property
    def trust(self):
        return ssl.create_default_context(cadata=self.certificate)


@contextlib.contextmanager
def proxy_for(nginx, plan, engine_port, engine_key):
    """`nginx` is the folder that it is installed in."""
    with contextlib.ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory()))
        # nginx cannot choose a port, but it takes over sockets that are listed in NGINX.
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        plain, tls = (f"127.0.0.1:{listener.getsockname()[1]}" for listener in listeners)
        text = next(file.text for file in host_files(plan) if file.path.endswith("nginx.conf"))
        moved = dict.fromkeys(("/etc/infer", "/run/infer", "/var/lib/infer/nginx"), str(folder))
        moved |= {"user nginx;": "user root;" * (os.geteuid() == 0), "listen 443": f"listen {tls}"}
        moved |= {f"listen 127.0.0.1:{PLAIN_PORT} ": f"listen {plain} "}
        moved |= {f"server 127.0.0.1:{ENGINE_PORT};": f"server 127.0.0.1:{engine_port};"}
        for old, new in moved.items():
            assert old in text
            text = text.replace(old, new)
        (folder / "nginx.conf").write_text(text)
        keys = {"key": KEY, "bearer": f"Bearer {KEY}", "engine": f"Bearer {engine_key}"}
        (folder / "key.conf").write_text("".join(f'set ${k} "{v}";\n' for k, v in keys.items()))
        subprocess.run(_CERTIFICATE.split(), cwd=folder, check=True, capture_output=True)
        for listener in listeners:
            listener.setblocking(False)
        numbers = [listener.fileno() for listener in listeners]
        process = subprocess.Popen(
            [nginx / "sbin/nginx", "-e", "stderr", "-c", folder / "nginx.conf"],
            env={"NGINX": "".join(f"{number};" for number in numbers)},
            pass_fds=numbers,
        )
        held.callback(process.wait)
        held.callback(process.terminate)
        until(lambda: (folder / "nginx.pid").exists() or process.poll() is not None)
        assert process.poll() is None
        yield Proxy(f"http://{plain}", f"https://{tls}", (folder / "tls.crt").read_text())
