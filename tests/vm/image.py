"""The guest's disk: Debian 12, which has systemd 252 as Amazon Linux 2023 does."""

import re
import shutil
import subprocess
from pathlib import Path

from infer_cli.engines.llamacpp import binaries
from tests.rig.parts import CACHE, PACKAGED_SOURCE, once, really

HERE = Path(__file__).parent
PACKAGES = """apparmor cloud-init curl dbus docker.io git libgomp1 linux-image-cloud-amd64 mawk
mdadm nginx numactl openssh-server procps socat sudo systemd-sysv udev xfsprogs"""
SETUP = """
useradd -m -s /bin/bash -p '*' ec2-user
systemctl mask nginx apt-daily.timer apt-daily-upgrade.timer serial-getty@ttyS0 e2scrub_reap
systemctl disable docker.service containerd.service
systemctl enable systemd-networkd systemd-networkd-wait-online rig-prepare
sed -i '1s/python3$/python3.11/' /usr/bin/cloud-init
ln -sf /rig/python/bin/python3 /usr/bin/python3
echo '127.0.0.1 localhost' >/etc/hosts
"""
_PLAIN_CPU = [f"-DGGML_{name}=OFF" for name in ("NATIVE", "AVX", "AVX2", "FMA", "F16C", "BMI2")]


def run(*words):
    subprocess.run(list(map(str, words)), check=True)


def _engine():
    """The pinned llama.cpp, without the instructions that QEMU lacks or emulates slowly."""
    target = CACHE / f"engines/plain-{binaries.BUILD_NUMBER}/llama-server"
    words = ["bash", str(binaries.RECIPE), str(target.parent), PACKAGED_SOURCE, *_PLAIN_CPU]
    words.append("-DCMAKE_CXX_FLAGS_RELEASE=-O0")  # the arithmetic is in C, and stays optimised
    return really(lambda machine: machine.compile("llama.cpp", target, words))


def _debian(folder):
    included = ",".join(PACKAGES.split())
    run(
        "mmdebstrap",
        "--quiet",
        "--variant=apt",
        f"--include={included}",
        "bookworm",
        folder / "root",
    )


def _container(engine, folder):
    shutil.copytree(HERE / "container", folder)
    shutil.copy(engine, folder)
    shutil.copy("/bin/dash", folder / "bin/sh")
    for library in re.findall(r"/\S+", subprocess.check_output(["ldd", engine], text=True)):
        (copy := folder / library.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)


def build(parts, folder):
    """Leaves `disk`, `kernel` and `initrd` in the folder."""
    root, engine = folder / "root", _engine()
    run("cp", "-a", once(CACHE / "vm-debian-1", _debian) / "root", root)
    run("cp", "-r", f"{HERE}/root/.", root)
    shutil.copytree(parts.python39, root / "rig/python", symlinks=True)
    shutil.copy(engine, root / "rig")
    _container(engine, folder / "container")
    run("tar", "-cf", root / "rig/container.tar", "-C", folder / "container", ".")
    run("chroot", root, "sh", "-ec", SETUP)
    for name, pattern in (("kernel", "vmlinuz-*"), ("initrd", "initrd.img-*")):
        shutil.copy(next((root / "boot").glob(pattern)), folder / name)
    return root


def pack(root, source):
    """The source is that of the engine, which a boot fetches with git."""
    shutil.copytree(source, root / "rig/source")
    run("mke2fs", "-q", "-t", "ext4", "-d", root, root.with_name("disk"), "6G")
    shutil.rmtree(root)
