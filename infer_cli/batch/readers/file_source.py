"""The input as a file, a folder, a pipe or a place in S3. Each file goes to its format's reader."""

import gzip
import logging
import shutil
import sys
import zlib
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from infer_cli.batch.readers import table
from infer_cli.batch.readers.base import InputFormat, ReadContext
from infer_cli.batch.readers.folder import (
    Contents,
    as_in_folder,
    local_listing,
    local_version,
    members,
    remote_listing,
)
from infer_cli.batch.readers.input_file import GZIP, InputFile, check_expansion
from infer_cli.batch.readers.registry import format_of
from infer_cli.batch.rows.record import NoRows, Problems, Record
from infer_cli.batch.rows.template import needs_prompt
from infer_cli.batch.storage import Permissions, Store, is_remote
from infer_cli.errors import BadInput, flag
from infer_cli.http.replies import Json

_log = logging.getLogger(__name__)
_KINDS = "Give a file, a folder, s3://… or - for stdin."


def _unpacked(file: InputFile, scratch: Path) -> InputFile:
    with file.path.open("rb") as packed:
        if packed.read(2) != GZIP:
            return file
        packed.seek(0)
        try:
            with gzip.open(packed) as stream, (scratch / "unpacked").open("wb") as sink:
                while block := stream.read(1 << 20):
                    sink.write(block)
                    check_expansion(file.name, packed.tell(), sink.tell())
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise BadInput(
                f"{file.name} is damaged or incomplete: {error}.", "Copy or compress it again."
            ) from None
    return file._replace(path=scratch / "unpacked")


def _drained(name: str, pipe: BinaryIO, scratch: Path) -> InputFile:
    with (scratch / "piped").open("wb") as sink:
        shutil.copyfileobj(pipe, sink)
    return InputFile(name, scratch / "piped")


def _begin(file: InputFile, problems: Problems) -> InputFormat:
    kind = format_of(file)
    _log.debug("Reading %s with %s.", file.name, kind.records.__module__)
    problems.file, problems.unit = file.name if file.in_folder else None, kind.unit
    return kind


@contextmanager
def _naming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        if not file.in_folder or file.name in error.message:
            raise
        raise BadInput(f"In {file.name}: {error.message}", error.fix) from None


def _failed(member: InputFile, context: ReadContext) -> Record:
    context.problems.file = member.name
    cells = {"file": member.name} | ({"text": ""} if context.names("text") else {})
    record = Record(0, tuple(cells), list(cells.values()), custom_id=member.name, pictures=())
    return record.lacking(str(member.flaw))


class FileSource:
    """An input of files. `is_ours` says whether the batch wrote a folder's file of some name.

    `part` is where the input lies within a wider one, whose names its files then have.
    `unchanged` gets the versions of an input in S3, and names the files that need not be read.
    """

    def __init__(
        self,
        place: str,
        store: Store | None,
        is_ours: Callable[[str, str], bool],
        scratch: Path,
        part: str = "",
        unchanged: Callable[[dict[str, str]], Container[str]] = lambda _: (),
    ) -> None:
        self._part, self._unchanged = part, unchanged
        self.versions: dict[str, str] = {}
        """Those of the files that are read, as they were just before."""
        self.name = "stdin" if place == "-" else place
        self._place, self._store, self._is_ours, self._scratch = place, store, is_ours, scratch
        self.permissions = Permissions() if place == "-" else Permissions.of(Path(place))
        """The narrowest of all that has been read. Stdin and S3 count as private."""

    def _members(self, listing: Contents, context: ReadContext) -> list[InputFile]:
        names = [name for name in listing.names if not self._is_ours(self._place, name)]
        chosen = members(self._place, listing._replace(names=names), context)
        self.versions = {self._part + one.name: listing.version_of(one.name) for one in chosen}
        return chosen

    def _leave_out_unchanged(self) -> None:
        unchanged = self._unchanged(self.versions)
        self.versions = {name: v for name, v in self.versions.items() if name not in unchanged}

    def _fetched(self, store: Store, context: ReadContext) -> Iterator[InputFile]:
        url, copy, prefix = self._place, self._scratch / "fetched", self._place.rstrip("/") + "/"
        if url != prefix and (found := store.look(url)):
            self.versions = {self._part: found[0]}
            self._leave_out_unchanged()
            if self.versions:
                store.fetch(url, copy)
                yield InputFile(url, copy)
            return
        if not (listing := remote_listing(prefix, store, self._scratch)).names:
            raise NoRows(f"{url} does not exist.", "Check the bucket and the key.")
        chosen = self._members(listing, context)
        self._leave_out_unchanged()
        for member in (one for one in chosen if self._part + one.name in self.versions):
            if not member.flaw:
                store.fetch(prefix + member.name, copy)
            yield member._replace(path=copy)

    def _local(self, context: ReadContext) -> Iterator[InputFile]:
        source, path, scratch = self._place, Path(self._place), self._scratch
        if not source:
            raise BadInput("INPUT is empty.", _KINDS)
        if source == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise BadInput("Nothing is piped in.", "Give a file, or pipe one to the command.")
            yield _drained("stdin", sys.stdin.buffer, scratch)
        elif path.is_dir():
            chosen = self._members(local_listing(path, scratch), context)
            for within in {place for one in chosen for place in (one.path, *one.path.parents)}:
                self.permissions = self.permissions.within(Permissions.of(path / within))
            for member in chosen:
                yield member._replace(path=path / member.path)
        elif path.is_fifo():
            with path.open("rb") as pipe:
                yield _drained(source, pipe, scratch)
        elif path.is_file():
            self.versions = {self._part: local_version(path)}
            yield InputFile(source, path)
        elif "*" in source:
            raise BadInput(f"{source} does not exist.", "For several files, give their folder.")
        else:
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise BadInput(f"{source} {problem}.", _KINDS)

    def _files(self, context: ReadContext) -> Iterator[InputFile]:
        """Yield each file, which lasts until the next is taken. A flawed member is not opened."""
        store = self._store if is_remote(self._place) else None
        for found in self._fetched(store, context) if store else self._local(context):
            file = found if found.flaw else _unpacked(found, self._scratch)
            if file.in_folder:
                yield file._replace(name=self._part + file.name)
            else:
                yield as_in_folder(file, self._part, context) if self._part else file

    def records(self, context: ReadContext) -> Iterator[Record]:
        earlier: Sequence[str] = ()
        for file in self._files(context):
            if file.flaw:
                yield _failed(file, context)
            elif not file.is_empty_part():
                kind = _begin(file, context.problems)
                if context.spec.sheet is not None and not (kind.has_sheets or file.in_folder):
                    raise BadInput(f"{file.name} is not a workbook.", f"Leave {flag('sheet')} out.")
                with _naming(file):
                    for at, record in enumerate(kind.records(file, context)):
                        if not (at or context.wanted) and kind is table.FORMAT:
                            table.check_alike(file.name, record.header, earlier)
                            earlier = record.header
                        yield record

    def requests(self, context: ReadContext) -> Iterator[tuple[int, Json]]:
        for file in self._files(context):
            if file.flaw:
                raise BadInput(f"{file.name} cannot be used: {file.flaw}.")
            if file.is_empty_part():
                continue
            if (kind := _begin(file, context.problems)).requests is None:
                header: Sequence[str] = ()
                with suppress(BadInput, StopIteration):
                    header = next(kind.records(file, context)).header
                raise needs_prompt(f"{file.name} needs", header)
            yield from kind.requests(file, context)
