"""Where the output and its journal go. No file or object of the user's is harmed."""

import glob
import hashlib
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

from infer_cli import paths
from infer_cli.batch.files import remove, set_aside, sha256_of
from infer_cli.batch.journal import file as journal_file
from infer_cli.batch.journal.store import Journal
from infer_cli.batch.permissions import Permissions
from infer_cli.batch.request import Row
from infer_cli.batch.scratch import scratch_folder, sweep
from infer_cli.batch.store import Store, is_remote
from infer_cli.batch.writers.base import Sink
from infer_cli.batch.writers.registry import FORMATS
from infer_cli.errors import BadInput, InferError
from infer_cli.reporting import Reporter

_ANOTHER = "Choose another output."


def _is_same(output: Path, source: str) -> bool:
    try:
        given = os.fstat(0) if source == "-" else Path(source).stat()
        return os.path.samestat(output.stat(), given)
    except OSError:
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
    """Only a journal is kept. It is in a private folder, and is named after the input."""

    name, suffix, permissions = None, "", Permissions()

    def __init__(self, source: str | None) -> None:
        self._mark = hashlib.sha256()
        self._by_rows = source is None or source == "-" or Path(source).is_fifo()
        if source and not self._by_rows:
            self._mark.update(os.fsencode(source if is_remote(source) else Path(source).resolve()))

    def see(self, row: Row, from_template: bool) -> None:
        """An input with no path is known by its rows, whatever the prompt and the settings."""
        if self._by_rows:
            self._mark.update(json.dumps(row.cells if from_template else row.request).encode())

    @property
    def journal(self) -> Path:
        return paths.home() / "batches" / f"{self._mark.hexdigest()[:32]}.journal"

    def is_ours(self, folder: str, name: str) -> bool:
        return False

    def claim(self, journal: Journal, reporter: Reporter) -> None:
        _open_privately(journal, self.journal, reporter)


class Output(ABC):
    name: str
    journal: Path
    permissions = Permissions()
    """The input's. They stay private where the input is not a file on this machine."""
    _drafts_in: Path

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
        """Whether this file of an input folder is the output, or one that goes with it."""

    @abstractmethod
    def claim(self, journal: Journal, reporter: Reporter) -> None:
        """Open the journal, and make sure that the output can be written."""

    @abstractmethod
    def _publish(self, draft: Path, sha256: str, journal: Journal, reporter: Reporter) -> None: ...

    @contextmanager
    def replacing(self, journal: Journal, reporter: Reporter) -> Iterator[Path]:
        """What is written to the path becomes the output, in one step."""
        with scratch_folder(self._drafts_in) as scratch:
            yield (draft := scratch / "draft")
            journal.remember_output(sha256 := sha256_of(draft))
            self._publish(draft, sha256, journal, reporter)


