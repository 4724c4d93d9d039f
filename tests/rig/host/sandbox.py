"""One host: its own root, processes and network, under bubblewrap."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pip
import psutil

from tests.rig.host.packages import launcher
from tests.rig.host.relay import Relay
from tests.rig.samples import machine
from tests.rig.serving import Server, until

METADATA_PORT = 8169
# What any image has before a package is installed: bash, coreutils, curl, systemd, dnf and sshd.
IMAGE = """base64 basename bash cat chmod cp curl cut dirname env getconf id install ln mkdir mv rm
sh sleep ssh-keygen tail touch tr tty uname"""
STANDINS = ("dnf", "systemctl", "journalctl", "poweroff", "udevadm")
# The fault `bare` leaves these out too.
USUAL_PACKAGES = ("awscli-2", "openssl", "shadow-utils", "sudo", "util-linux", "procps-ng")
CAPABILITIES = "CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETGID SETUID"
# bubblewrap shares this machine's own device nodes, whose mode and owner root could change. In a
# private mount namespace, this makes them read-only first. They can still be read and written.
PROTECT_DEVICES = """
for name in null zero full random urandom tty; do
  mount --no-mtab --bind -o ro /dev/$name /dev/$name
done
exec "$@" </dev/null
"""

ETC = {
    "passwd": "root:x:0:0::/root:/bin/bash\nec2-user:*:1000:1000::/home/ec2-user:/bin/bash\n",
    "group": "root:x:0:\nec2-user:x:1000:\n",
    "login.defs": "USERGROUPS_ENAB yes\n",
    "hosts": "127.0.0.1 localhost\n",
    "ssh/sshd_config": "ListenAddress 127.0.0.1\nAuthorizedKeysFile /rig/io/authorized_keys\n"
    "StrictModes no\nPidFile none\nPasswordAuthentication no\nLogLevel ERROR\n",
}


class Metadata(Server):
    """IMDSv2: nothing is told without a token."""

    def __init__(self, lookup):
        self.lookup = lookup
        super().__init__()

    def answer(self, request):
        if (request.command, request.path) == ("PUT", "/latest/api/token"):
            asked = "X-aws-ec2-metadata-token-ttl-seconds" in request.headers
            return request.send(200 if asked else 400, "token")
        if request.headers.get("X-aws-ec2-metadata-token") != "token":
            return request.send(401)
        value = self.lookup(request.path.removeprefix("/latest/meta-data/"))
        return request.send(200, value) if value else request.send(404)


class Sandbox:
    def __init__(
        self, parts, user_data, *, instance_type, ports, access_key, lookup, source, faults
    ):
        """`ports` are the outside loopback ports that it may reach, the emulator's first."""
        self.access_key = access_key
        self.parts, self.source, self.faults = parts, source, faults
        self.folder = Path(tempfile.mkdtemp(prefix="host-"))  # short, for the sockets' sake
        self.root, self.io = self.folder / "root", self.folder / "io"
        self.io.mkdir()
        self.process, self.gpu = None, instance_type.startswith("g")
        self.held = contextlib.ExitStack()
        metadata = self.held.enter_context(Metadata(lookup))
        routes = {METADATA_PORT: metadata.server_port} | {port: port for port in ports}
        for inside, outside in routes.items():
            self.held.callback(Relay(f"{self.io}/{inside}.sock", ("127.0.0.1", outside)).close)
        settings = {
            "ports": list(routes),
            "gpu": self.gpu,
            "ollama": str(parts.ollama),
            "vllm": self.gpu and str(parts.vllm),
            "aws_python": str(parts.aws_cli / "bin/python3"),
            "dnf_failures": 0,
            "installed": [] if faults.get("bare") else USUAL_PACKAGES,
            "aws": {
                "AWS_ACCESS_KEY_ID": access_key,
                "AWS_SECRET_ACCESS_KEY": "testing",
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports[0]}",
            },
            **faults,
        }
        (self.io / "settings.json").write_text(json.dumps(settings))
        (self.io / "clock").write_text("0")
        (self.io / "clock.confirmed").touch()
        self.make_root(user_data)
        self.make_hardware(faults.get("cpu_flags", machine.cpu_flags(instance_type)))
        (self.io / "run-user-data").touch()
        self.power_on()

    def script(self, path, text):
        (self.root / path).write_text(text)
        (self.root / path).chmod(0o755)

    def make_root(self, user_data):
        for folder in (
            "usr/bin",
            "usr/sbin",
            "etc/systemd/system",
            "var/lib",
            "var/log",
            "root",
            "etc/ssh",
            "opt",
            "home/ec2-user",
        ):
            (self.root / folder).mkdir(parents=True)
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.root / name).symlink_to(f"usr/{name}")
        for name in IMAGE.split():
            real = Path(shutil.which(name, path="/usr/bin:/usr/sbin")).resolve()
            (self.root / "usr/bin" / name).symlink_to(f"/outside{real}")
        (self.root / "rig").mkdir()
        (self.root / "rig/toolchain").symlink_to(self.parts.toolchain)
        python = self.parts.python39 / "bin/python3"
        (self.root / "usr/bin/python3").symlink_to(python)
        for name in (*STANDINS, *["docker"] * self.gpu):
            self.script(f"usr/bin/{name}", launcher(f"standins.py {name}"))
        self.script("usr/bin/sync", "#!/bin/sh")  # the real one flushes this machine's disks
        self.script("var/lib/user-data", user_data)
        for name, text in ETC.items():
            (self.root / "etc" / name).write_text(text)

    def make_hardware(self, flags):
        cores = [(cpu,) for cpu in sorted(os.sched_getaffinity(0))[: self.faults.get("cores", 4)]]
        machine.write_topology(self.root / "sys/devices/system", [(0, 128, cores)])
        (self.root / "sys/kernel/mm/transparent_hugepage").mkdir(parents=True)
        # The root volume is not always the first disk.
        models = ["Amazon EC2 NVMe Instance Storage"] * self.faults.get("local_disks", self.gpu)
        for number, model in enumerate([*models, "Amazon Elastic Block Store"]):
            (device := self.root / f"sys/block/nvme{number}n1/device").mkdir(parents=True)
            (device / "model").write_text(f"{model:40}\n")
        real = "".join(re.findall(r"(?s).*?\n\n", Path("/proc/cpuinfo").read_text())[: len(cores)])
        (self.io / "cpuinfo").write_text(
            re.sub(r"(?m)^(flags|Features)\b.*", rf"\1 : {flags}", real)
        )

    def power_on(self):
        shared = [f"/usr/{name}" for name in ("lib", "lib64", "libexec", "share", "include")]
        binds = {
            path: path
            for path in (
                *shared,
                self.parts.python39,
                self.parts.aws_cli,
                self.parts.ollama.parents[1],
                self.parts.toolchain,
                *([self.parts.vllm] if self.gpu else []),
            )
        }
        binds |= {
            "/outside/usr": "/usr",
            "/rig/code": Path(__file__).parents[1],
            "/rig/llama-server": self.parts.engine,
            "/rig/site/pip": Path(pip.__file__).parent,
            "/rig/source": self.source,
            "/rig/nginx": self.parts.nginx,
            "/proc/cpuinfo": self.io / "cpuinfo",
        }
        command = ["unshare", "--mount", "--propagation", "private", "sh", "-ec", PROTECT_DEVICES]
        command += [
            "sh",
            "bwrap",
            "--die-with-parent",
            "--new-session",
            "--clearenv",
            "--cap-drop",
            "ALL",
        ]
        command += [f"--unshare-{kind}" for kind in ("net", "pid", "ipc", "uts")]
        for capability in CAPABILITIES.split():
            command += ["--cap-add", f"CAP_{capability}"]
        command += ["--bind", self.root, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/run"]
        command += ["--perms", "1777", "--tmpfs", "/tmp", "--dir", "/rig", "--dir", "/outside"]
        command += ["--bind", self.io, "/rig/io"]
        for inside, outside in binds.items():
            for parent in Path(inside).parents[-2::-1]:  # left to bubblewrap, they would be private
                command += ["--dir", parent]
            command += ["--ro-bind-try", outside, inside]
        if size := self.faults.get("disk_bytes"):
            command += ["--size", str(size), "--tmpfs", "/var/lib/infer/models"]
        command += ["/usr/bin/python3", "-B", "/rig/code/host/standins.py", "power_on"]
        with (self.io / "console").open("a") as console:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=console, stderr=console
            )

    def processes(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def commands(self):
        found = {}
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                found[process] = process.cmdline()
        return found

    def process_with(self, word):
        return next((process for process, words in self.commands().items() if word in words), None)

    def cut_power(self):
        if self.process.poll() is None:
            inside = self.processes()
            self.process.kill()
            self.process.wait()
            until(lambda: not any(_runs(process) for process in inside))

    def run_user_data_again(self):
        (self.io / "run-user-data").touch()
        until(lambda: not (self.io / "run-user-data").exists())
        return int((self.io / "user-data.status").read_text())

    def add_faults(self, **faults):
        """They affect the stand-ins that start from now on."""
        file = self.io / "settings.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | faults))

    def advance_clock(self, seconds):
        """Give the lifecycle service's new time, once it has acted on it."""
        ahead = int((self.io / "clock").read_text()) + seconds
        (self.io / "clock").write_text(str(ahead))
        until(lambda: (self.io / "clock.confirmed").read_text() == str(ahead))
        return time.time() + ahead

    @property
    def powered_off(self):
        return (self.io / "off").exists()

    def logs(self):
        files = [self.io / "console", *sorted(self.root.glob("var/log/units/*"))]
        return "\n".join(f"--- {file.name}\n{file.read_text(errors='replace')}" for file in files)

    def destroy(self):
        self.cut_power()
        self.held.close()
        shutil.rmtree(self.folder)


def _runs(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
