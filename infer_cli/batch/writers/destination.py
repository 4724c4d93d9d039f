"""Where the output and its journal go. No file or object of the user's is harmed."""

import glob
import hashlib
import json
import os
import re
import shutil
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePath
from typing import NamedTuple

from infer_cli import paths
from infer_cli.batch import manifest
from infer_cli.batch.journal import database
from infer_cli.batch.journal.store import Journal
from infer_cli.batch.protocol.request import Row
from infer_cli.batch.protocol.schema import Shape, leaves
from infer_cli.batch.scope import Recipe, address_of
from infer_cli.batch.storage import (
    Permissions,
    is_remote,
    link_or_copy,
    remove,
    scratch_folder,
    sha256_of,
    spare_name,
    sweep,
)
from infer_cli.batch.writers.base import Sink
from infer_cli.batch.writers.registry import FORMATS
from infer_cli.errors import BadInput, InferError
from infer_cli.http.replies import Json
from infer_cli.naming import MANIFEST_SUFFIX
from infer_cli.reporting import Reporter

ANOTHER = "Choose another output."
_CLAIMING = threading.Lock()


class Held(NamedTuple):
    """What is at the output now, or in one of its partitions."""

    mark: str
    """A hash of the content."""
    files: dict[str, str]
    """Each one's address in the order of its rows, with its version if it is in S3."""
    is_known: bool = True
    """Whether the journal wrote it. If not, it was edited or has lost its journal."""


def not_ours(name: str) -> BadInput:
    return BadInput(
        f"{name} exists, and this batch did not write it, or it was edited since.",
        "Move or delete it, and run the same command again. Or choose another output.",
    )


def is_same_file(output: Path, source: str) -> bool:
    try:
        given = os.fstat(0) if source == "-" else Path(source).stat()
        return os.path.samestat(output.stat(), given)
    except (OSError, ValueError):
        return False


def _looks_like_an_output(path: Path, suffix: str, fields: Mapping[str, Shape]) -> bool:
    """Say whether a file has our answer's columns, or the schema's `fields`, and then `error`.

    Each has a number if its name was taken, and the user may have added columns after them.
    """
    answers = [["embedding"], ["custom_id", "response"]]
    if suffix != ".jsonl":
        flat = [".".join(steps) for steps, _ in leaves(fields)]
        answers = [["embedding"], ["answer"], ["label", "confidence"], list(fields), flat]
    endings = (
        "".join(rf"\n{re.escape(name)}(_\d+)?" for name in [*names, "error"]) + "\n"
        for names in filter(None, answers)
    )
    with suppress(Exception):  # it may be any file, and each library has errors of its own
        header = "\n".join(["", *FORMATS[suffix].names(path), ""])
        return any(re.search(ending, header) for ending in endings)
    return False


def _open_privately(journal: Journal, path: Path, reporter: Reporter) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        journal.open(path, reporter)
    except OSError as error:
        raise InferError(
            f"The journal {path} cannot be written: {error.strerror}.",
            "Set INFER_CLI_HOME to a folder that you can write to.",
        ) from None


def _put_in_place(draft: Path, path: Path) -> None:
    with draft.open("rb+") as written:  # Windows flushes only what is open for writing
        os.fsync(written.fileno())
    draft.replace(path)


def _open_copy(journal: Journal, path: Path, copy: Path) -> None:
    database.copy(path, copy)
    journal.open(copy, Reporter(), copy_of=path)


class NoOutput:
    """A destination with only a journal, which is private and named after the input."""

    name, manifest, suffix, permissions = None, None, "", Permissions()

    def __init__(self, source: str | None) -> None:
        self._mark, self._turn = hashlib.sha256(), ""
        self._by_rows = source is None or source == "-" or Path(source).is_fifo()
        if source and not self._by_rows:
            self._mark.update(os.fsencode(source if is_remote(source) else Path(source).resolve()))

    def see(self, row: Row, from_template: bool) -> None:
        """Hash a row into the journal's name, if the input has no path to name it by."""
        if self._by_rows:
            self._mark.update(json.dumps(row.cells if from_template else row.request).encode())

    @property
    def journal(self) -> Path:
        return paths.home() / "batches" / f"{self._mark.hexdigest()[:32]}{self._turn}.journal"

    @property
    def journal_name(self) -> str:
        return str(self.journal)

    def is_ours(self, folder: str, name: str) -> bool:
        return False

    def peek(self, journal: Journal, copy: Path) -> None:
        _open_copy(journal, self.journal, copy)

    def claim(self, journal: Journal, reporter: Reporter) -> None:
        _open_privately(journal, self.journal, reporter)
        first = self._mark.hexdigest()[:32]
        for other in self.journal.parent.glob(f"{first}-*.journal"):
            if other != self.journal:
                journal.absorb(other)

    def claim_beside_others(self, journal: Journal, reporter: Reporter) -> None:
        """While another run has these rows' journal, take a spare one. The next run joins them."""
        busy: list[Path] = []
        for turn in count(2):
            with suppress(database.InUse), _CLAIMING:
                self.claim(journal, reporter)
                for other in busy:
                    journal.borrow(other)
                return
            with suppress(sqlite3.OperationalError):  # the failed claim may have left it attached
                journal.detach()
            busy.append(self.journal)
            self._turn = f"-{turn}"


