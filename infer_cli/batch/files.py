"""What is done to an output and to the files beside it. An output may be a folder."""

import hashlib
import os
import shutil
from itertools import count
from pathlib import Path


def files_under(folder: Path) -> dict[str, Path]:
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in found}


def sha256_of(path: Path) -> str:
    if path.is_dir():
        listed = (f"{name}\0{sha256_of(file)}" for name, file in files_under(path).items())
        return hashlib.sha256(os.fsencode("\n".join(listed))).hexdigest()
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def link_or_copy(path: str | Path, to: str | Path) -> None:
    try:
        os.link(path, to)
    except OSError:  # some disks have no links
        shutil.copy2(path, to)


def spare_name(path: Path, suffix: str) -> Path:
    """NAME.suffix, or NAME.suffix2 and so on if that is taken."""
    names = (path.with_name(f"{path.name}.{suffix}{n if n > 1 else ''}") for n in count(1))
    return next(name for name in names if not os.path.lexists(name))
