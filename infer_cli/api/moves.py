"""Notes of the deployments and jobs that went to a fallback region, so that later commands on
this machine find them with no flag. This is a stored format.
"""

import json
from pathlib import Path
from typing import Literal, NamedTuple

from infer_cli import paths
from infer_cli.hashing import fingerprint
from infer_cli.runtime.parameters import stored_object

FORMAT = 1
Kind = Literal["deployment", "job"]


class Move(NamedTuple):
    name: str
    region: str
    stack_id: str | None = None
    """Tells the deployment from a later one that has taken its name."""


class Moves(NamedTuple):
    """Those of one kind, away from one region, with one profile."""

    kind: Kind
    home: str
    profile: str | None

    @property
    def _folder(self) -> Path:
        return paths.home() / "moved" / f"{self.home}-{fingerprint(self.profile)}" / self.kind

    def all(self) -> list[Move]:
        notes = (
            stored_object(f.read_text("utf-8", "replace")) for f in self._folder.glob("*.json")
        )
        whole = (n for n in notes if n.get("version") == FORMAT and n.keys() >= {*Move._fields})
        return sorted(Move(*(note[field] for field in Move._fields)) for note in whole)

    def note(self, move: Move) -> None:
        if move.region == self.home:
            self.forget(move.name)
        else:
            text = json.dumps({"version": FORMAT, **move._asdict()})
            paths.write_private(self._folder / f"{move.name}.json", text)

    def forget(self, name: str) -> None:
        (self._folder / f"{name}.json").unlink(missing_ok=True)
