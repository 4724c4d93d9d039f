"""Keep what a batch writes from being open to more people than its input is."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_Group = tuple[int, bytes]


def _group_of(file: Path, found: os.stat_result) -> _Group:
    """Those to whom a mode's group bits apply: the file's group, and any users in its ACL."""
    with suppress(OSError):
        if sys.platform == "linux":
            return found.st_gid, os.getxattr(file, "system.posix_acl_access")
    return found.st_gid, b""


class Permissions(NamedTuple):
    """What users other than the owner may do. By default, nothing."""

    bits: int = 0
    """Those of a file's mode that let its group and others read and write."""
    group: _Group | None = None

    @classmethod
    def of(cls, file: Path) -> "Permissions":
        """Of a file or a folder. Anything else, such as a pipe, counts as private."""
        try:
            found = file.stat()
        except OSError:
            return cls()
        bits = found.st_mode & 0o066
        if stat.S_ISDIR(found.st_mode):
            bits &= (found.st_mode & 0o011) * 0o6  # only for those who may enter it
        elif not stat.S_ISREG(found.st_mode):
            return cls()
        return cls(bits, _group_of(file, found))

    def _bits_for(self, group: _Group | None) -> int:
        """Another group may do only what everyone may."""
        return self.bits if group == self.group else (self.bits & self.bits >> 3) * 0o11

    def within(self, other: "Permissions") -> "Permissions":
        return Permissions(self.bits & other._bits_for(self.group), self.group)

    def _narrow(self, path: Path) -> None:
        found = path.stat()
        allowed = self._bits_for(_group_of(path, found))
        if stat.S_ISDIR(found.st_mode):
            allowed |= (allowed & 0o044) >> 2
        if excess := found.st_mode & 0o077 & ~allowed:
            path.chmod(stat.S_IMODE(found.st_mode) & ~excess)

    def narrow(self, path: Path) -> None:
        """Take away whatever more a file, or a folder and all in it, allows."""
        # Some disks have no modes, and only a file's owner may change its mode.
        with suppress(FileNotFoundError, PermissionError):
            for each in [path, *path.rglob("*")] if path.is_dir() else [path]:
                self._narrow(each)

    def give(self, draft: Path, replaced: Path) -> None:
        """A draft gets the mode of what it replaces, or else the usual one, within these."""
        allowed = self
        if replaced.exists():
            allowed = self.within(Permissions.of(replaced))
            with suppress(PermissionError):
                draft.chmod(stat.S_IMODE(replaced.stat().st_mode) | 0o600)
        allowed.narrow(draft)
