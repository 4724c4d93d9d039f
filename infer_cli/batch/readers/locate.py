"""Turn INPUT into plain local files, whether it is a file, a folder, a pipe, gzip or in S3."""

import gzip
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from infer_cli.batch.readers.input_file import InputFile, check_expansion
from infer_cli.batch.store import Store, is_remote
from infer_cli.errors import BadInput

_KINDS = "Give a file, a folder, s3://… or - for stdin."


def _unpacked(file: InputFile, scratch: Path) -> InputFile:
    with file.path.open("rb") as packed:
        if packed.read(2) != b"\x1f\x8b":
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
    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=refuse):
        # These are not entered. They are named as hidden, so that they are said to be left out.
        closed = [
            name for name in folders if name.startswith(".") or Path(parent, name).is_symlink()
        ]
        folders[:] = [name for name in folders if name not in closed]
        yield from (f"{Path(parent, name).relative_to(folder).as_posix()}/." for name in closed)
        paths = (Path(parent, name) for name in files)
        yield from (path.relative_to(folder).as_posix() for path in paths if path.is_file())


def _fetched(
    url: str, store: Store, choose: Callable[[list[str]], list[str]], scratch: Path
) -> Iterator[InputFile]:
    copy, prefix = scratch / "fetched", url.rstrip("/") + "/"
    if url != prefix and store.look(url):
        store.fetch(url, copy)
        yield InputFile(url, copy)
        return
    if not (names := store.under(prefix)):
        raise BadInput(f"{url} does not exist.", "Check the bucket and the key.")
    for name in choose(names):
        store.fetch(prefix + name, copy)
        yield InputFile(name, copy, in_folder=True)


def _local(
    source: str, choose: Callable[[list[str]], list[str]], scratch: Path
) -> Iterator[InputFile]:
    path = Path(source)
    if not source:
        raise BadInput("INPUT is empty.", _KINDS)
    if source == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise BadInput("Nothing is piped in.", "Give a file, or pipe one to the command.")
        yield _drained("stdin", sys.stdin.buffer, scratch)
    elif path.is_dir():
        yield from (InputFile(name, path / name, True) for name in choose(list(_files_in(path))))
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
    source: str, store: Store | None, choose: Callable[[list[str]], list[str]], scratch: Path
) -> Iterator[InputFile]:
    """Each file lasts until the next is taken. `choose` picks from the names in a folder."""
    if is_remote(source) and store:
        found = _fetched(source, store, choose, scratch)
    else:
        found = _local(source, choose, scratch)
    return (_unpacked(file, scratch) for file in found)
