"""Turn INPUT into plain local files, whether it is a file, a folder, a pipe, gzip or in S3."""

import gzip
import re
import shutil
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from infer_cli.batch.readers.input_file import START_BYTES, InputFile, Member, check_expansion
from infer_cli.batch.storage import Store, is_remote
from infer_cli.errors import BadInput, InferError

_KINDS = "Give a file, a folder, s3://… or - for stdin."
_GZIP, _PACKED_START_BYTES = b"\x1f\x8b", 16 << 10
_LOG_FOLDERS = ("_delta_log", "metadata", "_spark_metadata", "snapshot", "_versions")


class Contents(NamedTuple):
    """What is known of a folder before any of its files is read."""

    names: list[str]
    logs_above: list[str]
    """The files of a log that lies outside it, named from the table that it is a part of."""
    start_of: Callable[[str], InputFile]
    """A copy of a file's first bytes, unpacked. It lasts until the next is taken."""


Choose = Callable[[Contents], list[Member]]


def _unpacked(file: InputFile, scratch: Path) -> InputFile:
    with file.path.open("rb") as packed:
        if packed.read(2) != _GZIP:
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


def _files_in(folder: Path) -> Iterator[str]:
    """List a folder. Links come last, so a folder that is met twice is read by its own name."""
    waiting, seen = deque([folder]), set()
    while waiting:
        if (real := (parent := waiting.popleft()).resolve()) in seen:
            continue
        seen.add(real)
        for path in sorted(parent.iterdir()):
            name, is_hidden = path.relative_to(folder).as_posix(), path.name.startswith(".")
            if path.is_file():
                yield name
            elif path.is_dir() and is_hidden:  # named, so that it is said to be left out
                yield f"{name}/."
            elif path.is_dir():
                (waiting.append if path.is_symlink() else waiting.appendleft)(path)
            elif not (is_hidden or path.exists()):
                raise BadInput(f"{path} is a link to nothing.", "Mend the link, or remove it.")


def _log_folders(address: str) -> list[str]:
    """List where a table would keep its log, if this folder is some of its partitions."""
    table = re.sub(r"(/data)?(/[^/=]+=[^/]*)*$", "", address, count=1)
    is_part = table != address and table != "s3:/"
    return [f"{table}/{log}/" for log in _LOG_FOLDERS] if is_part else []


def _peek(name: str, start: bytes, scratch: Path) -> InputFile:
    if start.startswith(_GZIP):
        with suppress(zlib.error):
            start = zlib.decompressobj(wbits=31).decompress(start, START_BYTES)
    (scratch / "start").write_bytes(start)
    return InputFile(name, scratch / "start")


def _local_listing(folder: Path, scratch: Path) -> Contents:
    def start_of(name: str) -> InputFile:
        with (folder / name).open("rb") as stream:
            return _peek(name, stream.read(_PACKED_START_BYTES), scratch)

    logs = map(Path, _log_folders(folder.resolve().as_posix()))
    above = [f"{log.name}/{path.name}" for log in logs for path in log.glob("*")]
    return Contents(list(_files_in(folder)), above, start_of)


def _remote_listing(prefix: str, store: Store, scratch: Path) -> Contents:
    def start_of(name: str) -> InputFile:
        return _peek(name, store.start(prefix + name, _PACKED_START_BYTES), scratch)

    above = []
    for log in _log_folders(prefix.removesuffix("/")):
        with suppress(InferError):  # the login may be allowed to list only the input
            above += [f"{log.split('/')[-2]}/{name}" for name in store.under(log)]
    return Contents(store.under(prefix), above, start_of)


def _fetched(url: str, store: Store, choose: Choose, scratch: Path) -> Iterator[InputFile | Member]:
    copy, prefix = scratch / "fetched", url.rstrip("/") + "/"
    if url != prefix and store.look(url):
        store.fetch(url, copy)
        yield InputFile(url, copy)
        return
    if not (listing := _remote_listing(prefix, store, scratch)).names:
        raise BadInput(f"{url} does not exist.", "Check the bucket and the key.")
    for member in choose(listing):
        if not member.flaw:
            store.fetch(prefix + member.name, copy)
        yield _at(member, copy)


def _at(member: Member, path: Path) -> InputFile | Member:
    return member if member.flaw else InputFile(member.name, path, True, member.kind)


def _local(source: str, choose: Choose, scratch: Path) -> Iterator[InputFile | Member]:
    path = Path(source)
    if not source:
        raise BadInput("INPUT is empty.", _KINDS)
    if source == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise BadInput("Nothing is piped in.", "Give a file, or pipe one to the command.")
        yield _drained("stdin", sys.stdin.buffer, scratch)
    elif path.is_dir():
        yield from (
            _at(member, path / member.name) for member in choose(_local_listing(path, scratch))
        )
    elif path.is_fifo():
        with path.open("rb") as pipe:
            yield _drained(source, pipe, scratch)
    elif path.is_file():
        yield InputFile(source, path)
    elif "*" in source:
        raise BadInput(f"{source} does not exist.", "For several files, give their folder.")
    else:
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise BadInput(f"{source} {problem}.", _KINDS)


def local_files(
    source: str, store: Store | None, choose: Choose, scratch: Path
) -> Iterator[InputFile | Member]:
    """Yield each file, which lasts until the next is taken. A flawed member is not opened."""
    if is_remote(source) and store:
        found = _fetched(source, store, choose, scratch)
    else:
        found = _local(source, choose, scratch)
    return (file if isinstance(file, Member) else _unpacked(file, scratch) for file in found)
