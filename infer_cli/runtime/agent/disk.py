"""Mount a GPU host's instance store, which some images mount themselves and some leave blank."""

from __future__ import annotations

import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from infer_cli.errors import StepError
from infer_cli.runtime.agent.host import Host, output

MODEL = "Amazon EC2 NVMe Instance Storage"
LABEL = "infer"
STRIPE = "/dev/md/infer"
IMAGES_TURN_SECONDS = 60


class BlockDevice(NamedTuple):
    path: str
    holders: tuple[str, ...]  # the arrays and volumes that are built on it
    partitioned: bool


def instance_store(block: Path) -> list[BlockDevice]:
    """Find the instance store's disks by their model. Names and order can change at any boot."""
    found = []
    for disk in sorted(block.glob("nvme*")):
        model = disk / "device/model"
        if model.exists() and model.read_text().strip() == MODEL:
            holders = tuple(f"/dev/{holder.name}" for holder in disk.glob("holders/*"))
            found.append(BlockDevice(f"/dev/{disk.name}", holders, any(disk.glob("*/partition"))))
    return found


def _succeeds(*command: str) -> bool:
    return not subprocess.run(command, capture_output=True).returncode


def _tag(device: str, name: str) -> str:
    """Read a tag from the device itself with blkid. A blank device gives an empty one."""
    command = ["blkid", "--probe", "--output", "value", "--match-tag", name, device]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def _is_ours(disk: BlockDevice) -> bool:
    """Know our disk by its label. In an array, that follows a host's name and a colon."""
    return _tag(disk.path, "LABEL").rpartition(":")[2] == LABEL


def _is_blank(disk: BlockDevice) -> bool:
    return not (disk.holders or disk.partitioned or _tag(disk.path, "TYPE"))


def _stripe(disks: list[BlockDevice]) -> str:
    """Join the disks into one device. After a reboot, assemble the array that they hold."""
    paths = [disk.path for disk in disks]
    if len(disks) == 1:
        return paths[0]
    if not shutil.which("mdadm"):
        output("/opt/infer/install.sh", "mdadm")
    for array in {holder for disk in disks for holder in disk.holders}:
        output("mdadm", "--stop", array)  # udev may have assembled it, under any name
    if not (all(map(_is_ours, disks)) and _succeeds("mdadm", "--assemble", STRIPE, *paths)):
        level = ["--level=0", f"--raid-devices={len(paths)}", f"--name={LABEL}"]
        output("mdadm", "--create", STRIPE, "--run", *level, *paths)
    output("udevadm", "settle")
    return STRIPE


def _image_mounts(folder: str) -> bool:
    for _ in range(IMAGES_TURN_SECONDS):
        if _succeeds("mountpoint", "-q", folder):
            return True
        time.sleep(1)
    return False


def prepare(host: Host) -> None:
    """Mount the instance store, and format it if it is blank, as it is after a stop."""
    folder = host.config["local_disk"]
    if _succeeds("mountpoint", "-q", folder):
        return
    disks = instance_store(Path("/sys/block"))
    usable = [disk for disk in disks if _is_blank(disk) or _is_ours(disk)]
    if usable != disks and _image_mounts(folder):  # it may be at work on them now
        return
    if not usable:
        found = ", ".join(disk.path for disk in disks)
        raise StepError(
            f"The instance store ({found}) holds something else, and is not mounted at {folder}"
            if disks
            else f"This host has no instance store: no disk's model is {MODEL}"
        )
    device = _stripe(usable)
    Path(folder).mkdir(parents=True, exist_ok=True)
    mount = ("mount", "-o", "noatime", device, folder)
    if not (_tag(device, "LABEL") == LABEL and _succeeds(*mount)):
        print(f"Formatting {', '.join(disk.path for disk in usable)}.", flush=True)
        # -K skips discarding the blocks, which takes minutes and which AWS has done already.
        output("mkfs.xfs", "-q", "-f", "-K", "-L", LABEL, device)
        output(*mount)