class Output(ABC):
    name: str
    journal_name: str
    manifest: str
    prefix = ""
    """What the names of the partitions that this run may change start with."""
    permissions = Permissions()
    """The input's permissions. They are private if the input is not a file on this machine."""
    is_folder = False
    vouched: Collection[str] = ()
    """The marks of what a job may replace, although the journal does not know it."""
    fields: Mapping[str, Shape] = {}
    """The schema's fields, by which an edited output is known."""
    drafts_in: Path

    @property
    def suffix(self) -> str:
        return PurePath(self.name).suffix.lower()

    @property
    def write(self) -> Sink:
        return FORMATS[self.suffix].write

    @abstractmethod
    def check(self, source: str | None) -> None:
        """Refuse an output that cannot be written. This changes no file."""

    @abstractmethod
    def is_ours(self, folder: str, name: str) -> bool:
        """Say whether this file of an input folder is the output, or one that goes with it."""

    @abstractmethod
    def claim(self, journal: Journal, reporter: Reporter) -> None:
        """Open the journal, and make sure that the output can be written."""

    @abstractmethod
    def peek(self, journal: Journal, copy: Path) -> None:
        """Open a copy of the journal, at that path. This claims nothing."""

    @abstractmethod
    def last_roots(self) -> list[str]:
        """Return the addresses of the input that it was last made from."""

    @property
    @abstractmethod
    def files_in(self) -> str:
        """What the manifest puts before the names of its files."""

    @abstractmethod
    def read_manifest(self) -> Json: ...

    @abstractmethod
    def change_manifest(self, edit: Callable[[Json], Json]) -> None: ...

    def is_own(self, partition: str) -> bool:
        """Say whether this run sees the partition, and may change it."""
        return True

    def others(self) -> Json:
        """Return the manifest of the partitions that are outside `prefix`."""
        return manifest.parsed(None, self.manifest)

    def unlisted(self, made: Json) -> dict[str, bool]:
        """Find partitions outside `prefix` that differ from a manifest, and if each has files."""
        return {}

    def unlisted_recipes(self, made: Json) -> list[Recipe]:
        """Say how those were made, as when another run stopped before it wrote the manifest."""
        return []

    def versions(self, files: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
        """Return the versions of these files, which were just written and come with their marks."""
        return files

    def settle(self, journal: Journal) -> None:  # noqa: B027 - a local journal is always stored
        """Store the journal as it is once the output is written."""

    def schema_of(self, file: Path) -> str | None:
        """Identify a file's columns and their types, if the output may have several files."""
        return None

    @abstractmethod
    def held(self, journal: Journal) -> dict[str, Held]:
        """Return what is there, by partition; a file is partition "". Raise if it is not ours."""

    def fetch(self, held: Held, scratch: Path) -> list[Path]:
        return list(map(Path, held.files))

    def keep_copy(self) -> Path | None:
        """Copy the output before it is replaced, and return the copy's path if one is made."""
        return None

    def partitions_in(self, draft: Path) -> dict[str, list[Path]]:
        return {"": [draft]}

    def first_file(self, draft: Path, partition: str) -> Path:
        return draft

    def mark_of(self, files: Iterable[Path]) -> str:
        (file,) = files
        return sha256_of(file)

    @abstractmethod
    def publish(
        self, draft: Path, marks: dict[str, str], held: dict[str, Held], untouched: set[str]
    ) -> None:
        """Put the draft in the place of what is held, except for the `untouched` partitions."""

    def roots_to_store(self, root: str) -> list[str]:
        return [root]

    def roots_now(self, stored: list[str]) -> list[str]:
        return stored[:1]


class FileOutput(Output):
    def __init__(self, output: str) -> None:
        self._given, self._path = Path(output), Path(os.path.realpath(output))
        self.name = str(self._given)
        self.journal = Path(f"{self._given}.journal")
        self.journal_name, self.manifest = str(self.journal), f"{self._given}{MANIFEST_SUFFIX}"
        self.drafts_in = self._path.parent

    def roots_to_store(self, root: str) -> list[str]:
        with suppress(ValueError):  # Windows has no path from one drive to another
            if root and not is_remote(root):
                return [root, os.path.relpath(root, self.journal.parent.resolve())]
        return [root]

    def roots_now(self, stored: list[str]) -> list[str]:
        return [*stored[:1], *(address_of(str(self.journal.parent / p)) for p in stored[1:])]

    def last_roots(self) -> list[str]:
        return self.roots_now(database.last_roots(self.journal))

    def peek(self, journal: Journal, copy: Path) -> None:
        _open_copy(journal, self.journal, copy)

    @property
    def files_in(self) -> str:
        return f"{self._given.name}/" if self.is_folder else ""

    def read_manifest(self) -> Json:
        path = Path(self.manifest)
        try:
            return manifest.parsed(path.read_bytes() if path.exists() else None, self.manifest)
        except OSError as error:
            raise BadInput(f"{path} cannot be read: {error.strerror}.", "Move it away.") from None

    def change_manifest(self, edit: Callable[[Json], Json]) -> None:
        with scratch_folder((path := Path(self.manifest)).parent) as scratch:
            (draft := scratch / "manifest").write_bytes(
                manifest.encoded(edit(self.read_manifest()))
            )
            self.permissions.within(Permissions.of(self._path)).give(draft, path)
            _put_in_place(draft, path)

    def _check_kind(self) -> None:
        if self._given.exists() and not self._given.is_file():
            raise BadInput(f"{self._given} is not a regular file.", ANOTHER)

    def check(self, source: str | None) -> None:
        output = self._given
        if not output.parent.is_dir():
            raise BadInput(f"The folder {output.parent} does not exist.", "Create it first.")
        if self._path.is_symlink():
            raise BadInput(f"{output} is a loop of links.", ANOTHER)
        self._check_kind()
        if source is not None and is_same_file(output, source):
            raise BadInput(f"{output} is the input.", ANOTHER)
        for folder in (output.parent, self._path.parent):
            if not os.access(folder, os.W_OK):
                raise BadInput(f"The folder {folder} is read-only.", ANOTHER)

    def is_ours(self, folder: str, name: str) -> bool:
        last = PurePath(name).name
        named = re.fullmatch(
            rf"{re.escape(self._given.name)}(\.journal.*|\.manifest\.json|\.bak\d*)?", last
        )
        file = Path(folder, name)
        beside = bool(named) and file.parent.resolve() == self._given.parent.resolve()
        if not beside and file.is_symlink() and file.resolve() == self._path:
            raise BadInput(f"{self.name} is an input, through the link {name}.", ANOTHER)
        # Without a journal, a file of that name is the user's own.
        if beside and last == self._given.name and not self.journal.exists():
            raise BadInput(f"{self.name} is already in the input's folder.", ANOTHER)
        return beside

    def _take_over_answers(self, reporter: Reporter) -> None:
        """Copy the journal of the same output in another format, so no row is paid for again."""
        others = (Path(f"{self._given.with_suffix(suffix)}.journal") for suffix in FORMATS)
        if not self.journal.exists() and (other := next(filter(Path.is_file, others), None)):
            reporter.note(f"Starting from the answers in {other}.")
            database.copy(other, self.journal)

    def claim(self, journal: Journal, reporter: Reporter) -> None:
        self.read_manifest()
        self._take_over_answers(reporter)
        journal.open(self.journal, reporter)
        for path in (self.journal, Path(f"{self.journal}-wal")):
            self.permissions.narrow(path)
        sweep(self.drafts_in)
        # Where a killed run of an earlier release left its draft.
        for draft in self._path.parent.glob(f".{glob.escape(self._path.name)}.*.tmp"):
            if draft.suffixes[-2][1:].isdecimal():
                remove(draft)
        self.held(journal)

    def keep_copy(self) -> Path:
        spare = spare_name(self._path, "bak")
        if self.is_folder:
            shutil.copytree(self._path, spare, copy_function=link_or_copy)
        else:
            shutil.copy2(self._path, spare)
        return spare

    def held(self, journal: Journal) -> dict[str, Held]:
        if not (self._path.exists() and self._path.stat().st_size):
            return {}
        try:
            mark = sha256_of(self._path)
        except OSError as error:
            raise InferError(
                f"{self.name} cannot be read: {error.strerror}.",
                "Close it wherever it is open, and check its rights.",
            ) from None
        is_known = journal.wrote(mark)
        if not (is_known or _looks_like_an_output(self._path, self.suffix, self.fields)):
            raise not_ours(self.name)
        return {"": Held(mark, {str(self._path): ""}, is_known)}

    def publish(
        self, draft: Path, marks: dict[str, str], held: dict[str, Held], untouched: set[str]
    ) -> None:
        self.permissions.give(draft, self._path)
        _put_in_place(draft, self._path)


Destination = Output | NoOutput
