"""What a batch needs of S3. The command line supplies it."""

from pathlib import Path
from typing import Protocol


class Store(Protocol):
    def look(self, url: str) -> tuple[str, str | None] | None:
        """The object's version and the hash that `put` noted on it, if the object exists."""

    def under(self, url: str) -> list[str]:
        """The names of the objects below `url`, which ends in a slash, relative to it."""

    def fetch(self, url: str, path: Path) -> None: ...

    def start(self, url: str, size: int) -> bytes:
        """The object's first bytes."""

    def check_writable(self, url: str) -> None: ...

    def put(self, url: str, path: Path, sha256: str, replacing: str | None) -> None:
        """Fails unless the object is at the version `replacing`, or for None does not exist."""

    def delete(self, url: str) -> None: ...


def is_remote(place: str) -> bool:
    return place.lower().startswith("s3://")
