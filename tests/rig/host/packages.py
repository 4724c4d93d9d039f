"""A stand-in for dnf, inside the sandbox.

A package links Amazon Linux's version of its programs, or else this machine's, or stand-ins.
"""

import subprocess
import sys
from pathlib import Path

CALLS = Path("/rig/io/dnf.calls")
_GCC = "/rig/toolchain/bin/x86_64-conda-linux-gnu-"
_REAL = {
    "gcc14": {"gcc14-gcc": f"{_GCC}gcc", **{n: _GCC + n for n in ("as", "ld", "ar", "ranlib")}},
    "gcc14-c++": {"gcc14-g++": f"{_GCC}g++"},
    "cmake": {"cmake": "/rig/toolchain/bin/cmake"},
    "git": {"git": "git", "git-upload-pack": "git-upload-pack"},
    "gawk": {"awk": "mawk"},
    "python3.11": {"python3.11": "python3"},
    "shadow-utils": {"useradd": "../sbin/useradd"},
    "util-linux": {"taskset": "taskset"},
    "nginx": {"../sbin/nginx": "/rig/nginx/sbin/nginx"},
    **{n: {n: n} for n in ("grep", "gzip", "make", "numactl", "openssl", "sed", "tar")},
    "ec2-instance-connect": {},
    "python3-pip": {},
    "python3.11-pip": {},
}
_STOOD_IN = {
    "awscli-2": {"aws": "resident_aws.py call"},
    "sudo": {"sudo": "sudo.py"},
    "docker": {"docker": "standins.py docker"},
    "procps-ng": {"sysctl": "standins.py sysctl"},
    "util-linux": {name: f"disks.py {name}" for name in ("blkid", "mount", "mountpoint")},
    "xfsprogs": {"mkfs.xfs": "disks.py mkfs"},
    "mdadm": {"mdadm": "disks.py mdadm"},
}


def launcher(words):
    return f'#!/bin/sh\nexec /usr/bin/python3 -BS /rig/code/host/{words} "$@"'


def install(name):
    if name not in _REAL and name not in _STOOD_IN:
        sys.exit(f"Error: Unable to find a match: {name}")
    for program, real in _REAL.get(name, {}).items():
        if not (link := Path("/usr/bin", program)).is_symlink():
            link.symlink_to(Path("/outside/usr/bin", real))
    for program, words in _STOOD_IN.get(name, {}).items():
        Path("/usr/bin", program).write_text(launcher(words))
        Path("/usr/bin", program).chmod(0o755)
    if name == "python3.11-pip":
        Path("/usr/bin/pip3.11").write_text('#!/bin/sh\nexec python3.11 -B /rig/site/pip "$@"')
        Path("/usr/bin/pip3.11").chmod(0o755)
    if name == "nginx":
        subprocess.run(["useradd", "--system", "nginx"], capture_output=True)


def dnf(words, settings):
    verb, *names = (word for word in words if not word.startswith("-"))
    if (verb, names) == ("clean", ["packages"]):
        return
    if verb != "install" or "-y" not in words:
        sys.exit("Operation aborted.")
    with CALLS.open("a") as calls:
        calls.write("x")
    if "--disablerepo=*" not in words and settings["gpu"]:
        sys.exit("Error: Failed to download metadata for repo 'cuda-amzn2023-x86_64': 404")
    if "--disablerepo=*" in words and "--enablerepo=amazonlinux" not in words:
        sys.exit("Error: There are no enabled repositories")
    if CALLS.stat().st_size <= settings["dnf_failures"]:
        sys.exit("Error: Failed to download metadata for repo 'amazonlinux'")
    if "curl" in names:
        sys.exit("Error: package curl-minimal conflicts with curl")
    if "docker" in names and settings["gpu"]:
        sys.exit("Error: docker conflicts with the one in this image")
    for name in names:
        install(name)
