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
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePath
from typing import NamedTuple

from infer_cli import paths
from infer_cli.batch.journal import database
from infer_cli.batch.journal.store import Journal
from infer_cli.batch.protocol.request import Row
from infer_cli.batch.protocol.schema import Shape, leaves
from infer_cli.batch.scope import address_of
from infer_cli.batch.storage import (
    Permissions,
    Store,
    is_remote,
    link_or_copy,
    remove,
    sha256_of,
    spare_name,
    sweep,
)
from infer_cli.batch.writers.base import Sink
from infer_cli.batch.writers.registry import FORMATS
from infer_cli.errors import BadInput, InferError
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


class NoOutput:
    """A destination with only a journal, which is private and named after the input."""

    name, suffix, permissions = None, "", Permissions()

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

    def is_ours(self, folder: str, name: str) -> bool:
        return False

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
    journal: Path
    permissions = Permissions()
    """The input's permissions. They are private if the input is not a file on this machine."""
    is_folder = False
    vouched: Collection[str] = ()
    """The marks of what a job may replace, although this machine did not write it."""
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
        with suppress(ValueError):  # Windows has no path from one drive to another
            if root and not (is_remote(root) or is_remote(self.name)):
                return [root, os.path.relpath(root, self.journal.parent.resolve())]
        return [root]

    def roots_now(self, stored: list[str]) -> list[str]:
        return [*stored[:1], *(address_of(str(self.journal.parent / p)) for p in stored[1:])]


class FileOutput(Output):
    def __init__(self, output: str) -> None:
        self._given, self._path = Path(output), Path(os.path.realpath(output))
        self.name = str(self._given)
        self.journal = Path(f"{self._given}.journal")
        self.drafts_in = self._path.parent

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
        named = re.fullmatch(rf"{re.escape(self._given.name)}(\.journal.*|\.bak\d*)?", last)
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
        with draft.open("rb+") as written:  # Windows flushes only what is open for writing
            os.fsync(written.fileno())
        draft.replace(self._path)


class S3Output(Output):
    """An object in S3. It cannot be appended to, so its journal stays on this machine."""

    def __init__(self, url: str, store: Store) -> None:
        self.name, self._store = url, store
        mark = hashlib.sha256(os.fsencode(url)).hexdigest()[:16]
        self.journal = paths.home() / "journals" / f"{mark}.journal"
        self.drafts_in = self.journal.parent

    def check(self, source: str | None) -> None:
        if source == self.name:
            raise BadInput(f"{self.name} is the input.", ANOTHER)
        if self.name.count("/") < 3:
            raise BadInput(f"{self.name} names only a bucket.", "Write it as s3://BUCKET/KEY.")

    def is_ours(self, folder: str, name: str) -> bool:
        return f"{folder.rstrip('/')}/{name}" == self.name

    def _objects(self) -> dict[str, list[str]]:
        """List the addresses that may exist, by partition."""
        return {"": [self.name]}

    def held(self, journal: Journal) -> dict[str, Held]:
        held = {}
        for partition, urls in self._objects().items():
            found = {url: about for url in urls if (about := self._store.look(url))}
            for url, (_, mark) in found.items():
                if not (mark and journal.wrote(mark)):
                    raise BadInput(
                        f"{url} exists, and this batch did not write it from this machine.",
                        "Move it away, and run the same command again. Or choose another output.",
                    )
            if found:
                marks = " ".join(sorted({str(mark) for _, mark in found.values()}))
                held[partition] = Held(marks, {url: about[0] for url, about in found.items()})
        return held

    def fetch(self, held: Held, scratch: Path) -> list[Path]:
        copies = {url: scratch / str(number) for number, url in enumerate(held.files)}
        for url, copy in copies.items():
            self._store.fetch(url, copy)
        return list(copies.values())

    def claim(self, journal: Journal, reporter: Reporter) -> None:
        _open_privately(journal, self.journal, reporter)
        sweep(self.drafts_in)
        remove(self.journal.with_suffix(".tmp"))  # the draft of an earlier release
        self._store.check_writable(self.name)
        journal.remember_output(*self.vouched)
        self.held(journal)

    def marks(self) -> list[str]:
        """List the hashes that were noted on the objects that are there now."""
        urls = (url for urls in self._objects().values() for url in urls)
        found = filter(None, map(self._store.look, urls))
        return sorted({mark or "" for _, mark in found})

    def publish(
        self, draft: Path, marks: dict[str, str], held: dict[str, Held], untouched: set[str]
    ) -> None:
        self._store.put(self.name, draft, marks[""], held[""].files[self.name] if held else None)


Destination = Output | NoOutput
