"""Which rows of an output a run is about, and what it asks of them."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from infer_cli.batch.storage import is_remote
from infer_cli.errors import flag
from infer_cli.hashing import fingerprint

Recipe = dict[str, str]
"""What decides the answers: the model, and a hash of each option that was set, by its name."""
_PARTITION = re.compile(r"[^=\\]+=[^\\]*")


class Scope(NamedTuple):
    """The rows and options of a run. Jobs and journals hold it, so it is a stored format."""

    root: str = ""
    """The address of the whole input. It is empty for stdin and for Python data."""
    part: str = ""
    """The file, or the folder with its slash, that this run reads of `root`. Empty for all."""
    trial: str = ""
    """Such as "--limit 5", if the run takes only some of the rows that it reads."""
    options: Recipe | None = None
    skipped: dict[str, int] = {}  # noqa: RUF012 - it is never changed
    """The rows of each partition that is not read, because the output has it as it is."""

    def covers(self, name: str) -> bool:
        """Say whether this run reads that file or folder of `root`."""
        if self.skipped and partition_of(name) in self.skipped:
            return False
        return name.startswith(self.part) if self.part[-1:] in "/" else name == self.part

    def recipe(self, model: str) -> Recipe:
        return {"model": model, **(self.options or {})}


def hashed(options: Mapping[str, object]) -> Recipe:
    """Hash each option that is set. A prompt may be private, so it is never stored."""
    return {name: fingerprint(repr(value)) for name, value in options.items() if value is not None}


def differences(one: Recipe, other: Recipe) -> str:
    """Name the options in which two recipes differ, such as "--model and --prompt"."""
    names = sorted(name for name in one.keys() | other.keys() if one.get(name) != other.get(name))
    return " and ".join(map(flag, names))


def address_of(place: str) -> str:
    return place.rstrip("/") if is_remote(place) else Path(os.path.realpath(place)).as_posix()


def partition_of(file: str) -> str:
    """Return the partition in a file's name, such as year=2026/."""
    return "".join(f"{step}/" for step in file.split("/")[:-1] if _PARTITION.fullmatch(step))


def root_and_part(
    source: str, is_folder: bool, output: str, known: Iterable[str]
) -> tuple[str, str]:
    """Split an input's address into the whole that it belongs to, and its part of that.

    The whole is a `known` root that holds it, or else the table of which it is a partition. A file
    in a partition counts as a part only if the output is a folder.
    """
    whole = address_of(source)
    root = next((root for root in known if root and whole.startswith(f"{root}/")), None)
    if root is None:
        steps, taken = whole.split("/"), address_of(output).split("/")
        end = last = len(steps) - (not is_folder)
        while end and _PARTITION.fullmatch(steps[end - 1]) and steps[end - 1] not in taken:
            end -= 1
        is_part = end < last and (is_folder or output.endswith("/"))
        root = ("/".join(steps[:end]) if is_part else "") or whole
    part = whole[len(root) + 1 :]
    return root, f"{part}/" if part and is_folder else part
