"""One host as a QEMU guest, whose network is closed but for the rig's own loopback ports."""

import contextlib
import io
import os
import re
import shutil
import socket
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.rig.host.relay import Relay
from tests.rig.host.sandbox import METADATA_PORT, Metadata
from tests.rig.samples import machine
from tests.rig.serving import Server, until
from tests.vm.image import run

HELPER_PORT = 8170


class Helper(Server):
    """Runs the AWS CLI for the guest, and gives its sshd the keys of Instance Connect."""

    def __init__(self, program, environment, keys):
        self.program, self.environment, self.keys = program, environment, keys
        super().__init__()

    def answer(self, request):
        if request.path == "/keys":
            return request.send(200, self.keys.read_text())
        *words, given = request.body().decode().split("\0")
        words = ["file://given" if word.startswith("file://") else word for word in words]
        if "get-object" in words:
            words[-1] = "file"
        with tempfile.TemporaryDirectory() as name, io.BytesIO() as packed:
            (folder := Path(name)).joinpath("given").write_text(given)
            with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
                how = {"cwd": folder, "env": self.environment, "stdout": out, "stderr": err}
                status = subprocess.run([self.program, *words], **how).returncode
            (folder / "status").write_text(str(status))
            with tarfile.open(fileobj=packed, mode="w") as archive:
                archive.add(folder, ".")
            return request.send(200, packed.getvalue())


class Guest:
    """It stands where `Hosts` would put a `Sandbox`."""

    image = None

    def __init__(
        self, parts, user_data, *, instance_type, ports, access_key, lookup, source, faults
    ):
        self.access_key, self.faults = access_key, faults
        self.io, self.held = Path(tempfile.mkdtemp(prefix="guest-")), contextlib.ExitStack()
        account = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        account["AWS_ACCESS_KEY_ID"] = access_key
        helper = Helper(parts.aws_cli / "bin/aws", account, self.io / "authorized_keys")
        routes = {
            METADATA_PORT: self.held.enter_context(Metadata(lookup)).server_port,
            HELPER_PORT: self.held.enter_context(helper).server_port,
            **{port: port for port in ports},
        }
        settings = {
            "ports": ",".join(map(str, routes)),
            "cpu": machine.cpu_flags(instance_type).replace(" ", ","),
            "fault": faults.get("build", ""),
        }
        booting = "root=/dev/vda rw console=ttyS0 quiet mitigations=off "
        words = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "1536"]
        words += ["-display", "none", "-serial", f"file:{self.io}/console"]
        words += ["-monitor", f"unix:{self.io}/monitor,server,nowait"]
        words += ["-kernel", self.image / "kernel", "-initrd", self.image / "initrd"]
        words += ["-append", booting + " ".join(f"rig.{k}={v}" for k, v in settings.items())]
        words += [*self.disks(user_data, faults.get("local_disks", 0)), *self.network(routes)]
        self.process = subprocess.Popen(words, stdin=subprocess.DEVNULL)
        for inside, outside in self.forwarded_ports().items():
            name = {443: "proxy", 22: "ssh"}[inside]
            self.held.callback(Relay(f"{self.io}/{name}.sock", ("127.0.0.1", outside)).close)

    def disks(self, user_data, local):
        """A blank EBS volume comes first, where a careless boot would take it for its own."""
        (self.io / "user-data").write_text(user_data)
        (self.io / "meta-data").write_text("instance-id: guest\n")
        seed = [self.io / name for name in ("seed", "user-data", "meta-data")]
        run("genisoimage", "-quiet", "-V", "cidata", "-r", "-J", "-o", *seed)
        run(
            "qemu-img",
            "create",
            "-qf",
            "qcow2",
            "-Fraw",
            "-b",
            self.image / "disk",
            self.io / "root",
        )
        words = ["-drive", f"file={self.io}/root,if=virtio,cache=unsafe"]
        words += ["-drive", f"file={self.io}/seed,if=virtio,format=raw,readonly=on"]
        for name in ["ebs", *(f"local{number}" for number in range(local))]:
            with (self.io / name).open("w") as blank:
                blank.truncate(1 << 30)
            words += ["-drive", f"file={self.io}/{name},if=none,id={name},format=raw,cache=unsafe"]
            words += ["-device", f"nvme,drive={name},serial={name}"]
        return words

    def network(self, routes):
        rules = [f"hostfwd=tcp:127.0.0.1:0-:{port}" for port in (443, 22)]
        rules += [
            f"guestfwd=tcp:10.0.2.100:{inside}-cmd:socat - TCP:127.0.0.1:{outside}"
            for inside, outside in routes.items()
        ]
        closed = f"user,id=net,restrict=on,{','.join(rules)}"
        return ["-netdev", closed, "-device", "virtio-net-pci,netdev=net"]

    def forwarded_ports(self):
        with socket.socket(socket.AF_UNIX) as monitor:
            until(lambda: not monitor.connect_ex(f"{self.io}/monitor"))
            monitor.sendall(b"info usernet\n")
            told, pattern = "", r"HOST_FORWARD\] +\d+ +127.0.0.1 +(\d+) +\S+ +(\d+) "
            while len(found := re.findall(pattern, told)) < 2:
                told += monitor.recv(4096).decode()
        return {int(inside): int(outside) for outside, inside in found}

    @property
    def powered_off(self):
        return self.process.poll() is not None

    def logs(self):
        """A host whose boot has failed is first given time to power off by itself."""
        if self.faults.get("powers_off"):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(180)
        return (self.io / "console").read_text(errors="replace")

    def destroy(self):
        self.process.kill()
        self.process.wait()
        self.held.close()
        shutil.rmtree(self.io)
