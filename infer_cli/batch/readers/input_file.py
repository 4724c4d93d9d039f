"""One file of the input, unpacked and on this machine."""

from pathlib import Path, PurePath
from typing import NamedTuple

from infer_cli.errors import BadInput

MAX_EXPANSION, ALWAYS_UNPACKED = 500, 32 << 20


def suffix_of(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix


class InputFile(NamedTuple):
    name: str
    path: Path
    in_folder: bool = False
    """Whether the input is a folder. `name` is then relative to it."""

    @property
    def suffix(self) -> str:
        return suffix_of(self.name)

    def start(self) -> bytes:
        with self.path.open("rb") as stream:
            return stream.read(4096)


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > max(ALWAYS_UNPACKED, packed * MAX_EXPANSION):
        raise BadInput(
            f"{name} unpacks to over {MAX_EXPANSION} times its size, which is the limit.",
            "If you trust it, give its rows as a file that is not compressed.",
        )
