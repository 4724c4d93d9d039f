"""Stand-ins for the programs that prepare disks, inside the sandbox. The virtual machine of
tests/vm runs the real ones.

usage: disks.py PROGRAM [ARGUMENT...]
"""

import argparse
import json
import sys
from pathlib import Path

SIGNATURES, MOUNTS = Path("/rig/io/disks.json"), Path("/run/mounts")


def _signatures():
    return json.loads(SIGNATURES.read_text()) if SIGNATURES.exists() else {}


def _sign(device, kind, label):
    model = Path("/sys/block", Path(device).name, "device/model")
    if model.exists() and "Elastic Block Store" in model.read_text():
        sys.exit(f"{device}: Device or resource busy")
    SIGNATURES.write_text(json.dumps(_signatures() | {device: {"TYPE": kind, "LABEL": label}}))


def _parsed(words, switches, valued):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in switches.split():
        parser.add_argument(name, action="store_true")
    for name in valued.split():
        parser.add_argument(name)
    parser.add_argument("places", nargs="*")
    return parser.parse_args(words)


def blkid(*words):
    asked = _parsed(words, "--probe", "--output --match-tag")
    print(_signatures().get(asked.places[0], {}).get(asked.match_tag) or sys.exit(2))


def mkfs(*words):
    asked = _parsed(words, "-q -f -K", "-L")
    _sign(asked.places[0], "xfs", asked.L)


def mdadm(*words):
    asked = _parsed(words, "--run", "--create --assemble --stop --level --raid-devices --name")
    if asked.create and int(asked.raid_devices) != len(asked.places):
        sys.exit("mdadm: You haven't given enough devices")
    for device in asked.places:
        if asked.create:
            _sign(device, "linux_raid_member", f"host:{asked.name}")
        elif _signatures().get(device, {}).get("TYPE") != "linux_raid_member":
            sys.exit(f"mdadm: no recogniseable superblock on {device}")


def mount(*words):
    asked = _parsed(words, "--bind", "-o")
    device, folder = asked.places
    if asked.bind:  # a link serves as well, for all that the boot does with it
        Path(folder).rmdir()
        return Path(folder).symlink_to(device)
    if _signatures().get(device, {}).get("TYPE") != "xfs" or not Path(folder).is_dir():
        sys.exit(f"mount: {folder}: wrong fs type, or the mount point does not exist")
    return MOUNTS.write_text(folder)


def mountpoint(*words):
    sys.exit(0 if MOUNTS.exists() and MOUNTS.read_text() == words[-1] else 32)


if __name__ == "__main__":
    programs = {program.__name__: program for program in (blkid, mkfs, mdadm, mount, mountpoint)}
    programs[sys.argv[1]](*sys.argv[2:])
