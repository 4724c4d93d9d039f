"""One file of the input, unpacked and on this machine."""

from pathlib import Path, PurePath
from typing import NamedTuple

from infer_cli.errors import BadInput

MAX_EXPANSION, ALWAYS_UNPACKED = 500, 32 << 20
START_BYTES = 4096
GZIP = b"\x1f\x8b"


def suffix_of(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


class InputFile(NamedTuple):
    name: str
    path: Path
    in_folder: bool = False
    """Whether the input is a folder. `name` is then relative to it."""
    kind: str = ""
    """For a file of a folder, the suffix that its content would ordinarily have."""
    flaw: str | None = None
    """Why its row fails, if it does. The file is then not opened."""

    @property
    def suffix(self) -> str:
        return self.kind or suffix_of(self.name)

    def is_empty_part(self) -> bool:
        """Say whether it is the empty file that Spark and Hive leave for a task with no rows."""
        return self.kind in (".csv", ".tsv") and not self.path.stat().st_size

    def start(self) -> bytes:
        with self.path.open("rb") as stream:
            return stream.read(START_BYTES)


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > max(ALWAYS_UNPACKED, packed * MAX_EXPANSION):
        raise BadInput(
            f"{name} unpacks to over {MAX_EXPANSION} times its size, which is the limit.",
            "If you trust it, give its rows as a file that is not compressed.",
        )