class FileOutput(Output):
    def __init__(self, output: str) -> None:
        self._given, self._path = Path(output), Path(os.path.realpath(output))
        self.name = str(self._given)
        self.journal = Path(f"{self._given}.journal")
        self._drafts_in = self._path.parent

    def _check_kind(self) -> None:
        if self._given.exists() and not self._given.is_file():
            raise BadInput(f"{self._given} is not a regular file.", _ANOTHER)

    def check(self, source: str | None) -> None:
        output = self._given
        if not output.parent.is_dir():
            raise BadInput(f"The folder {output.parent} does not exist.", "Create it first.")
        if self._path.is_symlink():
            raise BadInput(f"{output} is a loop of links.", _ANOTHER)
        self._check_kind()
        if source is not None and _is_same(output, source):
            raise BadInput(f"{output} is the input.", _ANOTHER)
        for folder in (output.parent, self._path.parent):
            if not os.access(folder, os.W_OK):
                raise BadInput(f"The folder {folder} is read-only.", _ANOTHER)

    def is_ours(self, folder: str, name: str) -> bool:
        last = PurePath(name).name
        if not re.fullmatch(rf"{re.escape(self._given.name)}(\.journal.*|\.bak\d*)?", last):
            return False
        beside = Path(folder, name).parent.resolve() == self._given.parent.resolve()
        # Without a journal, a file of that name is the user's own.
        if beside and last == self._given.name and not self.journal.exists():
            raise BadInput(f"{self.name} is already in the input's folder.", _ANOTHER)
        return beside

    def _take_over_answers(self, reporter: Reporter) -> None:
        """Asking for the same output in another format must not pay for every row again."""
        others = (Path(f"{self._given.with_suffix(suffix)}.journal") for suffix in FORMATS)
        if not self.journal.exists() and (other := next(filter(Path.is_file, others), None)):
            reporter.note(f"Starting from the answers in {other}.")
            journal_file.copy(other, self.journal)

    def claim(self, journal: Journal, reporter: Reporter) -> None:
        self._take_over_answers(reporter)
        journal.open(self.journal, reporter)
        for path in (self.journal, Path(f"{self.journal}-wal")):
            self.permissions.narrow(path)
        sweep(self._drafts_in)
        # Where a killed run of an earlier release left its draft.
        for draft in self._path.parent.glob(f".{glob.escape(self._path.name)}.*.tmp"):
            if draft.suffixes[-2][1:].isdecimal():
                remove(draft)

    def _publish(self, draft: Path, sha256: str, journal: Journal, reporter: Reporter) -> None:
        self.permissions.give(draft, path := self._path)
        with draft.open("rb+") as written:  # Windows flushes only what is open for writing
            os.fsync(written.fileno())
        if path.exists() and path.stat().st_size and not journal.wrote(sha256_of(path)):
            spare = set_aside(path, "bak")
            reporter.note(
                f"{path.name} held something that this batch did not write. It is now {spare}."
            )
        draft.replace(path)


class S3Output(Output):
    """An object cannot be added to row by row, so its journal stays on this machine."""

    def __init__(self, url: str, store: Store) -> None:
        self.name, self._store = url, store
        mark = hashlib.sha256(os.fsencode(url)).hexdigest()[:16]
        self.journal = paths.home() / "journals" / f"{mark}.journal"
        self._drafts_in = self.journal.parent
        self.vouched: Collection[str] = ()
        """The marks of objects that may be replaced, although this machine did not write them."""

    def check(self, source: str | None) -> None:
        if source == self.name:
            raise BadInput(f"{self.name} is the input.", _ANOTHER)
        if self.name.count("/") < 3:
            raise BadInput(f"{self.name} names only a bucket.", "Write it as s3://BUCKET/KEY.")

    def is_ours(self, folder: str, name: str) -> bool:
        return f"{folder.rstrip('/')}/{name}" == self.name

    def _version(self, url: str, journal: Journal) -> str | None:
        version, sha256 = self._store.look(url) or (None, None)
        if version and not (sha256 and journal.wrote(sha256)):
            raise BadInput(
                f"{url} exists, and this batch did not write it from this machine.",
                "Move it away, and run the same command again. Or choose another output.",
            )
        return version

    def _objects(self) -> list[str]:
        return [self.name]

    def replaced(self, journal: Journal) -> dict[str, str]:
        """The version of each object that is there now. Raises if one is not this batch's."""
        return {url: found for url in self._objects() if (found := self._version(url, journal))}

    def claim(self, journal: Journal, reporter: Reporter) -> None:
        _open_privately(journal, self.journal, reporter)
        sweep(self._drafts_in)
        remove(self.journal.with_suffix(".tmp"))  # the draft of an earlier release
        self._store.check_writable(self.name)
        for mark in self.vouched:
            journal.remember_output(mark)
        self.replaced(journal)

    def marks(self) -> list[str]:
        """What was noted on the objects that are there now."""
        found = filter(None, map(self._store.look, self._objects()))
        return sorted({mark or "" for _, mark in found})

    def _publish(self, draft: Path, sha256: str, journal: Journal, reporter: Reporter) -> None:
        self._store.put(self.name, draft, sha256, self._version(self.name, journal))


Destination = Output | NoOutput
